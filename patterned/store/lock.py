"""One writer at a time. The system drops the lock when its holder dies, so none is ever stale."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .layout import StoreError

LOCK = ".lock"


@contextmanager
def writer_lock(store: Path) -> Iterator[None]:
    import fcntl  # only writing needs a POSIX system

    path = store / LOCK
    while True:
        with open(path, "a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StoreError(f"another writer has {store} open; wait for it to finish") from None
            if not _is_at(file.fileno(), path):  # the last writer removed the file after we opened it
                continue
            holder = os.getpid()
            try:
                yield
            finally:
                if os.getpid() == holder:  # A forked child that ends must leave its parent's lock alone.
                    path.unlink(missing_ok=True)
            return


def _is_at(descriptor: int, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False

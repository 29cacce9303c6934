"""The records of an LMDB, whichever program wrote them.

The library lets a process open each LMDB only once, and a forked child counts as having opened whatever its parent
had. So readers share one mapping of a file, and every mapping is closed before a fork and made again on demand.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ... import thresholds
from ...errors import FormatError, import_extra

# Touching one byte of a mapped file can bring this much of it into memory: a huge page.
_REGION_BYTES = 2**21

# It is re-entrant because the collector may close an abandoned reader at any moment.
_LOCK = threading.RLock()
_OPEN: dict[tuple[int, int], Records] = {}


class Records:
    """An open LMDB, which is only read and never locked.

    What has been read stays in memory while the file is mapped, so it is mapped afresh every few regions.
    """

    def __init__(self, file: Path) -> None:
        self._lmdb, self.file, self.identity, self.readers = import_extra("lmdb", "data"), file, _identity(file), 0
        self._environment: Any = None
        self._regions = set[int]()

    def get(self, key: str) -> bytes | None:
        """A record's bytes, or None if there is none. Damage raises ValueError."""
        with _LOCK:
            if len(self._regions) * _REGION_BYTES > thresholds.LMDB_MAPPED_BYTES:
                self.unmap()
            if self._environment is None:
                self._environment = self._mapped()
            try:
                with self._environment.begin(buffers=True) as transaction:
                    if (record := transaction.get(key.encode())) is None:
                        return None
                    self._regions.add(np.frombuffer(record, np.uint8).ctypes.data // _REGION_BYTES)
                    return bytes(record)
            except self._lmdb.Error as error:
                raise ValueError(f"the record {key} is damaged ({error!r})") from None

    def unmap(self) -> None:
        if self._environment is not None:
            self._environment.close()
        self._environment, self._regions = None, set()

    def _mapped(self) -> Any:
        if _identity(self.file) != self.identity:
            raise FormatError(f"{self.file} was replaced while it was being read")
        try:
            environment = self._lmdb.open(str(self.file), subdir=False, readonly=True, lock=False)
        except self._lmdb.Error as error:
            raise FormatError(f"{self.file} cannot be read as an LMDB: {error}") from None
        # Touching a mapped page beyond the end of the file would kill the process.
        needed = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
        if (size := self.file.stat().st_size) < needed:
            environment.close()
            raise FormatError(f"{self.file} is cut short: it has {size} of {needed} bytes")
        return environment


@contextmanager
def open_records(file: Path) -> Iterator[Records]:
    """The file's records, shared with its other readers. The last one to leave closes it."""
    fresh = Records(file.absolute())
    with _LOCK:
        records = _OPEN.setdefault(fresh.identity, fresh)
        records.readers += 1
        records.unmap()  # The file may have grown or moved since another reader mapped it.
        records.file = fresh.file
    try:
        yield records
    finally:
        with _LOCK:
            records.readers -= 1
            if not records.readers:
                _OPEN.pop(records.identity).unmap()


def _identity(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_dev, status.st_ino


def _before_fork() -> None:
    _LOCK.acquire()
    for records in list(_OPEN.values()):
        records.unmap()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(before=_before_fork, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)

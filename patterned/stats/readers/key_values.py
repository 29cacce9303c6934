"""The records of an LMDB, whichever program wrote them."""

from __future__ import annotations

import mmap
import os
import threading
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from ... import thresholds
from ...errors import FormatError, import_extra


class Records:
    """An open LMDB, which is only read and never locked."""

    def __init__(self, file: Path) -> None:
        self._lmdb, self._file, self._lock = import_extra("lmdb", "data"), file, threading.Lock()
        self._environment, self._mapped_bytes = self._opened(), 0

    def get(self, key: str) -> bytes | None:
        """A record's bytes, or None if there is none. Damage raises ValueError."""
        with self._lock:
            if self._mapped_bytes > thresholds.LMDB_MAPPED_BYTES:
                self._environment.close()
                self._environment, self._mapped_bytes = self._opened(), 0
            try:
                with self._environment.begin() as transaction:
                    record = transaction.get(key.encode())
            except self._lmdb.Error as error:
                raise ValueError(f"the record {key} is damaged ({error!r})") from None
            self._mapped_bytes += max(len(record or b""), mmap.PAGESIZE)
            return record

    def _opened(self) -> Any:
        try:
            environment = self._lmdb.open(str(self._file), subdir=False, readonly=True, lock=False)
        except self._lmdb.Error as error:
            raise FormatError(f"{self._file} cannot be read as an LMDB: {error}") from None
        # Touching a mapped page beyond the end of the file would kill the process.
        needed = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
        if (size := self._file.stat().st_size) < needed:
            environment.close()
            raise FormatError(f"{self._file} is cut short: it has {size} of {needed} bytes")
        return environment


_OPEN: WeakValueDictionary[tuple[int, int, int], Records] = WeakValueDictionary()


def open_records(file: Path) -> Records:
    """The library lets a process open each LMDB only once, so readers share it."""
    status = file.stat()
    identity = os.getpid(), status.st_dev, status.st_ino
    records = _OPEN[identity] = _OPEN.get(identity) or Records(file)
    return records

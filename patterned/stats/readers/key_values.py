"""The records of an LMDB, whichever program wrote them."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ... import thresholds
from ...errors import FormatError, import_extra

# Touching one byte of a mapped file can bring this much of it into memory: a huge page.
_REGION_BYTES = 2**21


class Records:
    """An open LMDB, which is only read and never locked.

    What has been read stays in memory while the file is mapped, so it is mapped afresh every few regions.
    """

    def __init__(self, file: Path) -> None:
        self._lmdb, self._file, self._lock = import_extra("lmdb", "data"), file, threading.Lock()
        self._environment, self._regions = self._opened(), set[int]()

    def get(self, key: str) -> bytes | None:
        """A record's bytes, or None if there is none. Damage raises ValueError."""
        with self._lock:
            if len(self._regions) * _REGION_BYTES > thresholds.LMDB_MAPPED_BYTES:
                self._environment.close()
                self._environment, self._regions = self._opened(), set()
            try:
                with self._environment.begin(buffers=True) as transaction:
                    if (record := transaction.get(key.encode())) is None:
                        return None
                    self._regions.add(np.frombuffer(record, np.uint8).ctypes.data // _REGION_BYTES)
                    return bytes(record)
            except self._lmdb.Error as error:
                raise ValueError(f"the record {key} is damaged ({error!r})") from None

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

"""DeePMD's LMDB format: one msgpack record for each frame."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ...errors import FormatError, import_extra
from ..frames import Block, Frame, bad_frame, blocks_of
from .fields import add_field, check_types, new_frame
from .trees import stamp

# Fields take the names that they have in a DeePMD directory.
_NAMES = {
    "energies": "energy",
    "coords": "coord",
    "cells": "box",
    "forces": "force",
    "virials": "virial",
    "spins": "spin",
}
_NOT_FIELDS = "atom_types", "atom_numbs", "atom_names"
_SURVEYED_FRAMES = 1000


class _Database:
    """An open LMDB. The library lets a process open each only once, so readers share it."""

    def __init__(self, file: Path) -> None:
        lmdb, self._msgpack = import_extra("lmdb", "data"), import_extra("msgpack", "data")
        self._errors = lmdb.Error, self._msgpack.UnpackException
        try:
            self._environment = lmdb.open(str(file), subdir=False, readonly=True, lock=False)
        except lmdb.Error as error:
            raise FormatError(f"{file} cannot be read as an LMDB: {error}") from None
        # Touching a mapped page beyond the end of the file would kill the process.
        needed = (self._environment.info()["last_pgno"] + 1) * self._environment.stat()["psize"]
        if (size := file.stat().st_size) < needed:
            raise FormatError(f"{file} is cut short: it has {size} of {needed} bytes")

    def record(self, key: str) -> dict[str, Any]:
        try:
            with self._environment.begin() as transaction:
                packed = transaction.get(key.encode())
            record = None if packed is None else self._msgpack.unpackb(packed, strict_map_key=False)
        except (*self._errors, ValueError) as error:
            raise ValueError(f"the record {key} is damaged ({error!r})") from None
        if not isinstance(record, dict):
            raise ValueError(f"the record {key} is " + ("missing" if packed is None else "not a map"))
        return _with_text_keys(record)


_OPEN: WeakValueDictionary[tuple[int, int, int], _Database] = WeakValueDictionary()


class LmdbFile:
    """A directory that holds a data.mdb, or such a file itself."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self._file = name, path / "data.mdb" if path.is_dir() else path

    def fingerprint(self) -> str:
        return stamp([self._file])

    def fields(self) -> set[str]:
        frames = self._frames(slice(_SURVEYED_FRAMES))
        return {name for frame in frames for name in (*frame.values, *frame.arrays, *frame.matrices)}

    def blocks(self, keys: Sequence[str]) -> Iterator[Block]:
        return self.shared_blocks(keys, 0, 1)

    def shared_blocks(self, keys: Sequence[str], part: int, parts: int) -> Iterator[Block]:
        names = [_NAMES.get(key, key) for key in keys]
        return blocks_of(self._frames(slice(part, None, parts), names), names)

    def frames(self, start: int = 0) -> Iterator[Frame]:
        return self._frames(slice(start, None))

    def _frames(self, positions: slice, only: Collection[str] | None = None) -> Iterator[Frame]:
        status = self._file.stat()
        identity = os.getpid(), status.st_dev, status.st_ino
        database = _OPEN[identity] = _OPEN.get(identity) or _Database(self._file)
        try:
            metadata = database.record("__metadata__")
            length, key_format = int(metadata["nframes"]), _text(metadata.get("frame_idx_fmt", "012d"))
            names = list(map(_text, metadata.get("type_map") or ())) or None
        except (ValueError, TypeError, KeyError) as error:
            problem = "__metadata__ has no nframes" if isinstance(error, KeyError) else error
            raise FormatError(f"{self.name} is not in DeePMD's LMDB format: {problem}") from None
        for position in range(length)[positions]:
            try:
                record = database.record(format(position, key_format))
                types = _array(record["atom_types"]).reshape(1, -1)
                named = ((_NAMES.get(key, key), value) for key, value in record.items() if key not in _NOT_FIELDS)
                fields = {name: _array(x) for name, x in named if x is not None and (only is None or name in only)}
            except (ValueError, TypeError, KeyError) as error:
                problem = f"{error} is missing" if isinstance(error, KeyError) else error
                raise bad_frame(self.name, position, str(problem)) from None
            types = check_types(types, None if names is None else len(names), self.name, position)[0]
            frame = new_frame(types, names, self.name, position)
            for name, value in fields.items():
                add_field(frame, name, value, types >= 0)
            yield frame


def _array(value: Any) -> np.ndarray:
    if not isinstance(value, dict):
        return np.array(value)
    value = _with_text_keys(value)
    if "data" not in value:
        return np.array(repr(value))
    array = np.frombuffer(value["data"], np.dtype(_text(value["type"]))).copy()
    return array.reshape(value.get("shape", -1))


def _with_text_keys(record: dict[Any, Any]) -> dict[str, Any]:
    return {_text(key): value for key, value in record.items()}


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)

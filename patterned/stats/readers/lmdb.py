"""DeePMD's LMDB format: one msgpack record for each frame."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import takewhile
from typing import Any

import numpy as np

from ...errors import FormatError, import_extra
from ..batches import Batch, Request
from ..frames import Frame, bad_frame
from .fields import FOUND_PREFIX, add_field, check_types, new_frame
from .files import FileSource
from .key_values import Records, open_records

METADATA_KEY = "__metadata__"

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


class LmdbFile(FileSource):
    """The data.mdb of a directory, or such a file under another name."""

    def was_read_rightly(self, revision: int) -> bool:
        return revision >= 2  # Before, any frame may have had a flag or names that were ignored.

    def batches(self, request: Request) -> Iterator[Batch]:
        return super().batches(request._replace(keys=[_NAMES.get(key, key) for key in request.keys]))

    def frames_at(self, positions: Iterable[int], only: Collection[str] | None = None) -> Iterator[Frame]:
        with open_records(self._path) as records:
            yield from self._frames(records, positions, only)

    def _frames(self, records: Records, positions: Iterable[int], only: Collection[str] | None) -> Iterator[Frame]:
        msgpack = import_extra("msgpack", "data")
        try:
            metadata = _unpacked(records, METADATA_KEY, msgpack)
            length, key_format = int(metadata["nframes"]), _text(metadata.get("frame_idx_fmt", "012d"))
            type_map = _names(metadata.get("type_map"))
        except (ValueError, TypeError, KeyError) as error:
            problem = f"{METADATA_KEY} has no nframes" if isinstance(error, KeyError) else error
            raise FormatError(f"{self.name} is not in DeePMD's LMDB format: {problem}") from None
        for position in takewhile(lambda position: position < length, positions):
            try:
                record = _unpacked(records, format(position, key_format), msgpack)
                types, names = _array(record["atom_types"]).reshape(1, -1), _names(record.get("atom_names")) or type_map
                fields = _fields(record, only)
            except (ValueError, TypeError, KeyError) as error:
                problem = f"{error} is missing" if isinstance(error, KeyError) else error
                raise bad_frame(self.name, position, str(problem)) from None
            types = check_types(types, None if names is None else len(names), self.name, position)[0]
            frame = new_frame(types, names, self.name, position)
            for name, value in fields.items():
                add_field(frame, name, value, types >= 0)
            yield frame


def _unpacked(records: Records, key: str, msgpack: Any) -> dict[str, Any]:
    if (packed := records.get(key)) is None:
        raise ValueError(f"the record {key} is missing")
    try:
        record = msgpack.unpackb(packed, strict_map_key=False)
    except (msgpack.UnpackException, ValueError) as error:
        raise ValueError(f"the record {key} is damaged ({error!r})") from None
    if not isinstance(record, dict):
        raise ValueError(f"the record {key} is not a map")
    return _with_text_keys(record)


def _fields(record: dict[str, Any], only: Collection[str] | None) -> dict[str, np.ndarray]:
    """A record's fields, without the placeholders whose find_KEY is 0."""
    given = {_NAMES.get(key, key): x for key, x in record.items() if key not in _NOT_FIELDS and x is not None}
    flags = {key.removeprefix(FOUND_PREFIX): x for key, x in given.items() if key.startswith(FOUND_PREFIX)}
    absent = {_one_spelling(key) for key, flag in flags.items() if not _array(flag).all()}
    wanted = given if only is None else [name for name in given if name in only]
    return {name: _array(given[name]) for name in wanted if _one_spelling(name) not in absent}


def _one_spelling(key: str) -> str:
    return _NAMES.get(key, key).replace("atomic_", "atom_", 1)


def _names(listed: Any) -> list[str] | None:
    return list(map(_text, _array(listed).tolist() if isinstance(listed, dict) else listed or ())) or None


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

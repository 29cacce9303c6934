"""Checking one shard: its checksums, and then its arrays as zarr reads them."""

from __future__ import annotations

import os
import zlib
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import thresholds
from ..errors import import_extra
from .chunks import ChunkedArray
from .columns import ATOMS, Column
from .invariants import Arrays, Violation, check_column, check_counts, check_counts_of_atoms, check_origin
from .layout import DamageError, Root
from .shard import Shard

# A field, a frame of the shard, and what is wrong there.
Finding = tuple[str | None, int | None, str]


def audit(shard: Shard, root: Root) -> list[Finding]:
    """Everything that is wrong with a shard."""
    return _Audit(shard, root).run()


class _Audit:
    def __init__(self, shard: Shard, root: Root) -> None:
        self._shard, self._root = shard, root
        self._findings: list[Finding] = []
        self._fields = {"origin": "origin", "counts": "counts"} | {c.path: c.field for c in shard.columns}
        self._groups: dict[str, dict[str, ChunkedArray]] = defaultdict(dict)
        for path, array in shard.arrays.items():
            group, _, name = path.rpartition("/")
            self._groups[group][name] = array

    def run(self) -> list[Finding]:
        frames = self._shard.frames
        self._check_metadata()
        self._sound("origin", lambda arrays: check_origin(arrays, frames))
        counts = self._sound("counts", lambda arrays: check_counts(arrays, frames))
        natoms = None if counts is None else counts["natoms"]
        atoms: list[tuple[Column, Any]] = []
        holders: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(frames, int))
        for column in self._shard.columns:
            arrays = self._sound(column.path, partial(check_column, column, frames, natoms, self._root))
            if column.kind == ATOMS:
                atoms.append((column, arrays))
            if arrays is not None:
                holders[column.field] += arrays["present"]
        for field, count in holders.items():
            if count.max() > 1:
                self._findings.append((field, int(count.argmax()), "it is flagged present in more than one column"))
        if counts is not None and all(arrays is not None for _, arrays in atoms):
            self._holds("counts", lambda: check_counts_of_atoms(counts, atoms))
        return self._findings

    def _check_metadata(self) -> None:
        for path, checksum in self._shard.metadata.items():
            field = next((field for group, field in self._fields.items() if path.startswith(f"{group}/")), None)
            try:
                if zlib.crc32((self._shard.path / path).read_bytes()) != checksum:
                    self._findings.append((field, None, f"{path} does not match its checksum"))
            except OSError as error:
                self._findings.append((field, None, f"{path} cannot be read: {error.strerror}"))

    def _sound(self, group: str, check: Callable[[Arrays], None]) -> Arrays | None:
        """A group's arrays, if they are intact and pass the check.

        Arrays that were rewritten through zarr fail their checksums and can still be read. The check
        then tells what is wrong with them.
        """
        field, arrays, intact = self._fields[group], dict[str, np.ndarray](), True
        for name, array in sorted(self._groups[group].items(), key=lambda item: item[0] != "offsets"):
            if (damage := _damage(array)) is not None:
                row, complaint = damage
                frame = _frame_of(name, row, arrays.get("offsets"), self._shard.frames)
                self._findings.append((field, frame, f"{group}/{name}: {complaint}"))
                intact = False
            try:
                arrays[name] = _read_with_zarr(array)
            except Exception as error:  # each of zarr's codecs fails in its own way
                if damage is None:
                    self._findings.append((field, None, f"{group}/{name}: zarr cannot read it: {error}"))
        readable = len(arrays) == len(self._groups[group])
        return arrays if readable and self._holds(field, lambda: check(arrays)) and intact else None

    def _holds(self, field: str, check: Callable[[], None]) -> bool:
        try:
            check()
        except Violation as violation:
            self._findings.append((field, violation.frame, str(violation)))
            return False
        return True


def _damage(array: ChunkedArray) -> tuple[int, str] | None:
    """The first row that cannot be trusted, and why."""
    good = 0
    try:
        for _ in array.checked(range(len(array.checksums))):
            good += 1
    except DamageError as error:
        return good * array.chunk_rows, error.args[1]
    except OSError as error:
        return good * array.chunk_rows, f"the chunk file cannot be read: {error.strerror}"
    return None


def _frame_of(name: str, row: int, offsets: np.ndarray | None, frames: int) -> int | None:
    """The frame that a row of an array belongs to."""
    if name in ("data", "indices"):
        return None if offsets is None else int(np.clip(np.searchsorted(offsets, row, "right") - 1, 0, frames - 1))
    return None if name in ("names", "name_offsets", "stamps") else min(row, frames - 1)


def _read_with_zarr(array: ChunkedArray) -> np.ndarray:
    opened = import_extra("zarr", "data").open_array(array.directory, mode="r", zarr_format=3)
    alike = opened.dtype.name == array.dtype and opened.shape[1:] == tuple(array.shape[1:]) and opened.ndim
    if not alike or opened.shape[0] > 2 * array.shape[0] + 1:  # altered metadata must not make us allocate much
        raise ValueError(f"it is {opened.dtype} {opened.shape}, and {array.dtype} {tuple(array.shape)} was written")
    if array.checksums and not os.path.isfile(array.file):
        raise ValueError("it would read fill values")
    values, step = np.empty(opened.shape, opened.dtype), array.chunk_rows * thresholds.AUDITED_CHUNKS
    for start in range(0, len(values), step):
        values[start : start + step] = opened[start : start + step]
    return values

"""DeePMD systems: sets of .npy files or raw text, of one composition or of mixed type."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import count, islice
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ... import thresholds
from ...errors import FormatError, brief
from ..batches import Batch, Request
from ..frames import Block, Frame, count_types
from ..tags import tag_column
from .fields import add_field, check_types, is_per_atom, new_frame
from .files import FileSource
from .trees import Tree, flat_slice, open_tree

_MIXED = "real_atom_types"
_NOT_FIELDS = "type", "type_map"
# These lie beside type.raw and hold for every frame: they are dpdata's bond orders.
_SYSTEM_FIELDS = "bonds", "formal_charges"
# The first of these that a set has says how many frames it holds.
_FRAME_COUNTERS = "coord", _MIXED, "box", "force", "energy"
# The values in one frame. An array of another shape is reshaped only if it comes to these.
_FRAME_SIZES = {"energy": 1, "box": 9, "virial": 9, "dipole": 3, "polarizability": 9}


class _Set:
    """The arrays of one set, each with a row for every frame."""

    def __init__(self, tree: Tree, system: str, folder: str) -> None:
        suffix = ".npy" if folder else ".raw"
        stems = [name.removesuffix(suffix) for name in tree.entries(folder) if name.endswith(suffix)]
        others = _NOT_FIELDS if folder else _NOT_FIELDS + _SYSTEM_FIELDS
        self.files = {stem: f"{folder}/{stem}{suffix}".lstrip("/") for stem in stems if stem not in others}
        self._tree, self._system = tree, system
        self._arrays: dict[str, Any] = {}

    @cached_property
    def length(self) -> int:
        if self._counter is None:
            return 0
        shape = self._array(self._counter).shape
        one_flat_frame = len(shape) == 1 and self._counter in _FRAME_COUNTERS[:-1]
        return 1 if one_flat_frame or not shape else shape[0]

    def slices(self, fields: Iterable[str], start: int = 0, least_width: int = 1) -> Iterator[range]:
        """Runs of frames, short enough that those fields of one run take little memory."""
        width = sum(prod(self._array(field).shape) for field in fields) // max(self.length, 1)
        step = min(max(thresholds.DEEPMD_SLICE_VALUES // max(width, least_width), 1), thresholds.DEEPMD_SLICE_FRAMES)
        return (range(first, min(first + step, self.length)) for first in range(start, self.length, step))

    def read(self, field: str, rows: range) -> np.ndarray:
        array = self._array(field)
        if array.shape[:1] == (self.length,):
            values = array[rows.start : rows.stop]
        elif self.length == 1 and (field != "energy" or not array.shape):
            values = np.asarray(array[: array.shape[0]] if array.shape else array[()])[None]
        elif (width := self._reshaped_width(field)) is not None:
            values = flat_slice(array, rows.start * width, rows.stop * width).reshape(len(rows), width)
        else:
            raise FormatError(
                f"{self._system}: {self.files[field]} has shape {array.shape}, "
                f"but {self.files[self._counter or field]} has {self.length} frames"
            )
        return values[:, 0] if values.shape[1:] == (1,) else values

    def check_atoms(self, natoms: int) -> None:
        """Refuse types that are not those of the coordinates. The fit would otherwise count the wrong atoms."""
        if "coord" not in self.files or not self.length:
            return
        lister = "type.raw"
        if _MIXED in self.files:
            lister, natoms = self.files[_MIXED], prod(self._array(_MIXED).shape) // self.length
        if (values := prod(self._array("coord").shape) // self.length) != 3 * natoms:
            raise FormatError(
                f"{self._system}: {lister} lists {natoms} atoms, but {self.files['coord']} has "
                f"{values} values in each frame, which is {values / 3:g} atoms"
            )

    def _reshaped_width(self, field: str) -> int | None:
        """DeePMD reshapes any array to a row for each frame, whatever its shape on disk."""
        width, left_over = divmod(prod(self._array(field).shape), self.length)
        return width if width and not left_over and _FRAME_SIZES.get(field, width) == width else None

    @cached_property
    def _counter(self) -> str | None:
        return next((field for field in (*_FRAME_COUNTERS, *self.files) if field in self.files), None)

    def _array(self, field: str) -> Any:
        if field not in self._arrays:
            self._arrays[field] = self._tree.array(self.files[field])
        return self._arrays[field]


class _Contents:
    """An open system: its types and its sets."""

    def __init__(self, tree: Tree, name: str) -> None:
        entries, self._name = tree.entries(), name
        if "type.raw" not in entries:
            raise FormatError(f"{name} has no type.raw")
        self.names = (tree.words("type_map.raw") or None) if "type_map.raw" in entries else None
        self.nopbc = "nopbc" in entries and tree.words("nopbc") != ["False"]
        folders = [entry for entry in entries if entry.startswith("set.") and tree.entries(entry)]
        self.sets = [_Set(tree, name, folder) for folder in folders or [""]]
        mixed = [_MIXED in each.files for each in self.sets]
        self.mixed = all(mixed)
        if any(mixed) and not self.mixed:
            raise FormatError(f"{name}: {folders[mixed.index(False)]} lacks the {_MIXED}.npy that other sets have")
        words = tree.words("type.raw")
        try:
            listed = np.array([list(map(float, words))])
        except ValueError:
            raise FormatError(f"{name}: type.raw must hold integers, not {brief(' '.join(words))}") from None
        if not words:
            raise FormatError(f"{name}: type.raw lists no atoms")
        self.fixed_types = self._checked(listed * (not self.mixed), f"{name}/type.raw", 0)[0]
        for each in self.sets:
            each.check_atoms(len(words))

    def types(self, each: _Set, rows: range, first: int) -> np.ndarray:
        """A row of types for each frame, with -1 for padding."""
        if not self.mixed:
            return np.broadcast_to(self.fixed_types, (len(rows), len(self.fixed_types)))
        return self._checked(each.read(_MIXED, rows).reshape(len(rows), -1), self._name, first + rows.start)

    def counts(self, each: _Set, rows: range, first: int) -> np.ndarray:
        if not self.mixed:
            return np.bincount(self.fixed_types[self.fixed_types >= 0])
        types = self.types(each, rows, first)
        real = types >= 0
        return count_types(types[real], real.sum(1), int(types.max(initial=-1)) + 1)

    def _checked(self, types: np.ndarray, source: str, first: int) -> np.ndarray:
        return check_types(types, None if self.names is None else len(self.names), source, first)


class DeepmdSystem(FileSource):
    """A directory, or a group of an HDF5 file, that holds a type.raw. Frames are numbered across its sets."""

    def __init__(self, name: str, path: Path, group: str | None = None) -> None:
        super().__init__(name, path)
        self._group = group

    def files(self) -> list[Path]:
        if self._group is not None:
            return [self._path]
        return sorted([*self._path.glob("*.raw"), *self._path.glob("set.*/*.npy")])

    def was_read_rightly(self, revision: int) -> bool:
        if revision < 2:
            with open_tree(self._path, self._group) as tree:
                _Contents(tree, self.name)  # It raises if the types are not those of the coordinates.
        return True

    def check_whole(self) -> None:
        with open_tree(self._path, self._group) as tree:
            system = _Contents(tree, self.name)
            read = {*_NOT_FIELDS, *_SYSTEM_FIELDS, *(field for each in system.sets for field in each.files)}
            for name in tree.entries():
                if name.endswith((".raw", ".npy")) and name.rpartition(".")[0] not in read:
                    raise FormatError(
                        f"{self.name}: {name} would be lost, since it is not where the frames' other arrays are; "
                        "put its rows with those, or move it out of the system"
                    )

    def fields(self) -> set[str]:
        with open_tree(self._path, self._group) as tree:
            return {field for each in _Contents(tree, self.name).sets for field in each.files} - {_MIXED}

    def batches(self, request: Request) -> Iterator[Batch]:
        with open_tree(self._path, self._group) as tree:
            system, first, turns = _Contents(tree, self.name), 0, count()
            for each in system.sets:
                present = {key for key in request.fields if key in each.files and not is_per_atom(key)}
                keys = request.keys if present.issuperset(request.keys) else []
                fields = [*present, *[_MIXED] * system.mixed]
                for rows in each.slices(fields, least_width=len(system.names or ()) * system.mixed + 1):
                    if next(turns) % request.parts != request.part:
                        continue
                    labels = [each.read(key, rows) for key in keys]
                    tags = {key: tag_column(each.read(key, rows)) for key in present.intersection(request.tags)}
                    if system.nopbc and "nopbc" in request.tags:
                        tags["nopbc"] = np.repeat(tag_column([True]), len(rows))
                    positions = np.arange(first + rows.start, first + rows.stop)
                    yield [Block(system.names, system.counts(each, rows, first), labels, positions, tags=tags)]
                first += each.length

    def frames_at(self, positions: Iterable[int], only: Collection[str] | None = None) -> Iterator[Frame]:
        return (frame for position in positions for frame in islice(self.frames(position), 1))

    def frames(self, start: int = 0) -> Iterator[Frame]:
        with open_tree(self._path, self._group) as tree:
            system, first = _Contents(tree, self.name), 0
            shared = {name: tree.array(f"{name}.raw")[:] for name in _SYSTEM_FIELDS if f"{name}.raw" in tree.entries()}
            for each in system.sets:
                for rows in each.slices(each.files, max(start - first, 0)):
                    columns = {field: each.read(field, rows) for field in each.files if field != _MIXED}
                    for row, types in enumerate(system.types(each, rows, first)):
                        frame, real = new_frame(types, system.names, self.name, first + rows[row]), types >= 0
                        frame.values = {name: value.copy() for name, value in shared.items()}
                        for field, column in columns.items():
                            add_field(frame, field, column[row, ...].copy(), real)
                        if system.nopbc:
                            frame.values["nopbc"] = np.array(True)
                        yield frame
                first += each.length

"""A store as a torch Dataset."""

from __future__ import annotations

import operator
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset
from torch.utils.data._utils.collate import default_collate_fn_map

from .. import thresholds
from ..pattern import listed
from ..stats.frames import Frame
from ..tensor import PatternedTensor
from . import common
from .columns import Packed, atom_count
from .layout import Location, Root, ShardEntry, read_complete
from .shard import Shard, chunk_cache
from .triangles import lower_triangle


class StoredFrame:
    """A frame from a store, as tensors. A field that the frame lacks has no key.

    Tensors are made on first use, so a frame leaves a DataLoader worker as a few plain arrays.
    """

    def __init__(self, frame: Frame, types: np.ndarray, counts: np.ndarray, ntypes: int) -> None:
        self.source, self.position, self.species = frame.source, frame.position, frame.species
        self.natoms = atom_count(frame)
        self._frame, self._counts = frame, (types, counts, ntypes)

    def __repr__(self) -> str:
        return f"<StoredFrame {self.position} of {self.source!r}, with {self.natoms} atoms>"

    def to_frame(self) -> Frame:
        """The frame as it was written: NumPy arrays with the same dtypes, shapes and bits."""
        matrices: dict[str, Any] = self._frame.matrices
        whole = {name: matrix.unpacked() if isinstance(matrix, Packed) else matrix for name, matrix in matrices.items()}
        return replace(self._frame, matrices=whole)

    @cached_property
    def types(self) -> torch.Tensor | None:
        """The raw type indices, if the frame was written with them."""
        return None if self._frame.types is None else torch.from_numpy(self._frame.types)

    @cached_property
    def counts(self) -> PatternedTensor:
        """Atoms of each type in the store's `type_map`; for a frame without species, of each raw type."""
        types, counts, ntypes = self._counts
        return _listed((ntypes,), [types[counts > 0].astype(np.int64)], counts[counts > 0].astype(np.int64))

    @cached_property
    def positions(self) -> torch.Tensor | None:
        """The atoms' coordinates (atoms, 3), whatever the source's format calls them."""
        return _tensor_or_none(common.positions_of(self._frame))

    @cached_property
    def cell(self) -> torch.Tensor | None:
        """The cell's vectors as the rows of a 3 × 3 matrix, or None for a frame without a cell."""
        return _tensor_or_none(common.cell_of(self._frame))

    @cached_property
    def energy(self) -> torch.Tensor | None:
        """The frame's energy, whatever the source's format calls it."""
        return _tensor_or_none(common.energy_of(self._frame))

    @cached_property
    def forces(self) -> torch.Tensor | None:
        """The forces (atoms, 3), whatever the source's format calls them."""
        return _tensor_or_none(common.forces_of(self._frame))

    @cached_property
    def values(self) -> dict[str, Any]:
        """Per-frame values: tensors, or strings."""
        return {name: _tensor(value) for name, value in self._frame.values.items()}

    @cached_property
    def arrays(self) -> dict[str, Any]:
        """Per-atom arrays: tensors, or lists of strings."""
        return {name: _tensor(array) for name, array in self._frame.arrays.items()}

    @cached_property
    def pairs(self) -> dict[str, PatternedTensor]:
        """Pair lists, each of shape (atoms, atoms, ...). The values of a repeated pair are added up."""
        return {name: _pair_tensor(*pairs, self.natoms) for name, pairs in self._frame.pairs.items()}

    @cached_property
    def triangles(self) -> dict[str, PatternedTensor]:
        """The lower triangles of the matrices that were packed, over their n(n+1)/2 values."""
        matrices: dict[str, Any] = self._frame.matrices
        return {name: lower_triangle(*matrix) for name, matrix in matrices.items() if isinstance(matrix, Packed)}

    @cached_property
    def matrices(self) -> dict[str, torch.Tensor]:
        """Every matrix, whole. One that was packed is exactly symmetric."""
        return {name: _tensor(matrix) for name, matrix in self.to_frame().matrices.items()}


# Frames differ in size, so a DataLoader's batch of them is a list unless it is given a `collate_fn`.
default_collate_fn_map[StoredFrame] = lambda batch, **_: list(batch)


class Store(Dataset[StoredFrame]):
    """The frames of a store, with random access. Every read is checked against its checksum.

    It keeps to the shards that the store had when it was opened, and holds no file open, so it
    works in DataLoader workers. An incomplete store is refused unless `incomplete` is set.
    """

    def __init__(self, path: Location, *, incomplete: bool = False) -> None:
        self.path = Path(path).absolute()
        self._root = Root.read(self.path) if incomplete else read_complete(self.path)
        self._starts = [0, *accumulate(shard.frames for shard in self._root.shards)]

    def __repr__(self) -> str:
        return f"<Store of {len(self):,} frames at {str(self.path)!r}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_shard"}

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> StoredFrame:
        shard, number = self._locate(index)
        frame = shard.frame(number, self._root.type_map, keep_packed=True)
        ntypes = self._root.unnamed_types if frame.species is None else len(self._root.type_map)
        return StoredFrame(frame, shard.row("counts", "types", number), shard.row("counts", "values", number), ntypes)

    def __iter__(self) -> Iterator[StoredFrame]:
        return map(self.__getitem__, range(len(self)))

    @property
    def type_map(self) -> list[str]:
        """The species, in order of first appearance. Adding frames never renumbers them."""
        return list(self._root.type_map)

    @cached_property
    def _shard(self) -> Callable[[ShardEntry], Shard]:
        return lru_cache(thresholds.OPEN_SHARDS)(partial(Shard, self.path, cache=chunk_cache(thresholds.CACHED_CHUNKS)))

    def _locate(self, index: int) -> tuple[Shard, int]:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no frame {index} in a store of {len(self):,} frames")
        index %= len(self)
        number = bisect_right(self._starts, index) - 1
        return self._shard(self._root.shards[number]), index - self._starts[number]


def _tensor(array: np.ndarray) -> Any:
    return array.tolist() if array.dtype.kind in "US" else torch.from_numpy(array)


def _tensor_or_none(array: np.ndarray | None) -> torch.Tensor | None:
    return None if array is None else torch.from_numpy(array)


def _listed(shape: tuple[int, ...], columns: Sequence[np.ndarray], values: np.ndarray) -> PatternedTensor:
    pattern = listed(shape, range(len(columns)), columns)
    return PatternedTensor.of(torch.from_numpy(values).reshape(pattern.physical_shape), pattern)


def _pair_tensor(indices: np.ndarray, values: np.ndarray, natoms: int) -> PatternedTensor:
    cells = indices.astype(np.int64) @ np.array([natoms, 1])
    distinct, inverse = np.unique(cells, return_inverse=True)
    if len(distinct) < len(cells):
        totals = np.zeros((len(distinct), *values.shape[1:]), values.dtype)
        np.add.at(totals, inverse, values)
        cells, values = distinct, totals
    return _listed((natoms, natoms, *values.shape[1:]), np.divmod(cells, max(natoms, 1)), values)

"""Picking cells. Integers and slices give views wherever the pattern allows one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from math import prod
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..errors import PatternedError, brief
from ..limits import check_memory
from ..pattern import (
    FEW_CELLS,
    Coordinate,
    Indices,
    Pattern,
    broadcast_shape,
    check_cells,
    check_copy,
    keep,
    narrow,
    take,
    unique_rows,
    unrepeated,
)
from ..util.transforms import all_examples, in_func_transform, is_mapped, share_memory, to_numpy
from .conversion import Conversion
from .core import Core, OutOfRangeError, check_room, is_broadcast
from .shaping import Shaping

Patterned = TypeVar("Patterned", bound=Core)
#: What one entry of an index does to one axis. None adds an axis.
Entry = int | range | Indices | None
#: The Python objects of one view of a tensor.
_VIEW_BYTES = 1024


class Indexing(Shaping, Conversion):
    """`x[...]` as in torch, and its named relatives."""

    __slots__ = ()

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a PatternedTensor without axes has no length; to_dense() gives a plain tensor")
        return self.pattern.shape[0]

    def __iter__(self) -> Iterator[Self]:
        rows = map(self.__getitem__, range(len(self)))
        # `clip_grad_norm_` takes any iterable as parameters, and would pass over these rows without a word.
        return map(_hiding_grad, rows) if self.requires_grad and not torch.is_grad_enabled() else rows

    def __getitem__(self, index: Any) -> Self:
        if in_func_transform() and (parts := _mapped_index(index)):  # the examples cannot have a pattern each
            return self.of_plain(self.to_dense()[parts], self.default)
        entries = self._entries(index)
        if self.pattern.is_dense:
            return self.of_plain(_picked(self.to_dense(), entries), self.default)
        axes = [entry for entry in entries if entry is not None]
        picks = {
            d: range(e, e + 1) if isinstance(e, int) else e for d, e in enumerate(axes) if isinstance(e, int | range)
        }
        x = self.of(*narrow(self.physical, self.pattern, picks), self.default)
        x = x.squeeze([dim for dim, entry in enumerate(axes) if isinstance(entry, int)])
        remaining = [entry for entry in entries if not isinstance(entry, int)]
        for dim, entry in enumerate(remaining):
            if entry is None:
                x = x.unsqueeze(dim)
        arrays = {dim: entry for dim, entry in enumerate(remaining) if isinstance(entry, np.ndarray)}
        return x._at(arrays) if arrays else x

    def _at(self, arrays: dict[int, Indices]) -> Self:
        """Index some dimensions by arrays that broadcast together."""
        dims, shape = list(arrays), broadcast_shape(*(array.shape for array in arrays.values()))
        columns = [np.broadcast_to(array, shape).flatten() for array in arrays.values()]
        positions = tuple(map(Coordinate.listing, (self.pattern.shape[dim] for dim in dims), columns))
        x = self.of(*take(self.physical, self.pattern, dims, Pattern((len(columns[0]),), positions)), self.default)
        place = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
        x = x.movedim(-1, place).unflatten(place, shape)
        # Evenly spaced positions are read as a view, but indexing by arrays promises a copy.
        return x.clone() if share_memory(x.physical, self.physical) else x

    def _entries(self, index: Any) -> list[Entry]:
        """An index with an entry for every axis, checked, and with nothing counted from the end."""
        shape = self.pattern.shape
        parts = [_part(part) for part in (index if isinstance(index, tuple) else (index,))]
        spare = len(shape) - sum(map(_axes_taken, parts))
        ellipses = [at for at, part in enumerate(parts) if part is ...]
        if spare < 0 or len(ellipses) > 1:
            raise OutOfRangeError(f"too many indices for shape {shape}: {brief(index)}")
        at = ellipses[0] if ellipses else len(parts)
        parts[at : at + 1] = [slice(None)] * spare
        entries: list[Entry] = []
        dim = 0
        for part in parts:
            if part is None:
                entries.append(None)
            elif isinstance(part, slice):
                if part.step is not None and part.step <= 0:
                    raise PatternedError(f"a slice's step must be positive, not {part.step}; use flip to reverse")
                entries.append(range(shape[dim])[part])
            elif isinstance(part, Indexing):
                if part.pattern.shape != shape[dim : dim + part.ndim]:
                    raise OutOfRangeError(f"a mask of shape {part.pattern.shape} does not fit shape {shape} at {dim}")
                entries.extend(to_numpy(part.nonzero(), "a mask").T)
            else:
                entries.append(_from_the_front(part, shape[dim], dim))
            dim += _axes_taken(part)
        if shapes := [entry.shape for entry in entries if isinstance(entry, np.ndarray)]:
            count = prod(broadcast_shape(*shapes))
            if self.pattern.is_dense:
                count *= prod(len(entry) for entry in entries if isinstance(entry, range))
            bytes_each = self.physical.element_size() if self.pattern.is_dense else 8 * len(shapes)
            check_cells(count, bytes_each, "a selection from a tensor")
        return entries

    def select(self, dim: int, index: int) -> Self:
        """One position of an axis, without that axis."""
        return self._along(dim, operator.index(index))

    def narrow(self, dim: int, start: int, length: int) -> Self:
        """`length` positions of an axis, from `start` on."""
        size = self.size(dim)
        first = start + size if start < 0 else start
        if not 0 <= first <= first + length <= size:
            raise OutOfRangeError(f"{length} positions from {start} do not fit dimension {dim}, of length {size}")
        return self._along(dim, slice(first, first + length))

    def index_select(self, dim: int, index: Any) -> Self:
        """The given positions of an axis."""
        return self._along(dim, self._coerce(index).reshape(-1))

    def gather(self, dim: int, index: Any) -> Self:
        """The cells at the positions that `index` holds on one axis, and at its own positions on the others."""
        positions = self._coerce(index).to_dense()
        if not self.ndim or not positions.ndim:
            vector = self.reshape(self.shape or 1)
            return vector.gather(dim, positions.reshape(positions.shape or 1)).reshape(positions.shape)
        dim, shape = self._dim(dim), tuple(positions.shape)
        if len(shape) != self.ndim or any(n > self.size(d) for d, n in enumerate(shape) if d != dim):
            raise OutOfRangeError(
                f"an index of shape {shape} does not fit shape {self.pattern.shape} beside axis {dim}"
            )
        if positions.dtype == torch.bool or all_examples(unrepeated(positions) < 0).any():
            raise OutOfRangeError(f"gather takes positions from 0 up, not {brief(index)}")
        own = np.indices(shape, sparse=True)
        return self[tuple(positions if d == dim else own[d] for d in range(self.ndim))]

    def _along(self, dim: int, part: Any) -> Self:
        return self[(*[slice(None)] * self._dim(dim), part)]

    def unbind(self, dim: int = 0) -> tuple[Self, ...]:
        """Every position of an axis, one by one."""
        _check_views(self.size(dim))
        return tuple(self.select(dim, position) for position in range(self.size(dim)))

    def split(self, split_size: int | Sequence[int], dim: int = 0) -> tuple[Self, ...]:
        """An axis cut into pieces of one length, or of the given lengths."""
        size = self.size(dim)
        if isinstance(split_size, Sequence):
            lengths = list(split_size)
        else:
            starts = range(0, size or 1, split_size) if split_size > 0 else [0]
            _check_views(len(starts))
            lengths = [min(split_size, size - start) for start in starts]
        if sum(lengths) != size:
            raise PatternedError(f"cannot split an axis of length {size} by {split_size}")
        return tuple(self.narrow(dim, end - n, n) for n, end in zip(lengths, accumulate(lengths), strict=True))

    def flip(self, dims: int | Sequence[int]) -> Self:
        """A copy with some axes reversed."""
        picks = {dim: range(self.pattern.shape[dim])[::-1] for dim in self._dims(dims)}
        check_room(self.pattern, self.physical)
        if self.pattern.is_dense:
            return self.of_plain(self.to_dense().flip(list(picks)), self.default)
        physical, pattern = narrow(self.physical, self.pattern, picks)
        return self.of(physical.clone(), pattern, self.default)

    def diagonal(self, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Self:
        """A diagonal of two axes, as a new last axis."""
        dims, starts = self._dims([dim1, dim2]), (max(-offset, 0), max(offset, 0))
        sizes = [self.pattern.shape[dim] for dim in dims]
        length = max(0, min(sizes[0] - starts[0], sizes[1] - starts[1]))
        steps = Coordinate.along(0, length).strides
        selector = Pattern(
            (length,), tuple(Coordinate(n, start, steps) for n, start in zip(sizes, starts, strict=True))
        )
        return self.of(*take(self.physical, self.pattern, dims, selector), self.default)

    def tril(self, diagonal: int = 0) -> Self:
        """A copy with zeros above a diagonal of the last two axes."""
        return self._triangle(torch.tril, np.less_equal, diagonal)

    def triu(self, diagonal: int = 0) -> Self:
        """A copy with zeros below a diagonal of the last two axes."""
        return self._triangle(torch.triu, np.greater_equal, diagonal)

    def _triangle(self, of_dense: Callable[[Tensor, int], Tensor], keeps: np.ufunc, diagonal: int) -> Self:
        if self.ndim < 2:
            raise PatternedError(f"{of_dense.__name__} needs matrices, not shape {self.pattern.shape}")
        check_room(self.pattern, self.physical)
        if self.pattern.is_full or self.default != 0:
            return self.of_plain(of_dense(self.to_dense(), diagonal))
        axes = self.pattern.uses([-2, -1])
        rows, columns = self.pattern.locate([-2, -1], axes)
        physical, pattern = keep(self.physical, self.pattern, axes, keeps(columns - rows, operator.index(diagonal)))
        return self._rearranged(physical.clone(), pattern)

    def nonzero(self) -> Tensor:
        """The positions of the cells that differ from 0, one to a row, in row-major order."""
        if self.pattern.is_full or self.default != 0 or not self.ndim:
            return _nonzero(self.to_dense())
        located = self.pattern.locate()
        found = to_numpy(self.physical != 0, "the nonzero cells").reshape(-1)
        columns, _ = unique_rows([column[found] for column in located])
        return torch.from_numpy(np.stack(columns, 1)).to(self.device)


def _hiding_grad(row: Patterned) -> Patterned:
    row._hides_grad = True
    return row


def _mapped_index(index: Any) -> tuple[Any, ...]:
    """An index in plain tensors, if it differs between the examples of `vmap`; else an empty one."""
    parts = tuple(x.to_dense() if isinstance(x, Core) else x for x in (index if isinstance(index, tuple) else (index,)))
    return parts if any(isinstance(x, Tensor) and is_mapped(x) for x in parts) else ()


def _picked(values: Tensor, entries: Sequence[Entry]) -> Tensor:
    """A plain tensor, indexed. The backward pass fills its whole shape, however few cells are picked."""
    picked = values[tuple(map(for_torch, entries))]
    if picked.requires_grad and values.numel() > FEW_CELLS and is_broadcast(values):
        picked.register_hook(lambda _: check_copy(values, "the gradient of a broadcast tensor"))
    return picked


def _nonzero(values: Tensor) -> Tensor:
    if values.numel() > FEW_CELLS:
        once = unrepeated(values)
        count = int(once.count_nonzero()) * (values.numel() // once.numel())
        if not count:
            return once.nonzero()
        check_cells(count, 8 * values.dim(), "a list of nonzero positions")
    return values.nonzero()


def _check_views(count: int) -> None:
    check_memory(count * _VIEW_BYTES, f"cutting a tensor into {count:,} pieces")


def _part(part: Any) -> Any:
    """One part of an index: a slice, None or an ellipsis as it is; else an integer, an array or a mask."""
    if part is None or part is ... or isinstance(part, slice) or type(part) is int:
        return part
    x = Indexing._coerce(part)
    if x.dtype == torch.bool and x.ndim:
        return x
    if x.dtype == torch.bool or (x.numel() and (x.dtype.is_floating_point or x.dtype.is_complex)):
        raise OutOfRangeError(f"cannot index by {brief(part)}; use integers, slices, None, ... or a mask")
    check_cells(x.numel(), 8, "an index")
    positions = x.to_dense().long()
    return to_numpy(positions, "an index") if x.ndim else int(positions)


def _axes_taken(part: Any) -> int:
    return part.ndim if isinstance(part, Core) else int(part is not None and part is not ...)


def _from_the_front(positions: Any, size: int, dim: int) -> int | Indices:
    single = isinstance(positions, int)
    for position in [positions] if single else [positions.min(), positions.max()] if positions.size else []:
        if not -size <= position < size:
            raise OutOfRangeError(f"index {position} is out of range for dimension {dim}, of length {size}")
    return positions + size * (positions < 0)


def for_torch(entry: Entry) -> Any:
    """An entry as a part of a plain tensor's index."""
    if isinstance(entry, range):
        return slice(entry.start, entry.stop, entry.step)
    return torch.from_numpy(entry) if isinstance(entry, np.ndarray) else entry

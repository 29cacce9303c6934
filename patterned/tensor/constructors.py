"""The common structures."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..errors import PatternedError
from ..limits import MAX_AXIS_SIZE, check_memory
from ..pattern import (
    IndexAxis,
    Indices,
    PhysicalAxis,
    ProductAxis,
    SumAxis,
    check_cells,
    check_copy,
    concatenate,
    expanded,
    listed,
    standardized,
    unique_rows,
)
from ..semiring import Semiring, or_real
from ..util.transforms import all_examples, is_mapped, to_numpy
from .blank import Blank
from .core import Core, as_number, number_tensor, same_number, to_tensor
from .shaping import integers
from .typed import widened

#: The row and column of a listed cell, and the copies made on the way to a pattern.
_POSITION_BYTES = 32


class Constructors(Core):
    """Cells that are left out hold `default` if it is given, else the zero of `semiring`, else 0.

    Values are taken as they are, so they must be in the semiring already. A tensor of values stays
    linked to autograd, and is shared rather than copied wherever its layout allows.
    """

    __slots__ = ()

    @classmethod
    def full(cls, size: Sequence[int], fill_value: float, dtype: torch.dtype | None = None) -> Self:
        """One value broadcast to a shape."""
        device = fill_value.device if isinstance(fill_value, Tensor) else None
        is_typed = dtype is None and type(fill_value) is float
        value = to_tensor(fill_value) if is_typed else torch.as_tensor(fill_value, dtype=dtype, device=device)
        return cls(expanded(value, _shape(size)), default=0 if is_mapped(value) else value.item())

    @classmethod
    def from_int(cls, x: int | Tensor, semiring: Semiring | None = None) -> Self:
        """The sum of x of the semiring's ones."""
        semiring = or_real(semiring)
        if isinstance(x, Tensor):
            check_cells(x.numel(), 16, "a tensor of counts")
        return cls(semiring.from_int(x), default=semiring.zero)

    @classmethod
    def eye(cls, size: int, semiring: Semiring | None = None, *, dtype: torch.dtype | None = None) -> Self:
        """The identity matrix."""
        return cls.from_diagonal(_ones(_shape([size]), semiring, dtype), semiring=semiring)._as_table(semiring)

    @classmethod
    def one_hot(
        cls, indices: Any, size: int, *, semiring: Semiring | None = None, dtype: torch.dtype | None = None
    ) -> Self:
        """The semiring's one at `indices` along a new last axis of length `size`.

        The indices count as data, so plans that were made for one batch serve all others of its shape.
        """
        if isinstance(indices, Tensor) and is_mapped(indices):  # the examples of vmap cannot have a pattern each
            return cls(_dense_one_hot(indices, size, or_real(semiring), dtype))._as_table(semiring)
        table = _positions(indices, "one-hot indices")
        paxes = [PhysicalAxis(n) for n in table.shape]
        vaxes = [*paxes, IndexAxis(table, paxes, size, runtime=True)]
        return cls(_ones(table.shape, semiring, dtype, indices), paxes, vaxes, _blank(None, semiring))._as_table(
            semiring
        )

    @classmethod
    def permutation(cls, order: Any, *, semiring: Semiring | None = None, dtype: torch.dtype | None = None) -> Self:
        """The matrix P for which `P @ v` is `v[order]`."""
        table = _positions(order, "a permutation")
        check_cells(table.size, _POSITION_BYTES, "a permutation")
        if table.ndim != 1 or not np.array_equal(np.sort(table), np.arange(len(table))):
            raise PatternedError("a permutation must list each of the numbers from 0 to its length − 1 once")
        cells = np.arange(len(table)), table
        ones = _ones(table.shape, semiring, dtype, order)
        return cls._listed(cells, ones, table.shape * 2, _blank(None, semiring))._as_table(semiring)

    @classmethod
    def from_diagonal(
        cls, values: Any, offset: int = 0, *, default: float | None = None, semiring: Semiring | None = None
    ) -> Self:
        """Square matrices with the last axis of `values` on a diagonal; a positive offset is above the main one."""
        values = to_tensor(values)
        if not values.dim():
            raise PatternedError("a diagonal needs at least a vector of values, not one number")
        *batch, k = paxes = [PhysicalAxis(n) for n in values.shape]
        below, above = max(-offset, 0), max(offset, 0)
        sides = [SumAxis(below, k, above), SumAxis(above, k, below)] if offset else [k, k]
        return cls(values, paxes, [*batch, *sides], _blank(default, semiring))

    @classmethod
    def block_diagonal(cls, blocks: Any, *, default: float | None = None, semiring: Semiring | None = None) -> Self:
        """Matrices along a diagonal: a list of any sizes and patterns, or one tensor (..., blocks, rows, columns)."""
        blank = _blank(default, semiring)
        if not isinstance(blocks, list | tuple):
            values = to_tensor(blocks)
            if values.dim() < 3:
                raise PatternedError(f"blocks need a shape (..., blocks, rows, columns), not {tuple(values.shape)}")
            *batch, block, row, column = paxes = [PhysicalAxis(n) for n in values.shape]
            return cls(values, paxes, [*batch, ProductAxis((block, row)), ProductAxis((block, column))], blank)
        matrices = [cls._coerce(block) for block in blocks]
        if not matrices or any(x.ndim != 2 for x in matrices):
            raise PatternedError(f"blocks must be matrices, but their shapes are {[x.pattern.shape for x in matrices]}")
        return cls._joined(matrices, [0, 1], blank)

    @classmethod
    def banded(
        cls,
        diagonals: Sequence[Any],
        offsets: Sequence[int],
        shape: Sequence[int] | None = None,
        *,
        default: float | None = None,
        semiring: Semiring | None = None,
    ) -> Self:
        """A matrix with the given diagonals, each a vector or one number. Without a shape, it is square."""
        bands, offsets = [to_tensor(band) for band in diagonals], integers([list(offsets)])
        if not bands or len(bands) != len(offsets) or len(set(offsets)) < len(offsets):
            raise PatternedError(f"{len(bands)} diagonals need as many distinct offsets, not {offsets}")
        if shape is None:
            sizes = [len(band) + abs(offset) for band, offset in zip(bands, offsets, strict=True) if band.dim()]
            if not sizes:
                raise PatternedError("a band of constant diagonals needs a shape")
            shape = sizes[0], sizes[0]
        if len(shape := _shape(shape)) != 2:
            raise PatternedError(f"a banded matrix needs a shape of two lengths, not {shape}")
        spans = [range(max(-offset, 0), min(shape[0], shape[1] - offset)) for offset in offsets]
        check_cells(sum(map(len, spans)), _POSITION_BYTES + bands[0].element_size(), "a banded matrix")
        rows = [np.arange(span.start, span.stop) for span in spans]
        for band, offset, own in zip(bands, offsets, rows, strict=True):
            if band.shape not in ((), own.shape):
                raise PatternedError(
                    f"diagonal {offset} of shape {shape} has {len(own)} cells, not {tuple(band.shape)}"
                )
        device = next((band.device for band in bands if not band.is_cpu), "cpu")
        dtype = reduce(torch.promote_types, (band.dtype for band in bands))
        bands = [widened(band, dtype).to(device) for band in bands]
        values = torch.cat([band.expand(len(own)) for band, own in zip(bands, rows, strict=True)])
        cells = np.concatenate(rows), np.concatenate([own + offset for own, offset in zip(rows, offsets, strict=True)])
        return cls._listed(cells, values, shape, _blank(default, semiring))

    @classmethod
    def triangular(
        cls, values: Any, *, upper: bool = False, default: float | None = None, semiring: Semiring | None = None
    ) -> Self:
        """A triangle with its diagonal: from a vector that packs it row by row, or cut out of matrices."""
        values, blank = to_tensor(values), _blank(default, semiring)
        if values.dim() >= 2:
            *batch, height, width = values.shape
            rows, columns = _triangle(height, width, upper, math.prod(batch) * values.element_size())
            pattern = listed(tuple(values.shape), [len(batch), len(batch) + 1], [rows, columns])
            picked = values[..., torch.from_numpy(rows), torch.from_numpy(columns)].movedim(-1, 0)
            return cls.of(picked.reshape(pattern.physical_shape), pattern, blank)
        n = math.isqrt(2 * values.numel())
        if values.shape != (n * (n + 1) // 2,):
            raise PatternedError(f"a packed triangle has n(n + 1)/2 values, not shape {tuple(values.shape)}")
        return cls._listed(_triangle(n, n, upper, 0), values, (n, n), blank)

    @classmethod
    def from_coordinates(
        cls,
        indices: Any,
        values: Any,
        shape: Sequence[int] | None = None,
        *,
        default: float | None = None,
        semiring: Semiring | None = None,
    ) -> Self:
        """As `torch.sparse_coo_tensor`: `values[k]` stands at `indices[:, k]`, and may have more axes.

        Values given for the same cell are added in the semiring.
        """
        columns, values = _positions(indices, "coordinates"), to_tensor(values)
        if columns.ndim != 2 or not len(columns) or values.shape[:1] != columns.shape[1:]:
            raise PatternedError(
                f"indices need a shape (axes, n) and values (n, ...), not {columns.shape} and {tuple(values.shape)}"
            )
        reach = (columns.max(1, initial=-1) + 1).tolist()
        shape = _shape([*reach, *values.shape[1:]] if shape is None else shape)
        if len(shape) < len(columns) or shape[len(columns) :] != values.shape[1:]:
            raise PatternedError(
                f"{len(columns)} indices and values of {tuple(values.shape)} cannot fill shape {shape}"
            )
        for dim, (column, size) in enumerate(zip(columns, shape, strict=False)):
            if len(outside := column[(column < 0) | (column >= size)]):
                raise PatternedError(f"index {outside[0]} is outside dimension {dim} of shape {shape}")
        cells, rows = unique_rows(list(columns))
        if len(cells[0]) == len(rows):
            cells = list(columns)  # in the order given, so that the values need no copy
        else:
            check_copy(values, "adding up the values of repeated coordinates")
            values = or_real(semiring).scatter(values, torch.from_numpy(rows).to(values.device), len(cells[0]))
        return cls._listed(cells, values, shape, _blank(default, semiring))

    @classmethod
    def from_sparse(cls, sparse: Any, *, default: float | None = None, semiring: Semiring | None = None) -> Self:
        """The stored cells of a `torch.sparse` tensor or a `scipy.sparse` array, in any layout."""
        if isinstance(sparse, Tensor) and sparse.layout != torch.strided:
            check_cells(sparse._nnz(), _POSITION_BYTES, "a copy of a sparse tensor")
            coo = sparse.to_sparse_coo().coalesce()
            indices, values = coo.indices(), coo.values()
            if not len(indices):
                return cls(coo.to_dense(), default=_blank(default, semiring))
        elif hasattr(sparse, "tocoo"):
            coo = sparse.tocoo(copy=True)
            coo.sum_duplicates()
            indices, values = coo.coords if hasattr(coo, "coords") else (coo.row, coo.col), coo.data
        else:
            raise PatternedError(
                f"from_sparse takes a torch.sparse or scipy.sparse value, not a dense {type(sparse).__name__}"
            )
        return cls.from_coordinates(indices, values, coo.shape, default=default, semiring=semiring)

    def _as_table(self, semiring: Semiring | None) -> Self:
        """This new tensor, marked as holding a semiring's ones. Booleans suit every semiring."""
        own = or_real(semiring)
        self.default = False if self.dtype == torch.bool else Blank(own.zero, own.one)
        return self

    @classmethod
    def _listed(cls, cells: Sequence[Indices], values: Tensor, shape: tuple[int, ...], default: float) -> Self:
        """`values` at distinct positions on the leading dimensions."""
        pattern = listed(shape, range(len(cells)), cells)
        if tuple(n for n in values.shape if n != 1) != pattern.physical_shape:
            values = values.reshape(pattern.physical_shape)
        x = cls.of(values, pattern, default)
        x.replace_storage(values)
        return x

    @classmethod
    def _joined(cls, pieces: Sequence[Core], dims: Sequence[int], default: float) -> Self:
        """Pieces one after another along `dims`. Those with another default are stored in full."""
        dtype = reduce(torch.promote_types, (x.dtype for x in pieces))
        blank = number_tensor(default).to(dtype)
        filled = [not x.pattern.is_full and not same_number(x._default_tensor(dtype), blank) for x in pieces]
        count = sum(x.numel() if fill else x.pattern.count for x, fill in zip(pieces, filled, strict=True))
        check_cells(count, dtype.itemsize, "joining tensors")
        stored = []
        for x, fill in zip(pieces, filled, strict=True):
            if fill:
                x = cls.of_plain(x.to_dense())
            stored.append((widened(x.physical, dtype).to(dtype), x.pattern))
        return cls.of(*standardized(*concatenate(stored, dims)), default)


def _blank(default: float | None, semiring: Semiring | None) -> float:
    zero = or_real(semiring).zero
    return as_number(default) if default is not None else zero if isinstance(zero, bool) else Blank(zero)


def _ones(shape: Sequence[int], semiring: Semiring | None, dtype: torch.dtype | None, near: Any = None) -> Tensor:
    semiring = or_real(semiring)
    device = near.device if isinstance(near, Tensor | Core) else semiring.device
    dtype = dtype or semiring.dtype
    check_cells(math.prod(shape), (dtype or torch.get_default_dtype()).itemsize, "a tensor of ones")
    return torch.full(shape, dtype == torch.bool or semiring.one, dtype=dtype, device=device)


def _dense_one_hot(indices: Tensor, size: int, semiring: Semiring, dtype: torch.dtype | None) -> Tensor:
    every = _positions(all_examples(indices), "one-hot indices")
    if len(outside := every[(every < 0) | (every >= size)]):
        raise PatternedError(f"one-hot index {outside[0]} is outside an axis of size {size}")
    check_cells(every.size * size, (dtype or semiring.dtype).itemsize, "a one-hot table under vmap")
    hot = indices.unsqueeze(-1) == torch.arange(size, device=indices.device)
    return _ones(hot.shape, semiring, dtype, indices).masked_fill(~hot, dtype != torch.bool and semiring.zero)


def _triangle(height: int, width: int, upper: bool, value_bytes: int) -> tuple[Indices, ...]:
    """The rows and columns of a triangle's cells, if they fit along with `value_bytes` for each."""
    side = min(height, width)
    count = side * (side + 1) // 2 + side * ((width if upper else height) - side)
    mask = height * width + 8 * (height + width)
    check_memory(mask + count * (_POSITION_BYTES + value_bytes), f"a triangle of {height:,} by {width:,}")
    return np.triu_indices(height, 0, width) if upper else np.tril_indices(height, 0, width)


def _positions(indices: Any, what: str) -> Indices:
    """A copy that the pattern can keep."""
    if isinstance(indices, list | tuple) and all(isinstance(row, Tensor) for row in indices):
        indices = [to_numpy(row, what) for row in indices]
    table = to_numpy(Core._coerce(indices).to_dense(), what)
    if table.size and table.dtype.kind not in "iu":
        raise PatternedError(f"{what} must be integers, not {table.dtype}")
    check_cells(table.size, 8, what)
    return table.astype(np.int64)


def _shape(size: Sequence[int]) -> tuple[int, ...]:
    shape = integers([size])
    if not all(0 <= n <= MAX_AXIS_SIZE for n in shape):
        raise PatternedError(f"the lengths of a shape must be from 0 to 2**62, not {shape}")
    return shape

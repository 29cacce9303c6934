"""Patterns in normal form: each position is affine in the physical indices, plus one table look-up."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..limits import check_memory
from ..util import remembered
from .room import FEW_CELLS, check_cells
from .rows import Indices

Shape = tuple[int, ...]


class Table:
    """An immutable array of positions, compared by content.

    Plans do not look inside a `runtime` table, so they serve every table of its shape.
    """

    __slots__ = ("_hash", "runtime", "values")

    def __init__(self, values: Indices, runtime: bool = False) -> None:
        self.values = np.ascontiguousarray(values, np.int64)
        self.runtime = runtime
        self._hash: int | None = None

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = zlib.crc32(self.values.reshape(-1).data)
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Table) and self.runtime == other.runtime and np.array_equal(self.values, other.values)
        )


class Coordinate(NamedTuple):
    """A position on an axis of length `size`: offset + Σ stride · index + table[indices on `over`]."""

    size: int
    offset: int = 0
    strides: tuple[tuple[int, int], ...] = ()  # (physical axis, positive stride), by axis
    table: Table | None = None
    over: tuple[int, ...] = ()

    @staticmethod
    def along(axis: int, size: int) -> Coordinate:
        """The index on one physical axis."""
        return Coordinate(size, 0, ((axis, 1),) if size != 1 else ())

    @staticmethod
    def looked_up(size: int, grid: Indices, runtime: bool = False) -> Coordinate:
        """Positions given as an array with one dimension per physical axis, 1 where they do not vary."""
        over = tuple(axis for axis, n in enumerate(grid.shape) if n != 1)
        if not over:
            return Coordinate(size, int(grid.item()))
        return Coordinate(size, 0, (), Table(grid.squeeze(), runtime), over)

    @staticmethod
    def listing(size: int, column: Indices) -> Coordinate:
        """Positions listed along physical axis 0. Evenly spaced ones need no table."""
        if len(column) < 2:
            return Coordinate(size, int(column.sum()))
        step = int(column[1] - column[0])
        if step >= 0 and (column[1:] - column[:-1] == step).all():
            return Coordinate(size, int(column[0]), ((0, step),) if step else ())
        return Coordinate(size, 0, (), Table(column), (0,))

    @staticmethod
    def weighted_sum(size: int, offset: int, terms: Iterable[tuple[Coordinate, int]], shape: Shape) -> Coordinate:
        """offset + Σ scale · coordinate, over physical axes of the given shape."""
        strides: dict[int, int] = {}
        tabled = []
        for term, scale in terms:
            offset += scale * term.offset
            for axis, stride in term.strides:
                strides[axis] = strides.get(axis, 0) + scale * stride
            if term.table is not None:
                tabled.append((term, scale))
        affine = Coordinate(size, offset, tuple(sorted(strides.items())))
        if not tabled:
            return affine
        if len(tabled) == 1 and tabled[0][1] == 1:
            return affine._replace(table=tabled[0][0].table, over=tabled[0][0].over)
        looked_up = {axis for term, _ in tabled for axis in term.over}
        check_cells(prod(shape[axis] for axis in looked_up), 8, "a table of positions")
        grids = ((term._table_grid(shape), scale) for term, scale in tabled)
        grid = reduce(np.add, (grid if scale == 1 else scale * grid for grid, scale in grids))
        lookup = Coordinate.looked_up(size, grid, any(term.is_runtime for term, _ in tabled))
        return affine._replace(offset=offset + lookup.offset, table=lookup.table, over=lookup.over)

    @property
    def uses(self) -> set[int]:
        """The physical axes on which the position depends."""
        return {axis for axis, _ in self.strides}.union(self.over)

    @property
    def is_runtime(self) -> bool:
        return self.table is not None and self.table.runtime

    def grid(self, shape: Shape) -> Indices:
        """Every position, in an array that broadcasts to `shape`. It may be the table itself, so do not write to it."""
        if self.table is not None and not self.offset and not self.strides:
            return self._table_grid(shape)
        if prod(shape) > FEW_CELLS:
            check_cells(prod(shape[axis] for axis in self.uses), 8, "a list of positions")
        grid = np.full((1,) * len(shape), self.offset, np.int64)
        for axis, stride in self.strides:
            grid = grid + (stride * np.arange(shape[axis])).reshape(-1, *(1,) * (len(shape) - axis - 1))
        return grid if self.table is None else grid + self._table_grid(shape)

    def renumbered(self, numbers: Sequence[int] | Mapping[int, int]) -> Coordinate:
        strides = tuple(sorted((numbers[axis], stride) for axis, stride in self.strides))
        return Coordinate(self.size, self.offset, strides, self.table, tuple(numbers[a] for a in self.over))

    def after(self, inner: Pattern) -> Coordinate:
        """The position when physical index k is given by `inner.axes[k]`."""
        shape = inner.physical_shape
        terms = [(inner.axes[axis], stride) for axis, stride in self.strides]
        if self.table is not None:
            arguments = [inner.axes[axis] for axis in self.over]
            over = tuple(inner.whole_axis(axis) for axis in self.over)
            if -1 not in over and len(set(over)) == len(over):
                lookup = Coordinate(self.size, 0, (), self.table, over)
            else:
                grid = self.table.values[tuple(argument.grid(shape) for argument in arguments)]
                lookup = Coordinate.looked_up(self.size, grid, self.table.runtime)
            terms.append((lookup, 1))
        return Coordinate.weighted_sum(self.size, self.offset, terms, shape)

    def _table_grid(self, shape: Shape) -> Indices:
        assert self.table is not None
        values = self.table.values.transpose(np.argsort(self.over))
        return values.reshape([n if axis in self.over else 1 for axis, n in enumerate(shape)])


@dataclass(frozen=True)
class Pattern:
    """Where each stored element sits in the full tensor.

    A tensor's pattern is one-to-one and has no physical axis of length 1. Planning uses the same
    class for any map from one index space into another.
    """

    physical_shape: Shape
    axes: tuple[Coordinate, ...]

    @staticmethod
    @remembered
    def dense(shape: Shape) -> Pattern:
        return Pattern.identity(tuple(shape)).squeezed()

    @staticmethod
    def identity(shape: Shape) -> Pattern:
        return Pattern(shape, tuple(Coordinate.along(axis, n) for axis, n in enumerate(shape)))

    @staticmethod
    def empty(shape: Iterable[int]) -> Pattern:
        return Pattern((0,), tuple(Coordinate(n) for n in shape))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        # A cached hash means nothing to another process.
        return Pattern, (self.physical_shape, self.axes)

    @cached_property
    def _hash(self) -> int:
        return hash((self.physical_shape, self.axes))

    @cached_property
    def shape(self) -> Shape:
        return tuple(axis.size for axis in self.axes)

    @cached_property
    def count(self) -> int:
        """The number of stored elements."""
        return prod(self.physical_shape)

    @cached_property
    def is_full(self) -> bool:
        """Whether every cell is stored, in whatever order."""
        return self.count == prod(self.shape)

    @property
    def density(self) -> float:
        """The share of the cells that is stored."""
        return 1.0 if self.is_full else self.count / prod(self.shape)

    @cached_property
    def is_dense(self) -> bool:
        """Whether the storage is the tensor itself, but for axes of length 1."""
        return self.is_full and self == Pattern.dense(self.shape)

    @cached_property
    def has_runtime_table(self) -> bool:
        return any(axis.is_runtime for axis in self.axes)

    @cached_property
    def plain_dims(self) -> tuple[int, ...]:
        """The dimensions that are stored in full, along a physical axis of their own."""
        users = [0] * len(self.physical_shape)
        for coordinate in self.axes:
            for axis in coordinate.uses:
                users[axis] += 1
        wholes = map(self.whole_axis, range(len(self.axes)))
        return tuple(dim for dim, axis in enumerate(wholes) if axis >= 0 and users[axis] == 1)

    @property
    def nbytes(self) -> int:
        return sum(axis.table.values.nbytes for axis in self.axes if axis.table is not None)

    def whole_axis(self, dim: int) -> int:
        """The physical axis that runs over all of `dim` in order, or -1."""
        size, offset, strides, table, _ = self.axes[dim]
        if table is None and not offset and len(strides) == 1 and strides[0][1] == 1:
            return strides[0][0] if self.physical_shape[strides[0][0]] == size else -1
        return -1

    def uses(self, dims: Iterable[int] | None = None) -> list[int]:
        """The physical axes on which some dimensions (by default all) depend."""
        coordinates = self.axes if dims is None else [self.axes[dim] for dim in dims]
        return sorted(set().union(*(coordinate.uses for coordinate in coordinates)))

    def linked(self, axes: Iterable[int]) -> tuple[list[int], list[int]]:
        """The dimensions and physical axes that are tied to `axes`, directly or through each other."""
        found = sorted(axes)
        while True:
            dims = [dim for dim, coordinate in enumerate(self.axes) if coordinate.uses.intersection(found)]
            wider = sorted({*found, *self.uses(dims)})
            if wider == found:
                return dims, found
            found = wider

    def select(self, dims: Iterable[int]) -> Pattern:
        """Some of the dimensions, in a given order, over the same physical axes."""
        return Pattern(self.physical_shape, tuple(self.axes[dim] for dim in dims))

    def over(self, axes: Sequence[int]) -> Pattern:
        """The same map with its physical axes in a given order. Those left out must be unused."""
        numbers = {axis: number for number, axis in enumerate(axes)}
        shape = tuple(self.physical_shape[axis] for axis in axes)
        return Pattern(shape, tuple(coordinate.renumbered(numbers) for coordinate in self.axes))

    def squeezed(self) -> Pattern:
        if 1 not in self.physical_shape:
            return self
        return self.over([axis for axis, n in enumerate(self.physical_shape) if n != 1])

    def standard_order(self) -> list[int]:
        """The physical axes by first use, most significant first: the order of a dense tensor's."""
        order: dict[int, None] = {}
        for coordinate in self.axes:
            by_stride = sorted(coordinate.strides, key=lambda term: -term[1])
            order.update(dict.fromkeys([*(axis for axis, _ in by_stride), *coordinate.over]))
        return list(order | dict.fromkeys(range(len(self.physical_shape))))

    def after(self, inner: Pattern) -> Pattern:
        """The composition: `inner` gives the physical indices."""
        if not inner.count:
            return Pattern(inner.physical_shape, Pattern.empty(self.shape).axes)
        return Pattern(inner.physical_shape, tuple(coordinate.after(inner) for coordinate in self.axes))

    def beside(self, other: Pattern) -> Pattern:
        """The pattern of an outer product."""
        shift = range(len(self.physical_shape), len(self.physical_shape) + len(other.physical_shape))
        moved = tuple(coordinate.renumbered(shift) for coordinate in other.axes)
        return Pattern(self.physical_shape + other.physical_shape, self.axes + moved)

    def flattened(self, dims: Sequence[int]) -> Coordinate:
        """The row-major position within some of the dimensions."""
        terms, size = [], 1
        for dim in reversed(dims):
            terms.append((self.axes[dim], size))
            size *= self.axes[dim].size
        return Coordinate.weighted_sum(size, 0, terms, self.physical_shape)

    def locate(self, dims: Iterable[int] | None = None, axes: Sequence[int] | None = None) -> list[Indices]:
        """For each dimension, the positions of the stored elements in storage order.

        With `axes`, only those physical axes (in rising order) are run through.
        """
        shape = self.physical_shape
        if axes is not None:
            shape = tuple(n if axis in axes else 1 for axis, n in enumerate(shape))
        coordinates = self.axes if dims is None else [self.axes[dim] for dim in dims]
        check_memory(8 * prod(shape) * len(coordinates), f"listing {prod(shape):,} cells")
        columns = np.empty((len(coordinates), *shape), np.int64)
        for number, coordinate in enumerate(coordinates if columns.size else []):
            columns[number] = coordinate.grid(self.physical_shape)
        return list(columns.reshape(len(coordinates), prod(shape)))

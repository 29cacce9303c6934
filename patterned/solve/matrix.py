"""Square, non-negative matrices J, and what it takes to solve (I − J) y = b."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import thresholds
from ..kernels.graphs import Groups, group_by
from ..kernels.matrices import ByRows, add_product
from ..kernels.wide_arrays import is_wide, mantissas, widened
from ..pattern import Indices

Array = NDArray[Any]


class Solver(ABC):
    kind: str
    #: Whether it iterates, so that a second solve costs as much as the first, and a rough one much less.
    is_iterative = False
    #: Whether it gives the least solution even where that is infinite.
    is_total = False

    @abstractmethod
    def solve(self, b: Array, transposed: bool = False) -> Array: ...

    def estimate(self, b: Array) -> Array:
        """The solution for a non-negative b, to within a factor of two, or a bound that shows it to be harmless."""
        return self.solve(b)


class _Overflowed(Solver):
    kind = "overflowed"

    def solve(self, b: Array, transposed: bool = False) -> Array:
        return np.full_like(b, np.nan)


def failure_at(pivot: float) -> Solver | None:
    """What an elimination gives at a pivot that is not positive. Only a finite one proves divergence."""
    return None if math.isfinite(pivot) else _Overflowed()


class Sparsity:
    """The cells of a square matrix's entries. A cell may have several.

    Subclasses know the cells in a smaller form, and make `rows` or `columns` only on request.
    """

    def __init__(self, size: int, rows: Indices, columns: Indices) -> None:
        self.size, self.entries, self.rows, self.columns = size, len(rows), rows, columns

    #: What `sparse.plan_elimination` has found out, for later matrices with these cells.
    elimination: Any = None

    @property
    def is_dense(self) -> bool:
        return self.size <= thresholds.DENSE_UNKNOWNS or self.entries >= thresholds.DENSE_SHARE * self.size**2

    @cached_property
    def graph(self) -> Groups:
        """From each row to its columns."""
        return Groups(self._by_row.starts, self.columns[self._by_row.members].astype(np.int32))

    @cached_property
    def places(self) -> Indices | None:
        """Each entry's place in the flattened matrix, or None if the entries are that matrix."""
        places = self.rows * np.int64(self.size) + self.columns
        return None if len(places) == self.size**2 and (places[1:] > places[:-1]).all() else places

    def in_row_order(self, values: Array) -> Array:
        return values[self._by_row.members]

    @cached_property
    def _by_row(self) -> Groups:
        return group_by(self.rows, self.size)


class Compressed(Sparsity):
    """Entries that come row by row."""

    def __init__(self, graph: Groups) -> None:
        self.size = len(graph.starts) - 1
        self.entries = len(graph.members)
        self.graph = graph
        self.columns = graph.members

    @property
    def rows(self) -> Indices:  # type: ignore[override]
        return self.graph.numbers()

    def in_row_order(self, values: Array) -> Array:
        return values


class Full(Sparsity):
    """One entry for each cell, row by row."""

    def __init__(self, size: int) -> None:
        self.size, self.entries, self.places = size, size**2, None

    @cached_property
    def rows(self) -> Indices:  # type: ignore[override]
        return np.arange(self.size).repeat(self.size)

    @cached_property
    def columns(self) -> Indices:  # type: ignore[override]
        return np.tile(np.arange(self.size), self.size)


class Matrix(NamedTuple):
    """Its values are floats, or wide numbers."""

    sparsity: Sparsity
    values: Array

    def times(self, vector: Array) -> Array:
        """J·v, in the precision of the values."""
        result = np.zeros(self.sparsity.size, self.values.dtype)
        np.add.at(result, self.sparsity.rows, self.values * vector[self.sparsity.columns])
        return result

    def by_rows(self) -> ByRows:
        return ByRows(*self.sparsity.graph, for_kernels(self.sparsity.in_row_order(self.values)))

    def transposed(self) -> Matrix:
        return Matrix(Sparsity(self.sparsity.size, self.sparsity.columns, self.sparsity.rows), self.values)

    def with_infinite_loops(self, unknowns: Sequence[int]) -> Matrix:
        """A series in this matrix is infinite wherever it reaches one of those unknowns."""
        loops, infinities = np.array(unknowns, np.int64), np.full(len(unknowns), math.inf)
        rows, columns = (np.concatenate([cells, loops]) for cells in (self.sparsity.rows, self.sparsity.columns))
        values = np.concatenate([self.values, widened(infinities) if is_wide(self.values) else infinities])
        return Matrix(Sparsity(self.sparsity.size, rows, columns), values)

    def without(self, zero: float) -> Matrix:
        """The same matrix, with no entry stored that is zero."""
        if (kept := mantissas(self.values) != zero).all():
            return self
        sparsity = self.sparsity
        return Matrix(Sparsity(sparsity.size, sparsity.rows[kept], sparsity.columns[kept]), self.values[kept])


def for_kernels(values: Array) -> Array:
    """Contiguous wide numbers, or else float64."""
    return np.ascontiguousarray(values, None if is_wide(values) else np.float64)


def plus_product(b: Array, matrix: ByRows, x: Array, transposed: bool = False, logs: bool = False) -> Array:
    """b + matrix · x, in the real or the log semiring."""
    total = for_kernels(b).copy()
    add_product(len(matrix.columns), matrix, for_kernels(x), total, transposed, logs)
    return total

"""Square, non-negative matrices J, and what it takes to solve (I − J) y = b."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import thresholds
from ..kernels.graphs import Groups, group_by
from ..kernels.matrices import ByRows, add_product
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
        """The solution for a non-negative b, to within a factor of two."""
        return self.solve(b)


class Sparsity:
    """The cells of a square matrix's entries. A cell may have several."""

    def __init__(self, size: int, rows: Indices | None, columns: Indices, starts: Indices | None = None) -> None:
        """Entries that come row by row can have the `starts` of the rows instead of `rows`."""
        self.size, self.columns, self._rows, self._starts = size, columns, rows, starts
        self.is_dense = size <= thresholds.DENSE_UNKNOWNS or len(columns) >= thresholds.DENSE_SHARE * size**2
        #: What `sparse.plan_elimination` has found out, for later matrices with these cells.
        self.elimination: Any = None

    @property
    def rows(self) -> Indices:
        return self.graph.numbers() if self._rows is None else self._rows

    @cached_property
    def graph(self) -> Groups:
        """From each row to its columns."""
        if self._starts is not None:
            return Groups(self._starts, self.columns)
        return Groups(self._by_row.starts, self.columns[self._by_row.members].astype(np.int32))

    @cached_property
    def places(self) -> Indices | None:
        """Each entry's place in the flattened matrix, or None if the entries are that matrix."""
        places = self.rows * np.int64(self.size) + self.columns
        return None if len(places) == self.size**2 and (places[1:] > places[:-1]).all() else places

    def in_row_order(self, values: Array) -> Array:
        return values if self._rows is None else values[self._by_row.members]

    @cached_property
    def _by_row(self) -> Groups:
        return group_by(self.rows, self.size)


class Matrix(NamedTuple):
    sparsity: Sparsity
    values: Array

    def times(self, vector: Array) -> Array:
        """J·v, in the precision of the values."""
        result = np.zeros(self.sparsity.size, self.values.dtype)
        np.add.at(result, self.sparsity.rows, self.values * vector[self.sparsity.columns])
        return result

    def by_rows(self) -> ByRows:
        values = np.ascontiguousarray(self.sparsity.in_row_order(self.values), np.float64)
        return ByRows(*self.sparsity.graph, values)

    def transposed(self) -> Matrix:
        return Matrix(Sparsity(self.sparsity.size, self.sparsity.columns, self.sparsity.rows), self.values)

    def without(self, zero: float) -> Matrix:
        """The same matrix, with no entry stored that is zero."""
        if (kept := self.values != zero).all():
            return self
        sparsity = self.sparsity
        return Matrix(Sparsity(sparsity.size, sparsity.rows[kept], sparsity.columns[kept]), self.values[kept])


def plus_product(b: Array, matrix: ByRows, x: Array, transposed: bool = False, logs: bool = False) -> Array:
    """b + matrix · x, in the real or the log semiring."""
    total = np.array(b, np.float64)
    add_product(len(matrix.columns), matrix, np.ascontiguousarray(x, np.float64), total, transposed, logs)
    return total

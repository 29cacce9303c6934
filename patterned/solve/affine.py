"""A linear system in the real or the log semiring, given as a matrix."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ..kernels.matrices import add_product_in_units, exact_residual
from ..kernels.wide_arrays import is_wide
from ..pattern import Indices
from ..semiring import BuiltinSemiring
from .matrix import Array, Matrix, Sparsity, plus_product
from .system import Point, System


class AffineSystem(System):
    """x = constant + matrix · x."""

    linear = True

    def __init__(
        self, matrix: Matrix, constant: Array, semiring: BuiltinSemiring, name: Callable[[int], str] = str
    ) -> None:
        self.matrix, self.constant, self.semiring, self._name = matrix, constant, semiring, name
        self.size, self.rows = len(constant), matrix.by_rows()
        self.precise_residuals = semiring.is_real and not is_wide(constant)

    def at(self, x: Array) -> Point:
        return _AffinePoint(self, x)

    def name(self, unknown: int) -> str:
        return self._name(unknown)

    def restrict(self, part: Indices, x: Array) -> System:
        numbers, others = np.full(self.size, -1), x.copy()
        numbers[part], others[part] = np.arange(len(part)), self.semiring.zero
        rows, columns = numbers[self.matrix.sparsity.rows], numbers[self.matrix.sparsity.columns]
        kept = (rows >= 0) & (columns >= 0)
        matrix = Matrix(Sparsity(len(part), rows[kept], columns[kept]), self.matrix.values[kept])
        return AffineSystem(
            matrix, self.apply(others)[part], self.semiring, lambda unknown: self.name(int(part[unknown]))
        )


class _AffinePoint(Point):
    def __init__(self, system: AffineSystem, x: Array) -> None:
        self._system, self.x = system, x

    @cached_property
    def value(self) -> Array:
        system = self._system
        if (self.x == system.semiring.zero).all():
            return system.constant
        return plus_product(system.constant, system.rows, self.x, logs=system.semiring.logarithmic)

    def residual(self) -> Array:
        total = self._system.constant.copy()
        if self.x.any():
            exact_residual(4 * len(self._system.rows.columns), self._system.rows, self.x, total)
        return total

    exact_residual = residual

    def value_in_units(self, units: Array, x: Array) -> Array:
        """No large logarithm is rounded, whose errors would add up along a path."""
        total, rows = np.exp(self._system.constant - units), self._system.rows
        add_product_in_units(4 * len(rows.columns), rows, units, x, total)
        return total

    def jacobian(self, precise: bool = False) -> Matrix:
        return self._system.matrix

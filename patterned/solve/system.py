"""All that the solvers know of a system x = F(x).

Vectors hold numbers as the semiring stores them: logarithms in the log semiring, and 0 or 1 in the boolean one.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ..pattern import Indices
from ..semiring import BuiltinSemiring
from .matrix import Array, Matrix, Sparsity


class Copies(NamedTuple):
    """A Jacobian that is one matrix repeated. Each column of `unknowns` lists those of one copy."""

    matrix: Matrix
    unknowns: Indices


class Point(ABC):
    """F and its derivatives at one x. It stays valid whatever the system is asked later."""

    x: Array

    @property
    @abstractmethod
    def value(self) -> Array:
        """F(x)."""

    @abstractmethod
    def jacobian(self, precise: bool = False) -> Matrix:
        """∂F/∂x in the semiring, with the same `Sparsity` at every point. `precise` asks for extra digits, if any."""

    def times(self, vector: Array, transposed: bool) -> Array:
        """The Jacobian times a vector, in the semiring. It is called only if the system is `matrix_free`."""
        raise NotImplementedError

    def copies(self) -> Copies | None:
        return None

    def residual(self) -> Array:
        """F(x) − x in the real semiring."""
        return self.value - self.x

    def value_in_units(self, units: Array, x: Array) -> Array:
        """In the log semiring, exp(F − units). `x` is this point in those units."""
        return np.exp(self.value - units)

    def exact_residual(self) -> Array | None:
        """The residual with a single rounding, where that is affordable."""
        return None


class System(ABC):
    """x = F(x), where F is a polynomial over a semiring. A subclass needs only `at` and `name`."""

    semiring: BuiltinSemiring
    size: int
    #: Whether the structure alone makes the Jacobian constant.
    linear: bool
    #: Whether `Point.times` is cheaper than forming the Jacobian.
    matrix_free = False
    #: Whether `Point.residual` is summed with extra digits, so that ill-conditioning costs none.
    precise_residuals = False
    #: Whether some weight is negative, which only a real one can be.
    is_signed = False
    #: Whether the structure is known to be one strong component.
    is_irreducible = False
    #: Whether the Jacobian of a linear system is known to be made of given weights alone.
    has_given_weights = False
    #: For each equation of a linear system, the weights with which it reads unknowns that were solved before.
    ways_out: Array | None = None

    @abstractmethod
    def at(self, x: Array) -> Point: ...

    @abstractmethod
    def name(self, unknown: int) -> str:
        """What to call an unknown in a message."""

    def apply(self, x: Array) -> Array:
        """F(x) alone."""
        return self.at(x).value

    def zeros(self) -> Array:
        return np.full(self.size, float(self.semiring.zero))

    def constant_term(self) -> Array:
        """F(0), or a lower bound on it that is cheaper."""
        return self.apply(self.zeros())

    def cycle_weights(self) -> Array:
        """Single weights that multiply unknowns, where the Jacobian shows only their products."""
        return np.zeros(0)

    def restrict(self, part: Indices, x: Array) -> System:
        """The equations of some unknowns, given in rising order. The others are constants, with their values in x."""
        return _Restriction(self, part, x.copy())


class _Restriction(System):
    """Evaluates the whole system, and keeps some rows and columns."""

    def __init__(self, whole: System, part: Indices, x: Array) -> None:
        self.semiring, self.size, self.linear = whole.semiring, len(part), whole.linear
        self.matrix_free = whole.matrix_free
        self.whole, self.part, self._x = whole, part, x
        self._kept: tuple[Sparsity, Indices] | None = None

    def at(self, x: Array) -> Point:
        return _RestrictedPoint(self, x, self.whole.at(self._completed(x)))

    def name(self, unknown: int) -> str:
        return self.whole.name(int(self.part[unknown]))

    def restrict(self, part: Indices, x: Array) -> System:
        return _Restriction(self.whole, self.part[part], self._completed(x))

    def kept_entries(self, sparsity: Sparsity) -> tuple[Sparsity, Indices]:
        """The part's own sparsity, and where its entries stand among the whole Jacobian's."""
        if self._kept is None:
            numbers = np.full(self.whole.size, -1)
            numbers[self.part] = np.arange(self.size)
            rows, columns = numbers[sparsity.rows], numbers[sparsity.columns]
            kept = np.flatnonzero((rows >= 0) & (columns >= 0))
            self._kept = Sparsity(self.size, rows[kept], columns[kept]), kept
        return self._kept

    def _completed(self, x: Array) -> Array:
        whole = self._x.copy()
        whole[self.part] = x
        return whole


class _RestrictedPoint(Point):
    def __init__(self, system: _Restriction, x: Array, whole: Point) -> None:
        self._system, self.x, self._whole = system, x, whole

    @property
    def value(self) -> Array:
        return self._whole.value[self._system.part]

    def jacobian(self, precise: bool = False) -> Matrix:
        whole = self._whole.jacobian(precise)
        sparsity, kept = self._system.kept_entries(whole.sparsity)
        return Matrix(sparsity, whole.values[kept])

    def times(self, vector: Array, transposed: bool) -> Array:
        padded = self._system.whole.zeros()
        padded[self._system.part] = vector
        return self._whole.times(padded, transposed)[self._system.part]

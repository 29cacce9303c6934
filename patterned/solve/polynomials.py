"""A system whose equations are written out as monomials."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .. import tolerances
from ..pattern import Indices
from ..semiring import BuiltinSemiring
from .matrix import Array, Matrix, Sparsity
from .monomials import Monomials, products
from .system import Point, System


class Terms(NamedTuple):
    """The structure of polynomials, over the values (one, *unknowns, *coefficients). Targets are equations."""

    monomials: Monomials
    #: The entries of `monomials.factors` that are unknowns, with the monomial of each. They make the Jacobian.
    unknown_entries: Indices
    recursive_monomials: Indices
    sparsity: Sparsity
    linear: bool

    @staticmethod
    def of(size: int, equations: Indices, degrees: Indices, unknowns: Indices) -> Terms:
        """Monomials by rising equation. Each factor is one of `unknowns`, or where that is −1, the next coefficient."""
        is_coefficient = unknowns < 0
        factors = np.where(is_coefficient, size + is_coefficient.cumsum(), 1 + unknowns)
        monomials, entries = Monomials(equations, degrees, factors), np.flatnonzero(~is_coefficient)
        owners = monomials.starts.searchsorted(entries, "right") - 1
        linear = not (owners[1:] == owners[:-1]).any()
        return Terms(monomials, entries, owners, Sparsity(size, equations[owners], unknowns[entries]), linear)


class Polynomials(System):
    """An equation without monomials is zero."""

    def __init__(
        self, terms: Terms, coefficients: Array, semiring: BuiltinSemiring, name: Callable[[int], str] = str
    ) -> None:
        self.terms, self.semiring, self._name = terms, semiring, name
        self.size, self.linear, self.precise_residuals = terms.sparsity.size, terms.linear, semiring.is_real
        self._values = np.empty(1 + self.size + len(coefficients), coefficients.dtype)
        self._values[: 1 + self.size], self._values[1 + self.size :] = semiring.one, coefficients

    def at(self, x: Array) -> Point:
        return _PolynomialPoint(self, x, self._values_at(x))

    def name(self, unknown: int) -> str:
        return self._name(unknown)

    def products(self, x: Array) -> Array:
        """The value of each monomial."""
        return products(self._values_at(x)[self.terms.monomials.factors], self.terms.monomials.starts, self.semiring)

    def cycle_weights(self) -> Array:
        return self._values[self.terms.monomials.select(self.terms.recursive_monomials).factors]

    def restrict(self, part: Indices, x: Array) -> System:
        numbers = np.full(len(self._values), -1)  # each value's number among the unknowns of the part
        numbers[1 + part] = np.arange(len(part))
        monomials = self.terms.monomials
        own = monomials.select(np.flatnonzero(numbers[1 + monomials.targets] >= 0))
        unknowns = numbers[own.factors]
        terms = Terms.of(len(part), numbers[1 + own.targets], own.degrees, unknowns)
        coefficients = self._values_at(x)[own.factors[unknowns < 0]]
        return Polynomials(terms, coefficients, self.semiring, lambda unknown: self.name(int(part[unknown])))

    def _values_at(self, x: Array) -> Array:
        values = self._values.copy()
        values[1 : 1 + self.size] = x
        return values


class _PolynomialPoint(Point):
    def __init__(self, system: Polynomials, x: Array, values: Array) -> None:
        self._system, self._monomials, self.x, self._values = system, system.terms.monomials, x, values

    @cached_property
    def value(self) -> Array:
        return self._sums(self._values).astype(np.float64, copy=False)

    def residual(self) -> Array:
        return (self._sums(self._values.astype(np.longdouble)) - self.x).astype(np.float64)

    def exact_residual(self) -> Array | None:
        monomials = self._monomials
        if len(monomials.factors) > tolerances.MOST_EXACT_FACTORS or not np.isfinite(self._values).all():
            return None
        exact: Any = np.frompyfunc(Fraction, 1, 1)
        terms = np.multiply.reduceat(exact(self._values[monomials.factors]), monomials.starts)
        residual = -exact(self.x)
        residual[monomials.outs] += np.add.reduceat(terms, monomials.sum_starts)
        return residual.astype(np.float64)

    def jacobian(self, precise: bool = False) -> Matrix:
        terms, values = self._system.terms, self._values.astype(np.longdouble) if precise else self._values
        return Matrix(
            terms.sparsity, self._monomials.leave_one_out(values, self._system.semiring)[terms.unknown_entries]
        )

    def _sums(self, values: Array) -> Array:
        sums = self._monomials.sums(values, self._system.semiring)
        if len(sums) == self._system.size:
            return sums
        padded = np.full(self._system.size, self._system.semiring.zero, sums.dtype)
        padded[self._monomials.outs] = sums
        return padded

"""A system in the real or the log semiring, seen as equations over the non-negative reals.

Newton's method and the tests for divergence work on this view alone, so they serve both semirings.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .. import thresholds, tolerances
from ..tolerances import EPSILON
from .linear import Array, Krylov, Matrix, Repeated, Solver
from .options import Options
from .system import Point, System


@dataclass(frozen=True)
class Equations:
    """The real semiring, where the stored numbers are the unknowns themselves."""

    system: System

    @staticmethod
    def around(system: System, stored: Array) -> tuple[Equations, Array]:
        """Coordinates that suit a stored point, and that point in them."""
        if not system.semiring.logarithmic:
            return Equations(system), stored
        equations = LogEquations(system, np.where(np.isfinite(stored), stored, 0))
        return equations, equations.decode(stored)

    @staticmethod
    def from_below(system: System) -> tuple[Equations, Array]:
        """A lower bound on the solution from which to start, in coordinates that suit it."""
        if system.semiring.logarithmic:
            return Equations.around(system, _rough_logs(system))
        # From zero, Newton's first step would mostly just find the constant term, at the cost of a Jacobian.
        return Equations(system), system.zeros() if system.linear else system.constant_term()

    def encode(self, x: Array) -> Array:
        """The numbers that the semiring stores for x."""
        return x

    def decode(self, stored: Array) -> Array:
        return stored

    def at(self, x: Array) -> Point:
        return self.system.at(self.encode(x))

    def residual(self, point: Point, x: Array) -> Array:
        """F(x) − x, where `point` is `at(x)`."""
        return point.residual()

    def exact_residual(self, x: Array) -> Array | None:
        return self.at(x).exact_residual() if self.system.wide_residuals else None

    def jacobian(self, point: Point, wide: bool = False) -> Matrix:
        return point.jacobian(wide)

    def solver(self, point: Point, options: Options, shift: float = 0.0) -> Solver | None:
        """A solver for (1 + shift) I − J by the cheapest means, or None if the series in J diverges."""
        # In logarithms each copy has units of its own, so they are copies no more.
        copies = None if self.system.semiring.logarithmic else point.copies()
        if copies is not None and len(copies.unknowns) <= options.matrix_free_above:
            one = copies.matrix.factor(shift)
            return None if one is None else Repeated(one, copies.unknowns)
        if self.system.size <= options.matrix_free_above or shift:
            return self.jacobian(point).factor(shift)
        times = self._multiplier(point) if self.system.matrix_free else self.jacobian(point).multiplier()
        return Krylov.of(self.system.size, times, lambda: self.jacobian(point).factor())

    def _multiplier(self, point: Point) -> Callable[[Array, bool], Array]:
        return point.times

    def magnitude(self, shares: Array | None = None) -> float:
        """By how much rounding errors exceed the unit in the last place: at most, or on a weighted average."""
        return 1.0

    def is_rounding(self, residual: Array, x: Array) -> bool:
        """Whether a residual is no more than the error of computing it."""
        return not self.system.wide_residuals and bool((np.abs(residual) <= EPSILON * x).all())

    def is_outgrown(self, x: Array) -> bool:
        """Whether x needs other coordinates."""
        return False

    def sensitivities(self, x: Array) -> Array | None:
        """The derivative of each unknown by the number stored for it; None stands for ones."""
        return None


@dataclass(frozen=True)
class LogEquations(Equations):
    """The log semiring, with each unknown measured in a unit near its own size."""

    #: The logarithm of each unit.
    units: Array

    def encode(self, x: Array) -> Array:
        return np.log(x) + self.units

    def decode(self, stored: Array) -> Array:
        return np.exp(stored - self.units)

    def residual(self, point: Point, x: Array) -> Array:
        return np.where(self.units < tolerances.MASKED_LOG, 0, self.decode(point.value) - x)

    def jacobian(self, point: Point, wide: bool = False) -> Matrix:
        sparsity, stored = point.jacobian()
        # An unknown that is zero stays so, and passes no gradient on.
        columns = np.where(point.x > -np.inf, self.units, -np.inf)[sparsity.columns]
        rows = self.units[sparsity.rows]
        alive = (columns > -np.inf) & (rows >= tolerances.MASKED_LOG)
        return Matrix(sparsity, np.where(alive, np.exp(stored + (columns - rows)), 0))

    def _multiplier(self, point: Point) -> Callable[[Array, bool], Array]:
        def times(vector: Array, transposed: bool) -> Array:
            # Logarithms have no sign, so the two signs go through separately.
            units = -self.units if transposed else self.units
            above, below = (point.times(np.log(part.clip(0)) + units, transposed) for part in (vector, -vector))
            return np.exp(above - units) - np.exp(below - units)

        return times

    def magnitude(self, shares: Array | None = None) -> float:
        sizes = np.where(self.units < tolerances.MASKED_LOG, 1, np.abs(self.units).clip(1))
        return float(sizes.max() if shares is None else shares @ sizes / shares.sum())

    def is_rounding(self, residual: Array, x: Array) -> bool:
        return bool((np.abs(residual) <= 2 * EPSILON * np.abs(self.units).clip(1) * x).all())

    def is_outgrown(self, x: Array) -> bool:
        return bool(x.max() > tolerances.OUTGROWN)

    def sensitivities(self, x: Array) -> Array:
        return np.where(np.isinf(x), 1, x)


def _rough_logs(system: System) -> Array:
    """Iterate until each logarithm has about the right size, or some are seen to run away."""
    stored = system.zeros()
    for step in range(1, system.size + 1):
        before, stored = stored, np.maximum(stored, system.apply(stored))
        if not (stored > before + 1).any():
            break
        if ((before > -np.inf) == (stored > -np.inf)).all():
            worth_checking = step >= thresholds.DIVERGENCE_CHECK_STEPS and step.bit_count() == 1
            if stored.max() > tolerances.RUNAWAY_LOG or (worth_checking and _diverges(system, before, stored)):
                break
    return stored


def _diverges(system: System, before: Array, after: Array) -> bool:
    """Whether some of a step's gains, passed through the Jacobian, return at least themselves."""
    equations, x = Equations.around(system, after)
    gains = np.nan_to_num(x - equations.decode(before))
    jacobian = equations.jacobian(system.at(before))
    for _ in range(thresholds.DIVERGENCE_CHECK_STEPS):
        if not (lost := (gains > 0) & ~(jacobian.times(gains) >= gains)).any():
            return bool(gains.any())
        gains[lost] = 0
    return False

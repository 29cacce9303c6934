"""A system in the real or the log semiring, seen as equations over the non-negative reals.

Newton's method and the tests for divergence work on this view alone, so they serve both semirings.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .. import tolerances
from ..kernels.wide_arrays import from_logs, to_logs
from ..tolerances import EPSILON
from .krylov import Krylov
from .linear import Repeated, eliminate_within, factor
from .matrix import Array, Matrix, Solver
from .options import Options
from .sparse import Elimination, eliminate, plan_elimination
from .sweeps import MatrixFree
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
        return self.at(x).exact_residual() if self.system.precise_residuals else None

    def jacobian(self, point: Point, precise: bool = False) -> Matrix:
        return point.jacobian(precise)

    def solver(self, point: Point, options: Options, shift: float = 0.0) -> Solver | None:
        """A solver for (1 + shift) I − J by the cheapest means, or None if the series in J diverges."""
        # In logarithms each copy has units of its own, so they are copies no more.
        copies = None if self.system.semiring.logarithmic else point.copies()
        size, iterate_above = self.system.size, options.matrix_free_above
        if copies is not None and len(copies.unknowns) <= iterate_above:
            one = factor(copies.matrix, shift, iterate_above)
            return one and Repeated(one, copies.unknowns)
        if size <= iterate_above or shift or not self.system.matrix_free:
            return factor(self.jacobian(point), shift, iterate_above)
        sweeps = MatrixFree(size, self._multiplier(point))
        return Krylov.of(sweeps, lambda _: eliminate_within(self.jacobian(point), math.inf))

    def _multiplier(self, point: Point) -> Callable[[Array, bool], Array]:
        return point.times

    def far_step(self, point: Point, residual: Array) -> Array | None:
        """The stored numbers after a Newton step that overflows in these coordinates, if any can hold it."""
        return None

    def magnitude(self, shares: Array | None = None) -> float:
        """By how much rounding errors exceed the unit in the last place: at most, or on a weighted average."""
        return 1.0

    def weight_magnitude(self, shares: Array | None = None) -> float:
        """The same for the Jacobian of a linear system, which the sizes of the unknowns do not enter."""
        return 1.0

    def is_rounding(self, residual: Array, x: Array) -> bool:
        """Whether a residual is no more than the error of computing it."""
        return not self.system.precise_residuals and bool((np.abs(residual) <= EPSILON * x).all())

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
        return np.where(self.units < tolerances.MASKED_LOG, 0, point.value_in_units(self.units, x) - x)

    def jacobian(self, point: Point, precise: bool = False) -> Matrix:
        sparsity, stored = point.jacobian()
        # An unknown that is zero stays so, and passes no gradient on.
        columns = np.where(point.x > -np.inf, self.units, -np.inf)[sparsity.columns]
        rows = self.units[sparsity.rows]
        alive = (columns > -np.inf) & (rows >= tolerances.MASKED_LOG)
        return Matrix(sparsity, np.where(alive, np.exp(stored + (columns - rows)), 0))

    def _multiplier(self, point: Point) -> Callable[[Array, bool], Array]:
        def times(vector: Array, transposed: bool) -> Array:
            units = -self.units if transposed else self.units
            return _through_logs(lambda logs: point.times(logs, transposed), vector, units)

        return times

    def far_step(self, point: Point, residual: Array) -> Array | None:
        """On a long, thin graph, the sum over all paths can exceed the best path by any factor."""
        jacobian = point.jacobian()
        alive = (point.x > -np.inf) & (self.units >= tolerances.MASKED_LOG)
        logs = np.where(alive[jacobian.sparsity.rows] & alive[jacobian.sparsity.columns], jacobian.values, -np.inf)
        solver = eliminate(jacobian._replace(values=from_logs(logs)), plan_elimination(jacobian.sparsity, math.inf))
        if not isinstance(solver, Elimination):
            return None
        return np.logaddexp(point.x, to_logs(solver.solve(from_logs(self.encode(residual.clip(0))))))

    def magnitude(self, shares: Array | None = None) -> float:
        sizes = np.where(self.units < tolerances.MASKED_LOG, 1, np.abs(self.units).clip(1))
        return float(sizes.max() if shares is None else shares @ sizes / shares.sum())

    def weight_magnitude(self, shares: Array | None = None) -> float:
        if shares is None:
            return min(self.magnitude(), tolerances.LARGEST_LOG)
        point = self.system.at(self.units)
        sparsity, weights = self.jacobian(point)
        sizes = np.where(weights > 0, np.abs(point.jacobian().values), 0)
        return max(1.0, float(shares[sparsity.rows] @ (weights * sizes) / shares.sum()))

    def is_rounding(self, residual: Array, x: Array) -> bool:
        return bool((np.abs(residual) <= 2 * EPSILON * np.abs(self.units).clip(1) * x).all())

    def is_outgrown(self, x: Array) -> bool:
        return bool(x.max() > tolerances.OUTGROWN)

    def sensitivities(self, x: Array) -> Array:
        return np.where(np.isinf(x), 1, x)


def _through_logs(apply: Callable[[Array], Array], vector: Array, units: Array) -> Array:
    """A linear map of the log semiring on a signed vector in some units. The two signs go through separately."""
    parts = [(sign, part) for sign in (1, -1) if (part := (sign * vector).clip(0)).any()]
    return sum((sign * np.exp(apply(np.log(part) + units) - units) for sign, part in parts), np.zeros(len(vector)))

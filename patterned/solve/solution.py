"""Solving a system by the method that suits it, and differentiating the solution rather than the iterations."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..semiring import RealSemiring
from .equations import Equations
from .iterate import fixed_point
from .least import least_solution
from .linear import Array, Matrix, Sparsity
from .monomials import times
from .options import Options, Rounding
from .outcome import Factored, Outcome, Report
from .polynomials import Polynomials
from .selective import best_values
from .system import System


def solve(system: System, options: Options, rounding: Rounding, gains: Mapping[int, float] | None = None) -> Solution:
    """The least solution. `gains` answers the doubts of an earlier one.

    Infinities and NaN arise on purpose here and in `Solution`, so call both with NumPy's warnings off.
    """
    if system.semiring.selective:
        outcome = best_values(system, options, rounding)
    elif options.method == "fixed-point":
        outcome = fixed_point(system, options, rounding)
    else:
        outcome = least_solution(system, options, rounding, gains or {})
    return Solution(system, options, rounding, outcome)


@dataclass(frozen=True)
class Solution:
    system: System
    options: Options
    rounding: Rounding
    outcome: Outcome

    @property
    def calls_for_warning(self) -> bool:
        return bool(self.outcome.unconverged or self.outcome.critical)

    def report(self, after: Array) -> Report:
        """`after` is F at the solution."""
        system, outcome, x = self.system, self.outcome, self.outcome.x
        with np.errstate(all="ignore"):
            changes = np.where(x == after, 0, np.abs(after - x) / (1 if system.semiring.logarithmic else np.abs(after)))
        residual, worst = outcome.unconverged or (float(changes.max()), int(changes.argmax()))
        if outcome.critical and not outcome.unconverged:
            worst = outcome.critical[0]
        method = "fixed-point"
        if not system.semiring.selective and self.options.method != method:
            method = f"{'linear' if system.linear else 'newton'} ({outcome.kind})"
        infinite = int((np.isinf(x) & (x != system.semiring.zero)).sum())
        converged, critical = outcome.unconverged is None, bool(outcome.critical)
        return Report(system.name(worst), system.size, method, outcome.steps, residual, converged, critical, infinite)

    def propagate(self, vector: Array, transposed: bool) -> Array:
        """(I − J)⁻¹ or its transpose times a vector, where J is taken between the numbers as stored."""
        equations, solver = self._factored
        before = after = equations.sensitivities(equations.decode(self.outcome.x))
        if before is not None:
            inverse = np.where(before > 0, 1 / before, 0)
            before, after = (inverse, before) if transposed else (before, inverse)
            vector = times(vector, before)
        result = None if solver is None else solver.solve(vector, transposed)
        if result is None or not math.isfinite(result.sum()):
            result = self._series(vector.clip(0), transposed) - self._series((-vector).clip(0), transposed)
        return result if after is None else times(result, after)

    @cached_property
    def _factored(self) -> Factored:
        if self.outcome.factored is not None:
            return self.outcome.factored
        equations, x = Equations.around(self.system, self.outcome.x)
        regular = math.isfinite(x.sum()) and not self.outcome.critical
        return Factored(equations, equations.solver(self.system.at(self.outcome.x), self.options) if regular else None)

    def _series(self, vector: Array, transposed: bool) -> Array:
        """Σ Jᵏ·vector for a non-negative vector; it is infinite wherever a critical part is reached."""
        if not vector.any():
            return vector
        sparsity, values = self._factored.equations.jacobian(self.system.at(self.outcome.x))
        critical = np.array(self.outcome.critical, np.int64)
        rows, columns = (np.concatenate([cells, critical]) for cells in (sparsity.rows, sparsity.columns))
        cells = Sparsity(len(vector), columns, rows) if transposed else Sparsity(len(vector), rows, columns)
        matrix = Matrix(cells, np.concatenate([values, np.full(len(critical), math.inf)]))
        return least_solution(Polynomials.affine(matrix, vector, RealSemiring()), Options(), self.rounding, {}).x

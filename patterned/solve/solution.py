"""Solving a system by the method that suits it, and differentiating the solution rather than the iterations."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .. import tolerances
from ..semiring import RealSemiring
from .affine import AffineSystem
from .equations import Equations
from .iterate import fixed_point
from .least import least_solution
from .matrix import Array
from .monomials import times
from .options import Options, Rounding
from .outcome import Change, Factored, Outcome, Report
from .selective import best_values
from .signed import signed_solution
from .system import System


def solve(system: System, options: Options, rounding: Rounding, gains: Mapping[int, float] | None = None) -> Solution:
    """The least solution, or with negative weights the sum of a series. `gains` answers an earlier one's doubts.

    Infinities and NaN arise on purpose here and in `Solution`, so call both with NumPy's warnings off.
    """
    if system.semiring.selective:
        outcome = best_values(system, options, rounding)
    elif system.is_signed:
        outcome = signed_solution(system, options, rounding)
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
        return bool(self.outcome.unconverged or self.outcome.critical or self._lost_digits)

    @property
    def is_regular(self) -> bool:
        """Whether it is finite and not critical, so that all its derivatives are finite too."""
        return self._factored.solver is not None and not self.outcome.critical and self._largest < math.inf

    @property
    def magnifies_lost_shares(self) -> bool:
        """Whether a share that has underflowed still counts: a deep well is seldom entered, but long stayed in."""
        is_chain_of_logs = self.system.semiring.logarithmic and self.outcome.kind == "chain" and self.is_regular
        return is_chain_of_logs and self.propagate(np.ones(self.system.size), False).max() > tolerances.LONG_STAY

    def has_overflowed(self, vector: Array, propagated: Array) -> bool:
        """Whether `propagate` gave an infinity that stands for a finite number."""
        return not math.isfinite(propagated.sum()) and math.isfinite(vector.sum()) and self.is_regular

    def report(self, after: Array | None = None) -> Report:
        """`after` is F at the solution, if that is at hand."""
        system, outcome, method = self.system, self.outcome, "fixed-point"
        if not system.semiring.selective and self.options.method != method:
            method = f"{'linear' if system.linear else 'newton'} ({outcome.kind})"
        with np.errstate(all="ignore"):
            after = system.apply(outcome.x) if after is None else after
        made = Report.of(outcome.x, after, system.semiring, system.name, method, outcome.steps, bool(outcome.critical))
        if change := outcome.unconverged:
            return made._replace(name=system.name(change.unknown), residual=change.size, converged=False)
        if error := self._lost_digits:
            return made._replace(name=system.name(error.unknown), error=error.size)
        return made._replace(name=system.name(outcome.critical[0])) if outcome.critical else made

    def propagate(self, vector: Array, transposed: bool) -> Array:
        """(I − J)⁻¹ or its transpose times a vector, where J is taken between the numbers as stored."""
        equations, solver = self._factored
        before = after = equations.sensitivities(equations.decode(self.outcome.x))
        if before is not None:
            inverse = np.where(before > 0, 1 / before, 0)
            before, after = (inverse, before) if transposed else (before, inverse)
            vector = times(vector, before)
        result = None if solver is None else solver.solve(vector, transposed)
        if result is None or not (
            math.isfinite(result.sum()) or (solver and (solver.is_total or self.system.is_signed))
        ):
            result = self._series(vector.clip(0), transposed) - self._series((-vector).clip(0), transposed)
        return result if after is None else times(result, after)

    @property
    def _largest(self) -> float:
        return (np.abs(self.outcome.x) if self.system.is_signed else self.outcome.x).max()

    @property
    def _lost_digits(self) -> Change | None:
        """The error, if it takes more than half the digits that the weights have."""
        error = self.outcome.error
        return error if error and error.size > math.sqrt(max(self.rounding.weights, tolerances.EPSILON)) else None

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
        jacobian = self._factored.equations.jacobian(self.system.at(self.outcome.x))
        matrix = (jacobian.transposed() if transposed else jacobian).with_infinite_loops(self.outcome.critical)
        return least_solution(AffineSystem(matrix, vector, RealSemiring()), Options(), self.rounding, {}).x

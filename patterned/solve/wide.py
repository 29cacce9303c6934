"""Systems of the real semiring in wide numbers, for values that floats cannot hold.

A linear one is eliminated as it is, if that is affordable. Any other is solved in logarithms, and one step of Newton's
method then wins back the digits that large logarithms lack.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import thresholds, tolerances
from ..kernels.matrices import exact_residual
from ..kernels.sums import Sums, add_up, leave_out
from ..kernels.wide_arrays import difference, from_logs, mantissas, narrowed, product, quotient, to_logs, widened
from ..semiring import LogSemiring, RealSemiring
from .affine import AffineSystem
from .direct import Eliminated, eliminate_widely
from .matrix import Array, Matrix
from .options import Options, Rounding
from .outcome import Outcome
from .polynomials import Polynomials, Terms
from .solution import Solution, solve
from .system import System

_LOG = LogSemiring()


class WideAffine(NamedTuple):
    """A system whose matrix, constant and ways out are wide."""

    system: AffineSystem

    def in_logs(self) -> System:
        system = self.system
        matrix = system.matrix._replace(values=to_logs(system.matrix.values))
        logs = AffineSystem(matrix, to_logs(system.constant), _LOG, system.name)
        logs.ways_out = None if system.ways_out is None else to_logs(system.ways_out)
        logs.has_given_weights, logs.is_irreducible = system.has_given_weights, system.is_irreducible
        return logs

    def residual(self, x: Array) -> Array:
        rows, total = self.system.rows, self.system.constant.copy()
        exact_residual(4 * len(rows.columns), rows, x, total)
        return total

    def jacobian(self, x: Array) -> Matrix:
        return self.system.matrix


class WidePolynomials(NamedTuple):
    """Each equation has a monomial."""

    terms: Terms
    coefficients: Array
    name: Callable[[int], str]

    def in_logs(self) -> System:
        return Polynomials(self.terms, to_logs(self.coefficients), _LOG, self.name)

    def residual(self, x: Array) -> Array:
        add_up(len(self.terms.monomials.factors), self._sums(), 0, self._values(x), totals := np.empty_like(x))
        return difference(totals, x)

    def jacobian(self, x: Array) -> Matrix:
        monomials, entries, owners, sparsity, _ = self.terms
        values = np.empty(len(entries), x.dtype)
        leave_out(len(monomials.factors), self._sums(), owners, entries, self._values(x), values)
        return Matrix(sparsity, values)

    def _sums(self) -> Sums:
        monomials = self.terms.monomials
        terms = np.append(monomials.sum_starts, len(monomials))
        return Sums(terms, np.append(monomials.starts, len(monomials.factors)), monomials.factors)

    def _values(self, x: Array) -> Array:
        return np.concatenate([widened([1]), x, self.coefficients])


WideSystem = WideAffine | WidePolynomials


@dataclass(frozen=True)
class WideSolution:
    system: WideSystem
    x: Array
    #: The same in logarithms, which has the doubts and the report.
    in_logs: Solution
    eliminated: Eliminated | None = None

    def adjoint(self, seeds: Array) -> Array:
        """(I − J)⁻ᵀ times some wide numbers."""
        if self.eliminated is not None:
            return self.eliminated.solve(seeds, True)
        matrix = self.system.jacobian(self.x).transposed().with_infinite_loops(self.in_logs.outcome.critical)

        def series(sign: int) -> Array:
            part = product(seeds, np.where(sign * mantissas(seeds) > 0, float(sign), 0))
            system = WideAffine(AffineSystem(matrix, part, RealSemiring()))
            return solve_widely(system, Options(), self.in_logs.rounding, {}).x if mantissas(part).any() else part

        return difference(series(1), series(-1))


def solve_widely(system: WideSystem, options: Options, rounding: Rounding, gains: Mapping[int, float]) -> WideSolution:
    """As `solve` does."""
    if isinstance(system, WideAffine):
        operations = max(thresholds.WIDE_OPERATIONS, thresholds.THIN_OPERATIONS * system.system.size)
        if (found := eliminate_widely(system.system, rounding, operations)) is not None:
            x = found.x if found.kind == "chain" else _refined(found.x, found.solve(system.residual(found.x), False))
            outcome = Outcome(to_logs(x), 1, found.kind, critical=found.critical)
            return WideSolution(system, x, Solution(system.in_logs(), options, rounding, outcome), found)
    solution = solve(system.in_logs(), options, rounding, gains)
    x = from_logs(solution.outcome.x)
    if solution.is_regular and solution.outcome.kind != "chain":  # a chain would magnify the residual's rounding
        x = _refined(x, product(x, solution.propagate(narrowed(quotient(system.residual(x), x)), False)))
    return WideSolution(system, x, solution)


def _refined(x: Array, step: Array) -> Array:
    shares = narrowed(quotient(step, x))
    return difference(x, product(x, np.where(np.abs(shares) < tolerances.LARGEST_POLISH, -shares, 0)))

"""Stiff Markov chains: linear systems whose rows, or whose columns, sum to at most 1.

A row that sums to 1 within rounding is taken to do so exactly. Elimination then needs no subtraction, and loses no
digits however rarely the chain ends.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import tolerances
from ..kernels.matrices import find_leaks
from .critical import widest_band
from .equations import Equations, through_logs
from .matrix import Array, Matrix, Solver
from .monomials import times
from .newton import Attempt
from .options import Rounding
from .outcome import Factored, Outcome
from .sparse import Elimination, EliminationPlan, TooCostly, eliminate, plan_elimination
from .system import System


class _Chain(NamedTuple):
    """x = constant + matrix · x, or with the matrix `transposed`, in plain numbers or in `logs`."""

    matrix: Matrix
    leaks: Array
    constant: Array
    transposed: bool
    logs: bool

    def converted(self, logs: bool) -> _Chain:
        if logs == self.logs:
            return self
        convert = np.log if logs else np.exp
        matrix = Matrix(self.matrix.sparsity, convert(self.matrix.values))
        return _Chain(matrix, convert(self.leaks), convert(self.constant), self.transposed, logs)

    def solve(self, plan: EliminationPlan) -> tuple[Elimination, Array]:
        elimination = eliminate(self.matrix, plan, self.leaks, self.logs)
        assert isinstance(elimination, Elimination)
        return elimination, elimination.solve(self.constant, self.transposed)


def is_stiff(attempt: Attempt) -> bool:
    """Whether Newton's method on a linear system has left a doubt that `solve_chain` might settle."""
    if attempt.solver is not None and attempt.solver.is_iterative and attempt.is_final:
        return False
    is_small = len(attempt.x) <= tolerances.SMALL_CHAIN
    is_mild = attempt.amplification <= (tolerances.ILL_CONDITIONED if is_small else tolerances.STIFF)
    return not (attempt.is_final and is_mild and attempt.x.any())


def solve_chain(system: System, rounding: Rounding) -> Outcome | None:
    """None if the system is no chain, or is too tangled to eliminate."""
    if (chain := _as_chain(system, rounding)) is None:
        return None
    try:
        operations = max(tolerances.CHAIN_OPERATIONS, tolerances.CHAIN_OPERATIONS_PER_ENTRY * len(chain.matrix.values))
        plan = plan_elimination(chain.matrix.sparsity, operations)
    except TooCostly:
        return None
    unit = float(chain.constant[np.isfinite(chain.constant)].max(initial=-math.inf)) if chain.logs else 0.0
    unit = unit if math.isfinite(unit) else 0.0
    chain = chain._replace(constant=chain.constant - unit)
    elimination, x = chain.converted(logs=False).solve(plan)
    if _may_have_underflowed(chain, elimination, x):
        elimination, x = chain.converted(logs=True).solve(plan)
    if elimination.logs != chain.logs:
        x = np.log(x) if chain.logs else np.exp(x)
    is_closed = elimination.pivots == (-math.inf if elimination.logs else 0)
    equations, _ = Equations.around(system, stored := x + unit)
    units = np.where(np.isfinite(x), x, 0) if chain.logs else np.zeros(len(x))
    factored = Factored(equations, _InUnits(elimination, units, chain.transposed))
    critical = np.flatnonzero(is_closed & (x == math.inf)).tolist()
    return Outcome(stored, 1, _InUnits.kind, critical=critical, factored=factored)


def _as_chain(system: System, rounding: Rounding) -> _Chain | None:
    point, zero, logs = system.at(system.zeros()), float(system.semiring.zero), system.semiring.logarithmic
    stored = point.jacobian()
    matrix, band = stored.without(zero), tolerances.CRITICAL_ULPS * rounding.unit
    # An earlier cycle can magnify the rounding of a row, and only the general solver asks by how much.
    least_slack = band if system.has_given_weights else widest_band(band)
    is_whole = system.is_irreducible and matrix.sparsity is stored.sparsity and system.size > tolerances.SMALL_CHAIN
    for transposed in False, True:
        own = matrix.transposed() if transposed else matrix
        leaks = system.zeros() if transposed or system.ways_out is None else system.ways_out.copy()
        conserving = find_leaks(4 * len(own.values), own.by_rows(), band, least_slack, leaks, logs)
        if is_whole and conserving > 0 and (leaks == zero).all():  # it is closed, which is quicker to prove otherwise
            return None
        # If no row sums to 1, wide residuals have already given every digit.
        if conserving > 0 or (conserving == 0 and not system.wide_residuals):
            return _Chain(own, leaks, point.value, transposed, logs)
    return None


def _may_have_underflowed(chain: _Chain, elimination: Elimination, x: Array) -> bool:
    """Only a product of faint numbers underflows, and that matters only to a faint pivot or result."""

    def has_faint(values: Array, logs: bool = False) -> bool:
        least, faint = (-math.inf, math.log(tolerances.FAINT)) if logs else (0, tolerances.FAINT)
        return bool(((values > least) & (values < faint)).any())

    if elimination.pivots.min() >= tolerances.FAINT and (x.min() >= tolerances.FAINT or not chain.logs):
        return False
    given = chain.matrix.values, chain.leaks, chain.constant
    made = elimination.factors.values, elimination.pivots, x
    return any(has_faint(values, chain.logs) for values in given) or any(map(has_faint, made))


@dataclass(frozen=True)
class _InUnits(Solver):
    """A chain's elimination as a solver for `Equations`, whose unknowns have these logarithms as `units`."""

    elimination: Elimination
    units: Array
    transposed: bool

    kind, is_total = "chain", True

    def solve(self, b: Array, transposed: bool = False) -> Array:
        units, turned = -self.units if transposed else self.units, transposed != self.transposed
        if self.elimination.logs:
            return through_logs(lambda logs: self.elimination.solve(logs, turned), b, units)
        return times(self.elimination.solve(times(b, np.exp(units)), turned), np.exp(-units))

"""A linear system in one elimination, which keeps exponents of its own where floats would lose their range."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import thresholds, tolerances
from ..kernels.wide_arrays import from_logs, is_wide, mantissas, narrowed, product, quotient, to_logs, widened
from .chains import Chain, as_chain
from .equations import Equations
from .matrix import Array, Matrix, Solver
from .monomials import times
from .newton import Attempt
from .options import Rounding
from .outcome import Factored, Outcome
from .sparse import Elimination, EliminationPlan, TooCostly, eliminate, plan_elimination
from .system import System


class Eliminated(NamedTuple):
    """A solution, and the elimination of the system's matrix or of that matrix `transposed`."""

    x: Array
    elimination: Elimination
    transposed: bool
    kind: str

    def solve(self, b: Array, transposed: bool) -> Array:
        return self.elimination.solve(b, transposed != self.transposed)

    @property
    def critical(self) -> list[int]:
        """An unknown of each closed class that something feeds."""
        return np.flatnonzero((mantissas(self.elimination.pivots) == 0) & (mantissas(self.x) == math.inf)).tolist()


def is_stiff(attempt: Attempt) -> bool:
    """Whether Newton's method on a linear system has left a doubt that `solve_chain` might settle."""
    if attempt.solver is not None and attempt.solver.is_iterative and attempt.is_final:
        return False
    return not (attempt.is_final and _is_mild(attempt.amplification, len(attempt.x)) and attempt.x.any())


def solve_chain(system: System, rounding: Rounding) -> Outcome | None:
    """None if the system is no chain, or is too tangled to eliminate."""
    point, logs = system.at(system.zeros()), system.semiring.logarithmic
    if (chain := as_chain(system, point.jacobian(), rounding)) is None:
        return None
    operations = max(tolerances.CHAIN_OPERATIONS, tolerances.CHAIN_OPERATIONS_PER_ENTRY * len(chain.matrix.values))
    if (plan := _plan(chain.matrix, operations)) is None:
        return None
    unit = float(point.value.max()) if logs and math.isfinite(point.value.max()) else 0.0
    plain = _without_subtraction(chain, point.value - unit, plan, np.exp if logs else np.asarray)
    if _is_within_range(plain):
        return _outcome(system, plain, unit)
    return _outcome(system, _without_subtraction(chain, point.value, plan, _widening(system)))


def solve_if_thin(system: System, rounding: Rounding) -> Outcome | None:
    """On a long, thin graph one elimination in wide numbers costs less than finding units for plain ones."""
    if not system.linear or system.matrix_free or system.size <= thresholds.KRYLOV_UNKNOWNS:
        return None
    if system.at(system.zeros()).jacobian().sparsity.entries > thresholds.THIN_ENTRIES * system.size:
        return None
    found = eliminate_widely(system, rounding, thresholds.THIN_OPERATIONS * system.size)
    outcome = found and _outcome(system, found)
    # The exponent of a mask has no digits left for a share.
    return None if outcome is None or (np.isfinite(outcome.x) & (outcome.x < tolerances.MASKED_LOG)).any() else outcome


def eliminate_widely(system: System, rounding: Rounding, operations: float) -> Eliminated | None:
    """None if that takes more than some operations, or if the system may be critical or divergent and is no chain."""
    point, widen = system.at(system.zeros()), _widening(system)
    matrix = point.jacobian()
    if (plan := _plan(matrix, operations)) is None:
        return None
    if (chain := as_chain(system, matrix, rounding)) is not None:
        # A plan is for one order of the entries, but serves their transposes as well.
        whole = matrix.transposed() if chain.transposed else matrix
        own = plan._replace(entries=plan.entries.transposed()) if chain.transposed else plan
        return _without_subtraction(chain._replace(matrix=whole), point.value, own, widen)
    elimination = eliminate(matrix._replace(values=widen(matrix.values)), plan)
    if not isinstance(elimination, Elimination):
        return None
    x = elimination.solve(widen(point.value))
    amplification = narrowed(quotient(elimination.solve(x), x)).max()
    is_sound = mantissas(x).any() and _is_mild(amplification, system.size)
    return Eliminated(x, elimination, False, elimination.kind) if is_sound else None


def _is_mild(amplification: float, size: int) -> bool:
    return amplification <= (tolerances.ILL_CONDITIONED if size <= tolerances.SMALL_CHAIN else tolerances.STIFF)


def _plan(matrix: Matrix, operations: float) -> EliminationPlan | None:
    try:
        return plan_elimination(matrix.sparsity, operations)
    except TooCostly:
        return None


def _widening(system: System) -> Callable[[Array], Array]:
    return from_logs if system.semiring.logarithmic else lambda values: values if is_wide(values) else widened(values)


def _without_subtraction(
    chain: Chain, constant: Array, plan: EliminationPlan, convert: Callable[[Array], Array]
) -> Eliminated:
    elimination = eliminate(chain.matrix._replace(values=convert(chain.matrix.values)), plan, convert(chain.leaks))
    assert isinstance(elimination, Elimination)
    return Eliminated(elimination.solve(convert(constant), chain.transposed), elimination, chain.transposed, "chain")


def _is_within_range(plain: Eliminated) -> bool:
    """Whatever has underflowed changes x by at most the chain's lifetime, times the least float and x's greatest."""
    lifetime, x = plain.elimination.solve(np.ones(len(plain.x))).max(), plain.x
    return bool(lifetime < 1 / tolerances.FAINT and x.min() > tolerances.FAINT * max(x.max(), 1))


def _outcome(system: System, found: Eliminated, unit: float = 0.0) -> Outcome:
    """A plain solution of a system of logarithms counts in the exponential of `unit`."""
    if system.semiring.logarithmic:
        logs = to_logs(found.x) if is_wide(found.x) else np.log(found.x)
        stored, units = logs + unit, np.where(np.isfinite(logs), logs, 0)
    else:
        stored, units = narrowed(found.x) if is_wide(found.x) else found.x, np.zeros(system.size)
    scales = from_logs(units) if is_wide(found.x) else np.exp(units)
    factored = Factored(Equations.around(system, stored)[0], _InUnits(found, scales))
    overflowed = bool(((stored == math.inf) & (mantissas(found.x) < math.inf)).any())
    return Outcome(stored, 1, found.kind, critical=found.critical, factored=factored, overflowed=overflowed)


@dataclass(frozen=True)
class _InUnits(Solver):
    """An elimination as a solver for `Equations`. The `units` of their unknowns are in its own kind of numbers."""

    eliminated: Eliminated
    units: Array

    kind, is_total = "chain", True

    def solve(self, b: Array, transposed: bool = False) -> Array:
        if not is_wide(self.units):
            units = 1 / self.units if transposed else self.units
            return times(self.eliminated.solve(times(b, units), transposed), 1 / units)
        into, out_of = (quotient, product) if transposed else (product, quotient)
        return narrowed(out_of(self.eliminated.solve(into(np.array(b), self.units), transposed), self.units))

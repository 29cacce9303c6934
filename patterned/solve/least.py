"""The least solution in the real and log semirings, with divergent and critical parts singled out."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from ..pattern import Indices
from ..util import reachable, strong_components, successor_lists
from .critical import Edge, is_linear, linear_margin, turning_point, widest_band
from .equations import Equations
from .linear import Solver
from .newton import Attempt, critical_band, newton
from .options import Options

# A system on which Newton's method broke down can be near critical only if it first came this close.
_NEAR_MISS = 1e-2


@dataclass
class Outcome:
    """What was learnt on the way to a solution. Unknowns are given by number."""

    steps: int = 0
    kind: str = "dense"
    solver: Solver | None = None  # for I − J at the solution, if one attempt served for everything
    unconverged: tuple[float, int] | None = None  # the largest change left, and its unknown
    critical: list[int] = field(default_factory=list)

    def record(self, attempt: Attempt, unknowns: Indices) -> None:
        self.steps = max(self.steps, attempt.steps)
        self.kind = attempt.solver.kind if attempt.solver else self.kind
        if attempt.exhausted:
            self.unconverged = max(self.unconverged or (0.0, 0), (attempt.change, int(unknowns[attempt.worst])))


def least_solution(equations: Equations, options: Options) -> Outcome:
    """Leave the least solution in memory.

    When Newton's method cannot vouch for its result, the system is split by its non-zero values.
    Each irreducible part is then wholly finite or wholly infinite.
    """
    outcome, everything = Outcome(), np.arange(equations.system.size)
    attempt = newton(equations, options)
    outcome.record(attempt, everything)
    if attempt.final:
        outcome.solver = None if attempt.exhausted else attempt.solver
        return outcome
    parts = _irreducible_parts(equations)
    if len(parts) == 1 and len(parts[0]) == len(everything):  # nothing to split, so the attempt stands
        if _decide(equations, attempt, options):
            outcome.critical = everything.tolist()
        elif math.isfinite(equations.system.get(equations.memory).sum()):
            outcome.solver = attempt.solver
        return outcome
    equations.store(np.zeros(len(everything)))
    _solve_parts(equations, everything, parts, options, outcome)
    return outcome


def _irreducible_parts(equations: Equations) -> list[Indices]:
    """The non-zero unknowns in strong components, each after those it depends on."""
    size = equations.system.size
    alive = np.zeros(size, bool)
    while True:
        reached, rows, columns = equations.dependencies(alive)
        wider = reachable(size, columns, rows, np.flatnonzero(reached | alive))
        if np.array_equal(wider, alive):
            break
        alive = wider
    inner = alive[columns]
    components = strong_components(successor_lists(size, rows[inner], columns[inner]), np.flatnonzero(alive).tolist())
    return [np.array(members) for members in components]


def _solve_parts(
    equations: Equations, unknowns: Indices, parts: list[Indices], options: Options, outcome: Outcome
) -> None:
    """Halve the list until the troublesome parts stand alone, so that sound ones are solved in bulk."""
    for half in filter(None, (parts[: len(parts) // 2], parts[len(parts) // 2 :])):
        own = np.sort(np.concatenate(half))
        restricted = equations.restrict(unknowns.searchsorted(own))
        attempt = newton(restricted, options)
        if attempt.final or len(half) == 1:
            outcome.record(attempt, own)
            if not attempt.final and _decide(restricted, attempt, options):
                outcome.critical += own.tolist()
        else:
            restricted.store(np.zeros(len(own)))
            _solve_parts(restricted, own, half, options, outcome)


def _decide(equations: Equations, attempt: Attempt, options: Options) -> bool:
    """Store the solution of an irreducible system that is divergent or nearly so. True if it is critical."""
    band, edge = critical_band(equations, options), Edge(math.inf)
    if is_linear(equations):
        edge = linear_margin(equations, band)
    elif attempt.closest is not None and attempt.least_residual < _NEAR_MISS:
        edge = turning_point(equations, equations.decode(attempt.closest), band)
    margin, root, left = edge
    band = critical_band(equations, options, left)
    if left is not None and band < abs(margin) <= widest_band(band) and (root is not None or attempt.solver):
        # The gain is infinite behind a critical system, whose root is taken as exact.
        gain = equations.rounding_gain(attempt.x if root is None else root, left)
        band = max(band, gain * options.epsilon) if math.isfinite(gain) else band
    if margin < -band and attempt.solver is not None:
        equations.store(attempt.x)
        return False
    near = -math.inf < margin <= band
    equations.store(root if near and root is not None else np.full(equations.system.size, math.inf))
    return near

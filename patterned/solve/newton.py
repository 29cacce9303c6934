"""Newton's method from below, which rises to the least solution if there is one."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..engine.memory import Array
from .critical import widest_band
from .equations import Equations, LogEquations
from .linear import Solver
from .options import CRITICAL_ULPS, EPSILON, Options

# After a step this small, what is left of the error is below rounding.
_SETTLED = 2.0**-46
_REFINEMENTS, _MOST_RESCALINGS = 12, 1000
_ILL_CONDITIONED = 2.0**11


@dataclass
class Attempt:
    """Where Newton's method ended."""

    x: Array
    steps: int = 0
    solver: Solver | None = None  # for I − J at x, unless the method broke down
    exhausted: bool = False
    doubtful: bool = False  # so ill-conditioned that it may be critical
    change: float = math.inf
    worst: int = 0
    closest: Array | None = None  # the iterate with the least residual
    least_residual: float = math.inf

    @property
    def final(self) -> bool:
        return self.exhausted or (self.solver is not None and not self.doubtful)


def critical_band(equations: Equations, options: Options, shares: Array | None = None) -> float:
    """The relative change of the weights that is put down to rounding. `shares` says which equations matter."""
    return CRITICAL_ULPS * max(options.epsilon, EPSILON * equations.magnitude(shares))


def newton(equations: Equations, options: Options) -> Attempt:
    """Iterate, and leave the last iterate in memory. A linear system is factored only once."""
    linear, attempt, solver = equations.system.linear, Attempt(equations.start()), None
    limit = _REFINEMENTS if linear else options.kmax
    if not limit:
        attempt.x = np.zeros_like(attempt.x)
    while True:
        x, previous = attempt.x, attempt.change
        residual = equations.residual(x)
        misfit = _relative(residual, x)[0]
        if misfit < attempt.least_residual:
            attempt.closest, attempt.least_residual = equations.encode(x), misfit
        if not linear or solver is None:
            solver = equations.solver()
        if solver is None or not math.isfinite(residual.sum()):
            return attempt
        if linear and attempt.steps and equations.is_rounding(residual, x):
            break  # another step would only magnify the residual's rounding errors
        if (step := _finite_step(equations, solver, residual)) is None:
            return attempt
        x = np.maximum(x + step, x / 2)  # only rounding, on the edge of divergence, makes a step negative
        attempt.change, attempt.worst = _relative(step, x)
        if attempt.steps >= limit:
            attempt.exhausted = not linear and attempt.change > _SETTLED
            x = attempt.x
            break
        attempt.steps += 1
        attempt.x = equations.rescaled(x)
        if options.progress:
            options.progress(equations.system.name(attempt.worst), attempt.change)
        if attempt.x is not x:
            solver, attempt.closest, attempt.least_residual = None, None, math.inf
            if linear and limit < _MOST_RESCALINGS:
                limit += 1
            continue
        # Slow progress towards a near-critical point says nothing yet of whether there is a solution.
        good_enough = options.tol and attempt.change <= min(options.tol, previous / 8) and attempt.steps > 1
        stalled = attempt.change > 0.75 * previous and misfit <= 64 * EPSILON * equations.magnitude()
        if attempt.change <= _SETTLED or good_enough or stalled:
            break
    band = widest_band(critical_band(equations, options))
    amplification = _relative(solver.solve(x), x)[0]
    if amplification > _ILL_CONDITIONED and not attempt.exhausted:
        attempt.x, solver = _polished(equations, attempt.x, solver)
    equations.store(attempt.x)
    attempt.solver = solver
    attempt.doubtful = not amplification < (0.25 / band if linear else 0.3 / math.sqrt(band))
    return attempt


def _polished(equations: Equations, x: Array, solver: Solver) -> tuple[Array, Solver]:
    """Win back with exact residuals the digits that ill-conditioning cost."""
    previous = 1e-3
    while (residual := equations.exact_residual(x)) is not None:
        step = solver.solve(residual)
        if not EPSILON / 2 < (change := _relative(step, x)[0]) < previous / 8:
            break
        x, previous = x + step, change
        if not equations.system.linear:
            equations.store(x)
            solver = equations.solver() or solver
    return x, solver


def _relative(change: Array, size: Array) -> tuple[float, int]:
    """The largest change as a share of its entry, and where it is."""
    ratios = np.abs(change) / (size + 5e-324)
    worst = int(ratios.argmax())
    return float(ratios[worst]), worst


def _finite_step(equations: Equations, solver: Solver, residual: Array) -> Array | None:
    """Newton's step, or a shorter one if that overflows but its logarithm would not."""
    if math.isfinite((step := solver.solve(residual)).sum()):
        return step
    for shift in 10.0 ** np.arange(-12, 4) if isinstance(equations, LogEquations) else ():
        damped = equations.solver(shift)
        if damped is not None and math.isfinite((step := damped.solve(residual)).sum()):
            return step
    return None

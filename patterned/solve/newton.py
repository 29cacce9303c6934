"""Newton's method from below, which rises to the least solution if there is one."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .. import tolerances
from ..tolerances import EPSILON
from .critical import critical_band, widest_band
from .equations import Equations
from .matrix import Array, Solver
from .options import Options, Rounding
from .outcome import Change
from .rough import from_below
from .system import System

_PRECISE_EPSILON = float(np.finfo(np.longdouble).eps)


class Iterate(NamedTuple):
    """A point that the method passed, and its largest relative residual."""

    x: Array
    misfit: float


class Attempt(NamedTuple):
    """Where Newton's method ended, in the coordinates of `equations`."""

    equations: Equations
    x: Array
    steps: int
    #: The iterate that came nearest to a solution.
    closest: Iterate | None
    #: For I − J at x, unless the method broke down.
    solver: Solver | None = None
    #: The next step, if the steps ran out before it was small.
    unconverged: Change | None = None
    #: Whether x is so ill-conditioned that the system may be critical.
    doubtful: bool = False
    #: By how much x magnifies a relative error in the equations, and the relative error that is left in it.
    amplification: float = math.inf
    error: Change | None = None
    #: Whether the method broke down at a number that is not finite, which proves nothing.
    overflowed: bool = False

    @property
    def is_final(self) -> bool:
        return self.unconverged is not None or (self.solver is not None and not self.doubtful)


def newton(system: System, options: Options, rounding: Rounding) -> Attempt:
    """Solve as far as the method can. For a linear system it is iterative refinement, with one factorisation."""
    attempt = _iterate(system, options)
    equations, x, solver = attempt.equations, attempt.x, attempt.solver
    if solver is None or attempt.unconverged is not None:
        return attempt
    amplification, worst = _relative(solver.estimate(x), x)
    residual_error = _PRECISE_EPSILON if system.precise_residuals else EPSILON / 2
    error = amplification * (tolerances.KRYLOV_ACCURACY if solver.is_iterative else residual_error)
    if amplification > tolerances.ILL_CONDITIONED:
        x, solver, error = _polished(equations, x, error, solver, options)
    band = widest_band(critical_band(equations, rounding))
    safe = tolerances.DOUBTFUL_LINEAR / band if system.linear else tolerances.DOUBTFUL_NONLINEAR / math.sqrt(band)
    doubtful = not amplification < safe
    return attempt._replace(
        x=x, solver=solver, doubtful=doubtful, amplification=amplification, error=Change(error, worst)
    )


def _iterate(system: System, options: Options) -> Attempt:
    equations, x = from_below(system)
    limit = tolerances.MOST_REFINEMENTS if system.linear else options.most_steps()
    if not limit:
        x = np.zeros_like(x)
    steps, solver, closest, last_change = 0, None, None, math.inf
    while True:
        point = equations.at(x)
        residual = equations.residual(point, x)
        misfit = _relative(residual, x).size
        if misfit < (math.inf if closest is None else closest.misfit):
            closest = Iterate(x, misfit)
        if is_fresh := solver is None or not system.linear:
            solver = equations.solver(point, options)
        if not math.isfinite(residual.sum()):
            return Attempt(equations, x, steps, closest, overflowed=True)
        if solver is None:
            has_overflowed = not system.linear and not math.isfinite(point.jacobian().values.sum())
            return Attempt(equations, x, steps, closest, overflowed=has_overflowed)
        if not is_fresh and equations.is_rounding(residual, x):
            break  # another step would only magnify the residual's rounding errors
        step = solver.solve(residual)
        if not math.isfinite(step.sum()):
            if steps >= limit or (stored := equations.far_step(point, residual)) is None:
                return Attempt(equations, x, steps, closest, overflowed=True)
            equations, x = Equations.around(system, stored)
            steps, solver, closest = steps + 1, None, None
            continue
        moved = np.maximum(x + step, x / 2)  # only rounding, on the edge of divergence, makes a step negative
        change = _relative(step, moved)
        if steps >= limit:
            unsettled = not system.linear and change.size > tolerances.SETTLED
            return Attempt(equations, x, steps, closest, solver, change if unsettled else None)
        x, steps = moved, steps + 1
        if options.progress:
            options.progress(system.name(change.unknown), change.size)
        if equations.is_outgrown(x):
            equations, x = Equations.around(system, equations.encode(x))
            solver = closest = None
            if system.linear and limit < tolerances.MOST_RESCALINGS:
                limit += 1
        elif (
            (system.linear and solver.is_iterative)
            or _is_last(change.size, last_change, steps, options)
            or _is_noise(equations, change, last_change, misfit)
        ):
            break
        last_change = change.size
    return Attempt(equations, x, steps, closest, solver)


def _is_last(change: float, last_change: float, steps: int, options: Options) -> bool:
    # Slow progress towards a near-critical point says nothing yet of whether there is a solution.
    within_tol = options.tol and steps > 1 and change <= min(options.tol, last_change / tolerances.FAST_DECLINE)
    return bool(change <= tolerances.SETTLED or within_tol)


def _is_noise(equations: Equations, change: Change, last_change: float, misfit: float) -> bool:
    stalled = change.size > tolerances.STALLED_RATE * last_change
    return stalled and misfit <= tolerances.STALLED_ULPS * EPSILON * equations.magnitude()


def _polished(
    equations: Equations, x: Array, error: float, solver: Solver, options: Options
) -> tuple[Array, Solver, float]:
    """Win back with exact residuals the digits that ill-conditioning cost. Each step measures the error anew."""
    last_change = tolerances.LARGEST_POLISH
    while (residual := equations.exact_residual(x)) is not None:
        step = solver.solve(residual)
        if not EPSILON / 2 < (error := _relative(step, x).size) < last_change / tolerances.FAST_DECLINE:
            break
        x, last_change = x + step, error
        if not equations.system.linear:
            solver = equations.solver(equations.at(x), options) or solver
    return x, solver, error


def _relative(change: Array, size: Array) -> Change:
    ratios = np.abs(change) / (size + tolerances.LEAST_NORMAL)
    worst = int(ratios.argmax())
    return Change(ratios.item(worst), worst)

"""The least solution in the real and log semirings, with divergent and critical parts singled out."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .. import tolerances
from ..kernels.graphs import graph_of, reachable, strong_components
from ..pattern import Indices
from .critical import Margin, critical_band, is_linear, linear_margin, turning_point, widest_band
from .direct import is_stiff, solve_chain, solve_if_thin
from .matrix import Array
from .newton import Attempt, newton
from .options import Options, Rounding
from .outcome import Change, Doubt, Factored, Outcome
from .system import System


class _Task(NamedTuple):
    """A system, or some of its equations, with how to solve them."""

    system: System
    #: What the whole system calls each of these unknowns.
    numbers: Indices
    options: Options
    rounding: Rounding
    gains: Mapping[int, float]


def least_solution(system: System, options: Options, rounding: Rounding, gains: Mapping[int, float]) -> Outcome:
    """Newton's method, and where that cannot vouch for its result, the same on parts of the system.

    The system is split by its non-zero values, since stored zeros may be all that keeps an entry finite. Each
    irreducible part is wholly finite or wholly infinite. `gains` answers the doubts of an earlier outcome.
    """
    if system.semiring.logarithmic and (outcome := solve_if_thin(system, rounding)) is not None:
        return outcome
    attempt = newton(system, options, rounding)
    if (outcome := _without_splitting(attempt, rounding)) is not None:
        return outcome
    task, parts = _Task(system, np.arange(system.size), options, rounding, gains), _irreducible_parts(system)
    if len(parts) == 1 and len(parts[0]) == system.size:
        return _decide(task, attempt)
    outcome = _solve_parts(task, parts)
    return outcome._replace(steps=max(outcome.steps, attempt.steps))


def _without_splitting(attempt: Attempt, rounding: Rounding) -> Outcome | None:
    system = attempt.equations.system
    if system.linear and is_stiff(attempt) and (outcome := solve_chain(system, rounding)) is not None:
        return outcome
    return _as_it_stands(attempt) if attempt.is_final else None


def _as_it_stands(attempt: Attempt) -> Outcome:
    equations, solver = attempt.equations, attempt.solver
    factored = Factored(equations, solver) if attempt.unconverged is None else None
    kind = "dense" if solver is None else solver.kind
    x = equations.encode(attempt.x)
    return Outcome(x, attempt.steps, kind, attempt.unconverged, factored=factored, error=attempt.error)


def _irreducible_parts(system: System) -> list[Indices]:
    """The non-zero unknowns in strong components, each after those it depends on."""
    zero, alive = system.semiring.zero, np.zeros(system.size, bool)
    while True:
        point = system.at(np.where(alive, float(system.semiring.one), zero))
        sparsity, values = point.jacobian()
        rows, columns = sparsity.rows[values != zero], sparsity.columns[values != zero]
        wider = reachable(graph_of(system.size, columns, rows), np.flatnonzero((point.value != zero) | alive))
        if np.array_equal(wider, alive):
            break
        alive = wider
    graph = graph_of(system.size, rows[alive[columns]], columns[alive[columns]])
    starts, members = strong_components(graph, np.flatnonzero(alive))
    return np.split(members, starts[1:-1]) if len(members) else []


def _solve_parts(task: _Task, parts: list[Indices]) -> Outcome:
    """Halve the list until the troublesome parts stand alone, so that sound ones are solved in bulk."""
    outcome = Outcome(task.system.zeros())
    for half in filter(None, (parts[: len(parts) // 2], parts[len(parts) // 2 :])):
        numbers = np.sort(np.concatenate(half))
        places = task.numbers.searchsorted(numbers)
        inner = task._replace(system=task.system.restrict(places, outcome.x), numbers=numbers)
        attempt = newton(inner.system, task.options, task.rounding)
        if (found := _without_splitting(attempt, task.rounding)) is None:
            found = _decide(inner, attempt) if len(half) == 1 else _solve_parts(inner, half)
        outcome = _including(outcome, found, places)
    return outcome


def _including(outcome: Outcome, part: Outcome, places: Indices) -> Outcome:
    """An outcome, with that of the unknowns at some places filled in."""

    def placed(values: Array, among: Array) -> Array:
        whole = among.copy()
        whole[places] = values
        return whole

    def worse(whole: Change | None, own: Change | None) -> Change | None:
        return max(filter(None, (whole, own and Change(own.size, int(places[own.unknown])))), default=None)

    nothing = np.zeros(len(outcome.x))
    doubts = [Doubt(key, placed(point, outcome.x), placed(seed, nothing)) for key, point, seed in part.doubts]
    return Outcome(
        placed(part.x, outcome.x),
        max(outcome.steps, part.steps),
        part.kind,
        worse(outcome.unconverged, part.unconverged),
        [*outcome.critical, *places[list(part.critical)].tolist()],
        [*outcome.doubts, *doubts],
        error=worse(outcome.error, part.error),
        overflowed=outcome.overflowed or part.overflowed,
    )


def _decide(task: _Task, attempt: Attempt) -> Outcome:
    """Settle an irreducible system that is divergent or nearly so."""
    equations, outcome = attempt.equations, _as_it_stands(attempt)
    margin, root, left = _margin(attempt, critical_band(equations, task.rounding))
    band = critical_band(equations, task.rounding, left)
    if left is not None and band < abs(margin) <= widest_band(band) and (root is not None or attempt.solver):
        part, x = int(task.numbers[0]), attempt.x if root is None else root
        if part not in task.gains:
            seed, sensitivities = left / (left @ x), equations.sensitivities(x)
            doubt = Doubt(part, equations.encode(x), seed if sensitivities is None else seed * sensitivities)
            outcome = outcome._replace(doubts=[doubt])
        elif math.isfinite(task.gains[part]):  # it is infinite behind a critical system, whose root counts as exact
            band = max(band, task.gains[part] * task.rounding.unit)
    if margin < -band and attempt.solver is not None:
        return outcome
    critical = -math.inf < margin <= band
    x = root if critical and root is not None else np.full(task.system.size, math.inf)
    unknowns, overflowed = range(len(x)) if critical else (), attempt.overflowed
    return outcome._replace(x=equations.encode(x), critical=unknowns, factored=None, error=None, overflowed=overflowed)


def _margin(attempt: Attempt, band: float) -> Margin:
    if is_linear(attempt.equations):
        return linear_margin(attempt.equations, band)
    if attempt.closest is not None and attempt.closest.misfit < tolerances.NEAR_MISS:
        return turning_point(attempt.equations, attempt.closest.x, band)
    return Margin(math.inf)

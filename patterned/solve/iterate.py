"""Plain iteration from zero."""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from ..engine.memory import Array
from ..limits import check_memory
from ..pattern import Indices
from ..semiring import LogSemiring, TropicalSemiring
from .equations import Equations
from .least import Outcome
from .options import CRITICAL_ULPS, EPSILON, Options

# The rate of convergence is measured over this many steps, so that short periods do not fool it.
_WINDOW = 12
# Weights that are rounded more coarsely than this need not be iterated until nothing changes.
_NARROW = 1e-9


class Round(NamedTuple):
    """The unknowns that one step improved, and their values before it."""

    improved: Indices
    before: Array


def fixed_point(equations: Equations, options: Options) -> Outcome:
    """Iterate in the real or log semiring until the error that remains is within the tolerance."""
    system, in_logs = equations.system, isinstance(equations.semiring, LogSemiring)
    tol = options.tol if options.tol is not None else options.epsilon / 16 * (options.epsilon > _NARROW)
    x, outcome = np.full(system.size, float(equations.semiring.zero)), Outcome()
    recent: deque[float] = deque(maxlen=_WINDOW + 1)
    while True:
        after = np.maximum(x, equations.step(x))
        changes = np.where(after == x, 0, -np.expm1(x - after) if in_logs else 1 - x / after)
        worst = int(changes.argmax())
        change = float(changes[worst])
        recent.append(change)
        rate = (change / recent[0]) ** (1 / _WINDOW) if change and len(recent) > _WINDOW else 1.0
        if not change or (rate < 1 and change / (1 - rate) <= tol / 4):
            break
        if outcome.steps >= options.kmax:
            outcome.unconverged = change, worst
            break
        x = after
        outcome.steps += 1
        if options.progress:
            options.progress(system.name(worst), change)
    system.put(equations.memory, x)
    return outcome


def best_values(equations: Equations, options: Options) -> tuple[Outcome, list[Round]]:
    """Iterate where a sum picks one term. A best derivation repeats no unknown along a branch, so
    whatever still improves after as many steps as there are unknowns is unbounded."""
    outcome, rounds, unbounded = _improve(equations, options, 0.0)
    if unbounded:
        # A cycle may have gained only the rounding errors of its weights.
        outcome, rounds, still = _improve(equations, options, options.epsilon * _largest_weight(equations))
        outcome.critical = sorted(unbounded - still)
    return outcome, rounds


def _largest_weight(equations: Equations) -> float:
    """The size of the weights on the cycles. Those beyond the logarithm of any float only stand for zero."""
    system, memory = equations.system, equations.memory
    equations.step(np.zeros(system.size))
    factors = memory.scalars[system.monomials.select(system.recursive_monomials).factors]
    sizes = np.abs(np.concatenate([factors, system.jacobian(memory, equations.semiring)[1]]))
    return float(sizes[sizes <= 745].max(initial=1))


def _improve(equations: Equations, options: Options, rounding: float) -> tuple[Outcome, list[Round], set[int]]:
    system, semiring = equations.system, equations.semiring
    sign = semiring.sign if isinstance(semiring, TropicalSemiring) else 1
    x, outcome = np.full(system.size, float(semiring.zero)), Outcome()
    rounds: list[Round] = []
    unbounded: set[int] = set()
    recorded = 0
    while True:
        after = equations.step(x)
        slack = CRITICAL_ULPS * (rounding + EPSILON * np.minimum(np.abs(x), np.abs(after)).clip(1, 1e300))
        improved = np.flatnonzero(sign * (after - x) > slack)
        if not len(improved):
            return outcome, rounds, unbounded
        if options.method == "fixed-point" and outcome.steps >= options.kmax:
            outcome.unconverged = -math.expm1(-abs(after - x)[improved[0]]), int(improved[0])
            return outcome, rounds, unbounded
        rounds.append(Round(improved, x[improved]))
        outcome.steps += 1
        recorded += len(improved)
        check_memory(16 * recorded, "the record of which terms were best")
        x[improved] = after[improved]
        if outcome.steps > system.size:
            x[improved] = sign * math.inf
            unbounded.update(improved.tolist())
        if options.progress:
            options.progress(system.name(int(improved[0])), len(improved) / system.size)

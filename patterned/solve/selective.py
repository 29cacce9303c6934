"""The least solution where a sum picks one term, by Bellman and Ford's rounds of improvement."""

from __future__ import annotations

import math
from itertools import count

import numpy as np

from .. import thresholds, tolerances
from ..limits import check_memory
from ..tolerances import EPSILON
from .matrix import Array
from .options import Options, Rounding
from .outcome import Change, Outcome, Round
from .system import System

# Sizes are cut to this, so that an infinite value has a finite slack.
_LARGEST_SIZE = 1e300


def best_values(system: System, options: Options, rounding: Rounding) -> Outcome:
    """A best derivation repeats no unknown along a branch. So whatever still improves after as many rounds as there
    are unknowns is unbounded, unless its cycle gains only the rounding errors of its weights.

    Only the unbounded unknowns are solved again with that much slack, so the others stay exact.
    """
    outcome = _improve(system, options, Outcome(system.zeros()), 0.0)
    if not outcome.is_unbounded:
        return outcome
    unbounded = outcome.x == system.semiring.sign * math.inf
    rounds = [Round(own[kept], before[kept]) for own, before in outcome.rounds if (kept := ~unbounded[own]).any()]
    bounded = Outcome(np.where(unbounded, system.semiring.zero, outcome.x), rounds=rounds)
    outcome = _improve(system, options, bounded, rounding.weights * _largest_weight(system, outcome, unbounded))
    return outcome._replace(critical=np.flatnonzero(unbounded & np.isfinite(outcome.x)).tolist())


def _largest_weight(system: System, outcome: Outcome, unbounded: Array) -> float:
    """The size of the weights on the gaining cycles. One far beyond the differences between their values is a mask."""
    first_values = system.zeros()
    for improved, before in reversed(outcome.rounds):
        known = np.isfinite(before) & (np.abs(before) < -tolerances.MASKED_LOG)
        first_values[improved[known]] = before[known]
    seen = first_values[unbounded & np.isfinite(first_values)]
    largest = max(tolerances.LARGEST_LOG, 2 * np.ptp(seen) if len(seen) else 0)
    point = system.at(np.zeros(system.size))
    jacobian = point.jacobian() if (copies := point.copies()) is None else copies.matrix
    weights = jacobian.values[unbounded[jacobian.sparsity.rows]] if copies is None else jacobian.values
    sizes = np.abs(np.concatenate([system.cycle_weights(), weights]))
    return float(sizes[sizes <= largest].max(initial=1))


def _improve(system: System, options: Options, start: Outcome, weight_error: float) -> Outcome:
    """Take every improvement that is more than rounding, given the absolute error of one weight."""
    sign, x, rounds, recorded = system.semiring.sign, start.x.copy(), list(start.rounds), 0
    longest_branch, is_unbounded = system.size, False
    for steps in count():
        after = system.apply(x)
        sizes = np.minimum(np.abs(x), np.abs(after)).clip(1, _LARGEST_SIZE)
        improved = np.flatnonzero(sign * (after - x) > tolerances.CRITICAL_ULPS * (weight_error + EPSILON * sizes))
        if not len(improved):
            break
        first = int(improved[0])
        if options.method == "fixed-point" and steps >= options.most_steps():
            change = Change(-math.expm1(-abs(after[first] - x[first])), first)
            return Outcome(x, steps, unconverged=change, rounds=rounds)
        if steps == thresholds.DIVERGENCE_CHECK_STEPS and system.linear and (copies := system.at(x).copies()):
            longest_branch = len(copies.unknowns)
        rounds.append(Round(improved, x[improved]))
        recorded += len(improved)
        check_memory(16 * recorded, "the record of which terms were best")
        # A nonlinear cycle can double its gain in each round.
        endless = (steps >= longest_branch) | ((sign * after[improved] > _LARGEST_SIZE) & np.isfinite(after[improved]))
        x[improved] = np.where(endless, sign * math.inf, after[improved])
        is_unbounded |= bool(endless.any())
        if options.progress:
            options.progress(system.name(first), len(improved) / system.size)
    return Outcome(x, steps, rounds=rounds, is_unbounded=is_unbounded)

"""The least solution where a sum picks one term, by Bellman and Ford's rounds of improvement."""

from __future__ import annotations

import math

import numpy as np

from .. import tolerances
from ..limits import check_memory
from ..tolerances import EPSILON
from .options import Options, Rounding
from .outcome import Change, Outcome, Round
from .system import System

# Sizes are cut to this, so that an infinite value has a finite slack.
_LARGEST_SIZE = 1e300


def best_values(system: System, options: Options, rounding: Rounding) -> Outcome:
    """A best derivation repeats no unknown along a branch. So whatever still improves after as many rounds as there
    are unknowns is unbounded, unless its cycle gains only the rounding errors of its weights."""
    outcome = _improve(system, options, 0.0)
    if not (unbounded := _unbounded(outcome)):
        return outcome
    outcome = _improve(system, options, rounding.weights * _largest_weight(system))
    return outcome._replace(critical=sorted(unbounded - _unbounded(outcome)))


def _unbounded(outcome: Outcome) -> set[int]:
    return {unknown for improved, _ in outcome.rounds[len(outcome.x) :] for unknown in improved.tolist()}


def _largest_weight(system: System) -> float:
    """The size of the weights on the cycles, masks aside."""
    sizes = np.abs(np.concatenate([system.cycle_weights(), system.at(np.zeros(system.size)).jacobian().values]))
    return float(sizes[sizes <= tolerances.LARGEST_LOG].max(initial=1))


def _improve(system: System, options: Options, weight_error: float) -> Outcome:
    """Take every improvement that is more than rounding, given the absolute error of one weight."""
    sign, x, recorded = system.semiring.sign, system.zeros(), 0
    rounds: list[Round] = []
    while True:
        after = system.apply(x)
        sizes = np.minimum(np.abs(x), np.abs(after)).clip(1, _LARGEST_SIZE)
        improved = np.flatnonzero(sign * (after - x) > tolerances.CRITICAL_ULPS * (weight_error + EPSILON * sizes))
        if not len(improved):
            return Outcome(x, len(rounds), rounds=rounds)
        first = int(improved[0])
        if options.method == "fixed-point" and len(rounds) >= options.kmax:
            change = Change(-math.expm1(-abs(after[first] - x[first])), first)
            return Outcome(x, len(rounds), unconverged=change, rounds=rounds)
        rounds.append(Round(improved, x[improved]))
        recorded += len(improved)
        check_memory(16 * recorded, "the record of which terms were best")
        x[improved] = after[improved] if len(rounds) <= system.size else sign * math.inf
        if options.progress:
            options.progress(system.name(first), len(improved) / system.size)

"""Decision processes, by policy iteration. Their value is the limit of that with a horizon.

A policy that never ends has an infinite value, from which no single switch may lead away. So the search runs with a
vanishing discount, after Blackwell, and only its end is done exactly.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .. import thresholds, tolerances
from ..errors import PatternedError
from ..kernels.graphs import Groups, activated, graph_of
from ..kernels.policies import Choices, improve, sweep
from ..pattern import Indices, ranges
from ..semiring import BuiltinSemiring
from .affine import AffineSystem
from .least import least_solution
from .matrix import Array, Compressed, Matrix
from .options import Options, Rounding
from .signed import has_negative, sum_of_series
from .solution import Solution


@dataclass(frozen=True)
class Process:
    """No weight in its rows is negative."""

    choices: Choices
    semiring: BuiltinSemiring
    name: Callable[[int], str]
    options: Options
    rounding: Rounding

    @property
    def signs(self) -> list[int]:
        """Those who choose. In a game, the least is chosen in answer to each choice of the greatest."""
        return [sign for sign in (-1, 1) if sign in self.choices.signs]

    def is_infinite(self, values: Array, sign: int) -> Array:
        return (values == sign * math.inf) & (values != self.semiring.zero)


class Policy(NamedTuple):
    #: The option that each state takes, and the solution of their equations.
    taken: Indices
    solution: Solution

    @property
    def values(self) -> Array:
        return self.solution.outcome.x


def best_policy(process: Process) -> Policy:
    """Call it with NumPy's warnings off."""
    if (discounted := _discounted(process)) is process:
        return _search(process)
    best = _climb(process, _evaluated(process, _search(discounted).taken))
    if any(process.is_infinite(best.values, -sign).any() for sign in process.signs):
        # A way out may cost so much that the discount makes it cheaper to stay. Among like rewards it does not.
        rewards = process.choices.rewards
        is_sized = np.isfinite(rewards) & (rewards != process.semiring.zero)
        like = np.where(is_sized, np.sign(rewards) if process.semiring.is_real else 0, rewards)
        other = _evaluated(
            process, _search(replace(discounted, choices=discounted.choices._replace(rewards=like))).taken
        )
        if len(process.signs) == 1 and (is_better := process.signs[0] * (other.values - best.values) > 0).any():
            best = _climb(process, _evaluated(process, np.where(is_better, other.taken, best.taken)))
    return best


def _discounted(process: Process) -> Process:
    """Unless it has a discount of its own. A row that exceeds 1 only by rounding is first brought back to it."""
    rows, logs = process.choices.rows, process.semiring.logarithmic
    owners = Groups(rows.starts, rows.columns).numbers()
    totals = np.bincount(owners, np.exp(rows.weights) if logs else rows.weights, len(rows.starts) - 1)
    band = tolerances.CRITICAL_ULPS * process.rounding.unit
    if totals.max() < 1 - max(band, tolerances.VANISHING_DISCOUNT):
        return process
    is_rounded = (totals > 1) & (totals <= 1 + band)
    kept = ((1 - tolerances.VANISHING_DISCOUNT) / np.where(is_rounded, totals, 1))[owners]
    rows = rows._replace(weights=rows.weights + np.log(kept) if logs else rows.weights * kept)
    return replace(process, choices=process.choices._replace(rows=rows), rounding=Rounding(has_other_cycles=False))


def _search(process: Process) -> Policy:
    """It starts from the policy for a short horizon."""
    values = np.full(len(process.choices.signs), float(process.semiring.zero))
    for sign in 1, -1:
        values[_forced(process, sign)] = sign * math.inf
    is_forced, taken = np.isinf(values) & (values != process.semiring.zero), process.choices.starts[:-1].copy()
    _sweep(process, values, taken)
    best = _climb(process, _evaluated(process, taken, is_exact=False), is_exact=False)
    for sign in process.signs:
        if (is_stuck := process.is_infinite(best.values, -sign) & ~is_forced).any():
            raise _unsolved(
                process, is_stuck, "has weights that add up to more than 1, and no policy was found that ends"
            )
    return best


def _forced(process: Process, sign: int) -> Array:
    """The states that infinite rewards of one sign reach, however those who would avoid them choose."""
    (starts, signs, rewards, rows), count = process.choices, len(process.choices.signs)
    if not (is_infinite := process.is_infinite(rewards, sign)).any():
        return np.zeros(count, bool)
    is_read, options = rows.weights != process.semiring.zero, np.arange(len(rewards))
    read = np.append(rows.columns[is_read], count + options)
    readers = np.append(count + Groups(rows.starts, rows.columns).numbers()[is_read], Groups(starts, options).numbers())
    needs = np.append(np.where(signs == -sign, np.diff(starts), 1), ~is_infinite)
    return activated(graph_of(len(needs), read, readers), needs)[:count]


def _climb(process: Process, policy: Policy, is_exact: bool = True) -> Policy:
    """Howard's iteration, or for a game that of Hoffman and Karp. It ends when no switch gains anything."""
    for _ in range(process.options.most_steps(len(policy.taken))):
        for sign in process.signs:
            taken, values = policy.taken.copy(), policy.values.copy()
            if improve(
                len(process.choices.rows.columns), process.choices, values, taken, sign, process.semiring.logarithmic
            ):
                if not is_exact and len(process.signs) == 1:
                    _sweep(process, values, taken)
                after = _evaluated(process, taken, is_exact)
                sizes = np.minimum(np.abs(after.values), np.abs(policy.values)) + process.semiring.logarithmic
                if (sign * (after.values - policy.values) > tolerances.POLICY_GAIN * sizes).any():
                    policy = after
                    break
        else:
            return policy
    raise _unsolved(process, policy.taken >= 0, "has not settled on a policy; allow more steps (kmax)")


def _sweep(process: Process, values: Array, taken: Indices) -> None:
    steps = thresholds.POLICY_SWEEPS * len(process.choices.rows.columns)
    sweep(steps, process.choices, values, taken, thresholds.POLICY_SWEEPS, process.semiring.logarithmic)


def _evaluated(process: Process, taken: Indices, is_exact: bool = True) -> Policy:
    semiring, (starts, columns, weights) = process.semiring, process.choices.rows
    counts = (starts[taken + 1] - starts[taken]).astype(np.int64)
    entries = ranges(starts[taken].astype(np.int64), counts)
    sparsity = Compressed(Groups(np.append(0, counts.cumsum()).astype(np.int32), columns[entries]))
    system = AffineSystem(Matrix(sparsity, weights[entries]), process.choices.rewards[taken], semiring, process.name)
    system.is_signed = has_negative(semiring, system.constant)
    how = replace(process.options, method="newton", kmax=None), process.rounding._replace(has_other_cycles=False)
    outcome = sum_of_series(system, *how) if semiring.is_real else least_solution(system, *how, {})
    if is_exact and (is_open := np.isnan(outcome.x)).any():
        outcome = outcome._replace(x=np.where(is_open, _drifts(process, taken), outcome.x))
    if (is_open := np.isnan(outcome.x)).any():
        raise _unsolved(process, is_open, "both gains and loses without end, so it has no value")
    return Policy(taken, Solution(system, *how, outcome))


def _drifts(process: Process, taken: Indices) -> Array:
    """For a policy that never ends, the infinity that its mean reward leads to, or NaN if that is about 0."""
    rewards = process.choices.rewards[taken]
    means = _evaluated(_discounted(process), taken, is_exact=False).values * tolerances.VANISHING_DISCOUNT
    least = tolerances.LEAST_DRIFT * np.abs(rewards[np.isfinite(rewards)]).max(initial=0)
    return np.where(np.abs(means) > least, means * math.inf, math.nan)


def _unsolved(process: Process, where: Array, cause: str) -> PatternedError:
    return PatternedError(f"the decision process through {process.name(int(where.argmax()))} {cause}")

"""Improving the policy of a decision process, in the real or the log semiring."""

import math
from typing import NamedTuple

from .. import tolerances
from .arithmetic import plus, times
from .matrices import ByRows
from .tiers import Floats, Ints, Kernel


class Choices(NamedTuple):
    """State s takes one of the options from `starts[s]` to `starts[s + 1]`, which is worth reward + row · values."""

    starts: Ints
    #: For each state, 1 if it takes the greatest, −1 if the least, and 0 if it has no choice.
    signs: Ints
    rewards: Floats
    rows: ByRows


@Kernel
def improve(choices: Choices, values: Floats, policy: Ints, sign: int, logs: bool) -> int:
    """Switch each state of one sign to its best option, if that gains more than rounding. Returns how many did."""
    count = 0
    for state in range(len(values)):
        if choices.signs[state] == sign:
            before = policy[state]
            _choose(choices, state, values, policy, logs)
            count += 1 if policy[state] != before else 0
    return count


@Kernel
def sweep(choices: Choices, values: Floats, policy: Ints, count: int, logs: bool) -> None:
    """Value iteration after Gauss and Seidel, forwards and backwards in turn. The policy follows.

    It ends early if neither way has changed the policy.
    """
    turn, changed = 0, 0
    while turn < count and turn <= changed + 2:
        for place in range(len(values)):
            state = len(values) - 1 - place if turn % 2 else place
            before = policy[state]
            best = _choose(choices, state, values, policy, logs)
            values[state] = best if best == best else values[state]
            changed = turn if policy[state] != before else changed
        turn += 1


def _choose(choices: Choices, state: int, values: Floats, policy: Ints, logs: bool) -> float:
    held = policy[state]
    best = _worth(choices, held, values, logs)
    for option in range(choices.starts[state], choices.starts[state + 1]):
        if option != held:
            worth = _worth(choices, option, values, logs)
            gain = choices.signs[state] * (worth - best)
            if best != best or (gain > 0 and gain > _margin(choices, option, values, logs)):
                best, policy[state] = worth, option
    return best


def _worth(choices: Choices, option: int, values: Floats, logs: bool) -> float:
    rows, total = choices.rows, choices.rewards[option]
    for entry in range(rows.starts[option], rows.starts[option + 1]):
        total = plus(total, times(rows.weights[entry], values[rows.columns[entry]], logs), logs)
    return total


def _margin(choices: Choices, option: int, values: Floats, logs: bool) -> float:
    """It follows the sizes of the terms, since they may cancel."""
    rows, size = choices.rows, abs(choices.rewards[option])
    if logs:
        size = 1 + abs(_worth(choices, option, values, logs))
    for entry in range(rows.starts[option], rows.starts[option] if logs else rows.starts[option + 1]):
        size += abs(times(rows.weights[entry], values[rows.columns[entry]], logs))
    return tolerances.POLICY_GAIN * size if size < math.inf else 0.0

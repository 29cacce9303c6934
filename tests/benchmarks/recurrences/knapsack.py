"""The 0/1 knapsack. The gradient marks the items that are packed."""

import numpy as np
from numba import njit

import patterned as pt

from .program import Program, vary

CAPACITY = 10_000


def draw_knapsack(rng, items=300):
    """About a third of the items fit."""
    (items,) = vary(rng, items)
    return {"worth": rng.uniform(size=items), "bulk": rng.integers(1, 6 * CAPACITY // items, items)}


@njit
def knapsack(worth, bulk):
    """`best[c]` is the most worth that fits in c. The slices let the inner loop be vectorized."""
    best, before = np.zeros(CAPACITY + 1), np.zeros(CAPACITY + 1)
    packs = np.zeros((len(worth), CAPACITY + 1), np.bool_)
    for item in range(len(worth)):
        best, before = before, best
        for c in range(min(bulk[item], CAPACITY + 1)):
            best[c] = before[c]
        without, after, packed = before[bulk[item] :], best[bulk[item] :], packs[item, bulk[item] :]
        for c in range(len(without)):
            with_item = before[c] + worth[item]
            packed[c] = with_item > without[c]
            after[c] = max(with_item, without[c])

    chosen, space = np.zeros(len(worth)), CAPACITY
    for item in range(len(worth) - 1, -1, -1):
        if packs[item, space]:
            chosen[item] = 1
            space -= bulk[item]
    return best[-1], chosen


KNAPSACK = Program(
    name="knapsack",
    job="a knapsack, 300 items, capacity 10,000",
    rules="""
    shape worth[items], bulk[items], Best[items+1,capacity+1]
    Z += Best[-1,-1]
    Best[0,c] += one
    Best[i,c] += Best[i-1,c] + Best[i-1,c-bulk[i-1]] * worth[i-1]
    """,
    sizes={"capacity": CAPACITY},
    semiring=pt.ViterbiSemiring(),
    draw=draw_knapsack,
    tiny={"items": 10},
    by_hand=knapsack,
)

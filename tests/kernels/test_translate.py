"""Machine code does what the interpreter does, and what cannot be translated is refused."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from tiers import set_tier

from patterned.kernels.tiers import Kernel

STEP = 3


class Pair(NamedTuple):
    floats: np.ndarray
    counts: np.ndarray


def clipped(x, bound, is_on):
    if not is_on:
        return x
    return max(-bound, min(x, bound))


@Kernel
def everything(pair, small, scale, is_on):
    floats, counts = pair
    found = 0
    for k in range(len(floats) - 1, -1, -2):
        if k % STEP == 0 and not small[k] or floats[k] != floats[k]:
            continue
        floats[k], floats[0] = clipped(floats[0] * scale - k / 7, 2.5, is_on), math.log1p(abs(floats[k]))
        counts[k] += (-5 < counts[k] <= 9) + (k << 2 ^ counts[k] >> 1 & 6 | 1) // 2
        small[k] = -small[k] if small[k] > 3 else 1
        found += 1
    tail, k = floats[2:], 0
    while True:
        tail[k] = math.exp(-math.expm1(tail[k])) if tail[k] < 3 else -math.inf
        k += 1
        if k >= len(tail) // 2:
            break
    return found


@pytest.mark.parametrize("is_on", [False, True])
def test_both_tiers_give_the_same_bits(is_on, monkeypatch):
    results = []
    for tier in "interpreted", "compiled":
        set_tier(monkeypatch, tier)
        rng = np.random.default_rng(0)
        pair = Pair(rng.normal(size=201) * 3, rng.integers(-9, 20, 201, np.int32))
        pair.floats[8], small = math.nan, rng.integers(-2, 8, 201, np.int8)
        results.append((everything(1, pair, small, 1.7, is_on), *(x.tobytes() for x in (*pair, small))))
    assert results[0] == results[1] and 0 < results[0][0] < 101


@Kernel
def changes_type(x):
    total = 0
    total += x[0]


@Kernel
def rebinds(x):
    part = x[1:]
    part = part[1:]


@Kernel
def builds_a_list(x):
    return len([x[0]])


@pytest.mark.parametrize(
    ("kernel", "words"), [(changes_type, "puts a float"), (rebinds, "binds part twice"), (builds_a_list, "cannot hold")]
)
def test_what_lies_outside_the_subset_is_refused(kernel, words, monkeypatch):
    set_tier(monkeypatch, "compiled")
    with pytest.raises((TypeError, NotImplementedError), match=words):
        kernel(1, np.ones(3))

"""Answering the solver's doubts: how far the stages before a cycle magnify the rounding errors of the weights.

That takes a derivative, so it is a step of its own after the forward pass. Doubts are rare: they arise only for a
system that is within 1e-9 or so of critical, and yet not within rounding of it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..semiring import BuiltinSemiring
from ..solve import Array
from . import driver
from .cycle import Cycle
from .memory import Memory
from .stage import Run, Stage


def resolve_doubts(
    stages: Sequence[Stage[Memory]], memory: Memory, run: Run, memos: Sequence[Any], input_rows: Mapping[int, int]
) -> list[Any]:
    """The memos of a forward pass in which each doubtful cycle has been solved again, and so has all that follows."""
    memos = list(memos)
    for number, stage in enumerate(stages):
        gains: dict[int, float] = {}
        while isinstance(stage, Cycle) and (doubts := memos[number].solution.outcome.doubts):
            for part, point, seed in doubts:
                gradients = memory.gradients()
                stage.pull_back(memory, gradients, run, stage.evaluate(memory, run, point), seed)
                driver.backward(stages[:number], memory, gradients, run, memos[:number])
                banks = [
                    [x.bank(bank)[:rows].numpy(force=True) for x in (memory, gradients)]
                    for bank, rows in input_rows.items()
                ]
                gains[part] = sum(effect_of_rounding(weights, slopes, run.native) for weights, slopes in banks)
            memos[number] = stage.solve(memory, run, gains)
        if gains:
            memos[number + 1 :] = driver.forward(stages[number + 1 :], memory, run)
    return memos


def effect_of_rounding(weights: Array, slopes: Array, semiring: BuiltinSemiring) -> float:
    """The change, in last places, if each weight is off by its last place. Zero, one and infinity are exact."""
    rounded = np.isfinite(weights) & (weights != semiring.one) & (weights != semiring.zero)
    places = np.abs(weights).clip(1) if semiring.logarithmic else np.abs(weights)
    return float((places * np.abs(slopes))[rounded].sum())

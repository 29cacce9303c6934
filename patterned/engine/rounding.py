"""Answering the solver's doubts: how far the stages before a cycle magnify the rounding errors of the weights.

That takes a derivative, so it is a step of its own after the forward pass. Doubts are rare: they arise only for a
system that is within 1e-9 or so of critical, and yet not within rounding of it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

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
                gains[part] = _effect_of_rounding(memory, gradients, run, input_rows)
            memos[number] = stage.solve(memory, run, gains)
        if gains:
            memos[number + 1 :] = driver.forward(stages[number + 1 :], memory, run)
    return memos


def _effect_of_rounding(memory: Memory, gradients: Memory, run: Run, input_rows: Mapping[int, int]) -> float:
    """The change, in last places, if each input is off by its last place. Zero, one and infinity are exact."""
    semiring, effect = run.native, 0.0
    for bank, count in input_rows.items():
        weights, slopes = memory.bank(bank)[:count], gradients.bank(bank)[:count]
        rounded = weights.isfinite() & (weights != semiring.one) & (weights != semiring.zero)
        places = weights.abs().clamp(min=1) if semiring.logarithmic else weights.abs()
        effect += float((places * slopes.abs())[rounded].sum())
    return effect

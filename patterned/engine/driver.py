"""The one driver. Stages come in order of dependence, and memos in the order of their stages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ..solve import Solved
from .stage import Run, Stage, Values
from .tensors import Duals, TensorStage


def forward(stages: Sequence[Stage[Values]], values: Values, run: Run) -> list[Any]:
    return [stage.forward(values, run) for stage in stages]


def backward(
    stages: Sequence[Stage[Values]], values: Values, gradients: Values, run: Run, memos: Sequence[Any]
) -> None:
    for stage, memo in zip(reversed(stages), reversed(memos), strict=True):
        stage.backward(values, gradients, run, memo)


def forward_duals(stages: Sequence[TensorStage], x: Duals, run: Run, memos: Sequence[Any]) -> list[Any]:
    return [stage.forward_duals(x, run, memo) for stage, memo in zip(stages, memos, strict=True)]


def backward_duals(stages: Sequence[TensorStage], x: Duals, gradients: Duals, run: Run, memos: Sequence[Any]) -> None:
    for stage, memo in zip(reversed(stages), reversed(memos), strict=True):
        stage.backward_duals(x, gradients, run, memo)


def trace(stages: Sequence[Stage[Values]], values: Values, run: Run, memos: Sequence[Any] | None) -> list[Any]:
    return [stage.trace(values, run, memo) for stage, memo in zip(stages, memos or [None] * len(stages), strict=True)]


def solved(stages: Sequence[Stage[Values]], memos: Sequence[Any]) -> Iterator[Solved]:
    for stage, memo in zip(stages, memos, strict=True):
        yield from stage.solved(memo)

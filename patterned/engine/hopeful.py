"""A quick stage for the usual weights, with a general one behind it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeAlias

from ..errors import PatternedError
from ..semiring import is_native
from ..solve import Solved
from .stage import Cost, Run
from .tensors import Tensors, TensorStage

#: The stage that ran, and its memo.
_Memo: TypeAlias = tuple[TensorStage, Any]


class Unusual(PatternedError):
    """A quick stage cannot vouch for its result."""


class Hopeful(TensorStage):
    """Whatever `quick` refuses goes to a stage with the same patterns, which is planned only then."""

    def __init__(self, quick: TensorStage, plan_general: Callable[[], TensorStage]) -> None:
        self._quick, self._plan_general, self.patterns, self.way = quick, plan_general, quick.patterns, quick.way

    def __str__(self) -> str:
        return str(self._quick)

    def check(self) -> None:
        self._quick.check()

    @property
    def cost(self) -> Cost:
        return self._quick.cost

    def forward(self, values: Tensors, run: Run) -> _Memo:
        return self._first_sound(lambda stage: stage.forward(values, run), run)

    def trace(self, values: Tensors, run: Run, memo: _Memo | None) -> _Memo:
        if memo is None:
            return self._first_sound(lambda stage: stage.trace(values, run, None), run)
        return memo[0], memo[0].trace(values, run, memo[1])

    def backward(self, values: Tensors, gradients: Tensors, run: Run, memo: _Memo) -> None:
        memo[0].backward(values, gradients, run, memo[1])

    def solved(self, memo: _Memo) -> Iterable[Solved]:
        return memo[0].solved(memo[1])

    @cached_property
    def _general(self) -> TensorStage:
        return self._plan_general()

    def _first_sound(self, go: Callable[[TensorStage], Any], run: Run) -> _Memo:
        if is_native(run.semiring):
            with suppress(PatternedError):
                return self._quick, go(self._quick)
        return self._general, go(self._general)

"""Many small cycles in a row are quicker to solve as one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from ..errors import PatternedError
from ..pattern import Pattern
from ..semiring import is_native
from ..solve import Solved
from .mixed import Mixed
from .stage import Cost, Run
from .tensors import Tensors, TensorStage

#: The stage that ran, and its memo.
_Memo: TypeAlias = tuple[Mixed, Any]


@dataclass(frozen=True)
class Tied(TensorStage):
    """A cycle allows less than the terms between cycles do, so any doubt about `together` leaves it to `apart`."""

    together: Mixed
    apart: Callable[[], Mixed]
    patterns: Mapping[str, Pattern]
    way = Mixed.way

    def __str__(self) -> str:
        return str(self.together)

    def check(self) -> None:
        self.together.check()

    @property
    def cost(self) -> Cost:
        return self.together.cost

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
    def _apart(self) -> Mixed:
        return self.apart()

    def _first_sound(self, go: Callable[[Mixed], Any], run: Run) -> _Memo:
        if is_native(run.semiring):
            with suppress(PatternedError):
                memo = go(self.together)
                found = memo.cells[: self.together.computed]
                has_warning = any(x.calls_for_warning for x in self.together.solved(memo))
                if not has_warning and (found.isfinite() | (found == run.semiring.zero)).all():
                    return self.together, memo
        return self._apart, go(self._apart)

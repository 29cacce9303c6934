"""The operands of an elementwise operation, and the cells that its result must store."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..pattern import FEW_CELLS, Pattern, broadcast, broadcast_shape, overlap, read, union, unrepeated
from ..util.transforms import all_examples, needs_gradient
from .blank import inherited
from .core import Core, check_room

Patterned = TypeVar("Patterned", bound=Core)
Function = Callable[..., Tensor]


class Operands(Generic[Patterned]):
    """Tensors and numbers that broadcast together."""

    def __init__(self, cls: type[Patterned], given: Sequence[Any]) -> None:
        self._cls = cls
        # Numbers stay numbers, since torch promotes them differently from tensors.
        numbers = [x.item() if isinstance(x, np.generic) else x for x in given]
        self.given: list[Any] = [x if isinstance(x, int | float | complex) else cls._beside(x, given) for x in numbers]
        self._tensors = [x for x in self.given if isinstance(x, Core)]
        self.shape = broadcast_shape(*(x.pattern.shape for x in self._tensors))
        self.are_dense = all(x.pattern.is_dense for x in self._tensors)

    def is_constant(self, number: int) -> bool:
        """Whether an operand is one value everywhere and needs no gradient, so that it can act as a default."""
        x = self.given[number]
        if not isinstance(x, Core):
            return True
        uniform = x.pattern.is_dense and x.pattern.count > 0 and not any(x.physical.stride())
        return uniform and not needs_gradient(x.physical)

    def pattern(self, number: int) -> Pattern:
        """The cells of the result at which an operand can differ from its default."""
        if self.is_constant(number):
            return Pattern.empty(self.shape)
        return broadcast(self.given[number].pattern, self.shape)

    def default(self, number: int) -> Any:
        """An operand's value in the other cells, in a form that promotes as the operand does."""
        x = self.given[number]
        if not isinstance(x, Core):
            return x
        value = x.physical[(0,) * x.physical.dim()].detach().cpu() if self.is_constant(number) else x._default_tensor()
        return value[None] if x.ndim else value

    def union(self, *numbers: int) -> Pattern:
        """The cells that any of some operands stores."""
        return union(*map(self.pattern, numbers))

    def apply(self, function: Function, pattern: Pattern | None = None, default: Tensor | None = None) -> Patterned:
        """The result on a pattern outside which it is `default`.

        Without them, it stores every cell that any operand does, and its default comes from theirs.
        """
        if pattern is None:
            pattern = Pattern.dense(self.shape) if self.are_dense else self.union(*range(len(self.given)))
        if pattern.count > FEW_CELLS:
            check_room(pattern, self._promoted())
        if pattern.is_full and (self.are_dense or any(x.pattern != pattern for x in self._tensors)):
            return self._cls.of_plain(function(*(x.to_dense() if isinstance(x, Core) else x for x in self.given)))
        values = function(*(_on(x, pattern) if isinstance(x, Core) else x for x in self.given))
        if values.dim() > len(pattern.physical_shape):
            values = values.squeeze(0)
        if values.shape != pattern.physical_shape:
            values = values.expand(pattern.physical_shape).contiguous()
        if pattern.is_full:
            return self._cls.of(values, pattern)
        if default is None:
            default = function(*map(self.default, range(len(self.given))))
        return self._cls.of(
            values, pattern, inherited(default.to(values.dtype).item(), [x.default for x in self._tensors])
        )

    def apply_absorbing(self, function: Function, absorbing: Sequence[Collection[float]], always: bool) -> Patterned:
        """The result of a function of two operands, leaving out the cells that one default decides alone.

        `absorbing` lists, for each side, the defaults that the other side cannot change, as 0 / y is 0.
        Unless that is `always` so, it is checked: 0 / 0 is not.
        """
        deciding, default = [], None
        for side, x in enumerate(self.given):
            if isinstance(x, Core) and not x.pattern.is_full and x.default in absorbing[side]:
                outcome = self._beside_default(function, side, x._default_tensor().new_ones(1))
                if always or all(
                    bool(all_examples(self._beside_default(function, side, values) == outcome.item()).all())
                    for values in self._values(1 - side)
                ):
                    deciding.append(self.pattern(side))
                    default = outcome
        return self.apply(function, overlap(*deciding), default) if deciding else self.apply(function)

    def _promoted(self) -> Tensor:
        """A tensor in the dtype to which the operands promote."""
        like = torch.empty(0, dtype=torch.bool, device="cpu")
        for number in range(len(self.given)):
            like = like.to(torch.result_type(like, self.default(number)))
        return like

    def _beside_default(self, function: Function, side: int, other: Any) -> Tensor:
        own = self.given[side]._default_tensor()
        return function(other, own) if side else function(own, other)

    def _values(self, number: int) -> list[Any]:
        """Every value that an operand holds, without repeating those that are broadcast."""
        x = self.given[number]
        if not isinstance(x, Core):
            return [x]
        once = unrepeated(x.physical.detach())
        return [once] if x.pattern.is_full else [x._default_tensor(), once]


def _on(x: Core, pattern: Pattern) -> Tensor:
    """An operand's values at a pattern's cells. They have no axes only if it has none, for promotion's sake."""
    if not x.ndim:
        return x.to_dense()
    values = read(x.physical, x.pattern, pattern, x.default)
    return values if values.dim() else values[None]

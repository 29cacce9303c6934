"""A default that nobody chose. It means "no cell here" in one semiring, and would be a weight in another."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor

from ..errors import PatternedError, brief
from ..pattern import Pattern
from ..semiring import Semiring
from ..util.transforms import all_examples, needs_gradient


class Blank(float):
    """A semiring's zero. Views and copies keep this mark, and so does arithmetic that leaves the number alone."""

    __slots__ = ("one",)

    #: The same semiring's one, if the stored cells all hold it, as those of a one-hot table do.
    one: float | None

    def __new__(cls, zero: float, one: float | None = None) -> Self:
        self = super().__new__(cls, zero)
        self.one = one
        return self

    def __repr__(self) -> str:
        return "0" if self == 0 else super().__repr__()

    def adapted(self, physical: Tensor, pattern: Pattern, semiring: Semiring, name: str | None) -> Tensor:
        """The storage for a semiring. A table of ones suits them all, and any other tensor only its own zero."""
        if self.one is not None and (self, self.one) != (semiring.zero, semiring.one):
            is_one = physical.eq(self.one)
            if all_examples(is_one | physical.eq(self)).all():
                dtype = physical.dtype if physical.is_floating_point() else torch.float32
                table = torch.full_like(physical, semiring.zero, dtype=dtype).masked_fill(is_one, semiring.one)
                return table + (physical - self.one).masked_fill(~is_one, 0) if needs_gradient(physical) else table
        if self == semiring.zero or pattern.is_full:
            return physical
        what, kind = brief(name) if name else f"a tensor of shape {pattern.shape}", type(semiring).__name__
        raise PatternedError(
            f"the cells that {what} leaves out hold {self:g}, which in {kind} is a weight and not the zero; "
            f"make it with semiring={kind}(), or call with_default({kind}().zero) to keep them out, "
            f"or with_default({self!r}) if that weight is meant"
        )


def inherited(default: Any, sources: Iterable[Any]) -> Any:
    """The default of a result, which is blank if it is the blank default of an operand."""
    return Blank(default) if any(isinstance(x, Blank) and x == default for x in sources) else default

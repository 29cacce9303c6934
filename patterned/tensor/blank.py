"""A default that nobody chose. It means "no cell here" in one semiring, and would be a weight in another."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

from ..errors import PatternedError, brief
from ..pattern import Pattern
from ..semiring import Semiring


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

    def check(self, semiring: Semiring, pattern: Pattern, name: str | None) -> None:
        """Refuse a tensor that was made for another semiring."""
        is_other_table = self.one is not None and (self, self.one) != (semiring.zero, semiring.one)
        if not is_other_table and (self == semiring.zero or pattern.is_full):
            return
        what, kind = brief(name) if name else f"a tensor of shape {pattern.shape}", type(semiring).__name__
        if is_other_table:
            raise PatternedError(
                f"{what} is a table of {self.one:g} and {self:g}, but the one and the zero of {kind} are "
                f"{semiring.one:g} and {semiring.zero:g}; make it with semiring={kind}() or dtype=torch.bool, "
                f"or call with_default({self!r}) if these numbers are meant"
            )
        raise PatternedError(
            f"the cells that {what} leaves out hold {self:g}, which in {kind} is a weight and not the zero; "
            f"make it with semiring={kind}(), or call with_default({kind}().zero) to keep them out, "
            f"or with_default({self!r}) if that weight is meant"
        )


def inherited(default: Any, sources: Iterable[Any]) -> Any:
    """The default of a result, which is blank if it is the blank default of an operand."""
    return Blank(default) if any(isinstance(x, Blank) and x == default for x in sources) else default

"""Values, with Python's operators. Each operator adds an operation to the code that the value belongs to."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from .nodes import BITS, FLAG, FLOAT32, FLOAT64, INT, INT32, Type

if TYPE_CHECKING:
    from .code import Code

Number: TypeAlias = "Value | int | float"

_SAME_BITS = {FLOAT32: INT32, INT32: FLOAT32, FLOAT64: INT, INT: FLOAT64}


def _operator(name: str) -> Callable[[Value, Number], Value]:
    return lambda self, other: self.apply(name, other)


@dataclass(eq=False, slots=True)
class Value:
    """Python's numbers and single lanes are widened to match what they meet."""

    code: Code
    type: Type
    number: int
    #: For a constant, which no operation makes: its number, or that of each lane.
    known: Any = None

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __truediv__ = _operator("sub"), _operator("div")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ["lt", "le", "gt", "ge"])
    eq, ne = _operator("eq"), _operator("ne")

    def __neg__(self) -> Value:
        return self.apply("neg")

    def __invert__(self) -> Value:
        return self ^ True

    def __bool__(self) -> bool:
        raise TypeError("a value is known only at run time; use `Code.when`")

    @property
    def lanes(self) -> int:
        return self.type.lanes

    def apply(self, name: str, *others: Number) -> Value:
        """An arithmetic operation or a comparison."""
        return self.code.arithmetic(name, self.matched(*others))

    def where(self, condition: Value, otherwise: Number) -> Value:
        a, b = self.widened(condition.lanes).matched(otherwise)
        if isinstance(condition.known, bool):
            return a if condition.known else b
        return self.code.compute("select", a.type, condition.widened(a.lanes), a, b)

    def at_least(self, other: Number) -> Value:
        """The greater of the two, or `other` if this is NaN."""
        return self.where(self > other, other)

    def at_most(self, other: Number) -> Value:
        return self.where(self < other, other)

    def to(self, scalar: str) -> Value:
        return self if scalar == self.type.scalar else self.code.compute("convert", Type(scalar, self.lanes), self)

    def bits(self) -> Value:
        """A float's bits as an integer, or the reverse."""
        return self.code.compute("bits", Type(_SAME_BITS[self.type.scalar], self.lanes), self)

    def shuffled(self, picks: Iterable[int], other: Value | None = None) -> Value:
        picks, second = tuple(picks), self if other is None else other
        return self.code.compute("shuffle", Type(self.type.scalar, len(picks)), self, second, detail=picks)

    def picked(self, lanes: Value) -> Value:
        return self.code.compute("pick", self.type, self, lanes.to(_SAME_BITS[self.type.scalar]))

    def reversed(self) -> Value:
        return self.shuffled(range(self.lanes)[::-1])

    def folded(self, combine: Callable[[Value, Value], Value], lanes: int = 1) -> Value:
        """The lanes combined by halves, until some are left."""
        if self.lanes <= lanes:
            return self
        half = self.lanes // 2
        return combine(self.shuffled(range(half)), self.shuffled(range(half, self.lanes))).folded(combine, lanes)

    def any(self) -> Value:
        if isinstance(self.known, bool):
            return self.code.constant(self.known, FLAG)
        return self if self.lanes == 1 else self.code.compute("any", Type(FLAG), self)

    def widened(self, lanes: int) -> Value:
        if self.lanes >= lanes:
            return self
        if self.known is not None:
            return self.code.constant(self.known, self.type.scalar, lanes)
        return self.shuffled([0] * lanes)

    def matched(self, *others: Number) -> list[Value]:
        values = [self, *(x if isinstance(x, Value) else self.code.constant(x, self.type.scalar) for x in others)]
        lanes = max(x.type.lanes for x in values)
        return [value.widened(lanes) for value in values]

    @property
    def width(self) -> int:
        """In bits."""
        return BITS[self.type.scalar] * self.lanes

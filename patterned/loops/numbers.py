"""How compiled code holds, multiplies and adds the numbers of each semiring."""

from __future__ import annotations

import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from .code import FLOAT, INT, Buffer, Function, Module, Value

#: One value for each plane of an array.
Element = tuple[Value, ...]

#: The unit of a stored exponent, in nats. It counts powers of 4, so that even the least float64 fits.
EXPONENT_UNIT = 2 * math.log(2)
_FRACTION_BITS, _HALF_BIAS = 52, 511.5
# The last place of this number is 1/2. So adding to it leaves twice a stored exponent in the low bits.
_HALVES = 2.0**51
# The rounding error of EXPONENT_UNIT, and the bits of its first part, whose products with exponents are exact.
_UNIT_ERROR, _UNIT_HEAD = 4.638093627692599e-17, 1.3862943649291992
_EXP_DEGREE = 13


class Numbers(ABC):
    #: The semiring's zero and one, by plane.
    zero: tuple[float, ...]
    one: tuple[float, ...]
    #: Whether a sum is always one of its terms.
    selective = False

    @abstractmethod
    def times(self, a: Element, b: Element) -> Element: ...

    @abstractmethod
    def plus(self, total: Element, term: Element) -> Element: ...

    def tidied(self, x: Element) -> Element:
        """The same number, as it is stored."""
        return x

    def planes(self, code: Function, array: str) -> list[Buffer]:
        """Only the first can have tangents, since an exponent is a step function."""
        first, *others = (("plane", array, plane) for plane in range(len(self.zero)))
        return [code.numbers(first), *map(code.buffer, others)]

    def constant(self, code: Function, planes: Sequence[float], lanes: int = 1) -> Element:
        return tuple(code.constant(value, FLOAT, lanes) for value in planes)

    def product(self, code: Function, factors: Iterable[Element]) -> Element:
        factors = list(factors)
        return reduce(self.times, factors) if factors else self.constant(code, self.one)

    def across(self, x: Element) -> Element:
        """The sum of the lanes."""
        for distance in (1 << bit for bit in range(x[0].lanes.bit_length() - 1)):
            x = self.plus(x, tuple(plane.swapped(distance) for plane in x))
        return tuple(plane.lane(0) for plane in x)


@dataclass(frozen=True)
class Reals(Numbers):
    #: Whether each product sees to it that 0 × ∞ is 0. That is slower, and is used only after a NaN has come out.
    careful: bool = False

    zero, one = (0.0,), (1.0,)

    def times(self, a: Element, b: Element) -> Element:
        return (a[0].product(b[0], _unless_zero) if self.careful else a[0] * b[0],)

    def plus(self, total: Element, term: Element) -> Element:
        return (total[0] + term[0],)


@dataclass(frozen=True)
class Scores(Numbers):
    """The Viterbi or min-plus semiring. Zero times infinity is NaN, which never wins."""

    sign: int

    one = (0.0,)
    selective = True

    @property
    def zero(self) -> tuple[float, ...]:  # type: ignore[override]
        return (-self.sign * math.inf,)

    def times(self, a: Element, b: Element) -> Element:
        return (a[0] + b[0],)

    def plus(self, total: Element, term: Element) -> Element:
        return (term[0].at_least(total[0]) if self.sign > 0 else term[0].at_most(total[0]),)


@dataclass(frozen=True)
class Extended(Numbers):
    """The log semiring, as a mantissa from 1 to 2 and an exponent that is itself a float.

    That has the range of logarithms, masks of −1e30 included, yet no term needs exp or log. Zero has the exponent −∞.
    Zero times infinity has NaN there, and counts as zero in every sum.
    """

    zero, one = (1.0, -math.inf), (1.0, 0.0)

    def times(self, a: Element, b: Element) -> Element:
        return a[0] * b[0], a[1] + b[1]

    def plus(self, total: Element, term: Element) -> Element:
        exponent = term[1].at_least(total[1])
        return total[0].times_plus(power(total[1] - exponent), term[0] * power(term[1] - exponent)), exponent

    def tidied(self, x: Element) -> Element:
        bits = x[0].bits()
        carried = (bits.binary("lshr", _FRACTION_BITS) | _bits_of(_HALVES)).bits() - (_HALVES + _HALF_BIAS)
        mantissa = (bits & 2**_FRACTION_BITS - 1 | _bits_of(1.0)).bits()
        return mantissa.with_tangent(x[0].tangent and x[0].tangent * power(carried * -1)), x[1] + carried


def power(exponent: Value) -> Value:
    """The number that a stored exponent of at most 511 stands for, made from its bits. It is 0 for NaN."""
    return (exponent.at_least(-_HALF_BIAS) + (_HALVES + _HALF_BIAS)).bits().binary("shl", _FRACTION_BITS).bits()


def write_from_logs(module: Module, source: str, lanes: int) -> None:
    """A function that turns "count" logarithms of the type `source` into mantissas and exponents."""
    code = Function(module, f"from_{source}_logs")
    logs, count, zero = code.buffer("logs", source), code.argument("count"), code.constant(0, INT)
    whole = count & -lanes
    for first, last, width in (zero, whole - 1, lanes), (whole, count - 1, 1):
        with code.count(first, last, width) as place:
            x = logs.load(place, width)
            mantissa, exponent = _split(x if source == FLOAT else x.cast("fpext", FLOAT))
            code.buffer("mantissas").store(place, mantissa)
            code.buffer("exponents").store(place, exponent)


def _split(log: Value) -> Element:
    """exp, by Taylor's series around the nearest power of 2."""
    doubled = log * (1 / EXPONENT_UNIT)
    resolved = (doubled < _HALVES / 4) & (doubled > -_HALVES / 4)  # beyond that, no fraction is left to resolve
    exponent = ((doubled + 1.5 * _HALVES) - 1.5 * _HALVES).where(resolved, doubled)
    tail = EXPONENT_UNIT - _UNIT_HEAD + _UNIT_ERROR
    rest = exponent.times_plus(-tail, exponent.times_plus(-_UNIT_HEAD, log)).where(resolved, 0)
    mantissa = rest.code.constant(1 / math.factorial(_EXP_DEGREE), FLOAT)
    for degree in reversed(range(_EXP_DEGREE)):
        mantissa = mantissa.times_plus(rest, 1 / math.factorial(degree))
    return Extended().tidied((mantissa, exponent))


def _unless_zero(a: Value, b: Value) -> Value:
    return (a * b).where(a.compare("ne", 0) & b.compare("ne", 0), 0)


def _bits_of(number: float) -> int:
    return struct.unpack("q", struct.pack("d", number))[0]

"""A user's semiring, whose operations are calculations on plain numbers. Its programs are flat."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from ..calculation import Calculation
from ..ir import FLOAT64, INT, Value
from ..semiring import Operations
from .calculations import calculate, normalized, scaled
from .numbers import LongSum, Notes, Number, Numbers, Scores, TermFlow

#: The table that holds the bits of the semiring's parameters.
PARAMETERS = "parameters of the semiring"
# A slope of 0 counts as 2 to this power, so that it can be divided out again.
_ZERO_BITS = -(2.0**20)


def traced_numbers(semiring: Operations) -> Traced:
    return _Selective(FLOAT64, semiring.sign, semiring=semiring) if semiring.sign else _Summing(FLOAT64, semiring)


class Traced(Numbers):
    semiring: Operations

    @property
    def units(self) -> tuple[Sequence[float], Sequence[float]]:
        return (self.semiring.zero,), (self.semiring.one,)

    def applied(self, operation: Calculation, a: Value, b: Value) -> Value:
        with a.code.at_entry():
            places = range(self.semiring.parameters)
            parameters = [a.code.buffer(("values", PARAMETERS), INT)._replace(is_constant=True).load(x) for x in places]
        return calculate(a.code, operation, [a, b, *(x.bits() for x in parameters)])

    def valid(self, product: Number) -> Number:
        return product

    def times(self, a: Number, b: Number) -> Number:
        return (self.applied(self.semiring.mul, a[0], b[0]),)

    def reads_again(self, in_long_sum: bool) -> bool:
        return True

    def seeded(self, seed: Value, notes: Notes) -> Value:
        return super().seeded(seed, notes) if math.isinf(self.semiring.zero) else seed

    def pulled(
        self, flow: Value, outer: Sequence[Number], factors: Sequence[Number], below: Value
    ) -> tuple[Callable[[int], Value], Value]:
        slopes = self._slopes(self.semiring.mul, [x for (x,) in factors])
        return lambda number: below.apply("times", slopes[number]), below

    def _slopes(self, operation: Calculation, values: Sequence[Value]) -> list[Value]:
        """Those of an operation on all of some values, by each."""
        totals = accumulate(values, lambda total, x: self.applied(operation, total, x))
        slopes = [x.code.constant(1, FLOAT64) for x in values[:1]]
        for total, x in zip(totals, values[1:], strict=False):
            by_total, by_x = (self.applied(operation.slope(side), total, x) for side in (0, 1))
            slopes = [*(slope.apply("times", by_total) for slope in slopes), by_x]
        return slopes


@dataclass(frozen=True)
class _Selective(Traced, Scores):
    semiring: Operations = field(kw_only=True)


@dataclass(frozen=True)
class _Summing(Traced):
    """A short sum notes its slope by each term."""

    semiring: Operations

    def either(self, a: Number, b: Number) -> Number:
        return (a[0].where(self.is_some(a), b[0]),)

    def sum(self, terms: Sequence[Number], notes: Notes) -> Number:
        values, add = [x for (x,) in terms], self.semiring.add
        for slot, slope in enumerate(self._slopes(add, values)):
            notes.store(slot, slope)
        return (list(accumulate(values, lambda total, x: self.applied(add, total, x)))[-1],)

    def long_sum(self, own: LongSum, write_loops: Callable[[Callable[[Number], None]], None]) -> Number:
        chain = Chain(self, self.semiring.add, self.semiring.zero, own)
        write_loops(lambda term: chain.take(term[0], None))
        return (chain.result(),)

    def split(self, flow: Value, count: int, notes: Notes) -> list[Value]:
        return [flow.apply("times", notes.load(slot, FLOAT64)) for slot in range(count)]

    def term_flow(self, own: LongSum, flow: Value) -> TermFlow:
        slope_by = Chain(self, self.semiring.add, self.semiring.zero, own).slopes()

        def flow_into(factors: Sequence[Number], mask: Value | None) -> Value:
            term = self.product(own.code, factors)
            return flow.apply("times", slope_by((term if mask is None else self.masked(term, mask))[0], None))

        return flow_into


class Chain:
    """total = operation(total, term), for each term in turn.

    The slope by a term is that of its own step, times those of all later steps by the total. The forward pass notes
    the product of the latter over all steps, and the backward pass takes the steps again and divides each out.
    """

    def __init__(self, numbers: Traced, operation: Calculation, start: float, own: LongSum) -> None:
        self._numbers, self._operation, self._own = numbers, operation, own
        self._state = [own.code.local(own.code.constant(x, FLOAT64, own.lanes)) for x in (start, 1, 0)]

    def take(self, term: Value, exists: Value | None) -> None:
        total, mantissa, exponent = (x.get() for x in self._state)
        slope = self._numbers.applied(self._operation.slope(0), total, term)
        own, bits = normalized(mantissa * slope.where(slope.ne(0), 1))
        after = self._numbers.applied(self._operation, total, term), own, exponent + bits.where(slope.ne(0), _ZERO_BITS)
        for local, value in zip(self._state, after, strict=True):
            local.set(value if exists is None else value.where(exists, local.get()))

    def result(self) -> Value:
        for slot, local in enumerate(self._state[1:]):
            self._own.notes.store(slot, local.get())
        return self._state[0].get()

    def slopes(self) -> Callable[[Value, Value | None], Value]:
        """Gives the slope by each term, as it is given them in turn."""
        mantissa, exponent = (self._own.notes.load(slot, FLOAT64) for slot in range(2))

        def slope_by(term: Value, exists: Value | None) -> Value:
            own = self._numbers.applied(self._operation.slope(1), self._state[0].get(), term)
            self.take(term, exists)
            slope = own.apply("times", scaled(mantissa / self._state[1].get(), exponent - self._state[2].get()))
            return slope if exists is None else slope.where(exists, 0)

        return slope_by

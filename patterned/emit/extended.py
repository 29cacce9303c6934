"""The log semiring as a mantissa and an exponent, so that a sum needs no exp and no log.

Both are floats. The exponent is whole, or −∞ for zero. A sum is taken relative to the greatest exponent of its terms,
its *peak*, so shares add up to 1 however large the logarithms are.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from .. import tolerances
from ..ir import Code, Value
from ..ir.exponentials import exponential, logarithm
from .numbers import LongSum, Notes, Number, Numbers, Scores, TermFlow

#: The slots in which a long sum notes its peak, and the inverse of its mantissa there.
PEAK, INVERSE = 0, 1
# A mantissa is tidied after this many factors, so that it stays far from overflow.
_UNTIDY_FACTORS = 8
# The peak of a long sum is raised only for a term that is this many bits above it, which is seldom.
_SLACK = 40
# Less than the mantissa of any sum but zero.
_LEAST_SUM = 2.0**-100
# Finite weights are raised to this, so that no sum of masks overflows to zero. A result that shows it is not trusted.
_LOWEST_WEIGHT = -(2.0**90)


@dataclass(frozen=True)
class Extended(Numbers):
    #: Whether it takes every float as a weight, which is slower. Exponents then count powers of 4, so as not to
    #: overflow, and one that is NaN, from ∞ − ∞, is zero's.
    is_careful: bool = False

    units = (1.0, -math.inf), (1.0, 0.0)

    @property
    def floor(self) -> float:
        """The peak of a sum without terms."""
        return float(np.finfo(self.scalar).min)

    @property
    def plain(self) -> Numbers:
        return Scores(self.scalar)

    def valid(self, product: Number) -> Number:
        return (product[0], product[1].at_least(-math.inf)) if self.is_careful else product

    def is_some(self, number: Number) -> Value:
        return number[1] > self.floor

    def zero_with(self, product: Number, factor: Number) -> Number:
        return product[0].where(is_some := self.is_some(factor), 1), product[1].where(is_some, -math.inf)

    def read(self, weight: Value) -> Number:
        weight = weight.to(self.scalar)
        if self.is_careful:
            return exponential(weight, unit=2)
        return exponential(weight.at_least(_LOWEST_WEIGHT).where(weight > -math.inf, weight))

    def is_sound(self, weight: Value) -> Value:
        return super().is_sound(weight) if self.is_careful else weight <= tolerances.TRUSTED_LOG[self.scalar]

    def is_exact(self, number: Number) -> Value | None:
        return None if self.is_careful else number[1] <= tolerances.TRUSTED_LOG[self.scalar]

    def tidy(self, number: Number) -> Number:
        mantissa, bits = number[0].apply("mantissa"), number[0].apply("exponent")
        if not self.is_careful:
            return mantissa, number[1] + bits
        fours = (bits / 2 - 0.25).apply("round")
        return mantissa.apply("scale", (bits - fours * 2).at_least(0)), number[1] + fours

    def written(self, number: Number) -> Value:
        mantissa, exponent = self.tidy(number)
        return logarithm(mantissa, exponent, 1 + self.is_careful).where(exponent > -math.inf, -math.inf)

    def product(self, code: Code, factors: Sequence[Number]) -> Number:
        if len(factors) <= _UNTIDY_FACTORS:
            return super().product(code, factors)
        return self.product(
            code, [self.tidy(self.product(code, factors[:_UNTIDY_FACTORS])), *factors[_UNTIDY_FACTORS:]]
        )

    def times(self, a: Number, b: Number) -> Number:
        return a[0] * b[0], a[1] + b[1]

    def either(self, a: Number, b: Number) -> Number:
        is_second = b[1] > (a[1].at_least(-math.inf) if self.is_careful else a[1])
        return b[0].where(is_second, a[0]), b[1].where(is_second, a[1])

    def sum(self, terms: Sequence[Number], notes: Notes) -> Number:
        peak = reduce(lambda top, term: term[1].at_least(top), terms[1:], terms[0][1].at_least(self.floor))
        parts = [self.relative(term, peak) for term in terms]
        inverse = self.inverse(total := reduce(Value.__add__, parts))
        for slot, part in enumerate(parts):
            notes.store(slot, part * inverse)
        return total, peak.where(total > 0, -math.inf) if self.is_careful else peak

    def long_sum(self, own: LongSum, write_loops: Callable[[Callable[[Number], None]], None]) -> Number:
        total, peak = (own.code.local(own.code.constant(x, self.scalar, own.lanes)) for x in (-0.0, self.floor))

        def take(term: Number) -> None:
            with own.code.when((term[1] - (old := peak.get()) > _SLACK).any()):
                peak.set(higher := term[1].at_least(old))
                total.set(self.relative((total.get(), old), higher))
            total.set(total.get() + self.relative(term, peak.get()))

        write_loops(take)
        whole, top = found = total.get(), peak.get()
        if own.is_split:
            whole = own.folded(self.relative(found, top := own.folded(top, Value.at_least)), Value.__add__)
        result = self.tidy((whole, top))
        own.notes.store(PEAK, unit := result[1].at_least(self.floor))  # so that a small flow's quotient is no smaller
        own.notes.store(INVERSE, self.inverse(self.relative((whole, top), unit)))
        return result

    def reads_again(self, in_long_sum: bool) -> bool:
        return in_long_sum

    def split(self, flow: Value, count: int, notes: Notes) -> list[Value]:
        return [flow * notes.load(slot, self.scalar) for slot in range(count)]

    def term_flow(self, own: LongSum, flow: Value) -> TermFlow:
        peak, unit = own.notes.load(PEAK, self.scalar), flow * own.notes.load(INVERSE, self.scalar)
        return lambda factors, _: self.relative(self.product(own.code, factors), peak) * unit

    def relative(self, number: Number, peak: Value) -> Value:
        """A number as a plain one, in units of an exponent that is not far below its own."""
        mantissa, exponent = number
        if not self.is_careful:
            return mantissa.apply("scale", exponent - peak)
        return mantissa.apply("scale", ((exponent - peak) * 2).where(exponent.ne(peak), 0).at_least(-math.inf))

    def inverse(self, total: Value) -> Value:
        return total.code.constant(1, self.scalar) / total.where(total > _LEAST_SUM, 1)

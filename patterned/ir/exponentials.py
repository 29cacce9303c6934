"""exp and log in the IR's own operations, so that they fill vector lanes and need no library."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .nodes import FLOAT32, FLOAT64
from .values import Value

# log 2 as a sum. The first part is so short that its products with exponents are exact.
_LOG_2 = {FLOAT32: (0.693359375, -2.1219444005469057e-4), FLOAT64: (0.6931471803691238, 1.9082149292705877e-10)}
_DEGREES = {FLOAT32: 7, FLOAT64: 13}
_LOG_TERMS = 12


def exponential(x: Value, unit: int = 1) -> tuple[Value, Value]:
    """m and whole e such that exp(x) = m · 2**(unit · e), by Taylor's series. With a unit of 2, no e overflows.

    Where x is infinite, or too large to have a fraction, m is just some number near 1.
    """
    head, tail = _LOG_2[x.type.scalar]
    exponent = (x * (1 / (unit * math.log(2)))).apply("round")
    rest = exponent.apply("fma", -tail, exponent.apply("fma", -head, x if unit == 1 else x * (1 / unit)))
    mantissa = _polynomial(
        rest.at_least(-1).at_most(1), [1 / math.factorial(n) for n in range(1 + _DEGREES[x.type.scalar])]
    )
    return mantissa if unit == 1 else mantissa * mantissa, exponent


def quick_exp(x: Value) -> Value:
    """With an error of about one place of x, which must be below 80. It is 0 for NaN, and for what is subnormal."""
    least = np.finfo(x.type.scalar).minexp
    bits = (x * (1 / math.log(2))).at_least(least)
    whole, series = bits.apply("round"), [math.log(2) ** n / math.factorial(n) for n in range(_DEGREES[x.type.scalar])]
    return _polynomial(bits - whole, series).apply("scale", whole.where(whole > least, -math.inf))


def logarithm(mantissa: Value, exponent: Value, unit: int = 1) -> Value:
    """The inverse in float64, for m from 1 to 2**unit, by the series of artanh around the nearest power of 2."""
    m, e, (head, tail) = mantissa.to(FLOAT64), exponent.to(FLOAT64), _LOG_2[FLOAT64]
    halvings = (m * math.sqrt(2)).apply("exponent")
    m = m.apply("scale", -halvings)
    if unit == 1:  # or else log 2 would cancel, just below 1
        e, halvings = e + halvings, m.code.constant(-0.0, FLOAT64)
    ratio = (m - 1) / (m + 1)
    fraction = ratio * _polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(_LOG_TERMS)]) + halvings * math.log(2)
    return e.apply("fma", unit * head, e.apply("fma", unit * tail, fraction))


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.code.constant(coefficients[-1], *x.type)
    for coefficient in coefficients[-2::-1]:
        total = total.apply("fma", x, coefficient)
    return total

"""A `Calculation` in the IR. Each function takes any float64, and gives what the C library would, to a few places."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial

from ..calculation import Calculation
from ..ir import FLOAT64, Code, Value
from ..ir.exponentials import exponential, logarithm

# Up to this, a whole power is a few products.
_MULTIPLIED_POWER = 64
# The exponential is 0 or ∞ beyond this, and a subnormal number is normal after so many doublings.
_LARGEST_LOG, _SUBNORMAL_BITS = 800.0, 64


def calculate(code: Code, calculation: Calculation, operands: Sequence[Value]) -> Value:
    def evaluate(node: Calculation, parts: Sequence[Value]) -> Value:
        if node.operator == "operand":
            return operands[int(node.number)]
        if node.operator == "constant":
            return code.constant(node.number, FLOAT64)
        return (
            _FUNCTIONS[node.operator](*parts)
            if node.operator in _FUNCTIONS
            else parts[0].apply(node.operator, *parts[1:])
        )

    return calculation.evaluated(evaluate)


def scaled(x: Value, bits: Value) -> Value:
    """x · 2**bits for any whole number, in two steps that are each within the range of one."""
    bits = bits.at_least(-2044).at_most(2044)
    half = (bits * 0.5).apply("round")
    return x.apply("scale", half).apply("scale", bits - half)


def normalized(x: Value) -> tuple[Value, Value]:
    """m and whole e such that x = m · 2**e. Unless x is 0 or not finite, the size of m is from 1 to 2."""
    is_tiny, size = x.apply("abs") < sys.float_info.min, x.apply("abs")
    bits = (size * 2.0**_SUBNORMAL_BITS).where(is_tiny, size).apply("exponent")
    bits = (bits - _SUBNORMAL_BITS).where(is_tiny, bits).where((size > 0) & (size < math.inf), 0)
    return scaled(x, -bits), bits


def _exp(x: Value) -> Value:
    return scaled(*exponential(x.at_least(-_LARGEST_LOG).at_most(_LARGEST_LOG))).where(x.eq(x), x)


def _log(x: Value) -> Value:
    unusual = x.where(x > 0, x.code.constant(-math.inf, FLOAT64).where(x.eq(0), math.nan))
    return logarithm(*normalized(x)).where((x > 0) & (x < math.inf), unusual)


def _log1p(x: Value) -> Value:
    """Kahan's correction for the rounding of 1 + x."""
    whole = x + 1
    return (_log(whole) * (x / (whole - 1))).where(whole.ne(1) & (x < math.inf), x)


def _expm1(x: Value) -> Value:
    whole = _exp(x)
    return ((whole - 1) * (x / _log(whole))).where(whole.ne(1), x).where(x.apply("abs") < 1, whole - 1)


def _logaddexp(a: Value, b: Value) -> Value:
    return _extreme("lt", a, b) + _log1p(_exp((-(a - b).apply("abs")).where(a.ne(b), 0)))


def _power(base: Value, exponent: Value) -> Value:
    one, known = base.code.constant(1, FLOAT64), exponent.known
    if isinstance(known, float) and (2 * known).is_integer() and abs(known) <= _MULTIPLIED_POWER:
        found, square, count = one if known.is_integer() else base.apply("sqrt"), base, int(abs(known))
        for bit in range(count.bit_length()):
            found, square = found * square if count >> bit & 1 else found, square * square
        return found if known >= 0 else one / found
    size = _exp(exponent.apply("times", _log(base.apply("abs"))))
    is_even, is_whole = ((x := exponent * share).apply("round").eq(x) for share in (0.5, 1))
    negative = size.where(is_even, (-size).where(is_whole, size.where(base.eq(-math.inf), math.nan)))
    return negative.where(base < 0, base.where(base.eq(0) & exponent.eq(1), size))  # the last for its tangent


def _extreme(is_beaten: str, a: Value, b: Value) -> Value:
    """NaN wins."""
    return b.where(a.apply(is_beaten, b) | b.ne(b), a)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "logaddexp": _logaddexp,
    "pow": _power,
    "min": partial(_extreme, "gt"),
    "max": partial(_extreme, "lt"),
    "if_less": lambda a, b, then, otherwise: then.where(a < b, otherwise),
    "if_equal": lambda a, b, then, otherwise: then.where(a.eq(b), otherwise),
}

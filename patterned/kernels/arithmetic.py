"""The real semiring on single numbers, or with `logs` the log semiring. Zero wins over infinity."""

import math

# Above this, exp overflows, which the interpreter would refuse.
_LARGEST_LOG = 709.0


def zero(logs: bool) -> float:
    return -math.inf if logs else 0.0


def one(logs: bool) -> float:
    return 0.0 if logs else 1.0


def plus(a: float, b: float, logs: bool) -> float:
    if not logs:
        return a + b
    low, high = min(a, b), max(a, b)
    return high if low == -math.inf or high == math.inf else high + math.log1p(math.exp(low - high))


def minus(a: float, b: float, logs: bool) -> float:
    """Logarithms have no sign, so they stop at zero."""
    if not logs:
        return a - b
    return a + math.log(-math.expm1(b - a)) if a > b else -math.inf


def times(a: float, b: float, logs: bool) -> float:
    product = a + b if logs else a * b
    return zero(logs) if product != product and (a == zero(logs) or b == zero(logs)) else product


def divided(a: float, b: float, logs: bool) -> float:
    """0 / 0 is 0."""
    if b == zero(logs):
        return times(a, math.inf, logs)
    return a - b if logs else a / b


def to_real(x: float, logs: bool) -> float:
    if not logs:
        return x
    return math.inf if x > _LARGEST_LOG else math.exp(x)


def from_real(x: float, logs: bool) -> float:
    if not logs:
        return x
    return math.log(x) if x > 0 else -math.inf


def sum_error(a: float, b: float) -> float:
    """What rounding takes from a + b, exactly (Knuth's two-sum)."""
    total = a + b
    part = total - a
    return (a - (total - part)) + (b - part)

"""Wide numbers, which round as float64 does but neither underflow nor overflow.

One is a mantissa times `STEP` to the power of an exponent, and both are floats. A finite mantissa other than 0 lies
from `LOW` up to `HIGH` in size, so each number has one form, and everyday numbers have the exponent 0. Zero has the
exponent −∞. Infinity and NaN have +∞.

A kernel that is given an array of them does all its floating-point arithmetic with the functions here.
"""

import math

Pair = tuple[float, float]

STEP_BITS = 512
STEP, HIGH, LOW = 2.0**STEP_BITS, 2.0 ** (STEP_BITS // 2), 2.0 ** -(STEP_BITS // 2)
# No mantissa times a higher power of the step is a finite float, and none times a lower one is other than 0.
_STEPS_IN_A_FLOAT = 3


def tidied(mantissa: float, exponent: float) -> Pair:
    if LOW <= abs(mantissa) < HIGH:
        return mantissa, exponent
    if not 0 < abs(mantissa) < math.inf:
        return mantissa, -math.inf if mantissa == 0 else math.inf
    while abs(mantissa) >= HIGH:
        mantissa, exponent = mantissa / STEP, exponent + 1
    while abs(mantissa) < LOW:
        mantissa, exponent = mantissa * STEP, exponent - 1
    return mantissa, exponent


def to_float(mantissa: float, exponent: float) -> float:
    if exponent:
        for step in range(_STEPS_IN_A_FLOAT):
            mantissa *= STEP if exponent > step else 1 / STEP if exponent < -step else 1.0
    return mantissa


def add(a: float, a_exponent: float, b: float, b_exponent: float) -> Pair:
    if a_exponent < b_exponent:
        a, a_exponent, b, b_exponent = b, b_exponent, a, a_exponent
    if a_exponent == b_exponent:
        a += b
    elif a_exponent - b_exponent == 1:
        a += b / STEP
    return tidied(a, a_exponent)


def subtract(a: float, a_exponent: float, b: float, b_exponent: float) -> Pair:
    return add(a, a_exponent, -b, b_exponent)


def multiply(a: float, a_exponent: float, b: float, b_exponent: float) -> Pair:
    return tidied(a * b, a_exponent + b_exponent)


def divide(a: float, a_exponent: float, b: float, b_exponent: float) -> Pair:
    return tidied(a / b, a_exponent - b_exponent)


def comparable(a: float, a_exponent: float, b: float, b_exponent: float) -> Pair:
    """Two floats that compare as the wide numbers do."""
    return 0.0 if a_exponent < b_exponent else a, 0.0 if b_exponent < a_exponent else b

"""Making arrays of wide numbers, reading them, and arithmetic on their elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from . import wide
from .arithmetic import divided, times
from .tiers import Floats, Kernel
from .wide_views import WIDE

# The logarithm of the step in two parts. The first has so few bits that its products with exponents are exact.
_LOG_STEP_HEAD, _LOG_STEP_TAIL = wide.STEP_BITS * 0.693147180369123816490, wide.STEP_BITS * 1.90821492927058770002e-10
_LOG_STEP = wide.STEP_BITS * math.log(2)


def is_wide(x: Floats) -> bool:
    return x.dtype == WIDE


def mantissas(x: Floats) -> Floats:
    """Floats that have the numbers' signs, and are zero or infinite where they are. Floats stand for themselves."""
    return x["mantissa"] if is_wide(x) else x


def widened(x: Any) -> Floats:
    """Floats as wide numbers."""
    _copy(len(x), np.array(x, np.float64), result := np.empty(len(x), WIDE))
    return result


def narrowed(x: Floats) -> Floats:
    """The nearest floats."""
    _copy(len(x), np.ascontiguousarray(x), result := np.empty(len(x)))
    return result


def zeros(count: int) -> Floats:
    return np.full(count, np.array(wide.tidied(0.0, 0.0), WIDE))


def from_integer(n: int) -> Floats:
    """One wide number, for an integer of any size."""
    steps = n.bit_length() // wide.STEP_BITS
    return np.array(wide.tidied(n / (1 << steps * wide.STEP_BITS), steps), WIDE)


def from_logs(logs: Floats) -> Floats:
    result = np.empty(len(logs), WIDE)
    finite = np.where(np.isfinite(logs), logs, 0)
    result["exponent"] = steps = np.rint(finite / _LOG_STEP)
    head, tail = (x.clip(-_LOG_STEP, _LOG_STEP) for x in (finite - steps * _LOG_STEP_HEAD, steps * _LOG_STEP_TAIL))
    result["mantissa"] = np.exp(head + (logs - finite))
    return product(result, np.exp(-tail))


def to_logs(x: Floats) -> Floats:
    """Those of the numbers' sizes."""
    with np.errstate(divide="ignore"):
        return (np.log(np.abs(x["mantissa"])) + x["exponent"] * _LOG_STEP_TAIL) + x["exponent"] * _LOG_STEP_HEAD


def product(a: Floats, b: Floats) -> Floats:
    """Here and below, either array may hold floats. 0 · ∞ is 0."""
    _multiply(len(a), a, b, result := np.empty(len(a), WIDE))
    return result


def quotient(a: Floats, b: Floats) -> Floats:
    """0 / 0 is 0."""
    _divide(len(a), a, b, result := np.empty(len(a), WIDE))
    return result


def difference(a: Floats, b: Floats) -> Floats:
    _subtract(len(a), a, b, result := np.empty(len(a), WIDE))
    return result


@Kernel
def _copy(source: Floats, target: Floats) -> None:
    for k in range(len(source)):
        target[k] = source[k]


@Kernel
def _multiply(a: Floats, b: Floats, result: Floats) -> None:
    for k in range(len(a)):
        result[k] = times(a[k], b[k], False)


@Kernel
def _divide(a: Floats, b: Floats, result: Floats) -> None:
    for k in range(len(a)):
        result[k] = divided(a[k], b[k], False)


@Kernel
def _subtract(a: Floats, b: Floats, result: Floats) -> None:
    for k in range(len(a)):
        result[k] = a[k] - b[k]

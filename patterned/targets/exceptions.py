"""The processor's record of underflow and overflow, which costs the arithmetic nothing.

Each thread has its own, and NumPy clears it at will, so it can watch only our own code.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

_C = ctypes.PyDLL(None)
_ALL = -1


def forget_exceptions() -> None:
    _C.feclearexcept(_ALL)


def _raised_by(a: float, b: float) -> int:
    forget_exceptions()
    _ = a * b
    return _C.fetestexcept(_ALL)


# The bits differ between processors. Both exceptions come with that of an inexact result.
_OUT_OF_RANGE = (_raised_by(sys.float_info.max, 2.0) | _raised_by(sys.float_info.min, 1e-3)) & ~_raised_by(0.1, 0.3)


def watched(function: Callable[..., Result], *arguments: Any) -> tuple[Result, bool]:
    """A function's result, and whether any float left its range on the way."""
    forget_exceptions()
    return function(*arguments), bool(_C.fetestexcept(_OUT_OF_RANGE))

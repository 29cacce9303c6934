"""Wide numbers for the interpreter, as objects whose operators do what compiled code does."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import wide

#: The element of an array of wide numbers.
WIDE = np.dtype([("mantissa", np.float64), ("exponent", np.float64)])


def _parts(x: Number | float) -> wide.Pair:
    return x.parts if isinstance(x, Number) else wide.tidied(float(x), 0.0)


def _both_ways(operation: Callable[..., wide.Pair]) -> tuple[Any, Any]:
    return (
        lambda a, b: Number(operation(*a.parts, *_parts(b))),
        lambda b, a: Number(operation(*_parts(a), *b.parts)),
    )


def _comparison(compare: Callable[[float, float], bool]) -> Any:
    return lambda a, b: compare(*wide.comparable(*(a.parts + _parts(b))))


class Number:
    __slots__ = ("parts",)

    def __init__(self, parts: wide.Pair) -> None:
        self.parts = parts

    __add__, __radd__ = _both_ways(wide.add)
    __sub__, __rsub__ = _both_ways(wide.subtract)
    __mul__, __rmul__ = _both_ways(wide.multiply)
    __truediv__, __rtruediv__ = _both_ways(wide.divide)
    __eq__, __ne__ = map(_comparison, (operator.eq, operator.ne))
    __lt__, __le__, __gt__, __ge__ = map(_comparison, (operator.lt, operator.le, operator.gt, operator.ge))

    def __neg__(self) -> Number:
        return Number((-self.parts[0], self.parts[1]))

    def __abs__(self) -> Number:
        return Number((abs(self.parts[0]), self.parts[1]))

    def __bool__(self) -> bool:
        return bool(self.parts[0])

    def __float__(self) -> float:
        return wide.to_float(*self.parts)


class View:
    """An array of wide numbers or of floats, from which wide numbers are read."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array, self._is_wide = array, array.dtype == WIDE

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return View(self._array[index])
        return Number(self._array.item(index) if self._is_wide else _parts(self._array.item(index)))

    def __setitem__(self, index: int, x: Number | float) -> None:
        self._array[index] = _parts(x) if self._is_wide else float(x)

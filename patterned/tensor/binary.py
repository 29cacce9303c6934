"""Functions of several tensors, cell by cell, with broadcasting."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..errors import PatternedError
from ..pattern import check_cells
from ..semiring import LogSemiring
from .core import Core, same_number
from .operands import Function, Operands

_INFINITE = math.inf, -math.inf
_LOG = LogSemiring()


class Binary(Core):
    """The other operand can be a number, a plain tensor or a patterned one.

    A result stores the cells that any operand does, but for those that one default decides alone.
    """

    __slots__ = ()

    @classmethod
    def _apply(
        cls,
        function: Function,
        x: Any,
        y: Any,
        left: Collection[float] = (),
        right: Collection[float] = (),
        always: bool = False,
    ) -> Self:
        return Operands(cls, (x, y)).apply_absorbing(function, (left, right), always)

    def add(self, other: Any, *, alpha: float = 1) -> Self:
        """x + alpha · y."""
        return self._apply(partial(torch.add, alpha=alpha), self, other, _INFINITE, _INFINITE)

    def sub(self, other: Any, *, alpha: float = 1) -> Self:
        """x − alpha · y."""
        return self._apply(partial(torch.sub, alpha=alpha), self, other, _INFINITE, _INFINITE)

    def mul(self, other: Any) -> Self:
        """x · y. A default of 0 gives 0 even beside ∞ or NaN."""
        return self._apply(torch.mul, self, other, [0], [0], always=True)

    def div(self, other: Any, *, rounding_mode: str | None = None) -> Self:
        """x / y. As in torch, 0 / 0 is NaN."""
        return self._apply(partial(torch.div, rounding_mode=rounding_mode), self, other, [0])

    def pow(self, exponent: Any) -> Self:
        """x to a power."""
        return self._apply(torch.pow, self, exponent)

    def remainder(self, other: Any) -> Self:
        """x mod y, with the sign of y."""
        return self._apply(torch.remainder, self, other)

    def maximum(self, other: Any) -> Self:
        """The larger of x and y."""
        return self._apply(torch.maximum, self, self._as_tensor(other))

    def minimum(self, other: Any) -> Self:
        """The smaller of x and y."""
        return self._apply(torch.minimum, self, self._as_tensor(other))

    def logaddexp(self, other: Any) -> Self:
        """log(eˣ + eʸ). Where both are −∞, the gradient is 0."""
        return self._apply(_logaddexp, self, self._as_tensor(other))

    def clamp(self, min: Any = None, max: Any = None) -> Self:
        """x kept within bounds, either of which may be left out."""
        if min is None and max is None:
            raise PatternedError("clamp needs min, max or both")
        x = self if min is None else self.clamp_min(min)
        return x if max is None else x.clamp_max(max)

    def clamp_min(self, min: Any) -> Self:
        """x, but at least `min`."""
        return self._apply(torch.clamp_min, self, min)

    def clamp_max(self, max: Any) -> Self:
        """x, but at most `max`."""
        return self._apply(torch.clamp_max, self, max)

    def lt(self, other: Any) -> Self:
        """Whether x < y."""
        return self._apply(torch.lt, self, other)

    def le(self, other: Any) -> Self:
        """Whether x ≤ y."""
        return self._apply(torch.le, self, other)

    def gt(self, other: Any) -> Self:
        """Whether x > y."""
        return self._apply(torch.gt, self, other)

    def ge(self, other: Any) -> Self:
        """Whether x ≥ y."""
        return self._apply(torch.ge, self, other)

    def eq(self, other: Any) -> Self:
        """Whether x = y."""
        return self._apply(torch.eq, self, other)

    def ne(self, other: Any) -> Self:
        """Whether x ≠ y."""
        return self._apply(torch.ne, self, other)

    def isclose(self, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Self:
        """Whether |x − y| ≤ atol + rtol · |y|."""

        def close(x: Tensor, y: Tensor) -> Tensor:
            _check_temporaries(x, y, "isclose")
            return torch.isclose(x, y, rtol, atol, equal_nan)

        return self._apply(close, self, self._as_tensor(other))

    def logical_and(self, other: Any) -> Self:
        """Whether both x and y differ from 0."""
        return self._apply(torch.logical_and, self, self._as_tensor(other), [0], [0], always=True)

    def logical_or(self, other: Any) -> Self:
        """Whether x or y differs from 0."""
        return self._apply(torch.logical_or, self, self._as_tensor(other), [1], [1], always=True)

    def logical_xor(self, other: Any) -> Self:
        """Whether just one of x and y differs from 0."""
        return self._apply(torch.logical_xor, self, self._as_tensor(other))

    def where(self, condition: Any, other: Any) -> Self:
        """x where the condition holds, and `other` elsewhere."""
        return self._choose(condition, self, other)

    def masked_fill(self, mask: Any, value: Any) -> Self:
        """`value` where the mask holds, and x elsewhere."""
        result = self._choose(mask, value, self)
        return result if result.dtype == self.dtype else result._map(lambda x: x.to(self.dtype))

    @classmethod
    def _choose(cls, condition: Any, chosen: Any, other: Any) -> Self:
        operands = Operands(cls, (condition := cls._coerce(condition), chosen, other))
        if condition.dtype != torch.bool:
            raise PatternedError(f"a condition must be boolean, not {condition.dtype}")
        if not condition.pattern.is_full:
            return operands.apply(torch.where, operands.union(0, 1 if condition.default else 2))
        if not operands.are_dense and same_number(operands.default(1), operands.default(2)):
            return operands.apply(torch.where, operands.union(1, 2))
        return operands.apply(torch.where)

    def _as_tensor(self, other: Any) -> Any:
        """For the functions to which torch does not pass numbers."""
        if isinstance(other, int | float):
            return torch.tensor(other, dtype=torch.result_type(self.physical, other), device=self.device)
        return other

    __add__ = __radd__ = add
    __sub__ = sub
    __mul__ = __rmul__ = mul
    __truediv__ = div
    __pow__ = pow
    __mod__ = remainder
    __lt__ = lt
    __le__ = le
    __gt__ = gt
    __ge__ = ge

    def __rsub__(self, other: Any) -> Self:
        return self._apply(operator.sub, other, self, _INFINITE, _INFINITE)

    def __rtruediv__(self, other: Any) -> Self:
        return self._apply(operator.truediv, other, self, [0])

    def __floordiv__(self, other: Any) -> Self:
        return self.div(other, rounding_mode="floor")

    def __rfloordiv__(self, other: Any) -> Self:
        return self._apply(partial(torch.div, rounding_mode="floor"), other, self, [0])

    def __rpow__(self, other: Any) -> Self:
        return self._apply(torch.pow, other, self)

    def __rmod__(self, other: Any) -> Self:
        return self._apply(torch.remainder, other, self)

    def __and__(self, other: Any) -> Self:
        return self._apply(operator.and_, self, other, [0], [0], always=True)

    def __or__(self, other: Any) -> Self:
        return self._apply(operator.or_, self, other)

    def __xor__(self, other: Any) -> Self:
        return self._apply(operator.xor, self, other)

    __rand__ = __and__
    __ror__ = __or__
    __rxor__ = __xor__

    def __eq__(self, other: object) -> Self:  # type: ignore[override]
        return self.eq(other) if isinstance(other, _COMPARABLE) else NotImplemented

    def __ne__(self, other: object) -> Self:  # type: ignore[override]
        return self.ne(other) if isinstance(other, _COMPARABLE) else NotImplemented

    def __hash__(self) -> int:
        return id(self)


_COMPARABLE = Core, Tensor, np.ndarray, np.number, np.bool_, int, float, complex


def _check_temporaries(x: Tensor, y: Tensor, name: str) -> None:
    """For the functions that hold about four tensors of their operands' size at once."""
    check_cells(max(x.numel(), y.numel()), 4 * x.element_size(), name)


def _logaddexp(x: Tensor, y: Tensor) -> Tensor:
    _check_temporaries(x, y, "logaddexp")
    dtype = torch.result_type(x, y)
    return _LOG.add(x.to(dtype), y.to(dtype))

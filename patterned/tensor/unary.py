"""Functions of one tensor, cell by cell. They keep the pattern, and apply to the default too."""

from __future__ import annotations

from typing import Self

import torch

from .core import Core


class Unary(Core):
    """Each method is torch's function of the same name."""

    __slots__ = ()

    def neg(self) -> Self:
        """−x."""
        return self._map(torch.neg)

    def abs(self) -> Self:
        """|x|."""
        return self._map(torch.abs)

    def sign(self) -> Self:
        """−1, 0 or 1."""
        return self._map(torch.sign)

    def exp(self) -> Self:
        """eˣ."""
        return self._map(torch.exp)

    def expm1(self) -> Self:
        """eˣ − 1, exact for small x."""
        return self._map(torch.expm1)

    def log(self) -> Self:
        """The natural logarithm."""
        return self._map(torch.log)

    def log1p(self) -> Self:
        """log(1 + x), exact for small x."""
        return self._map(torch.log1p)

    def log2(self) -> Self:
        """The logarithm to base 2."""
        return self._map(torch.log2)

    def log10(self) -> Self:
        """The logarithm to base 10."""
        return self._map(torch.log10)

    def sqrt(self) -> Self:
        """√x."""
        return self._map(torch.sqrt)

    def rsqrt(self) -> Self:
        """1 / √x."""
        return self._map(torch.rsqrt)

    def square(self) -> Self:
        """x²."""
        return self._map(torch.square)

    def reciprocal(self) -> Self:
        """1 / x."""
        return self._map(torch.reciprocal)

    def sin(self) -> Self:
        """The sine."""
        return self._map(torch.sin)

    def cos(self) -> Self:
        """The cosine."""
        return self._map(torch.cos)

    def tanh(self) -> Self:
        """The hyperbolic tangent."""
        return self._map(torch.tanh)

    def sigmoid(self) -> Self:
        """1 / (1 + e⁻ˣ)."""
        return self._map(torch.sigmoid)

    def relu(self) -> Self:
        """max(x, 0)."""
        return self._map(torch.relu)

    def floor(self) -> Self:
        """The integer at or below x."""
        return self._map(torch.floor)

    def ceil(self) -> Self:
        """The integer at or above x."""
        return self._map(torch.ceil)

    def round(self) -> Self:
        """The nearest integer."""
        return self._map(torch.round)

    def isnan(self) -> Self:
        """Whether x is NaN."""
        return self._map(torch.isnan)

    def isinf(self) -> Self:
        """Whether x is ±∞."""
        return self._map(torch.isinf)

    def isposinf(self) -> Self:
        """Whether x is +∞."""
        return self._map(torch.isposinf)

    def isneginf(self) -> Self:
        """Whether x is −∞."""
        return self._map(torch.isneginf)

    def isfinite(self) -> Self:
        """Whether x is neither infinite nor NaN."""
        return self._map(torch.isfinite)

    def logical_not(self) -> Self:
        """Whether x is 0."""
        return self._map(torch.logical_not)

    def nan_to_num(self, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None) -> Self:
        """NaN and the infinities replaced by numbers."""
        return self._map(lambda x: x.nan_to_num(nan, posinf, neginf))

    def __neg__(self) -> Self:
        return self.neg()

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Self:
        return self.abs()

    def __invert__(self) -> Self:
        return self._map(torch.bitwise_not)

"""Sums and their relatives along axes. The stored cells are contracted; the others are only counted."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from ..contract import Equation, contract
from ..errors import PatternedError
from ..pattern import Coordinate, Pattern, transfer
from ..semiring import BoolSemiring, LogSemiring, RealSemiring, Semiring
from ..util.transforms import needs_gradient, share_memory
from .blank import inherited
from .core import number_tensor
from .inplace import InPlace

Dims = int | Sequence[int] | None

_REAL, _LOG, _BOOL = RealSemiring(), LogSemiring(), BoolSemiring()


class Monoid(Semiring):
    """One of torch's reductions, in any dtype, as the sum of a contraction that multiplies nothing."""

    handles_zeros = True

    def __init__(self, name: str, identity: float) -> None:
        super().__init__()
        self.name, self.zero = name, identity

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return self.sum(torch.stack(torch.broadcast_tensors(x, y)), 0)

    def mul(self, x: Tensor, y: Tensor) -> Tensor:
        raise TypeError(f"{self.name} has no product")

    def sum(self, x: Tensor, dim: int) -> Tensor:
        return getattr(x, self.name)(dim)

    def scatter(self, values: Tensor, rows: Tensor, count: int) -> Tensor:
        if self.name == "prod" and needs_gradient(values):  # torch's scattered product loses tangents
            return super().scatter(values, rows, count)
        spread = rows.view(-1, *(1,) * (values.dim() - 1)).expand_as(values)
        return values.new_full((count, *values.shape[1:]), self.zero).scatter_reduce(0, spread, values, self.name)


class Reductions(InPlace):
    """`dim` is one axis, several, or None for all. With `keepdim` they stay, with length 1."""

    __slots__ = ()

    def sum(self, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Self:
        """The sum. Integers and booleans are added exactly, in int64."""
        dims, x = self._reduced_dims(dim), self.to(dtype or self.dtype)
        total = x.to(_REAL.working_dtype([x.dtype]))._reduce(dims, _REAL, torch.mul)
        return total.to(dtype or total.dtype)._finish(dims, keepdim)

    def mean(self, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Self:
        """The mean, over stored and unstored cells alike."""
        return self.sum(dim, keepdim, dtype=dtype) / float(self._cells(self._reduced_dims(dim)))

    def prod(self, dim: Dims = None, keepdim: bool = False) -> Self:
        """The product. A default of 0 gives 0 even beside ∞ or NaN."""
        dims, x = self._reduced_dims(dim), self.to(_REAL.working_dtype([self.dtype]))
        if self.default == 0 and not self.pattern.is_full:
            stored = x.physical.new_zeros((), dtype=torch.bool).expand(x.physical.shape)
            gaps = self.of(stored, x.pattern, True).any(dims, keepdim=True)
            x = x.masked_fill(gaps, 0)
        return x._reduce(dims, Monoid("prod", 1), torch.pow)._finish(dims, keepdim)

    def logsumexp(self, dim: Dims = None, keepdim: bool = False) -> Self:
        """log Σ eˣ. A sum of nothing but −∞ has gradient 0."""
        dims, x = self._reduced_dims(dim), self.to(_LOG.working_dtype([self.dtype]))
        return x._reduce(dims, _LOG, lambda default, times: default + times.double().log())._finish(dims, keepdim)

    def any(self, dim: Dims = None, keepdim: bool = False) -> Self:
        """Whether some cell differs from 0."""
        dims = self._reduced_dims(dim)
        return self.bool()._reduce(dims, _BOOL, idempotent)._finish(dims, keepdim)

    def all(self, dim: Dims = None, keepdim: bool = False) -> Self:
        """Whether every cell differs from 0."""
        return self.logical_not().any(dim, keepdim).logical_not()

    def count_nonzero(self, dim: Dims = None) -> Self:
        """The number of cells that differ from 0."""
        return self.bool().sum(dim)

    def trace(self) -> Self:
        """The sum of a matrix's diagonal."""
        if self.ndim != 2:
            raise PatternedError(f"trace needs a matrix, not shape {self.pattern.shape}")
        return self.diagonal().sum()

    def equal(self, other: Any) -> bool:
        """Whether two tensors have the same shape and values, whatever their patterns."""
        other = self._coerce(other)
        return self.shape == other.shape and not self.ne(other).any()

    def allclose(self, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
        """Whether `isclose` holds in every cell."""
        return bool(self.isclose(other, rtol, atol, equal_nan).all())

    def __contains__(self, value: Any) -> bool:
        return bool(self.eq(value).any())

    def _reduced_dims(self, dim: Dims) -> list[int]:
        if not self.ndim and dim in (0, -1):
            return []
        return sorted(self._dims([] if dim is None else dim) or range(self.ndim))

    def _cells(self, dims: Sequence[int]) -> int:
        return math.prod(self.pattern.shape[dim] for dim in dims)

    def _fold(self, values: Tensor, dims: Sequence[int], semiring: Semiring) -> Self:
        """Add up one value per stored cell along `dims`, which are kept with length 1."""
        letters = tuple(range(self.ndim))
        equation = Equation((letters,), tuple(dim for dim in letters if dim not in dims))
        totals, pattern = contract(equation, [self.pattern], [values], semiring)
        kept = iter(pattern.axes)
        axes = tuple(Coordinate(1) if dim in dims else next(kept) for dim in letters)
        return self.of(totals, Pattern(pattern.physical_shape, axes), semiring.zero)

    def _unstored(self, dims: Sequence[int], onto: Pattern) -> Tensor:
        """How many cells along `dims` hold the default, for each element of a reduction's pattern. On the CPU."""
        stored = self._fold(torch.ones((), dtype=torch.int64, device="cpu").expand(self.physical.shape), dims, _REAL)
        return _count(self._cells(dims)) - transfer(stored.physical, stored.pattern, onto, 0)

    def _reduce(self, dims: Sequence[int], semiring: Semiring, repeated: Callable[[Tensor, Tensor], Tensor]) -> Self:
        """The reduction of all cells. `repeated(default, times)` gives that of the unstored ones."""
        total = self._fold(self.physical, dims, semiring)
        total.default = inherited(total.default, [self.default])
        if self.pattern.is_full or self.default == semiring.zero:
            return total.clone() if share_memory(total.physical, self.physical) else total  # one term to each sum
        default = self._default_tensor(torch.float64 if self.is_floating_point() else None)
        unstored = self._unstored(dims, total.pattern)
        rest = repeated(default, unstored).masked_fill(unstored == 0, semiring.zero).to(total.physical)
        everywhere = repeated(default, _count(self._cells(dims))).to(self.dtype).item()
        return self.of(semiring.add(total.physical, rest), total.pattern, inherited(everywhere, [self.default]))

    def _finish(self, dims: Sequence[int], keepdim: bool) -> Self:
        x = self if keepdim else self.squeeze(dims)
        return x.of_plain(x.to_dense()) if x.numel() == 1 and not x.pattern.count else x


def idempotent(default: Tensor, times: Tensor) -> Tensor:
    """A default reduced with itself any number of times, where that changes nothing."""
    return default.expand(times.shape)


def _count(cells: int) -> Tensor:
    return number_tensor(cells if cells < 2**63 else float(cells))

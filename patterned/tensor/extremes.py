"""The largest and smallest cells along axes, where they stand, and the norms and softmaxes built on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, Self, TypeVar, overload

import numpy as np
import torch
from torch import Tensor

from ..errors import PatternedError
from ..pattern import FEW_CELLS, check_cells, check_copy, read, unique_rows, unrepeated
from ..semiring import RealSemiring
from ..util.transforms import all_examples, needs_gradient
from .core import Core, check_room, is_broadcast
from .reductions import Dims, Monoid, Reductions, idempotent

Patterned = TypeVar("Patterned")

_REAL = RealSemiring()
_NOWHERE = torch.iinfo(torch.int64).max
_FIRST = Monoid("amin", _NOWHERE)


class Extreme(NamedTuple, Generic[Patterned]):
    """The result of `max`, `min` or `topk` along an axis."""

    values: Patterned
    indices: Patterned


class Extremes(Reductions):
    """Ties and gradients follow torch, with the unstored cells taking part."""

    __slots__ = ()

    def amax(self, dim: Dims = None, keepdim: bool = False) -> Self:
        """The largest value. Cells that tie share its gradient."""
        return self._extreme("amax", dim, keepdim)

    def amin(self, dim: Dims = None, keepdim: bool = False) -> Self:
        """The smallest value. Cells that tie share its gradient."""
        return self._extreme("amin", dim, keepdim)

    @overload
    def max(self, dim: int, keepdim: bool = False) -> Extreme[Self]: ...
    @overload
    def max(self, dim: Core | Tensor | None = None) -> Self: ...
    def max(self, dim: int | Core | Tensor | None = None, keepdim: bool = False) -> Self | Extreme[Self]:
        """As in torch: the largest cell, the largest values and their indices along an axis, or `maximum`."""
        if isinstance(dim, Core | Tensor):
            return self.maximum(dim)
        return self.amax(None, keepdim) if dim is None else self._locate("amax", dim, keepdim)

    @overload
    def min(self, dim: int, keepdim: bool = False) -> Extreme[Self]: ...
    @overload
    def min(self, dim: Core | Tensor | None = None) -> Self: ...
    def min(self, dim: int | Core | Tensor | None = None, keepdim: bool = False) -> Self | Extreme[Self]:
        """As in torch: the smallest cell, the smallest values and their indices along an axis, or `minimum`."""
        if isinstance(dim, Core | Tensor):
            return self.minimum(dim)
        return self.amin(None, keepdim) if dim is None else self._locate("amin", dim, keepdim)

    def argmax(self, dim: int | None = None, keepdim: bool = False) -> Self:
        """The first position of the largest value, along an axis or in the flattened tensor."""
        return self.detach()._locate("amax", dim, keepdim).indices

    def argmin(self, dim: int | None = None, keepdim: bool = False) -> Self:
        """The first position of the smallest value, along an axis or in the flattened tensor."""
        return self.detach()._locate("amin", dim, keepdim).indices

    def norm(self, p: float | str | None = 2, dim: Dims = None, keepdim: bool = False) -> Self:
        """The p-norm of the cells taken as vectors. Where it is 0, so is its gradient."""
        order = 2 if p in (None, "fro") else p
        if not isinstance(order, int | float):
            raise PatternedError(f"norm takes a number or 'fro', not {p!r}; other norms need to_dense()")
        sizes = self.abs()
        if math.isinf(order):
            return sizes.amax(dim, keepdim) if order > 0 else sizes.amin(dim, keepdim)
        if order == 0:
            return sizes.sign().sum(dim, keepdim)
        return sizes._map(lambda x: _power(x, order)).sum(dim, keepdim)._map(lambda x: _power(x, 1 / order))

    def log_softmax(self, dim: int) -> Self:
        """x − logsumexp(x) along an axis. The pattern is kept if the default is −∞ or the axis is stored whole."""
        dim = self._dim(dim)
        check_room(self.pattern, self.physical)
        if dim in self.pattern.plain_dims:
            default = (self._default_tensor() - self._default_tensor()).item() - math.log(self.size(dim) or 1)
            return self.of(self.physical.log_softmax(self.pattern.whole_axis(dim)), self.pattern, default)
        if self.default != -math.inf or self.pattern.is_full:
            return self.of_plain(self.to_dense().log_softmax(dim))
        shifted = self - self.detach().amax(dim, keepdim=True)
        # Slices that hold only −∞ become NaN, which must not reach their gradients.
        return shifted - shifted.masked_fill(shifted.isnan(), 0).logsumexp(dim, keepdim=True)

    def softmax(self, dim: int) -> Self:
        """eˣ scaled to sum to 1 along an axis."""
        return self.log_softmax(dim).exp()

    def _extreme(self, name: str, dim: Dims, keepdim: bool) -> Self:
        dims = self._compared_dims(dim)
        if self.pattern.is_full:
            return self._repeated(getattr(self._compared(), name)(dims, keepdim), dims, keepdim)
        peak = self._peak(name, dims)
        if self._is_differentiated():
            hits = self._hits(peak)
            ties = self._fold(hits.long(), dims, _REAL).stored_on(peak.pattern)
            unstored = self._unstored(dims, peak.pattern).to(self.device)
            ties = ties + unstored * _matches(peak.physical, self._default_tensor())
            peak = self._linked(peak, dims, hits, self._spread(self.of(ties.to(self.dtype), peak.pattern)))
        return peak._finish(dims, keepdim)

    def _locate(self, name: str, dim: int | None, keepdim: bool) -> Extreme[Self]:
        if dim is None or not self.ndim:
            values, indices = self.flatten()._locate(name, 0, False)
            shape = [1] * self.ndim * keepdim
            return Extreme(values.reshape(shape), indices.reshape(shape))
        dims = self._compared_dims(dim)
        if self.pattern.is_full:
            found = getattr(self._compared(), name.removeprefix("a"))(dim, keepdim)
            return Extreme(self._repeated(found.values, dims, keepdim), self._repeated(found.indices, dims, keepdim))
        peak = self._peak(name, dims)
        positions = self._per_element(self.pattern.locate(dims)[0])
        first = self._fold(positions.masked_fill(~self._hits(peak), _NOWHERE), dims, _FIRST).stored_on(peak.pattern)
        if all_examples(tied := _matches(peak.physical, self._default_tensor())).any():
            gap = self._first_gap(dims, positions).stored_on(peak.pattern)
            first = torch.where(tied, first.minimum(gap), first)
        indices = self.of(first, peak.pattern)
        if self._is_differentiated():
            peak = self._linked(peak, dims, positions == self._spread(indices), 1)
        return Extreme(peak._finish(dims, keepdim), indices._finish(dims, keepdim))

    def _is_differentiated(self) -> bool:
        return self.is_floating_point() and needs_gradient(self.physical)

    def _compared(self) -> Tensor:
        """The full tensor. If it is large, it comes without the repeats of a broadcast."""
        values = self.to_dense()
        if self.pattern.count <= FEW_CELLS or not is_broadcast(values):
            return values
        if not needs_gradient(values):
            return unrepeated(values)
        check_copy(values, "the gradient of a broadcast tensor")
        return values

    def _repeated(self, found: Tensor, dims: Sequence[int], keepdim: bool) -> Self:
        """A reduction of `_compared()`, with the repeats put back."""
        if self.pattern.count > FEW_CELLS:
            shape = [1 if d in dims else n for d, n in enumerate(self.pattern.shape) if keepdim or d not in dims]
            if list(found.shape) != shape:
                return self.of_plain(found.expand(shape)).contiguous()
        return self.of_plain(found)

    def _first_gap(self, dims: Sequence[int], positions: Tensor) -> Self:
        """The first unstored position along an axis: the number of stored ones that equal their own rank."""
        others = [dim for dim in range(self.ndim) if dim not in dims]
        order = self._per_element(unique_rows(self.pattern.locate([*others, *dims]))[1])
        rank = order - self._spread(self._fold(order, dims, _FIRST))
        return self._fold((positions == rank).long(), dims, _REAL)

    def _compared_dims(self, dim: Dims) -> list[int]:
        dims = self._reduced_dims(dim)
        if not self._cells(dims):
            raise PatternedError(f"shape {self.pattern.shape} has no cells to compare along dimensions {dims}")
        return dims

    def _peak(self, name: str, dims: Sequence[int]) -> Self:
        """The extreme values, outside autograd."""
        if self.is_floating_point():
            least, greatest = -math.inf, math.inf
        elif self.dtype == torch.bool:
            least, greatest = False, True
        else:
            least, greatest = torch.iinfo(self.dtype).min, torch.iinfo(self.dtype).max
        return self.detach()._reduce(dims, Monoid(name, least if name == "amax" else greatest), idempotent)

    def _hits(self, peak: Self) -> Tensor:
        check_cells(self.pattern.count, 8, "finding the extreme cells of a tensor")
        return _matches(self.physical, self._spread(peak))

    def _linked(self, peak: Self, dims: Sequence[int], hits: Tensor, ties: Tensor | int) -> Self:
        """The same extreme values, with their gradient going to the elements `hits`."""
        shares = self._fold(torch.where(hits, self.physical / ties, 0), dims, _REAL).stored_on(peak.pattern)
        values = torch.where(shares.isfinite(), peak.physical + (shares - shares.detach()), shares)
        return self.of(values, peak.pattern, peak.default)

    def _spread(self, reduced: Self) -> Tensor:
        """For each stored element, the reduction that it went into."""
        return read(reduced.physical, reduced.pattern, self.pattern, reduced.default)

    def _per_element(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).view(self.physical.shape).to(self.device)


def _matches(x: Tensor, peak: Tensor) -> Tensor:
    return (x == peak) | (x.isnan() & peak.isnan())


def _power(x: Tensor, exponent: Any) -> Tensor:
    """x to a power, with gradient 0 at 0."""
    check_cells(x.numel(), 3 * x.element_size(), "a norm")
    zero = x == 0
    return x.masked_fill(zero, 1).pow(exponent).masked_fill(zero, 0 if exponent > 0 else math.inf)

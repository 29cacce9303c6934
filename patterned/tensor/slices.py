"""Running sums and rankings, which take each slice along an axis on its own."""

from __future__ import annotations

from collections.abc import Callable
from operator import index
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..errors import PatternedError
from ..pattern import Pattern, broadcast, check_cells, listed, ranges, run_starts, unique_rows
from ..semiring import BoolSemiring, LogSemiring
from ..util.transforms import needs_gradient
from .blank import inherited
from .core import check_room, same_number
from .extremes import Extreme, Extremes

_BOOL, _LOG = BoolSemiring(), LogSemiring()
#: A candidate's value, its position on each axis, and its places in two sorts.
_CANDIDATE_BYTES = 64


class Slices(Extremes):
    """A slice without a stored cell stays unstored, if the default can describe it."""

    __slots__ = ()

    def cumsum(self, dim: int, *, dtype: torch.dtype | None = None) -> Self:
        """The sum of the cells so far, along an axis."""
        return self.to(dtype or self.dtype)._running(dim, lambda x, axis: x.cumsum(axis, dtype=dtype))

    def logcumsumexp(self, dim: int) -> Self:
        """log Σ eˣ of the cells so far, along an axis. A sum of nothing but −∞ has gradient 0."""
        return self.to(_LOG.working_dtype([self.dtype]))._running(dim, _logcumsumexp)

    def topk(self, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Extreme[Self]:
        """The k largest or smallest values along an axis, in order, and their indices. Unstored cells take part."""
        if not self.ndim:
            values, indices = self.reshape(1).topk(k, dim, largest)
            return Extreme(values.squeeze(), indices.squeeze())
        if not 0 <= index(k) <= self.size(dim):
            raise PatternedError(
                f"k is {k}, but dimension {dim} of shape {self.pattern.shape} has {self.size(dim)} cells"
            )
        check_room(self.pattern, self.physical)
        if self.pattern.is_full:
            return Extreme(*map(self.of_plain, self.to_dense().topk(k, dim, largest)))
        x, ranks = self.movedim(dim, -1), torch.arange(k, device=self.device)
        slices, best, positions = x._ranked(k, largest)
        pattern = slices.beside(Pattern.dense((k,))) if best.numel() else Pattern.empty((*slices.shape, k))
        values = self.of(best.reshape(pattern.physical_shape), pattern, self.default)
        # An unstored slice has the indices 0, 1, …, which one default can describe only if k is 1.
        shifts = self.of((positions - ranks).reshape(pattern.physical_shape), pattern)
        return Extreme(values.movedim(-1, dim), (shifts + ranks if k > 1 else shifts).movedim(-1, dim))

    def _running(self, dim: int, accumulate: Callable[[Tensor, int], Tensor]) -> Self:
        if not self.ndim:
            return self.reshape(1)._running(dim, accumulate).squeeze()
        if self.size(dim := self._dim(dim)) < 2 or not self.numel():
            return self._map(lambda x: accumulate(x[None], 0)[0])
        if self.pattern.is_full or not same_number(*accumulate(self._default_tensor().expand(2), 0)):
            pattern = Pattern.dense(self.pattern.shape)
        elif dim in self.pattern.plain_dims or not self.pattern.count:
            pattern = self.pattern
        else:
            marks = self.physical.new_ones((), dtype=torch.bool).expand(self.physical.shape)
            pattern = broadcast(self._fold(marks, [dim], _BOOL).pattern, self.pattern.shape)
        check_room(pattern, self.physical)
        found = accumulate(self.stored_on(pattern), pattern.whole_axis(dim))
        return self.of(found, pattern, inherited(self._default_tensor(found.dtype).item(), [self.default]))

    def _ranked(self, k: int, largest: bool) -> tuple[Pattern, Tensor, Tensor]:
        """Along the last axis: the slices that hold a stored cell, and for each its best values and their positions."""
        *others, last = range(self.ndim)
        if last in self.pattern.plain_dims:
            slices = self.pattern.select(others)
            rows = self.physical.movedim(self.pattern.whole_axis(last), -1)
            return slices.over(slices.uses()), *rows.topk(k, -1, largest)
        # Beside a slice's c stored cells, the first c + k positions hold all the unstored ones that can be chosen.
        *cells, stored = self.pattern.locate()
        (_, *cells), owners = unique_rows([np.zeros_like(stored), *cells])
        counts = np.minimum(np.bincount(owners) + k, self.size(last))
        check_cells(int(counts.sum()) + len(stored), _CANDIDATE_BYTES, "the candidates of topk")
        firsts = np.arange(len(counts)).repeat(counts), ranges(np.zeros_like(counts), counts)
        (owners, positions), _ = unique_rows([np.append(owners, firsts[0]), np.append(stored, firsts[1])])
        candidates = listed(self.pattern.shape, range(self.ndim), [*(x[owners] for x in cells), positions])
        values = self.stored_on(candidates).reshape(-1)
        order = values.argsort(descending=largest, stable=True)
        order = order[torch.from_numpy(owners).to(self.device)[order].argsort(stable=True)]
        chosen = order[torch.from_numpy(run_starts(owners)[:, None] + np.arange(k)).to(self.device)]
        slices = listed(self.pattern.shape[:-1], others, cells)
        return slices, values[chosen], torch.from_numpy(positions).to(self.device)[chosen]


def _logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """Torch's derivatives are NaN at a leading −∞, and its second ones wherever a gradient is 0."""
    return _scanned(x.movedim(dim, 0)).movedim(0, dim) if needs_gradient(x) else x.logcumsumexp(dim)


def _scanned(x: Tensor) -> Tensor:
    """Brent and Kung's scan: the sums at odd positions are those of the pairs, and give the ones between."""
    if len(x) < 2:
        return x.clone()
    odd = _scanned(_LOG.add(x[:-1:2], x[1::2]))
    even = torch.cat([x[:1], _LOG.add(odd[: (len(x) - 1) // 2], x[2::2])])
    return torch.cat([torch.stack([even[: len(odd)], odd], 1).flatten(0, 1), even[len(odd) :]])

"""Semirings whose sum picks the best term and whose product adds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import thresholds
from ..util.transforms import needs_gradient, on_plain_batches
from .base import Semiring
from .builtin import BuiltinSemiring, Gradients, add_logs, call_kernel, has_kernel


class _Winners(NamedTuple):
    """For each entry of a product, the first k at which its best term stands, and whether that term is zero."""

    positions: Tensor
    dead: Tensor


class TropicalSemiring(BuiltinSemiring):
    """The gradient of a sum goes to one best term, the first; a result of zero has gradient 0."""

    one = 0.0
    times = np.add
    selective = logarithmic = True

    def from_real(self, weights: Tensor) -> Tensor:
        return self._oriented(weights.log())

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        if needs_gradient(x) or needs_gradient(y):
            return self.sum(torch.stack(torch.broadcast_tensors(x, y)), 0)
        return torch.maximum(x, y) if self.sign > 0 else torch.minimum(x, y)

    def mul(self, x: Tensor, y: Tensor) -> Tensor:
        return add_logs(x, y, self.zero)

    def sub(self, x: Tensor, y: Tensor) -> Tensor:
        return x.masked_fill(x == y, self.zero)

    def star(self, x: Tensor) -> Tensor:
        return torch.zeros_like(x).masked_fill(self._oriented(x) > 0, -self.zero)

    def sum(self, x: Tensor, dim: int) -> Tensor:
        if not x.numel():
            return x.sum(dim) + self.zero
        if not needs_gradient(x):
            return x.amax(dim) if self.sign > 0 else x.amin(dim)
        best = (x.max(dim) if self.sign > 0 else x.min(dim)).values
        return best.masked_fill(best == self.zero, self.zero)

    def scatter(self, values: Tensor, rows: Tensor, count: int) -> Tensor:
        spread = rows.view(-1, *(1,) * (values.dim() - 1)).expand_as(values)
        best = values.new_full((count, *values.shape[1:]), self.zero)
        best.scatter_reduce_(0, spread, values.detach(), "amax" if self.sign > 0 else "amin")
        if not needs_gradient(values) or not len(rows):
            return best
        numbers = torch.arange(len(rows), device=rows.device).view(-1, *(1,) * (values.dim() - 1))
        losers = (values != best[rows]) & ~values.isnan()
        first = torch.full_like(best, len(rows) - 1, dtype=torch.int64)
        first.scatter_reduce_(0, spread, torch.where(losers, len(rows) - 1, numbers), "amin")
        return values.gather(0, first).masked_fill(best == self.zero, self.zero)

    def product(self, a: Tensor, b: Tensor) -> tuple[Tensor, _Winners | None]:
        if a.shape[2] == 1:
            return self.mul(a, b), None
        if a.requires_grad or b.requires_grad:
            best, winners = self._best_terms(a, b)
            return best, _Winners(winners, best == self.zero)
        if a.numel() * b.shape[2] <= thresholds.COMPILED_TROPICAL_TERMS:
            return self.sum(self.mul(a.unsqueeze(3), b.unsqueeze(1)), 2), None
        if not has_kernel(a, b):
            return Semiring.matmul(self, a, b), None
        from ..kernels.products import max_plus

        return self._oriented(call_kernel(max_plus, self._oriented(a), self._oriented(b))), None

    def transformed_product(self, a: Tensor, b: Tensor) -> Tensor:
        _, winners = on_plain_batches(self._best_terms, a, b)
        best = self.mul(a.gather(2, winners), b.gather(1, winners))
        return best.masked_fill(best == self.zero, self.zero)

    def product_gradients(self, a: Tensor, b: Tensor, memo: Any, grad: Tensor, needs: Sequence[bool]) -> Gradients:
        if memo is None:
            best, winners = self._best_terms(a, b)
            memo = _Winners(winners, best == self.zero)
        winners, dead = memo
        grad = grad.masked_fill(dead, 0) if dead.any() else grad
        return (
            grad.new_zeros(a.shape).scatter_add_(2, winners, grad) if needs[0] else None,
            grad.new_zeros(b.shape).scatter_add_(1, winners, grad) if needs[1] else None,
        )

    def part_gradient(self, part: Tensor, total: Tensor, grad: Tensor) -> Tensor:
        return grad.masked_fill((part != total) | (total == self.zero), 0)

    def _best_terms(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """The product, and for each entry the first k at which its best term stands."""
        a, b = self._oriented(a.detach()), self._oriented(b.detach())
        if a.shape[2] > 1 and a.numel() * b.shape[2] > thresholds.COMPILED_TROPICAL_TERMS and has_kernel(a, b):
            from ..kernels.products import arg_max_plus

            best, winners = call_kernel(arg_max_plus, a, b)
        else:
            blocks = a.split(max(1, thresholds.TERMS_AT_ONCE // b.numel()), 1)
            found = [add_logs(rows.unsqueeze(2), b.mT.unsqueeze(1), -math.inf).max(3) for rows in blocks]
            best, winners = (torch.cat(parts, 1) for parts in zip(*found, strict=True))
        return self._oriented(best), winners

    def _oriented(self, x: Tensor) -> Tensor:
        return x if self.sign > 0 else -x


class ViterbiSemiring(TropicalSemiring):
    """(max, +) on log-weights. Zero is −∞. The gradient marks the terms of one best derivation."""

    zero, sign, plus = -math.inf, 1, np.maximum


class MinPlusSemiring(TropicalSemiring):
    """(min, +) on costs. Zero is +∞. The gradient marks the terms of one cheapest derivation."""

    zero, sign, plus = math.inf, -1, np.minimum

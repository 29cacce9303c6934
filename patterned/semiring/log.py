"""Sums and products of numbers held as their logarithms."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import thresholds
from .allocation import room_for
from .builtin import BuiltinSemiring, Gradients, add_logs, call_kernel, has_kernel, has_nan
from .real import RealSemiring, plain_product, product_like

_REAL = RealSemiring()
_HAS_INFINITIES = object()


class _Memo(NamedTuple):
    """A product as exp(a − row maxima) · exp(b − column maxima)."""

    a: Tensor
    b: Tensor
    sums: Tensor  # ∞ where the product is zero or was redone, so that dividing by it gives 0
    redone: Tensor | None  # (batch, row, column) of each entry that underflowed or was not finite


class LogSemiring(BuiltinSemiring):
    """(logsumexp, +). Zero is −∞; it wins over +∞ in a product, and its gradient is 0."""

    zero, one = -math.inf, 0.0
    plus, times = np.logaddexp, np.add
    logarithmic = True

    def from_real(self, weights: Tensor) -> Tensor:
        return weights.log()

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        if x.requires_grad or y.requires_grad:
            return self.sum(torch.stack(torch.broadcast_tensors(x, y)), 0)
        return torch.logaddexp(x, y)

    def add_(self, x: Tensor, y: Tensor) -> Tensor:
        return super().add_(x, y) if x.requires_grad or y.requires_grad else torch.logaddexp(x, y, out=x)

    def mul(self, x: Tensor, y: Tensor) -> Tensor:
        return add_logs(x, y, self.zero)

    def sub(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.where(x == y, self.zero, x + torch.log(-torch.expm1(y - x)))

    def star(self, x: Tensor) -> Tensor:
        return torch.where(x >= 0, math.inf, -torch.log(-torch.expm1(x.masked_fill(x >= 0, -1))))

    def sum(self, x: Tensor, dim: int) -> Tensor:
        if not x.numel():
            return x.sum(dim) + self.zero
        peak = x.detach().amax(dim, keepdim=True)
        total = _relative(x, peak).exp().sum(dim, keepdim=True).log() + peak
        if x.requires_grad and peak.amax() == math.inf:  # the infinite terms get the gradient
            total = torch.where(peak == math.inf, x.amax(dim, keepdim=True), total)
        return total.squeeze(dim)

    def scatter(self, values: Tensor, rows: Tensor, count: int) -> Tensor:
        peak = values.new_full((count, *values.shape[1:]), self.zero)
        spread = rows.view(-1, *(1,) * (values.dim() - 1)).expand_as(values)
        peak.scatter_reduce_(0, spread, values.detach(), "amax")
        sums = _REAL.scatter(_relative(values, peak[rows]).exp(), rows, count)
        return sums.clamp(min=0.5).log() + peak  # a sum is at least 1 unless its row is empty

    def kept_operands(self, a: Tensor, b: Tensor, memo: Any) -> tuple[Tensor, Tensor]:
        # The gradient of an outer sum of finite numbers depends on nothing.
        return (a, b) if memo is not None else (a.new_empty(0, 0, 1), b.new_empty(0, 1, 0))

    def balanced(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        scale = a.amax(1, keepdim=True).nan_to_num_(0, 0, 0)
        return a - scale, b + scale.mT

    def product(self, a: Tensor, b: Tensor) -> tuple[Tensor, Any]:
        if a.shape[2] == 1:
            result = torch.add(a, b, out=room_for((*a.shape[:2], b.shape[2]), a))
            return (result, None) if math.isfinite(result.sum()) else (add_logs(a, b, self.zero), _HAS_INFINITIES)
        (scaled_a, peak_a), (scaled_b, peak_b) = _scaled(a, 2), _scaled(b, 1)
        sums = plain_product(scaled_a, scaled_b)
        result = torch.log(sums, out=room_for(sums.shape, sums)).add_(peak_a).add_(peak_b)
        # Terms that underflow are each below `tiny`, so they cannot matter to a sum above this.
        info = torch.finfo(a.dtype)
        safe = a.shape[2] * info.tiny / info.eps
        if float(sums.amin()) >= safe:
            return result, _Memo(scaled_a, scaled_b, sums, None)
        doubtful = ~(sums >= safe)
        sums.masked_fill_(doubtful, math.inf)
        result.masked_fill_(doubtful, self.zero)
        doubtful &= plain_product((a != self.zero).float(), (b != self.zero).float()) > 0
        if _worth_compiling(a, b, int(doubtful.sum())):
            return _wide_product(a, b)
        redone = doubtful.nonzero()
        for at, terms in _terms(a, b, redone):
            result[at] = terms.logsumexp(1)
        return result, _Memo(scaled_a.nan_to_num_(0), scaled_b.nan_to_num_(0), sums, redone)

    def product_gradients(self, a: Tensor, b: Tensor, memo: Any, grad: Tensor, needs: Sequence[bool]) -> Gradients:
        if a.shape[2] == 1:
            if memo is _HAS_INFINITIES:
                grad = grad.masked_fill((a == self.zero) | (b == self.zero), 0)
            return _sum_to(grad, 2) if needs[0] else None, _sum_to(grad, 1) if needs[1] else None
        if isinstance(memo, Tensor):
            if not torch.is_grad_enabled() and math.isfinite(grad.sum()):
                return _wide_gradients(a, b, memo, grad, needs)
            memo = _Memo(
                a.new_zeros(a.shape), b.new_zeros(b.shape), torch.full_like(memo, math.inf), memo.isfinite().nonzero()
            )
        scaled_a, scaled_b, sums, redone = memo
        if torch.is_grad_enabled():
            scaled_a, scaled_b = (_relative(x, x.detach().amax(d, keepdim=True)).exp() for x, d in ((a, 2), (b, 1)))
            sums = torch.bmm(scaled_a, scaled_b).masked_fill(sums.isinf(), math.inf)
        ratio = torch.div(grad, sums, out=None if torch.is_grad_enabled() else room_for(sums.shape, sums))
        if math.isfinite(ratio.detach().sum()):
            grad_a = product_like(a, ratio, scaled_b.mT).mul_(scaled_a) if needs[0] else None
            grad_b = product_like(b, scaled_a.mT, ratio).mul_(scaled_b) if needs[1] else None
        else:
            redone = grad.nonzero()
            grad_a, grad_b = (torch.zeros_like(x) if needed else None for x, needed in zip((a, b), needs, strict=True))
        for (batch, row, column), terms in _terms(a, b, redone):
            total = self.sum(terms, 1).unsqueeze(1)
            shares = self.part_gradient(terms, total, grad[batch, row, column].unsqueeze(1))
            if grad_a is not None:
                grad_a.index_put_((batch, row), shares, accumulate=True)
            if grad_b is not None:
                grad_b.mT.index_put_((batch, column), shares, accumulate=True)
        return grad_a, grad_b

    def part_gradient(self, part: Tensor, total: Tensor, grad: Tensor) -> Tensor:
        result = (part - total).exp() * grad
        if not has_nan(result.detach()):
            return result
        return _REAL.mul(torch.where(total.isinf(), part.isposinf(), _relative(part, total).exp()), grad)


def _worth_compiling(a: Tensor, b: Tensor, doubtful: int) -> bool:
    """Whether to redo a whole product in the compiled kernel, rather than some entries in torch."""
    terms = doubtful * a.shape[2]
    many = terms >= max(thresholds.COMPILED_LOG_TERMS, a.numel() * b.shape[2] // thresholds.COMPILED_LOG_SHARE)
    wide = min(a.shape[2], b.shape[2]) >= thresholds.COMPILED_LOG_WIDTH
    return many and wide and has_kernel(a, b) and bool(a.amax() + b.amax() < math.inf)


def _wide_product(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Each entry relative to its own largest term. The memo is minus the result, or −∞ where that is."""
    from ..kernels.products import max_plus, sum_of_exponentials

    peak = call_kernel(max_plus, a, b)
    result = call_kernel(sum_of_exponentials, torch.ones_like(a), a, b, (-peak).nan_to_num_(posinf=0)).log_().add_(peak)
    return result, (-result).masked_fill_(result == -math.inf, -math.inf)


def _wide_gradients(a: Tensor, b: Tensor, negated: Tensor, grad: Tensor, needs: Sequence[bool]) -> Gradients:
    from ..kernels.products import sum_of_exponentials

    return (
        call_kernel(sum_of_exponentials, grad, negated, b.mT, a) if needs[0] else None,
        call_kernel(sum_of_exponentials, grad.mT, negated.mT, a, b.mT).mT if needs[1] else None,
    )


def _relative(x: Tensor, peak: Tensor) -> Tensor:
    """x − peak; a constant 0 under an infinite peak, which then decides the result alone."""
    if math.isfinite(peak.detach().sum()):
        return x - peak
    return torch.where(peak.isinf(), 0, x - peak)


def _scaled(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    peak = x.amax(dim, keepdim=True)
    return torch.sub(x, peak, out=room_for(x.shape, x) if x.is_contiguous() else None).exp_(), peak


def _sum_to(grad: Tensor, dim: int) -> Tensor:
    return grad if grad.shape[dim] == 1 else grad.sum(dim, keepdim=True)


def _terms(a: Tensor, b: Tensor, entries: Tensor | None) -> Iterator[tuple[tuple[Tensor, ...], Tensor]]:
    """The indices and the K terms of the given entries of a product, a block at a time."""
    if entries is not None and len(entries):
        columns = b.mT.contiguous()
        for block in entries.split(max(1, thresholds.LOG_TERMS_AT_ONCE // a.shape[2])):
            batch, row, column = block.unbind(1)
            yield (batch, row, column), add_logs(a[batch, row], columns[batch, column], -math.inf)

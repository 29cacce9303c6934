"""Sums and products of numbers held as their logarithms."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import thresholds
from ..util.transforms import all_examples, in_any_example, is_transformed, needs_gradient
from .allocation import room_for
from .builtin import BuiltinSemiring, Gradients, add_logs, call_kernel, has_kernel, has_nan, is_finite
from .real import RealSemiring, plain_product, product_like

_REAL = RealSemiring()


class _Scaled(NamedTuple):
    """A product as exp(a − row maxima) · exp(b − column maxima)."""

    a: Tensor
    b: Tensor
    sums: Tensor  # ∞ where the product is zero or was redone, so that dividing by it gives 0
    redone: Tensor | None  # (batch, row, column) of each entry that underflowed or was not finite


class _Wide(NamedTuple):
    """A product in which each entry was taken relative to its own largest term."""

    negated: Tensor  # minus the result, or −∞ where that is


class _Outer(NamedTuple):
    """Where the operands of an outer product are zero."""

    dead_a: Tensor
    dead_b: Tensor


class LogSemiring(BuiltinSemiring):
    """(logsumexp, +). Zero is −∞; it wins over +∞ in a product, and its gradient is 0."""

    zero, one = -math.inf, 0.0
    plus, times = np.logaddexp, np.add
    logarithmic = True

    def from_real(self, weights: Tensor) -> Tensor:
        return weights.log()

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        if needs_gradient(x) or needs_gradient(y):
            return self.sum(torch.stack(torch.broadcast_tensors(x, y)), 0)
        return torch.logaddexp(x, y)

    def add_(self, x: Tensor, y: Tensor) -> Tensor:
        return super().add_(x, y) if needs_gradient(x) or needs_gradient(y) else torch.logaddexp(x, y, out=x)

    def mul(self, x: Tensor, y: Tensor) -> Tensor:
        return add_logs(x, y, self.zero)

    def sub(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.where(x == y, self.zero, x + torch.log(-torch.expm1((y - x).masked_fill(x == y, -1))))

    def star(self, x: Tensor) -> Tensor:
        return torch.where(x >= 0, math.inf, -torch.log(-torch.expm1(x.masked_fill(x >= 0, -1))))

    def sum(self, x: Tensor, dim: int) -> Tensor:
        if not x.numel():
            return x.sum(dim) + self.zero
        peak = x.detach().amax(dim, keepdim=True)
        total = _relative(x, peak).exp().sum(dim, keepdim=True).log() + peak
        if needs_gradient(x) and _has_infinity(peak):  # the infinite terms get the gradient
            total = torch.where(peak == math.inf, x.amax(dim, keepdim=True), total)
        return total.squeeze(dim)

    def scatter(self, values: Tensor, rows: Tensor, count: int) -> Tensor:
        peak = values.new_full((count, *values.shape[1:]), self.zero)
        spread = rows.view(-1, *(1,) * (values.dim() - 1)).expand_as(values)
        peak.scatter_reduce_(0, spread, values.detach(), "amax")
        sums = _REAL.scatter(_relative(values, peak[rows]).exp(), rows, count)
        total = sums.clamp(min=0.5).log() + peak  # a sum is at least 1 unless its row is empty
        if needs_gradient(values) and _has_infinity(peak):  # the infinite terms get the gradient
            largest = torch.zeros_like(peak).scatter_reduce(0, spread, values, "amax")
            total = torch.where(peak == math.inf, largest, total)
        return total

    def kept_operands(self, a: Tensor, b: Tensor, memo: Any) -> tuple[Tensor, Tensor]:
        # The gradient of an outer sum depends only on its memo.
        return (a, b) if a.shape[2] > 1 else (a.new_empty(0, 0, 1), b.new_empty(0, 1, 0))

    def balanced(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        scale = a.amax(1, keepdim=True).nan_to_num_(0, 0, 0)
        return a - scale, b + scale.mT

    def product(self, a: Tensor, b: Tensor) -> tuple[Tensor, Any]:
        if a.shape[2] == 1:
            result = torch.add(a, b, out=room_for((*a.shape[:2], b.shape[2]), a))
            if is_finite(result):
                return result, None
            return add_logs(a, b, self.zero), _Outer(a == self.zero, b == self.zero)
        (scaled_a, peak_a), (scaled_b, peak_b) = _scaled(a, 2), _scaled(b, 1)
        sums = plain_product(scaled_a, scaled_b)
        result = torch.log(sums, out=room_for(sums.shape, sums)).add_(peak_a).add_(peak_b)
        safe = _least_safe_sum(a)
        if float(sums.amin()) >= safe:
            return result, _Scaled(scaled_a, scaled_b, sums, None)
        doubtful = ~(sums >= safe)
        sums.masked_fill_(doubtful, math.inf)
        result.masked_fill_(doubtful, self.zero)
        doubtful &= _has_terms(a, b)
        if _worth_compiling(a, b, int(doubtful.sum())):
            return _wide_product(a, b)
        redone = doubtful.nonzero()
        for at, terms in _terms(a, b, redone):
            result[at] = terms.logsumexp(1)
        return result, _Scaled(scaled_a.nan_to_num_(0), scaled_b.nan_to_num_(0), sums, redone)

    def transformed_product(self, a: Tensor, b: Tensor) -> Tensor:
        if a.shape[2] == 1:
            return (a + b).masked_fill((a == self.zero) | (b == self.zero), self.zero)
        (scaled_a, peak_a), (scaled_b, peak_b) = _traced_scaled(a, 2), _traced_scaled(b, 1)
        sums, ones, doubtful = _traced_sums(scaled_a, scaled_b)
        result = ones.log() + (sums.log() + peak_a + peak_b)
        if not all_examples(doubtful).any():
            return result
        result = result.masked_fill(doubtful, self.zero)
        for at, terms in _terms(a, b, in_any_example(doubtful & _has_terms(a, b)).nonzero()):
            result = result.index_put(at, self.sum(terms, 1))
        return result

    def product_gradients(self, a: Tensor, b: Tensor, memo: Any, grad: Tensor, needs: Sequence[bool]) -> Gradients:
        if a.shape[2] == 1:
            if memo is not None:
                grad = grad.masked_fill(memo.dead_a | memo.dead_b, 0)
            return _sum_to(grad, 2) if needs[0] else None, _sum_to(grad, 1) if needs[1] else None
        if torch.is_grad_enabled() or is_transformed(grad):
            return self._traced_gradients(a, b, grad, needs)
        if isinstance(memo, _Wide):
            if is_finite(grad):
                return _wide_gradients(a, b, memo.negated, grad, needs)
        elif is_finite(ratio := torch.div(grad, memo.sums, out=room_for(grad.shape, grad))):
            grad_a = product_like(a, ratio, memo.b.mT).mul_(memo.a) if needs[0] else None
            grad_b = product_like(b, memo.a.mT, ratio).mul_(memo.b) if needs[1] else None
            return self._add_term_gradients(a, b, grad, memo.redone, (grad_a, grad_b))
        return self._add_term_gradients(a, b, grad, grad.nonzero(), _no_gradients(a, b, grad, needs))

    def _traced_gradients(self, a: Tensor, b: Tensor, grad: Tensor, needs: Sequence[bool]) -> Gradients:
        """The gradients in differentiable operations."""
        (scaled_a, _), (scaled_b, _) = _traced_scaled(a, 2), _traced_scaled(b, 1)
        sums, ones, doubtful = _traced_sums(scaled_a, scaled_b)
        ratio = grad.masked_fill(doubtful, 0) / ones / sums
        if not is_finite(ratio):
            return self._add_term_gradients(a, b, grad, _has_terms(a, b).nonzero(), _no_gradients(a, b, grad, needs))
        grad_a = _REAL.matmul(ratio, scaled_b.mT) * scaled_a if needs[0] else None
        grad_b = _REAL.matmul(scaled_a.mT, ratio) * scaled_b if needs[1] else None
        redone = (doubtful & _has_terms(a, b)).nonzero() if doubtful.any() else None
        return self._add_term_gradients(a, b, grad, redone, (grad_a, grad_b))

    def _add_term_gradients(
        self, a: Tensor, b: Tensor, grad: Tensor, entries: Tensor | None, totals: Gradients
    ) -> Gradients:
        """Add to `totals`, in place, the gradients that come from some entries of a product."""
        grad_a, grad_b = totals
        for (batch, row, column), terms in _terms(a, b, entries):
            total = self.sum(terms, 1).unsqueeze(1)
            shares = self.part_gradient(terms, total, grad[batch, row, column].unsqueeze(1))
            if grad_a is not None:
                grad_a.index_put_((batch, row), shares, accumulate=True)
            if grad_b is not None:
                grad_b.mT.index_put_((batch, column), shares, accumulate=True)
        return totals

    def part_gradient(self, part: Tensor, total: Tensor, grad: Tensor) -> Tensor:
        result = (part - total).exp() * grad
        if not has_nan(result):
            return result
        # The infinite terms of a sum take its gradient. An infinite one, as in a divergent cycle, reaches them all.
        reached = part.isposinf() | (grad.isinf() & part.isfinite())
        return _REAL.mul(torch.where(total.isinf(), reached, _relative(part, total).exp()), grad)


def _least_safe_sum(a: Tensor) -> float:
    """Terms that underflow are each below `tiny`, so they cannot matter to a scaled sum above this."""
    info = torch.finfo(a.dtype)
    return a.shape[2] * info.tiny / info.eps


def _has_infinity(x: Tensor) -> bool:
    return bool(all_examples(x).isposinf().any())


def _worth_compiling(a: Tensor, b: Tensor, doubtful: int) -> bool:
    """Whether to redo a whole product in the compiled kernel, rather than some entries in torch."""
    terms = doubtful * a.shape[2]
    many = terms >= max(thresholds.COMPILED_LOG_TERMS, a.numel() * b.shape[2] // thresholds.COMPILED_LOG_SHARE)
    wide = min(a.shape[2], b.shape[2]) >= thresholds.COMPILED_LOG_WIDTH
    return many and wide and has_kernel(a, b) and bool(a.amax() + b.amax() < math.inf)


def _wide_product(a: Tensor, b: Tensor) -> tuple[Tensor, _Wide]:
    from ..kernels.products import max_plus, sum_of_exponentials

    peak = call_kernel(max_plus, a, b)
    result = call_kernel(sum_of_exponentials, torch.ones_like(a), a, b, (-peak).nan_to_num_(posinf=0)).log_().add_(peak)
    return result, _Wide((-result).masked_fill_(result == -math.inf, -math.inf))


def _wide_gradients(a: Tensor, b: Tensor, negated: Tensor, grad: Tensor, needs: Sequence[bool]) -> Gradients:
    from ..kernels.products import sum_of_exponentials

    return (
        call_kernel(sum_of_exponentials, grad, negated, b.mT, a) if needs[0] else None,
        call_kernel(sum_of_exponentials, grad.mT, negated.mT, a, b.mT).mT if needs[1] else None,
    )


def _no_gradients(a: Tensor, b: Tensor, grad: Tensor, needs: Sequence[bool]) -> Gradients:
    return grad.new_zeros(a.shape) if needs[0] else None, grad.new_zeros(b.shape) if needs[1] else None


def _relative(x: Tensor, peak: Tensor) -> Tensor:
    """x − peak; a constant 0 under an infinite peak, which then decides the result alone."""
    if is_finite(peak):
        return x - peak
    return torch.where(peak.isinf(), 0, x - peak)


def _scaled(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    peak = x.amax(dim, keepdim=True)
    return torch.sub(x, peak, out=room_for(x.shape, x) if x.is_contiguous() else None).exp_(), peak


def _traced_scaled(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """As `_scaled`, but differentiable, and finite: a line whose peak is not finite becomes zeros."""
    peak = x.detach().amax(dim, keepdim=True)
    return (x - peak if is_finite(peak) else torch.where(peak.isfinite(), x - peak, -math.inf)).exp(), peak


def _traced_sums(scaled_a: Tensor, scaled_b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The scaled product, as constants times differentiable factors that equal 1; and where it is too small to use.

    The n-th derivative of log(s) holds 1 / sⁿ, which overflows long before s underflows. With the constant
    divided out first, every order holds 1 / s just once. The square root leaves room for large gradients besides.
    """
    sums = _REAL.matmul(scaled_a, scaled_b)
    doubtful = sums < max(_least_safe_sum(scaled_a), math.sqrt(torch.finfo(sums.dtype).tiny))
    sums = sums.masked_fill(doubtful, 1)
    return sums.detach(), sums / sums.detach(), doubtful


def _has_terms(a: Tensor, b: Tensor) -> Tensor:
    """Which entries of a product have a term other than zero."""
    return _REAL.matmul((a != -math.inf).float(), (b != -math.inf).float()) > 0


def _sum_to(grad: Tensor, dim: int) -> Tensor:
    return grad if grad.shape[dim] == 1 else grad.sum(dim, keepdim=True)


def _terms(a: Tensor, b: Tensor, entries: Tensor | None) -> Iterator[tuple[tuple[Tensor, ...], Tensor]]:
    """The indices and the K terms of the given entries of a product, a block at a time."""
    if entries is not None and len(entries):
        columns = b.mT.contiguous()
        for block in entries.split(max(1, thresholds.LOG_TERMS_AT_ONCE // a.shape[2])):
            batch, row, column = block.unbind(1)
            yield (batch, row, column), add_logs(a[batch, row], columns[batch, column], -math.inf)

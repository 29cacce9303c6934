"""Ordinary sums and products, with 0 · ∞ = 0."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import thresholds
from ..errors import LimitError
from ..util import uncompiled
from ..util.transforms import all_examples, is_vectorized, join_examples, nested_tangents, saved_primals
from .allocation import room_for
from .base import Semiring, checked
from .builtin import BuiltinSemiring, Gradients, has_nan
from .watch import Watch


class RealSemiring(BuiltinSemiring):
    """(+, ×). Zero times infinity is zero, and integer operands give exact int64 results."""

    zero, one = 0, 1
    plus, times = np.add, np.multiply
    is_real = uses_sparse_kernels = True
    watch: Watch | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.uses_sparse_kernels = False  # they would pass by whatever the subclass overrides

    def watched_by(self, watch: Watch) -> Semiring:
        twin = copy.copy(self)
        twin.watch = watch
        return twin

    def see_product(self, a: Tensor, b: Tensor, result: Tensor) -> None:
        if self.watch is not None:
            self.watch.see_product(a, b, result)

    def working_dtype(self, dtypes: Sequence[torch.dtype]) -> torch.dtype:
        dtype = Semiring.working_dtype(self, dtypes)
        return dtype if dtype.is_floating_point or dtype.is_complex else torch.int64

    def from_real(self, weights: Tensor) -> Tensor:
        return weights

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return x + y

    def add_(self, x: Tensor, y: Tensor) -> Tensor:
        return x.add_(y)

    def mul(self, x: Tensor, y: Tensor) -> Tensor:
        result = x * y
        if has_nan(result):
            x, y = (operand.to(result.dtype).expand_as(result).reshape(-1, 1, 1) for operand in (x, y))
            return self.matmul(x, y).view_as(result)
        return result

    def sub(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.where(x == y, 0, x - y)

    def star(self, x: Tensor) -> Tensor:
        return torch.where(x >= 1, math.inf, 1 / (1 - x.masked_fill(x >= 1, 0)))

    def sum(self, x: Tensor, dim: int) -> Tensor:
        if x.dtype == torch.int64 and _largest(x) * x.shape[dim] >= 2**63:
            _check_range(x.double().sum(dim))
        return x.sum(dim)

    def scatter(self, values: Tensor, rows: Tensor, count: int) -> Tensor:
        if values.dtype == torch.int64 and _largest(values) * len(rows) >= 2**63:
            _check_range(self.scatter(values.double(), rows, count))
        sums = values.new_zeros((count, *values.shape[1:]))
        # On single numbers, scatter_add_ takes half the time.
        return (sums.scatter_add_ if values.dim() == 1 else sums.index_add_)(0, rows, values)

    def product(self, a: Tensor, b: Tensor) -> tuple[Tensor, None]:
        if a.dtype == torch.int64:
            return _integer_product(a, b), None
        self.see_product(a, b, result := plain_product(a, b))
        if result.numel() <= thresholds.SMALL_RESULT and result.equal(result):  # so it holds no NaN
            return result, None
        large = result.numel() > max(thresholds.LARGE_RESULT, thresholds.RESULT_PER_OPERAND * (a.numel() + b.numel()))
        if large and math.isfinite(abs(a.sum() + b.sum())):
            return result, None
        return (_repaired_product(a, b) if has_nan(result) and not a.is_complex() else result), None

    def transformed_product(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.bmm(a, b) if is_vectorized(a) or is_vectorized(b) else _TransformedProduct.apply(self, a, b)

    def product_gradients(self, a: Tensor, b: Tensor, memo: Any, grad: Tensor, needs: Sequence[bool]) -> Gradients:
        return (
            product_like(a, grad, b.mH, self.matmul) if needs[0] else None,
            product_like(b, a.mH, grad, self.matmul) if needs[1] else None,
        )

    def part_gradient(self, part: Tensor, total: Tensor, grad: Tensor) -> Tensor:
        return grad


_REAL = RealSemiring()


def or_real(semiring: Any) -> Semiring:
    """What a caller gave as `semiring`, which by default is the real one."""
    return checked(semiring) or _REAL


class _TransformedProduct(torch.autograd.Function):
    """Each derivative of a product is a product, so 0 · ∞ = 0 holds in all of them, and autocast reaches none."""

    @staticmethod
    def forward(semiring: RealSemiring, a: Tensor, b: Tensor) -> Tensor:
        return semiring.product(a, b)[0].detach()  # a view that was made here could not be changed in place

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.semiring, *operands = inputs
        ctx.save_for_backward(*operands)
        ctx.save_for_forward(*operands)
        ctx.set_materialize_grads(False)

    @staticmethod
    @uncompiled
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if grads[0] is None:
            return None, None, None
        return None, *ctx.semiring.product_gradients(*ctx.saved_tensors, None, grads[0], ctx.needs_input_grad[1:])

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
        with nested_tangents():
            a, b = saved_primals(ctx)
            pairs = (tangents[1], b), (a, tangents[2])
            return reduce(torch.add, [ctx.semiring.matmul(x, y) for x, y in pairs if x is not None and y is not None])

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], *arguments: Any) -> tuple[Tensor, int]:
        (semiring, a, b), (_, dim_a, dim_b), count = arguments, in_dims, info.batch_size
        # An operand that all examples share is not copied: they become more rows or columns of the other.
        if dim_b is None:
            rows = a.movedim(dim_a, 1)
            return semiring.matmul(rows.flatten(1, 2), b).unflatten(1, rows.shape[1:3]), 1
        if dim_a is None:
            columns = b.movedim(dim_b, 2)
            return semiring.matmul(a, columns.flatten(2)).unflatten(2, columns.shape[2:]), 2
        return semiring.matmul(*join_examples(count, in_dims[1:], (a, b))).unflatten(0, (count, -1)), 0


def plain_product(a: Tensor, b: Tensor) -> Tensor:
    """`torch.bmm` outside autograd, but for the shapes on which that is slow."""
    (batch, rows, depth), columns = a.shape, b.shape[2]
    if columns == 1 < depth and a.stride(1) == 1 < a.stride(2):
        return plain_product(b.mT, a.mT).mT
    return (torch.mul if depth == 1 else torch.bmm)(a, b, out=room_for((batch, rows, columns), a))


def product_like(model: Tensor, a: Tensor, b: Tensor, multiply: Any = plain_product) -> Tensor:
    """a·b, laid out in memory as `model` is, so that a gradient need not be transposed later."""
    return multiply(b.mT, a.mT).mT if model.stride(1) < model.stride(2) else multiply(a, b)


def _repaired_product(a: Tensor, b: Tensor) -> Tensor:
    """The product of the finite parts, plus the infinities that meet something other than zero."""

    def meets(*pairs: tuple[Tensor, Tensor]) -> Tensor:
        return torch.stack([plain_product(x.float(), y.float()) > 0 for x, y in pairs]).any(0)

    result = plain_product(a.masked_fill(a.isinf(), 0), b.masked_fill(b.isinf(), 0))
    for sign, signed in (1, b), (-1, -b):
        reached = meets(
            (a.isposinf(), signed > 0), (a.isneginf(), signed < 0),
            (a > 0, signed.isposinf()), (a < 0, signed.isneginf()),
        )  # fmt: skip
        result = torch.where(reached, result + sign * math.inf, result)
    return result


def _integer_product(a: Tensor, b: Tensor) -> Tensor:
    bound = _largest(a) * _largest(b) * a.shape[2]
    if bound < 2**53 and a.shape[2] > 1:
        return plain_product(a.double(), b.double()).long()
    if bound >= 2**63:
        _check_range(plain_product(a.double(), b.double()))
    return plain_product(a.cpu(), b.cpu()).to(a.device) if a.shape[2] > 1 else a * b


def _largest(x: Tensor) -> int:
    x = all_examples(x)
    return max(-int(x.min()), int(x.max())) if x.numel() else 0


def _check_range(estimate: Tensor) -> None:
    """Arithmetic that wraps round is still exact if the final result fits."""
    if (size := float(all_examples(estimate).abs().max())) >= 2**63 * (1 - 1e-9):
        raise LimitError(f"an integer result of about {size:.3g} does not fit in int64; use float64 operands")

"""Semirings with kernels and derivatives of our own."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..util import uncompiled, without_autocast
from ..util.modes import autocast_is_on
from ..util.transforms import in_func_transform, is_transformed, outside_transforms, total_of
from .base import Semiring

Array = NDArray[Any]
Gradients = tuple[Tensor | None, Tensor | None]


class BuiltinSemiring(Semiring):
    """A semiring that can run, and differentiate, without autograd's help."""

    #: The two operations for NumPy, whose calls cost a fraction of torch's on short vectors.
    plus: np.ufunc
    times: np.ufunc
    #: Whether a sum is always one of its terms.
    selective = False
    #: Whether an element is `sign` times the logarithm of a weight, so that a product adds.
    logarithmic = False
    #: +1 if a larger element is a greater weight, and −1 if it is a greater cost.
    sign = 1
    handles_zeros = True

    @abstractmethod
    def product(self, a: Tensor, b: Tensor) -> tuple[Tensor, Any]:
        """`matmul` of plain tensors outside autograd, and a memo for `product_gradients`.

        The memo is None, or a named tuple of tensors and Nones, so that autograd can save and free it.
        """

    @abstractmethod
    def transformed_product(self, a: Tensor, b: Tensor) -> Tensor:
        """`matmul` under `torch.func` or forward mode, with derivatives of every order."""

    @abstractmethod
    def product_gradients(self, a: Tensor, b: Tensor, memo: Any, grad: Tensor, needs: Sequence[bool]) -> Gradients:
        """The gradients of a product's operands. Differentiable if autograd is on, and `grad` may be transformed."""

    @abstractmethod
    def part_gradient(self, part: Tensor, total: Tensor, grad: Tensor) -> Tensor:
        """The gradient of one term of a sum, given that of the sum."""

    @abstractmethod
    def from_real(self, weights: Tensor) -> Tensor:
        """Plain, non-negative weights as elements of this semiring."""

    def to_logs(self, x: Tensor) -> Tensor:
        """The logarithms of the weights that some floats stand for. The gradient at a weight of 0 is 0."""
        if self.logarithmic:
            return x if self.sign > 0 else -x
        zero = x == 0
        return x.masked_fill(zero, 1).log().masked_fill(zero, -math.inf)

    def term_shares(self, terms: Array, totals: Array, sums: Array) -> Array:
        """The derivative of a sum by each of its terms. Term k belongs to the sum `sums[k]`, which is `totals[k]`.

        The terms of one sum are neighbours. Of those that tie for best, the first gets the whole derivative.
        """
        parts = torch.from_numpy(terms)
        shares = self.part_gradient(parts, torch.from_numpy(totals), torch.ones_like(parts)).numpy()
        if self.selective:
            winners = np.flatnonzero(shares)
            shares[winners[1:][sums[winners[1:]] == sums[winners[:-1]]]] = 0
        return shares

    def kept_operands(self, a: Tensor, b: Tensor, memo: Any) -> tuple[Tensor, Tensor]:
        """What autograd must keep alive of a product's operands for `product_gradients`."""
        return a, b

    def balanced(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """Operands with the same product and gradients, better suited to terms of very different scales."""
        return a, b

    def from_int(self, n: int | Tensor) -> Tensor:
        counts = torch.as_tensor(n, dtype=torch.float64, device=n.device if isinstance(n, Tensor) else "cpu")
        return self.from_real(counts.clamp(max=1) if self.selective else counts).to(self.device, self.dtype)

    def working_dtype(self, dtypes: Sequence[torch.dtype]) -> torch.dtype:
        dtype = super().working_dtype(dtypes)
        if dtype.is_floating_point:
            return dtype
        return torch.float64 if dtype in (torch.int32, torch.int64) else torch.get_default_dtype()

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        if autocast_is_on():  # as a decorator, this would slow down small products
            return without_autocast(BuiltinSemiring.matmul)(self, a, b)
        if is_transformed(a, b):
            return self.transformed_product(a, b)
        if in_func_transform():  # which does not concern these operands
            with outside_transforms():
                return BuiltinSemiring.matmul(self, a, b)
        if (a.requires_grad or b.requires_grad) and torch.is_grad_enabled():
            return _Matmul.apply(self, a, b)
        return self.product(a, b)[0]


def is_native(semiring: Semiring) -> TypeGuard[BuiltinSemiring]:
    """Whether a semiring brings its own kernels and derivatives. Any other runs under autograd."""
    return isinstance(semiring, BuiltinSemiring)


class _Matmul(torch.autograd.Function):
    """For reverse mode alone. A `setup_context`, which `torch.func` needs, would double the time of a small product."""

    @staticmethod
    def forward(ctx: Any, semiring: BuiltinSemiring, a: Tensor, b: Tensor) -> Tensor:
        result, memo = semiring.product(a, b)
        ctx.semiring, ctx.memo_type = semiring, type(memo)
        ctx.save_for_backward(*semiring.kept_operands(a, b, memo), *memo or ())
        return result.detach()  # a view that was made here could not be changed in place

    @staticmethod
    @uncompiled
    @without_autocast
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        a, b, *fields = ctx.saved_tensors
        return None, *ctx.semiring.product_gradients(a, b, ctx.memo_type(*fields), grads[0], ctx.needs_input_grad[1:])


def has_nan(x: Tensor) -> bool:
    """A quick test that may also say yes when +∞ and −∞ both occur."""
    total = total_of(x)
    return total != total


def is_finite(x: Tensor) -> bool:
    """A quick test that may also say no when the elements' sum overflows."""
    return math.isfinite(total_of(x))


def add_logs(x: Tensor, y: Tensor, zero: float) -> Tensor:
    """x + y, in which the infinity that stands for zero wins over the other one."""
    total = x + y
    return total.masked_fill(x.isinf() & y.isinf() & (x != y), zero) if has_nan(total) else total


@uncompiled
def call_kernel(kernel: Callable[..., Any], *operands: Tensor) -> Any:
    """A kernel's result or results, in storage of torch's own, which unlike NumPy's can be resized."""
    found = kernel(*(x.detach().contiguous().numpy() for x in operands))
    return [torch.from_numpy(x).clone() for x in found] if isinstance(found, tuple) else torch.from_numpy(found).clone()


def has_kernel(a: Tensor, b: Tensor) -> bool:
    """Whether the compiled kernels can take these operands."""
    # They pass over NaN terms, which is right for ∞ − ∞ but not for a NaN operand.
    if a.device.type != "cpu" or a.dtype not in (torch.float32, torch.float64):
        return False
    return not (math.isnan(a.detach().amax()) or math.isnan(b.detach().amax()))

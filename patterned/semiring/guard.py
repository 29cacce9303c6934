"""Keeping the zero of a user's semiring out of its operations while they are differentiated.

A formula such as `logaddexp` has no slope where both terms are −∞, and one NaN spoils every gradient before it. The
semiring's laws say what those results are, so the formula need not be asked.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from ..util.transforms import all_examples, needs_gradient, outside_transforms

Operation = Callable[..., Tensor]


def guarded_add(add: Operation) -> Operation:
    @wraps(add)
    def call(semiring: Any, x: Tensor, y: Tensor) -> Tensor:
        total, zero = add(semiring, x, y), semiring.zero
        if not (_meets_zero(total, zero, x, y) and (math.isinf(zero) or is_singular(semiring, add, total))):
            return total
        neither = zero if math.isinf(zero) else x + y - zero
        known = torch.where(x == zero, torch.where(y == zero, neither, y), x)
        return _beside_zeros(semiring, add, x, y, known)

    return call


def guarded_mul(mul: Operation) -> Operation:
    @wraps(mul)
    def call(semiring: Any, x: Tensor, y: Tensor) -> Tensor:
        product, zero = mul(semiring, x, y), semiring.zero
        return (
            _beside_zeros(semiring, mul, x, y, zero)
            if math.isinf(zero) and _meets_zero(product, zero, x, y)
            else product
        )

    return call


def guarded_sum(own: Operation, by_adding: Operation) -> Operation:
    @wraps(own)
    def call(semiring: Any, x: Tensor, dim: int) -> Tensor:
        total = own(semiring, x, dim)
        return by_adding(semiring, x, dim) if _meets_zero(total, semiring.zero, x) else total

    return call


def _meets_zero(result: Tensor, zero: float, *operands: Tensor) -> bool:
    return needs_gradient(result) and any((all_examples(x) == zero).any() for x in operands)


def _beside_zeros(semiring: Any, operation: Operation, x: Tensor, y: Tensor, known: Tensor | float) -> Tensor:
    """The operation where neither operand is zero, and `known` elsewhere."""
    has_zero = (x == semiring.zero) | (y == semiring.zero)
    stand_in = semiring.one if math.isfinite(semiring.one) else 1.0
    return torch.where(has_zero, known, operation(semiring, *(torch.where(has_zero, stand_in, z) for z in (x, y))))


def is_singular(semiring: Any, add: Operation, like: Tensor) -> bool:
    """Whether the sum of two finite zeros has no slope, as a p-norm has none."""
    with outside_transforms(), torch.inference_mode(False), torch.enable_grad():
        zeros = torch.full((1,), semiring.zero, dtype=like.dtype, device=like.device, requires_grad=True)
        return not torch.autograd.grad(add(semiring, zeros, zeros).sum(), zeros)[0].isfinite().all()

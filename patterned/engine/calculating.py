"""A `Calculation` on tensors. Its derivatives, of any order, are calculations too."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from ..calculation import ZERO, Calculation, applied, operand, saturating_product

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "min": torch.minimum,
    "max": torch.maximum,
    "times": lambda a, b: torch.where((a == 0) | (b == 0), 0, a * b),
    "if_less": lambda a, b, then, otherwise: torch.where(a < b, then, otherwise),
    "if_equal": lambda a, b, then, otherwise: torch.where(a == b, then, otherwise),
}


def calculate(calculation: Calculation, *operands: Tensor) -> Tensor:
    """There is at least one operand, and all have the shape and the dtype of the result."""
    return _Calculated.apply(lambda: calculation, *operands)  # `torch.func` would take a tuple apart


def multiply(a: Tensor, b: Tensor, saturation: float | None) -> Tensor:
    """A real product, in which 0 · ∞ is 0. So it is in its derivatives, and they saturate as it does."""
    return _Product.apply(saturation or math.inf, a, b)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, saturation: float, a: Tensor, b: Tensor) -> Tensor:
        ctx.saturation = saturation
        ctx.save_for_backward(a, b)
        return _FUNCTIONS["times"](a, b) if saturation == math.inf else calculate(saturating_product(saturation), a, b)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(multiply(grads[0], other, ctx.saturation) for other in reversed(ctx.saved_tensors))


def _chained(calculation: Calculation, number: int, vector: Tensor, operands: Sequence[Tensor]) -> Tensor:
    if (slope := calculation.slope(number)) == ZERO:
        return torch.zeros_like(vector)
    return calculate(applied("times", operand(len(operands)), slope), *operands, vector)


class _Calculated(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(calculation: Callable[[], Calculation], *operands: Tensor) -> Tensor:
        def evaluate(node: Calculation, parts: Sequence[Tensor]) -> Tensor:
            if node.operator == "operand":
                return operands[int(node.number)]
            if node.operator == "constant":
                return torch.full((), node.number, dtype=operands[0].dtype, device=operands[0].device)
            return (_FUNCTIONS.get(node.operator) or getattr(torch, node.operator))(*parts)

        return calculation().evaluated(evaluate).expand_as(operands[0]).clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        ctx.calculation = inputs[0]()
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        operands, needs = ctx.saved_tensors, enumerate(ctx.needs_input_grad[1:])
        return None, *(
            _chained(ctx.calculation, n, grads[0], operands) if is_needed else None for n, is_needed in needs
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return reduce(
            torch.add, (_chained(ctx.calculation, n, x, ctx.saved_tensors) for n, x in enumerate(tangents[1:]))
        )

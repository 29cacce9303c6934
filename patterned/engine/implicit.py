"""The derivatives of a solution of x = F(x), in a form that autograd can follow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import tolerances
from ..solve import Iterated, Options, Solution, iterate_plainly
from .jacobians import jacobian_vector, leaf, vector_jacobian
from .stage import Run

#: (I − J)⁻¹ times a vector, or with True its transpose. J is the Jacobian of F at the solution.
Propagation = Callable[[Tensor, bool], Tensor]


def traced_solution(apply: Callable[[Tensor], Tensor], zeros: Tensor, solution: Solution, order: int) -> Tensor:
    """One that a solver has found, with derivatives up to some order."""

    def propagate(vector: Tensor, transposed: bool) -> Tensor:
        with np.errstate(all="ignore"):
            return torch.from_numpy(solution.propagate(vector.numpy(), transposed))

    if not solution.system.semiring.selective:
        return with_derivatives(torch.from_numpy(solution.outcome.x), apply, propagate, order)
    x = zeros
    for improved, _ in solution.outcome.rounds:
        x = x.index_put((torch.from_numpy(improved),), apply(x)[improved])
    return x


def iterated_solution(
    apply: Callable[[Tensor], Tensor], zeros: Tensor, name: Callable[[int], str], run: Run
) -> tuple[Tensor, Iterated]:
    """That in a user's semiring."""
    x, iterated = iterate_plainly(apply, zeros, name, run.options)
    one = torch.full((), run.semiring.one, dtype=run.dtype, device="cpu")
    # A derivative can settle long after the value, as where a weight is 0. That of a choice never does.
    if apply(x).requires_grad and run.semiring.add(one, one) != one:
        x = with_derivatives(x, apply, _by_series(apply, x, run.options), run.order)
    return x, iterated


def with_derivatives(x: Tensor, apply: Callable[[Tensor], Tensor], propagate: Propagation, order: int) -> Tensor:
    """The same solution. Each step of the chord method from there makes one more order of derivative exact."""
    for _ in range(order):
        x = x + _Propagate.apply(propagate, False, _WithoutValue.apply(apply(x)) - _WithoutValue.apply(x))
    return x


def _by_series(apply: Callable[[Tensor], Tensor], x: Tensor, options: Options) -> Propagation:
    """Σ Jᵏ, for a semiring that we know only by its operations."""
    image = apply(point := leaf(x))
    options = replace(options, tol=options.tol or tolerances.EPSILON)

    def propagate(vector: Tensor, transposed: bool) -> Tensor:
        def step(total: Tensor) -> Tensor:
            with torch.enable_grad():
                (more,) = (
                    vector_jacobian([image], [total], [point])
                    if transposed
                    else jacobian_vector([image], [point], [total])
                )
            return vector if more is None else vector + more

        total, iterated = iterate_plainly(step, vector, lambda _: "a derivative", options)
        if iterated.calls_for_warning:
            iterated.report().warn(options)
        return total

    return propagate


class _WithoutValue(torch.autograd.Function):
    """Zero with the derivatives of x, even where x is infinite."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return torch.zeros_like(x)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        return grads[0]


class _Propagate(torch.autograd.Function):
    """A propagation as a constant linear map."""

    @staticmethod
    def forward(ctx: Any, propagate: Propagation, transposed: bool, vector: Tensor) -> Tensor:
        ctx.propagate, ctx.transposed = propagate, transposed
        return propagate(vector.detach(), transposed).clone() if vector.any() else torch.zeros_like(vector)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, _Propagate.apply(ctx.propagate, not ctx.transposed, grads[0])

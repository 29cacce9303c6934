"""A program as an autograd function, from its inputs' storage to its targets'."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from operator import not_
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..engine import Tensors, vector_jacobian
from ..semiring import is_native

if TYPE_CHECKING:
    from .evaluation import Evaluation

MaybeTensors = Sequence[Tensor | None]


class _Computed(NamedTuple):
    """What a forward pass leaves for the backward pass. It holds no input, since autograd must watch over those."""

    evaluation: Evaluation
    #: The results of the stages.
    results: dict[Any, Tensor]
    memos: Sequence[Any]
    needs: Sequence[bool]

    def gradients(self, seeds: MaybeTensors, storage: Sequence[Tensor]) -> list[Tensor | None]:
        """Each input's gradient, on that input's own pattern."""
        evaluation, names = self.evaluation, self.evaluation.names
        if is_native(evaluation.settings.semiring):
            tensors = evaluation.named(storage)
            tensors.update(self.results)
            gradients = Tensors()
            gradients.accumulate((name, x) for name, x in zip(evaluation.targets, seeds, strict=True) if x is not None)
            gradients.unwanted = frozenset(compress(names, map(not_, self.needs)))
            evaluation.program.backward(tensors, gradients, evaluation.settings, self.memos)
            found: MaybeTensors = list(map(gradients.get, names))
        else:
            found = self.traced_gradients(seeds, list(map(_leaf, storage)), create_graph=False)
        return [
            None if not needed else torch.zeros_like(x) if gradient is None else gradient
            for needed, x, gradient in zip(self.needs, storage, found, strict=True)
        ]

    def traced_gradients(self, seeds: MaybeTensors, leaves: Sequence[Tensor], create_graph: bool) -> MaybeTensors:
        """The same by autograd, from a second run that reuses this one's solutions."""
        evaluation, tensors = self.evaluation, self.evaluation.named(leaves)
        with torch.enable_grad():
            memos = self.memos if is_native(evaluation.settings.semiring) else None
            evaluation.program.trace(tensors, evaluation.settings, memos)
            return vector_jacobian(evaluation.outputs(tensors), seeds, leaves, create_graph)


class Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Evaluation, *storage: Tensor) -> tuple[Tensor, ...]:
        tensors, memos = call.compute(storage, traced=not is_native(call.settings.semiring))
        results = {name: tensors[name] for stage in call.program.stages for name in stage.patterns}
        ctx.computed = _Computed(call, results, memos, ctx.needs_input_grad[1:])
        ctx.save_for_backward(*storage)
        ctx.set_materialize_grads(False)
        return tuple(call.outputs(tensors))

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            return None, *_Gradient.apply(ctx.computed, *seeds, *ctx.saved_tensors)
        return None, *ctx.computed.gradients(seeds, ctx.saved_tensors)


class _Gradient(torch.autograd.Function):
    """The backward pass as a function of the seeds and the weights."""

    @staticmethod
    def forward(ctx: Any, computed: _Computed, *tensors: Any) -> tuple[Tensor | None, ...]:
        ctx.computed, count = computed, len(computed.evaluation.targets)
        ctx.save_for_backward(*tensors)
        return tuple(x if x is None else x.clone() for x in computed.gradients(tensors[:count], tensors[count:]))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *directions: Tensor | None) -> tuple[Tensor | None, ...]:
        leaves: list[Any] = [x if x is None else _leaf(x) for x in ctx.saved_tensors]
        count = len(ctx.computed.evaluation.targets)
        first = ctx.computed.traced_gradients(leaves[:count], leaves[count:], create_graph=True)
        with torch.enable_grad():
            return None, *vector_jacobian(first, directions, leaves)


def _leaf(x: Tensor) -> Tensor:
    return x.detach().requires_grad_(x.is_floating_point())

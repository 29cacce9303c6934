"""A call as a node of torch's graph, in reverse and forward mode and under `torch.func`.

Every derivative of a call is F⁽ᵏ⁾[v₁, …, vₖ], or the gradient of s · F⁽ᵏ⁾[v₁, …, vₖ]. Both are linear in the seeds s
and in each direction v, so their own derivatives are of those two kinds again, and one function serves all orders.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..engine import Tensors
from ..util import uncompiled
from ..util.transforms import (
    for_each_vector,
    in_any_transform,
    in_func_transform,
    is_awaited,
    is_vectorized,
    nested_tangents,
    one_by_one,
)
from .call import Call, ForwardPass, Vector
from .tickets import redeem, ticket_for


class Point(NamedTuple):
    """A call that has been solved for some inputs."""

    call: Call
    ticket: Tensor
    storage: Sequence[Tensor]

    def derivative(self, seeds: Vector | None, directions: Sequence[Vector], wanted: Sequence[int]) -> Vector:
        """`Call.derivative`, linked to the inputs, the seeds and the directions."""
        if not wanted or (seeds is not None and not seeds) or not all(directions):
            return {}
        vectors = [*directions] if seeds is None else [seeds, *directions]
        tensors = [x for vector in vectors for x in vector.values()]
        if not (torch.is_grad_enabled() or in_any_transform() or any(map(is_vectorized, tensors))):
            return dict(zip(wanted, self.compute(seeds, directions, wanted), strict=True))
        question = _Question(self.call, seeds is not None, list(map(list, vectors)), wanted)
        return dict(zip(wanted, self._ask(question, tensors), strict=True))

    def legendre(self, inputs: Vector) -> Tensor:
        """F′[x] − F for the first target, given x with finite values. Its derivative is just F″[x], with no F′."""
        return self._ask(_Question(self.call, False, [list(inputs)], [0], is_legendre=True), list(inputs.values()))[0]

    def compute(self, seeds: Vector | None, directions: Sequence[Vector], wanted: Sequence[int]) -> list[Tensor]:
        return self.call.derivative(self.solved(), self.storage, seeds, directions, wanted)

    def solved(self) -> ForwardPass:
        return redeem(self.ticket) or self.call.solve(self.storage)

    def constants(self) -> list[Tensor]:
        """The targets' storage, only to be read. It may be the pass's own."""
        if in_any_transform():
            return list(self.derivative(None, [], range(len(self.call.targets))).values())
        return list(map(self.solved().results.__getitem__, self.call.targets))

    def _ask(self, question: _Question, vectors: Sequence[Tensor]) -> Sequence[Tensor]:
        storage = [x.view_as(x) if x.requires_grad and x.is_leaf else x for x in self.storage]  # for `is_awaited`
        return for_each_vector(partial(_Derivative.apply, question, self.ticket, *storage), vectors)


def solve(request: Request, storage: Sequence[Tensor]) -> tuple[Point, list[Tensor]]:
    """The targets' storage, linked to the inputs."""
    node = _TransformableValue if in_func_transform() else Value
    ticket, *outputs = node.apply(request, *storage)
    return Point(request.call, ticket, storage), outputs


@dataclass(frozen=True)
class Request:
    """A call, and who sees each of its forward passes."""

    call: Call
    report: Callable[[ForwardPass], None]


class Value(torch.autograd.Function):
    """Gives a ticket, and then the targets."""

    @staticmethod
    def forward(ctx: Any, request: Request, *storage: Tensor) -> tuple[Tensor, ...]:
        outputs = _TransformableValue.forward(request, *storage)
        _TransformableValue.setup_context(ctx, (request, *storage), outputs)
        return outputs

    @staticmethod
    @uncompiled
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        ticket, *storage = ctx.saved_tensors
        wanted = list(compress(numbers := range(len(storage)), ctx.needs_input_grad[1:]))
        return None, *map(Point(ctx.call, ticket, storage).derivative(_vector(seeds[1:]), [], wanted).get, numbers)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        (ticket, *storage), wanted = ctx.saved_tensors, range(len(ctx.call.targets))
        found = Point(ctx.call, ticket, storage).derivative(None, [_vector(tangents[1:])], wanted)
        return None, *map(found.get, wanted)


class _TransformableValue(Value):
    """The same in the form that `torch.func` needs, which costs each call a look at the signature."""

    @staticmethod
    def forward(request: Request, *storage: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        request.report(solved := request.call.solve(storage))
        return ticket_for(solved), *request.call.outputs(solved)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        ctx.call = inputs[0].call
        _save(ctx, output[0], *inputs[1:])

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], *arguments: Any) -> Any:
        return one_by_one(_TransformableValue.apply, info.batch_size, in_dims, arguments), 0


@dataclass(frozen=True)
class _Question:
    """Which derivative is asked for. Its tensors are a ticket, the inputs, any seeds, and the directions."""

    call: Call
    has_seeds: bool
    #: The numbers that the seeds and each direction have tensors for.
    vectors: Sequence[Sequence[int]]
    wanted: Sequence[int]
    #: Whether the value is subtracted. Its derivative then cancels that by the direction, so neither is computed.
    is_legendre: bool = False

    def split(self, tensors: Sequence[Any]) -> tuple[Point, list[dict[int, Any]]]:
        rest = iter(tensors)
        point = Point(self.call, next(rest), list(islice(rest, len(self.call.names))))
        return point, [{number: next(rest) for number in numbers} for numbers in self.vectors]

    def parts(self, vectors: Sequence[Vector]) -> tuple[Vector | None, list[Vector]]:
        """The seeds and the directions."""
        return vectors[0] if self.has_seeds else None, list(vectors[self.has_seeds :])


class _Derivative(torch.autograd.Function):
    @staticmethod
    def forward(question: _Question, *tensors: Tensor) -> tuple[Tensor, ...]:
        point, vectors = question.split([x.detach() for x in tensors])
        found = point.compute(*question.parts(vectors), question.wanted)
        if question.is_legendre:
            return (found[0] - point.compute(None, [], question.wanted)[0].nan_to_num(0, 0, 0),)
        return tuple([x.clone() for x in found] if question.has_seeds else found)  # gradients may be views, or seeds

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        ctx.question = inputs[0]
        _save(ctx, *inputs[1:])

    @staticmethod
    @uncompiled
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        question: _Question = ctx.question
        point, vectors = question.split(ctx.saved_tensors)
        # The gradient by the weights is of a higher order than the others, and far dearer, yet `hvp` has no use for it.
        needs, vector_needs = question.split([is_awaited(node) for node, _ in ctx.next_functions])
        seeds, directions = question.parts(vectors)
        # The gradients fill the one place that was open. Each answer leaves another open.
        given = {question.wanted[place]: x for place, x in _vector(grads).items()}
        seeds, directions = (given, directions) if seeds is None else (seeds, [*directions, given])
        numbers = range(len(point.storage))
        found = list(map(point.derivative(seeds, directions, list(compress(numbers, needs.storage))).get, numbers))
        for place, own in enumerate(vector_needs, -question.has_seeds):
            wanted = [number for number, needed in own.items() if needed and not question.is_legendre]
            others = [x for other, x in enumerate(directions) if other != place]
            found += map(point.derivative(None if place < 0 else seeds, others, wanted).get, own)
        return None, None, *found

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        question: _Question = ctx.question
        (point, vectors), (moved, changes) = question.split(ctx.saved_tensors), question.split(tangents[1:])
        variants = [[*vectors, _vector(moved.storage)]]
        for place, change in enumerate([] if question.is_legendre else changes):
            variants.append(
                [*vectors[:place], {n: x for n, x in change.items() if x is not None}, *vectors[place + 1 :]]
            )
        terms, total = [point.derivative(*question.parts(own), question.wanted) for own in variants], Tensors()
        with nested_tangents():
            total.accumulate(chain(*(term.items() for term in terms)))
        return tuple(map(total.get, question.wanted))

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], *arguments: Any) -> Any:
        return one_by_one(_Derivative.apply, info.batch_size, in_dims, arguments), 0


def _save(ctx: Any, *tensors: Tensor) -> None:
    ctx.save_for_backward(*tensors)
    if in_any_transform():
        ctx.save_for_forward(*tensors)
    ctx.set_materialize_grads(False)


def _vector(tensors: Sequence[Tensor | None]) -> Vector:
    return {number: x for number, x in enumerate(tensors) if x is not None}

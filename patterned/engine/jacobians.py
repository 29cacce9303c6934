"""Products with Jacobians by autograd. Any tensor may be missing or outside the graph, and a missing result is zero."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

MaybeTensors = Sequence[Tensor | None]


def leaf(x: Tensor, is_wanted: bool = True) -> Tensor:
    """The same numbers, as the start of a graph of their own."""
    return (x.clone() if x.is_inference() else x.detach()).requires_grad_(is_wanted and x.is_floating_point())


def vector_jacobian(
    outputs: MaybeTensors, vectors: MaybeTensors, inputs: MaybeTensors, create_graph: bool = False
) -> list[Tensor | None]:
    pairs = [
        (x, v) for x, v in zip(outputs, vectors, strict=True) if x is not None and v is not None and x.requires_grad
    ]
    wanted = [x for x in inputs if x is not None and x.requires_grad]
    if not pairs or not wanted:
        return [None] * len(inputs)
    total = sum([(x * (v.clone() if v.is_inference() else v)).sum() for x, v in pairs], torch.zeros((), device="cpu"))
    found = iter(torch.autograd.grad(total, wanted, retain_graph=True, create_graph=create_graph, allow_unused=True))
    return [next(found) if x is not None and x.requires_grad else None for x in inputs]


def jacobian_vector(
    outputs: MaybeTensors, inputs: MaybeTensors, vectors: MaybeTensors, create_graph: bool = False
) -> list[Tensor | None]:
    """A gradient is linear in its seed, and its derivative by that seed is the Jacobian itself."""
    seeds = [None if x is None else leaf(torch.ones_like(x)) for x in outputs]
    moving = [None if v is None else x for x, v in zip(inputs, vectors, strict=True)]
    return vector_jacobian(vector_jacobian(outputs, seeds, moving, create_graph=True), vectors, seeds, create_graph)

"""Multiplying factors whose tables are data into those that they index, ahead of a plan that is blind to tables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch

from ..contract import Equation, contract
from ..pattern import Pattern, transfer
from ..semiring import RealSemiring
from .stage import Cost, Run
from .tensors import Tensors, TracedStage, refuse_bad_weights


class Derived(NamedTuple):
    """A factor that is an einsum of others."""

    operands: tuple[str, ...]
    equation: Equation


@dataclass(frozen=True)
class Observing(TracedStage):
    derived: Mapping[str, Derived]
    #: The patterns of the operands, with this call's tables.
    given: Mapping[str, Pattern]

    way = "dense"

    def __str__(self) -> str:
        return f"observed: {', '.join(self.derived)}"

    @cached_property
    def patterns(self) -> dict[str, Pattern]:  # type: ignore[override]
        """None has a run-time table."""
        found, nothing = {}, torch.zeros((), device="cpu")
        for name, (operands, equation) in self.derived.items():
            patterns = [self.given[operand] for operand in operands]
            _, own = contract(equation, patterns, [nothing.expand(x.physical_shape) for x in patterns], RealSemiring())
            found[name] = Pattern.dense(own.shape) if own.has_runtime_table else own
        return found

    @property
    def cost(self) -> Cost:
        return Cost(elements=sum(pattern.count for pattern in self.patterns.values()))

    def trace(self, values: Tensors, run: Run, memo: Any) -> None:
        for name, (operands, equation) in self.derived.items():
            storage = [values[operand].to(run.device, run.dtype) for operand in operands]
            patterns = [self.given[operand] for operand in operands]
            product, pattern = contract(equation, patterns, storage, run.multiplying)
            values[name] = transfer(product, pattern, self.patterns[name], run.semiring.zero)
            if product.numel():
                refuse_bad_weights(values, operands, product.detach().amin().item(), run)

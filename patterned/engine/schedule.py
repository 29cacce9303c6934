"""The listed way where every cell is one number: one kernel runs through all the cells, and their small cycles."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import brief
from ..kernels.sums import Cycles, Sums
from ..pattern import Pattern
from ..solve import Array, Solved
from .ordered import Ordered
from .picking import Picking
from .scalars import ScalarLayout
from .stage import Cost, Run
from .summing import Summing
from .tensors import Tensors, TensorStage, refuse_bad_weights

_CYCLES_SHOWN = 10
# What a large cycle keeps for each entry of its Jacobian, with an order of elimination, and what it holds in a run.
_ENTRY_BYTES, _ENTRY_ELEMENTS, _VECTORS = 40, 2, 16


@dataclass(frozen=True)
class Schedule(TensorStage):
    sums: Sums
    cycles: Cycles
    layout: ScalarLayout
    #: Makes a stage that computes the same in torch operations.
    traceable: Callable[[], TensorStage]

    way = "cells"

    def __str__(self) -> str:
        cost = self.cost
        lines = [f"{self.way}:", f"sweep: {cost.products} products in {cost.cells} cells"]
        for name, unknowns, linear, _ in cost.components[:_CYCLES_SHOWN]:
            lines.append(f"cycles: {unknowns} unknowns of {brief(name)}, {'linear' if linear else 'nonlinear'}")
        return "\n  ".join(lines + ["and more"] * (len(cost.components) > _CYCLES_SHOWN))

    def check(self) -> None:
        """Assert that each cell reads only inputs, earlier cells and its own cycle."""
        self.layout.check(self.sums)
        count, readers = len(self.layout.owners), self.sums.graph.numbers()
        bounds = np.arange(count)
        for start, stop in zip(self.cycles.starts, self.cycles.stops, strict=True):
            bounds[start:stop] = stop
        assert ((self.sums.factors < bounds[readers]) | (self.sums.factors >= count)).all()

    @cached_property
    def patterns(self) -> dict[str, Pattern]:  # type: ignore[override]
        return {name: output.pattern for name, output in self.layout.outputs.items()}

    @cached_property
    def cost(self) -> Cost:
        sums, components = self.sums, self.ordered.components
        entries, unknowns = sum(x.jacobian_entries for x in components), sum(x.unknowns for x in components)
        outputs = sum(output.cells.nbytes for output in self.layout.outputs.values())
        return Cost(
            operations=len(sums.factors),
            elements=2 * self.layout.size + _ENTRY_ELEMENTS * entries + _VECTORS * unknowns,
            nbytes=sum(x.nbytes for x in (*sums, *self.cycles, self.layout.owners)) + outputs + _ENTRY_BYTES * entries,
            cells=len(self.layout.owners),
            products=len(sums.starts) - 1,
            levels=1,
            longest_sum=int(np.diff(sums.terms).max(initial=0)),
            components=components,
        )

    def forward(self, values: Tensors, run: Run) -> Summing | Picking:
        scalars = self.load(values, run)
        memo = (Picking if run.native.selective else Summing).of(self.ordered, scalars, run)
        for name, (cells, pattern) in self.layout.outputs.items():
            result = torch.from_numpy(memo.read(cells).reshape(pattern.physical_shape))
            values[name] = result if run.device.type == "cpu" else result.to(run.device)
        return memo

    def backward(self, values: Tensors, gradients: Tensors, run: Run, memo: Summing | Picking) -> None:
        scalars, owner = self.seeded(gradients)
        memo.backward(scalars, run)
        self.hand_over(scalars, owner, values, gradients, run)

    def seeded(self, gradients: Tensors) -> tuple[Array, Tensor | None]:
        """A gradient for each cell, which for the results' is theirs, and the tensor that owns them if any does."""
        scalars, owner = self.layout.zeros()
        for name, (cells, _) in self.layout.outputs.items():
            if name in gradients:
                np.add.at(scalars, cells, gradients[name].to(torch.float64).numpy(force=True).ravel())
        return scalars, owner

    def hand_over(self, scalars: Array, owner: Tensor | None, values: Tensors, gradients: Tensors, run: Run) -> None:
        """Add the gradients of the inputs' cells to those of their tensors."""
        unwanted, found = gradients.unwanted.union(self.layout.constants), Tensors()
        for inputs in self.layout.inputs:
            if not unwanted.issuperset(inputs.labels):
                found.update(inputs.gradients(scalars, owner))
        gradients.take_in(found, self.layout.constants, values, run)

    def trace(self, values: Tensors, run: Run, memo: Any) -> Any:
        with torch.no_grad(), np.errstate(all="ignore"):
            solutions = self._by_levels.forward(Tensors(values), run)
        self.trace_through(self._by_levels, values, run, solutions)
        return memo

    def solved(self, memo: Summing | Picking | None) -> Iterable[Solved]:
        return memo.solved() if memo is not None and len(self.cycles.starts) else ()

    @cached_property
    def ordered(self) -> Ordered:
        return Ordered(self.sums, self.cycles, self.layout)

    @cached_property
    def _by_levels(self) -> TensorStage:
        return self.traceable()

    def load(self, tensors: Tensors, run: Run) -> Array:
        """A value for each cell, which for the inputs' is theirs."""
        layout, scalars = self.layout, np.empty(self.layout.size)
        known = tensors.with_constants(layout.constants, run)
        scalars[: layout.one], scalars[layout.one] = 0, run.semiring.one
        for inputs in layout.inputs:
            inputs.load(known, scalars)
        labels = (label for inputs in layout.inputs for label in inputs.labels)
        refuse_bad_weights(tensors, labels, float(np.minimum.reduce(scalars[layout.one :])), run)
        return scalars

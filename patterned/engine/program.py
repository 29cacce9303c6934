"""The compiler's output."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import thresholds
from ..errors import brief
from ..limits import format_bytes
from ..pattern import Pattern
from ..semiring import Semiring
from ..solve import Solved
from . import driver
from .observing import Observing
from .stage import Cost, Run
from .tensors import Duals, Tensors, TensorStage

_COMPONENTS_SHOWN = 10
# About what the name, the pattern and the place of one input take, in a program and in its key.
_INPUT_BYTES = 600


class Summary(NamedTuple):
    """The size and cost of a program, as `--explain` prints it."""

    cells: int
    products: int
    levels: int  # of scalar products; each takes a few calls
    block_calls: int
    operations: int
    bytes: int  # in float64
    components: list[dict[str, Any]]
    ways: list[str]

    def __str__(self) -> str:
        lines = [
            f"ways: {', '.join(self.ways)}",
            f"cells: {self.cells:,} computed, from {self.products:,} products",
            f"steps: {self.levels:,} levels of scalars, {self.block_calls:,} batched matrix products",
            f"cost: {self.operations:,} operations per pass",
            f"memory: about {format_bytes(self.bytes)}",
            f"recursive components: {len(self.components):,}",
        ]
        largest = sorted(self.components, key=lambda component: -component["unknowns"])[:_COMPONENTS_SHOWN]
        lines += [
            f"  {brief(c['name'])}: {c['unknowns']:,} unknowns, {'linear' if c['linear'] else 'nonlinear'}, "
            f"{c['jacobian_entries']:,} Jacobian entries"
            for c in largest
        ]
        return "\n".join(lines + ["  and smaller ones"] * (len(self.components) > _COMPONENTS_SHOWN))


@dataclass(frozen=True)
class Program:
    """Stages that compute some nonterminals' storage from that of the terminals."""

    stages: Sequence[TensorStage]
    #: For each stage, the strong components of nonterminals that it computes.
    components: Sequence[Sequence[Sequence[str]]]
    #: The pattern of each terminal, and of each result of a stage.
    patterns: Mapping[str, Pattern]
    #: Why no loops were tried, if none were. Otherwise, for each recursion that they cannot order, the reason.
    declined: str | None
    reasons: Mapping[str, str]

    def __str__(self) -> str:
        return "\n".join(map(str, self.stages))

    @cached_property
    def cost(self) -> Cost:
        return self.stages[0].cost if len(self.stages) == 1 else Cost.total(stage.cost for stage in self.stages)

    @property
    def nbytes(self) -> int:
        return self.cost.nbytes + sum(_INPUT_BYTES + pattern.nbytes for pattern in self.patterns.values())

    @property
    def suits_accelerator(self) -> bool:
        """Whether it is einsums or a GPU's loops, or products of blocks that each repay a wait."""
        calls = self.cost.block_calls + self.cost.levels
        if all(stage.way == "dense" or stage.device.type != "cpu" for stage in self.stages):
            return True
        is_in_blocks = all(stage.way in ("dense", "blocks") for stage in self.stages)
        return is_in_blocks and self.cost.operations >= thresholds.ACCELERATED_OPERATIONS * calls

    def after(self, stage: Observing) -> Program:
        """With a first stage that makes some of the terminals."""
        return replace(self, stages=[stage, *self.stages], components=[(), *self.components])

    def traces_from(self, names: Sequence[str]) -> bool:
        """Whether `trace` is as fast as `forward`, and meets all of some inputs."""
        return len(self.stages) == 1 and self.stages[0].traces_from(names)

    def summary(self) -> Summary:
        cost, ways = self.cost, list(dict.fromkeys(stage.way for stage in compress(self.stages, self.components)))
        components = [component._asdict() for component in cost.components]
        steps = cost.levels, cost.block_calls
        return Summary(cost.cells, cost.products, *steps, cost.operations, 8 * cost.elements, components, ways)

    def working_dtype(self, result: torch.dtype, semiring: Semiring) -> torch.dtype:
        """Only matrix products gain from a narrow type. Cycles need the digits, and real products the range."""
        if not result.is_floating_point:
            return result
        narrow = self.cost.block_calls and not self.cost.components and not semiring.is_real
        return torch.promote_types(result, torch.float32) if narrow else torch.float64

    def forward(self, tensors: Tensors, run: Run) -> list[Any]:
        with np.errstate(all="ignore"):  # infinities are values here, and each NaN is dealt with where it arises
            return driver.forward(self.stages, tensors, run)

    def backward(self, tensors: Tensors, gradients: Tensors, run: Run, memos: Sequence[Any]) -> None:
        with np.errstate(all="ignore"):
            driver.backward(self.stages, tensors, gradients, run, memos)

    def forward_duals(self, x: Duals, run: Run, memos: Sequence[Any]) -> list[Any]:
        return driver.forward_duals(self.stages, x, run, memos)

    def backward_duals(self, x: Duals, gradients: Duals, run: Run, memos: Sequence[Any]) -> None:
        driver.backward_duals(self.stages, x, gradients, run, memos)

    def trace(self, tensors: Tensors, run: Run, memos: Sequence[Any] | None = None) -> list[Any]:
        return driver.trace(self.stages, tensors, run, memos)

    def solved(self, memos: Sequence[Any]) -> Iterator[Solved]:
        return driver.solved(self.stages, memos)

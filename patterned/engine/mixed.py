"""The listed way for rules with braces or other aggregators: single cells, a level at a time, in torch operations."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import tolerances
from ..errors import brief
from ..pattern import Indices, Pattern
from ..semiring import is_native
from ..solve import Array, Solved
from ..util.devices import HOST
from .aggregation import Aggregation
from .hopeful import Unusual
from .jacobians import leaf, vector_jacobian
from .knots import Knot
from .stage import ComponentSize, Cost, Run
from .tensors import BadWeights, Tensors, TensorStage


class _Memo(NamedTuple):
    cells: Tensor
    memos: list[Any]


@dataclass(frozen=True)
class Mixed(TensorStage):
    """Its cells are those that it computes, then one and zero, the storage of its inputs, and some `numbers`."""

    steps: Sequence[Aggregation | Knot]
    computed: int
    numbers: Array
    inputs: Mapping[str, Pattern]
    #: The first cell of each result.
    firsts: Mapping[str, int]
    patterns: Mapping[str, Pattern]
    #: What to call a computed cell in a message.
    name: Callable[[int], str]
    way = "cells"

    def __str__(self) -> str:
        cost = self.cost
        lines = [f"{self.way}:", f"{cost.levels} steps: {cost.products} terms in {cost.cells} cells"]
        return "\n  ".join(lines + [f"cycles: {x.unknowns} unknowns from {x.name}" for x in cost.components[:10]])

    def check(self) -> None:
        """Assert that each step reads only inputs and the cells of earlier ones."""
        is_known = np.arange(self.computed + 1) == self.computed
        for step in self.steps:
            assert is_known[step.reads.clip(max=self.computed)].all() and not is_known[step.cells].any()
            is_known[step.cells] = True

    @cached_property
    def cost(self) -> Cost:
        knots = [step for step in self.steps if isinstance(step, Knot)]
        reads = sum(len(x.terms.factors if isinstance(x, Knot) else x.reads) for x in self.steps)
        return Cost(
            operations=reads,
            elements=2 * self.computed + 4 * reads,
            nbytes=8 * self.computed + 24 * reads + 1000 * len(self.steps),
            cells=sum(len(step.cells) for step in self.steps),
            products=sum(len(x.terms if isinstance(x, Knot) else x.rows) for x in self.steps),
            levels=len(self.steps),
            longest_sum=max((int(np.bincount(x.terms.targets).max()) for x in knots), default=0),
            components=tuple(
                ComponentSize(x.name(0), len(x.cells), x.polynomials.linear, x.polynomials.sparsity.entries)
                for x in knots
            ),
        )

    def forward(self, values: Tensors, run: Run) -> _Memo:
        with torch.no_grad():
            return self._run(values, run, lambda number, operands: self.steps[number].solve(operands, run))

    def trace(self, values: Tensors, run: Run, memo: _Memo | None) -> _Memo:
        memos = [None] * len(self.steps) if memo is None else memo.memos
        return self._run(values, run, lambda number, operands: self.steps[number].trace(operands, run, memos[number]))

    def backward(self, values: Tensors, gradients: Tensors, run: Run, memo: _Memo) -> None:
        """Autograd sees one step at a time, so that none costs as much as all the cells."""
        flows, run = torch.zeros(len(memo.cells), dtype=memo.cells.dtype, device=HOST), run._replace(order=1)
        for name in self.patterns.keys() & gradients.keys():
            seeds = gradients[name].detach().to(flows).ravel()
            flows[self._span(name)] += torch.where(_has_gradient(memo.cells[self._span(name)], run), seeds, 0)
        for step, own in zip(reversed(self.steps), reversed(memo.memos), strict=True):
            if (seeds := flows[step.cells]).any():
                with torch.inference_mode(False), torch.enable_grad():
                    operands = leaf(memo.cells[step.reads])
                    (found,) = vector_jacobian([step.trace(operands, run, own)[0]], [seeds], [operands])
                if found is not None:
                    flows.index_add_(0, torch.from_numpy(step.reads), found)
        self._watch_range(flows, run)
        counts = [*(x.count for x in self.inputs.values()), len(self.numbers)]
        parts = zip(self.inputs, flows[self._first_input :].split(counts), strict=False)
        wanted = ((name, x, values[name]) for name, x in parts if name not in gradients.unwanted)
        gradients.accumulate((name, x.view(like.shape).to(like.device, copy=True)) for name, x, like in wanted)

    def solved(self, memo: _Memo) -> Iterable[Solved]:
        return [step.solved(own) for step, own in zip(self.steps, memo.memos, strict=True) if isinstance(step, Knot)]

    @property
    def _first_input(self) -> int:
        return self.computed + 2

    def _span(self, name: str) -> slice:
        return slice(self.firsts[name], self.firsts[name] + self.patterns[name].count)

    def _run(self, values: Tensors, run: Run, compute: Callable[[int, Tensor], tuple[Tensor, Any]]) -> _Memo:
        semiring, memos = run.semiring, []
        own = np.concatenate([np.full(self.computed, semiring.zero), [semiring.one, semiring.zero]])
        parts = [torch.from_numpy(own), *(values[x].reshape(-1) for x in self.inputs), torch.from_numpy(self.numbers)]
        cells = torch.cat([part.to(HOST, run.dtype) for part in parts])
        for number, step in enumerate(self.steps):
            self._refuse_nan(operands := cells[step.reads], step.reads)
            found, memo = compute(number, operands)
            self._refuse_nan(found, step.cells)
            cells.index_put_((torch.from_numpy(step.cells),), found.to(cells.dtype))
            memos.append(memo)
        for name, pattern in self.patterns.items():
            result = cells[self._span(name)]
            result = torch.where(_has_gradient(result, run), result, result.detach())
            values[name] = result.view(pattern.physical_shape).to(run.device)
        self._watch_range(cells, run)
        return _Memo(cells, memos)

    def _watch_range(self, numbers: Tensor, run: Run) -> None:
        """No product of a term's factors and a gradient can leave it, unless one of them is extreme."""
        if run.watch is not None and run.semiring.is_real:
            sizes = np.abs(numbers.detach().numpy())
            limit = 2 ** (tolerances.SATURATION_BITS / (1 + self._most_factors))
            run.trip_if(bool(((sizes > limit) & (sizes < math.inf)).any() or ((sizes > 0) & (sizes < 1 / limit)).any()))

    @cached_property
    def _most_factors(self) -> int:
        knots = (int(x.terms.degrees.max()) for x in self.steps if isinstance(x, Knot))
        return max([0, *knots, *(n for x in self.steps if isinstance(x, Aggregation) for n, _ in x.shapes)])

    def _refuse_nan(self, values: Tensor, cells: Indices) -> None:
        if not (is_nan := values.isnan()).any():
            return
        if (cell := int(cells[int(is_nan.int().argmax())])) < self.computed:
            raise BadWeights(f"{self.name(cell)} comes out as NaN, as from ∞ − ∞, 0/0 or the log of a negative number")
        cell -= self._first_input
        for name, pattern in self.inputs.items():
            if cell < pattern.count:
                place = [int(column[cell]) for column in pattern.locate()]
                raise BadWeights(f"factor {brief(name)} holds NaN{f' at {place}' * bool(place)}")
            cell -= pattern.count


class Tied(Mixed):
    """Many small cycles in a row are solved as one. A cycle allows less than the terms between cycles do."""

    def _run(self, values: Tensors, run: Run, compute: Callable[[int, Tensor], tuple[Tensor, Any]]) -> _Memo:
        found = (memo := super()._run(values, run, compute)).cells[: self.computed]
        if any(x.calls_for_warning for x in self.solved(memo)) or (found.isinf() & (found != run.semiring.zero)).any():
            raise Unusual
        return memo


def _has_gradient(result: Tensor, run: Run) -> Tensor:
    """The logarithm of zero has no terms to share one among."""
    is_logarithm = is_native(run.semiring) and run.semiring.logarithmic
    return result != (run.semiring.zero if is_logarithm else math.nan)

"""The stage that runs compiled loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..engine import Cost, Run, Tensors, TensorStage, refuse_bad_weights
from ..limits import check_memory
from ..pattern import Indices, Pattern
from ..rules import Tables, count_terms, terms_formula
from ..semiring import BuiltinSemiring
from .compiled import Arguments, Compiled
from .convert import from_planes, in_memory_order, in_tensor_order, numbers_for, to_planes
from .layout import Layout, lay_out, scratch_shapes
from .memory import borrow
from .numbers import Numbers, Reals
from .shares import Work, run_in_shares

_NO_ENTRIES = np.zeros(1, np.int64)


class _Memo(NamedTuple):
    numbers: Numbers
    planes: Mapping[str, Sequence[Tensor]]
    arguments: Arguments


@dataclass(frozen=True)
class Loops(TensorStage):
    """Compiled code with the sizes and tables of one call. It runs on the CPU, in float64."""

    compiled: Compiled
    sizes: Mapping[str, int]
    tables: Tables
    #: The rows of each list of tasks.
    tasks: Sequence[Indices]
    patterns: Mapping[str, Pattern]
    #: Whether a backward pass may follow.
    for_gradients: bool
    #: Makes a stage that computes the same in torch operations.
    traceable: Callable[[], TensorStage]

    way = "loops"

    def __str__(self) -> str:
        arrays, lines = self.compiled.nest.arrays, []
        for phase, own in zip(self.compiled.nest.phases, self.compiled.statements, strict=True):
            names = dict.fromkeys(x.out.array for x in own)
            heading = ", ".join([name for name in names if arrays[name].kind == "chart"] or names)
            lines.append(f"{heading}: {self.way}, at most {terms_formula((x.space for x in own), self.sizes)}")
            lines += [f"  {line}" for line in str(phase).splitlines()]
        return "\n".join(lines)

    def check(self) -> None:
        self.compiled.nest.check()

    @cached_property
    def cost(self) -> Cost:
        cells = sum(self._layouts[name].size for name in self._written)
        return Cost(operations=sum(self._operations), elements=cells, cells=cells, products=sum(self._operations))

    def forward(self, values: Tensors, run: Run) -> _Memo:
        memo = self._forward(values, run, numbers_for(run.native))
        if run.semiring.is_real and any(values[name].isnan().any() for name in self.patterns):
            return self._forward(values, run, Reals(careful=True))
        return memo

    def backward(self, values: Tensors, gradients: Tensors, run: Run, memo: _Memo) -> None:
        found = self._backward(values, gradients, memo)
        if memo.numbers == Reals() and any(math.isnan(x.sum()) for x in found.values()):
            found = self._backward(values, gradients, self._forward(Tensors(values), run, Reals(careful=True)))
        gradients.accumulate(found.items())

    def trace(self, values: Tensors, run: Run, memo: Any) -> None:
        self.trace_through(self.traceable(), values, run, None)

    def _forward(self, values: Tensors, run: Run, numbers: Numbers) -> _Memo:
        arrays, layouts, count = self.compiled.nest.arrays, self._layouts, len(numbers.zero)
        elements = sum(layout.size for layout in layouts.values())
        check_memory(8 * (count + self.for_gradients) * elements, f"a chart of {elements:,} cells")
        planes: dict[str, Sequence[Tensor]] = {}
        for name in self._inputs:
            if values[name].numel():
                refuse_bad_weights(values, [name], values[name].detach().amin().item(), run)
            planes[name] = to_planes(in_memory_order(values[name], arrays[name], self.sizes), run.native)
        blocks = iter(borrow([layouts[name].size for name in self._written for _ in range(count)]))
        for name in self._written:
            planes[name] = [next(blocks) for _ in range(count)]
            for plane, zero in zip(planes[name], numbers.zero, strict=True) if arrays[name].is_cleared_early else ():
                plane.fill_(zero)
        memo = _Memo(numbers, planes, self._arguments(planes))
        for phase in range(len(self.compiled.nest.phases)):
            self._run_phase(phase, numbers, memo.arguments)
        for name, pattern in self.patterns.items():
            values[name] = self._result(name, pattern, planes, run.native).to(run.device)
        return memo

    def _backward(self, values: Tensors, seeds: Tensors, memo: _Memo) -> dict[Any, Tensor]:
        arrays, sizes = self.compiled.nest.arrays, {name: layout.size for name, layout in self._layouts.items()}
        # A gradient that the caller may get as it is must have memory of its own.
        given_out = [name for name in self._inputs if values[name].dtype == torch.float64]
        marked = self.compiled.nest.marked if memo.numbers.selective else []
        gradients = {name: torch.zeros(sizes[name], dtype=torch.float64, device="cpu") for name in given_out}
        for names, zeroed in (marked, False), ([x for x in arrays if x not in given_out + marked], True):
            gradients |= zip(names, borrow([sizes[name] for name in names], zeroed), strict=True)
        flags = dict(zip(marked, borrow([sizes[name] // 8 + 1 for name in marked], zeroed=True), strict=True))
        for name in self.patterns:
            if name in seeds and name in arrays:
                seed = in_memory_order(seeds[name], arrays[name], self.sizes)
                gradients[name].view(seed.shape).copy_(seed)
                if name in flags:
                    flags[name].view(torch.bool)[: sizes[name]].copy_(gradients[name])
        addresses = dict(memo.arguments)
        addresses |= {("flags", name): own.data_ptr() + self._layouts[name].origin for name, own in flags.items()}
        addresses |= {("gradient", x): own.data_ptr() + 8 * self._layouts[x].origin for x, own in gradients.items()}
        for phase in reversed(range(len(self.compiled.nest.phases))):
            self._run_phase(phase, memo.numbers, addresses, gradients)
        found = {}
        for name in self._inputs:
            if name not in seeds.unwanted and (given := values[name]).is_floating_point():
                gradient = in_tensor_order(gradients[name], arrays[name], self.sizes)
                found[name] = gradient.reshape(given.shape).to(given)
        return found

    def _run_phase(
        self, number: int, numbers: Numbers, arguments: Arguments, gradients: Mapping[str, Tensor] | None = None
    ) -> None:
        """Run one phase forward, or with `gradients` backward."""
        compiled, phase, is_backward = self.compiled, self.compiled.nest.phases[number], gradients is not None
        scratch = {
            (key, name): shape
            for key, (statement, product) in enumerate(compiled.products[number].items())
            for name, shape in scratch_shapes(statement, product, self.sizes, is_backward).items()
        }
        shared = {name: (gradients[name], self._layouts[name]) for name in phase.shared} if gradients else {}
        call = compiled.kernel(numbers, is_backward).bound(f"phase{number}", arguments)
        examples = 1 if phase.examples is None else self.sizes[phase.examples]
        run_in_shares(Work(call, examples, self._operations[number], phase.takes_examples_in_turn, scratch, shared))

    def _result(
        self, name: str, pattern: Pattern, planes: Mapping[str, Sequence[Tensor]], semiring: BuiltinSemiring
    ) -> Tensor:
        if name not in planes:  # no rule can add to it
            return torch.full(pattern.physical_shape, semiring.zero, dtype=torch.float64, device="cpu")
        whole = in_tensor_order(from_planes(planes[name], semiring), self.compiled.nest.arrays[name], self.sizes)
        return whole.reshape(pattern.physical_shape)

    @cached_property
    def _inputs(self) -> list[str]:
        return [name for name, array in self.compiled.nest.arrays.items() if array.kind == "input"]

    @cached_property
    def _written(self) -> list[str]:
        return [name for name, array in self.compiled.nest.arrays.items() if array.kind != "input"]

    @cached_property
    def _layouts(self) -> dict[str, Layout]:
        return {name: lay_out(x, self.sizes, self.for_gradients) for name, x in self.compiled.nest.arrays.items()}

    @cached_property
    def _operations(self) -> list[int]:
        return [count_terms((x.space for x in own), self.sizes) for own in self.compiled.statements]

    def _arguments(self, planes: Mapping[str, Sequence[Tensor]]) -> Arguments:
        """Those that are the same for every phase and thread."""
        arguments: dict[Hashable, int] = {("size", name): size for name, size in self.sizes.items()}
        for name, layout in self._layouts.items():
            arguments |= layout.arguments(name)
            arguments |= {("plane", name, n): x.data_ptr() + 8 * layout.origin for n, x in enumerate(planes[name])}
        for name, table in self.tables.items():
            arguments |= {
                ("table", name): _address(table if table.size else _NO_ENTRIES),
                ("entries", name): table.size,
            }
        for number, rows in enumerate(self.tasks):
            arguments |= {("tasks", number): _address(rows), ("task count", number): len(rows)}
        return arguments


def _address(array: Indices) -> int:
    return array.__array_interface__["data"][0]

"""The stage that runs compiled loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..engine import Cost, Duals, Run, Tensors, TensorStage, refuse_bad_weights
from ..limits import check_memory
from ..pattern import Indices, Pattern
from ..rules import Tables, count_terms, terms_formula
from ..semiring import BuiltinSemiring, room_for
from .code import tangent_key
from .compiled import Arguments, Compiled
from .convert import (
    from_planes,
    from_tangent_plane,
    in_memory_order,
    in_tensor_order,
    numbers_for,
    to_planes,
    to_tangent_plane,
)
from .lanes import FLAGS_AT_ONCE
from .layout import Layout, lay_out, scratch_shapes
from .memory import borrow
from .numbers import Extended, Numbers, Reals
from .shares import Work, run_in_shares

_NO_ENTRIES = np.zeros(1, np.int64)


class _Memo(NamedTuple):
    numbers: Numbers
    is_dual: bool
    arguments: Arguments
    #: Those of each array. With dual numbers, the last is the tangent of the first.
    planes: Mapping[str, Sequence[Tensor]]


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
        return self._solve([values], run)

    def backward(self, values: Tensors, gradients: Tensors, run: Run, memo: _Memo) -> None:
        if self._is_unbounded(values, run):
            self.backward_by_trace(values, gradients, run, None)
        else:
            self._differentiate([values], [gradients], run, memo)

    def forward_duals(self, x: Duals, run: Run, memo: _Memo) -> Any:
        if self._is_unbounded(x.values, run):
            return super().forward_duals(x, run, None)
        return self._solve([Tensors(x.values), x.tangents], run)

    def backward_duals(self, x: Duals, gradients: Duals, run: Run, memo: _Memo | None) -> None:
        if memo is None:
            super().backward_duals(x, gradients, run, None)
        else:
            self._differentiate(x, gradients, run, memo)

    def trace(self, values: Tensors, run: Run, memo: Any) -> None:
        self.trace_through(self.traceable(), values, run, None)

    def _is_unbounded(self, values: Tensors, run: Run) -> bool:
        """Whether a sum of logarithms is +∞. The compiled code would give its terms no shares."""
        results = (values[name] for name in self.patterns if values[name].numel())
        return numbers_for(run.native) == Extended() and any(float(x.amax()) == math.inf for x in results)

    # From here on, `parts` are values or gradients, and then their tangents if the numbers are dual.

    def _solve(self, parts: Sequence[Tensors], run: Run) -> _Memo:
        memo = self._forward(parts, run, numbers_for(run.native))
        if run.semiring.is_real and any(part[name].isnan().any() for part in parts for name in self.patterns):
            return self._forward(parts, run, Reals(careful=True))
        return memo

    def _differentiate(self, parts: Sequence[Tensors], gradients: Sequence[Tensors], run: Run, memo: _Memo) -> None:
        found = self._backward(parts[0], gradients, run, memo)
        if memo.numbers == Reals() and any(math.isnan(x.sum()) for own in found for x in own.values()):
            careful = self._forward(list(map(Tensors, parts)), run, Reals(careful=True))
            found = self._backward(parts[0], gradients, run, careful)
        for total, own in zip(gradients, found, strict=True):
            total.accumulate(own.items())

    def _forward(self, parts: Sequence[Tensors], run: Run, numbers: Numbers) -> _Memo:
        arrays, layouts, is_dual = self.compiled.nest.arrays, self._layouts, len(parts) > 1
        zeros = (*numbers.zero, 0.0) if is_dual else numbers.zero
        elements = sum(layout.size for layout in layouts.values())
        check_memory(8 * (len(zeros) + len(parts) * self.for_gradients) * elements, f"a chart of {elements:,} cells")
        planes = {name: self._load(name, parts, run) for name in self._inputs}
        blocks = iter(borrow([layouts[name].size for name in self._written for _ in zeros]))
        for name in self._written:
            planes[name] = [next(blocks) for _ in zeros]
            for plane, zero in zip(planes[name], zeros, strict=True) if arrays[name].is_cleared_early else ():
                plane.fill_(zero)
        arguments = self._arguments()
        for name, own in planes.items():
            keys = [*(("plane", name, n) for n in range(len(numbers.zero))), tangent_key(("plane", name, 0))]
            arguments |= {key: x.data_ptr() + 8 * layouts[name].origin for key, x in zip(keys, own, strict=False)}
        memo = _Memo(numbers, is_dual, arguments, planes)
        for phase in range(len(self.compiled.nest.phases)):
            self._run_phase(phase, run, memo)
        for name in self.patterns:
            for part, result in zip(parts, self._results(name, memo, run.native), strict=False):
                part[name] = result.to(run.device)
        return memo

    def _load(self, name: str, parts: Sequence[Tensors], run: Run) -> list[Tensor]:
        """An input's planes, and then the first one's tangent if there is to be one."""
        array, given = self.compiled.nest.arrays[name], parts[0][name]
        ordered = in_memory_order(given, array, self.sizes)
        if ordered.numel():
            refuse_bad_weights(parts[0], [name], ordered.amin().item(), run)
        planes = list(to_planes(ordered, run.native))
        for tangents in parts[1:]:
            tangent = in_memory_order(tangents[name], array, self.sizes) if name in tangents else None
            planes.append(to_tangent_plane(tangent, planes))
        return planes

    def _results(self, name: str, memo: _Memo, semiring: BuiltinSemiring) -> list[Tensor]:
        """A result's storage, and then its tangent's."""
        shape = self.patterns[name].physical_shape
        if name not in memo.planes:  # no rule can add to it
            return [torch.full(shape, value, dtype=torch.float64, device="cpu") for value in (semiring.zero, 0.0)]
        planes, count = memo.planes[name], len(memo.numbers.zero)
        found = [
            from_planes(planes[:count], semiring),
            *(from_tangent_plane(x, planes[:count]) for x in planes[count:]),
        ]
        return [in_tensor_order(x, self.compiled.nest.arrays[name], self.sizes).reshape(shape) for x in found]

    def _backward(self, values: Tensors, seeds: Sequence[Tensors], run: Run, memo: _Memo) -> list[dict[Any, Tensor]]:
        arrays, layouts = self.compiled.nest.arrays, self._layouts
        marked = self.compiled.nest.marked if memo.numbers.selective else []
        gradients = [self._seeded(values, own, marked) for own in seeds]
        words = [(layouts[name].size + FLAGS_AT_ONCE) // 8 + 1 for name in marked]
        flags = dict(zip(marked, borrow(words, zeroed=True), strict=True))
        for name in flags.keys() & seeds[0].keys() & self.patterns.keys():
            flags[name].view(torch.bool)[: layouts[name].size].copy_(gradients[0][name])
        addresses = dict(memo.arguments)
        addresses |= {("flags", name): own.data_ptr() + layouts[name].origin for name, own in flags.items()}
        addresses |= {key: x.data_ptr() + 8 * origin for key, (x, origin) in self._by_key(gradients, arrays).items()}
        for phase in reversed(range(len(self.compiled.nest.phases))):
            self._run_phase(phase, run, memo._replace(arguments=addresses), gradients)
        wanted = [name for name in self._inputs if name not in seeds[0].unwanted and values[name].is_floating_point()]
        return [
            {x: in_tensor_order(own[x], arrays[x], self.sizes).reshape(values[x].shape).to(values[x]) for x in wanted}
            for own in gradients
        ]

    def _seeded(self, values: Tensors, seeds: Tensors, marked: list[str]) -> dict[str, Tensor]:
        """A gradient for each array: the seeds, and elsewhere zero unless flags make that needless."""
        arrays, sizes = self.compiled.nest.arrays, {name: layout.size for name, layout in self._layouts.items()}
        # A gradient that the caller may get as it is must have memory of its own.
        given_out = [name for name in self._inputs if values[name].dtype == torch.float64]
        gradients = {name: _own_zeros(sizes[name]) for name in given_out}
        for names, zeroed in (marked, False), ([x for x in arrays if x not in given_out + marked], True):
            gradients |= zip(names, borrow([sizes[name] for name in names], zeroed), strict=True)
        for name in self.patterns:
            if name in seeds and name in arrays:
                seed = in_memory_order(seeds[name], arrays[name], self.sizes)
                gradients[name].view(seed.shape).copy_(seed)
        return gradients

    def _by_key(
        self, gradients: Sequence[Mapping[str, Tensor]], names: Iterable[str]
    ) -> dict[Hashable, tuple[Tensor, int]]:
        """Some arrays' gradients with their origins, by the keys of their addresses."""
        return {
            key: (own[name], self._layouts[name].origin)
            for name in names
            for key, own in zip((("gradient", name), tangent_key(("gradient", name))), gradients, strict=False)
        }

    def _run_phase(self, number: int, run: Run, memo: _Memo, gradients: Sequence[Mapping[str, Tensor]] = ()) -> None:
        """Run one phase forward, or with `gradients` backward."""
        compiled, phase, arguments = self.compiled, self.compiled.nest.phases[number], dict(memo.arguments)
        scratch: dict[Hashable, int] = {}
        for key, (statement, product) in enumerate(compiled.products[number].items()):
            for name, (rows, stride) in scratch_shapes(statement, product, self.sizes, bool(gradients)).items():
                scratch["scratch", key, name], arguments["scratch stride", key, name] = rows * stride, stride
        if memo.is_dual:
            scratch |= {tangent_key(key): size for key, size in scratch.items()}
        call = compiled.kernel(memo.numbers, bool(gradients), memo.is_dual).bound(f"phase{number}", arguments)
        examples = 1 if phase.examples is None else self.sizes[phase.examples]
        shared = self._by_key(gradients, phase.shared)
        work = Work(call, examples, self._operations[number], phase.takes_examples_in_turn, scratch, shared)
        run.trip_if(run_in_shares(work) and run.semiring.is_real)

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

    def _arguments(self) -> dict[Hashable, int]:
        """Those that are the same for every run, phase and thread."""
        arguments: dict[Hashable, int] = {("size", name): size for name, size in self.sizes.items()}
        for name, layout in self._layouts.items():
            arguments |= layout.arguments(name)
        for name, table in self.tables.items():
            arguments |= {
                ("table", name): _address(table if table.size else _NO_ENTRIES),
                ("entries", name): table.size,
            }
        for number, rows in enumerate(self.tasks):
            arguments |= {("tasks", number): _address(rows), ("task count", number): len(rows)}
        return arguments


def _own_zeros(count: int) -> Tensor:
    like = torch.empty(0, dtype=torch.float64, device="cpu")
    return like.new_zeros(count) if (room := room_for([count], like)) is None else room.zero_()


def _address(array: Indices) -> int:
    return array.__array_interface__["data"][0]

"""The stage that runs compiled loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import thresholds
from ..engine import Cost, Run, Tensors, TensorStage, refuse_bad_weights
from ..limits import check_memory
from ..pattern import Indices, Pattern, transfer
from ..rules import Tables
from ..semiring import BuiltinSemiring
from ..solve import Array
from .compiled import Compiled, run_all
from .convert import from_planes, in_memory_order, in_tensor_order, numbers_for, to_planes
from .cost import formula, operations
from .layout import Layout, lay_out, scratch_shapes
from .nest import FIRST, STOP
from .numbers import Numbers, Reals

_NO_ENTRIES = np.zeros(1, np.int64)


class _Memo(NamedTuple):
    numbers: Numbers
    layouts: Mapping[str, Layout]
    planes: Mapping[str, Sequence[Array]]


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
        lines = str(self.compiled.nest).splitlines()
        return "\n  ".join([f"{self.way}:", *lines, f"terms: at most {formula(self.compiled, self.sizes)}"])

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
        stage = self.traceable()
        stage.trace(values, run, None)
        for name, pattern in self.patterns.items():
            values[name] = transfer(values[name], stage.patterns[name], pattern, run.semiring.zero)

    def _forward(self, values: Tensors, run: Run, numbers: Numbers) -> _Memo:
        arrays, layouts, count = self.compiled.nest.arrays, self._layouts, len(numbers.zero)
        elements = sum(layout.size for layout in layouts.values())
        check_memory(8 * (count + self.for_gradients) * elements, f"a chart of {elements:,} cells")
        planes: dict[str, Sequence[Array]] = {}
        for name in self._inputs:
            if values[name].numel():
                refuse_bad_weights(values, [name], values[name].detach().amin().item(), run)
            planes[name] = to_planes(in_memory_order(values[name], arrays[name], self.sizes), run.native)
        blocks = iter(_carved(np.empty, [layouts[name].size for name in self._written for _ in range(count)]))
        for name in self._written:
            planes[name] = [next(blocks) for _ in range(count)]
            for plane, zero in zip(planes[name], numbers.zero, strict=True) if arrays[name].is_cleared_early else ():
                plane.fill(zero)
        memo = _Memo(numbers, layouts, planes)
        for phase in range(len(self.compiled.nest.phases)):
            self._run_phase(phase, memo, None)
        for name, pattern in self.patterns.items():
            values[name] = self._result(name, pattern, planes, run.native).to(run.device)
        return memo

    def _backward(self, values: Tensors, seeds: Tensors, memo: _Memo) -> dict[Any, Tensor]:
        arrays = self.compiled.nest.arrays
        gradients = dict(
            zip(self._written, _carved(np.zeros, [memo.layouts[x].size for x in self._written]), strict=True)
        )
        gradients |= {name: np.zeros(memo.layouts[name].size) for name in self._inputs}
        for name in self.patterns:
            if name in seeds and name in arrays:
                gradients[name][:] = in_memory_order(seeds[name], arrays[name], self.sizes).double().reshape(-1).numpy()
        for phase in reversed(range(len(self.compiled.nest.phases))):
            self._run_phase(phase, memo, gradients)
        found = {}
        for name in self._inputs:
            if name not in seeds.unwanted and (given := values[name]).is_floating_point():
                gradient = in_tensor_order(torch.from_numpy(gradients[name]), arrays[name], self.sizes)
                found[name] = gradient.reshape(given.shape).to(given)
        return found

    def _run_phase(self, number: int, memo: _Memo, gradients: Mapping[str, Array] | None) -> None:
        """Run one phase forward, or with `gradients` backward."""
        compiled, phase, terms = self.compiled, self.compiled.nest.phases[number], self._operations[number]
        kernel, arguments = compiled.kernel(memo.numbers, gradients is not None), dict(self._arguments)
        for name, planes in memo.planes.items():
            start = 8 * memo.layouts[name].origin
            arguments |= {("plane", name, n): _address(plane) + start for n, plane in enumerate(planes)}
            if gradients is not None:
                arguments["gradient", name] = _address(gradients[name]) + start

        examples = 1 if phase.examples is None else self.sizes[phase.examples]
        threads = max(1, min(torch.get_num_threads(), examples, terms // thresholds.LOOP_TERMS_PER_THREAD))
        jobs, held, parts = [], [], []
        for thread in range(threads):
            own = arguments | {
                ("size", FIRST): examples * thread // threads,
                ("size", STOP): examples * (thread + 1) // threads,
            }
            for key, (statement, product) in enumerate(compiled.products[number].items()):
                for name, shape in scratch_shapes(statement, product, self.sizes, gradients is not None).items():
                    check_memory(8 * threads * math.prod(shape), f"a block of {shape[0]:,} rows")
                    held.append(np.zeros(shape))
                    own |= {("scratch", key, name): _address(held[-1]), ("scratch stride", key, name): shape[1]}
            for name in phase.shared if gradients is not None and thread else ():
                parts.append((name, np.zeros(memo.layouts[name].size)))
                own["gradient", name] = _address(parts[-1][1]) + 8 * memo.layouts[name].origin
            jobs.append(partial(lambda own, flag: kernel.call(f"phase{number}", own | {"interrupt": flag}), own))
        run_all(jobs, is_long=terms > thresholds.INTERRUPTIBLE_TERMS)
        for name, part in parts if gradients is not None else ():
            gradients[name] += part  # type: ignore[index]

    def _result(
        self, name: str, pattern: Pattern, planes: Mapping[str, Sequence[Array]], semiring: BuiltinSemiring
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
        return [operations(statements, self.sizes) for statements in self.compiled.statements]

    @cached_property
    def _arguments(self) -> dict[Hashable, int]:
        """Those that stay the same for every run."""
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


def _carved(make: Callable[[int], Array], sizes: Sequence[int]) -> list[Array]:
    """Arrays from one allocation, which is then large enough for huge pages."""
    return np.split(make(sum(sizes)), np.cumsum(sizes[:-1], dtype=np.int64)) if sizes else []


def _address(array: Array) -> int:
    return array.__array_interface__["data"][0]

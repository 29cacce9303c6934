"""The listed way: load tensors into cells, run the cells' stages, and read tensors out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..pattern import Pattern, transfer
from ..solve import ONE, Solved
from ..util import remembered
from . import driver
from .memory import SCALARS, CellStage, Memory, Rows, Shapes
from .rounding import resolve_doubts
from .scalars import ScalarInputs
from .stage import Cost, Run
from .tensors import Constant, Label, Tensors, TensorStage, refuse_bad_weights


class BlockInput(NamedTuple):
    """An input that takes up consecutive rows of a bank, once it is moved from the `given` pattern to `pattern`."""

    label: Label
    given: Pattern
    pattern: Pattern
    rows: slice


class Output(NamedTuple):
    """The storage of `pattern` is the blocks in `rows`."""

    rows: Rows
    pattern: Pattern


class _Memo(NamedTuple):
    memory: Memory
    memos: list[Any]


@dataclass(frozen=True)
class Listing(TensorStage):
    stages: Sequence[CellStage]
    shapes: Shapes
    scalar_inputs: Sequence[ScalarInputs]
    #: By bank, in the order of their rows.
    block_inputs: Mapping[int, Sequence[BlockInput]]
    constants: Mapping[Label, Constant]
    outputs: Mapping[str, Output]
    #: The number of cells that are computed.
    cells: int

    def __str__(self) -> str:
        return "\n  ".join([f"{self.way}:", *(line for stage in self.stages for line in str(stage).splitlines())])

    def check(self) -> None:
        """Assert that each stage reads only inputs and what is already computed, and that so do the outputs."""
        known = {(bank, slot) for bank, count in self._input_rows.items() for slot in range(count)}
        for stage in self.stages:
            assert stage.reads() <= known | stage.writes(), stage
            known |= stage.writes()
        assert all(rows.cells() <= known for rows, _ in self.outputs.values())

    @property
    def way(self) -> str:  # type: ignore[override]
        return "blocks" if len(self.shapes) > 1 else "cells"

    @cached_property
    def patterns(self) -> dict[str, Pattern]:  # type: ignore[override]
        return {name: output.pattern for name, output in self.outputs.items()}

    @cached_property
    def cost(self) -> Cost:
        slots = sum(x.size for x in self.scalar_inputs) + sum(len(x.rows.slots) for x in self.outputs.values())
        own = Cost(elements=sum(map(prod, self.shapes)), nbytes=8 * slots)
        return Cost.total([own._replace(cells=self.cells), *(stage.cost for stage in self.stages)])

    def forward(self, values: Tensors, run: Run) -> _Memo:
        memory = self._load(values, run)
        memos = driver.forward(self.stages, memory, run)
        if self.cost.components:
            memos = resolve_doubts(self.stages, memory, run, memos, self._input_rows)
        self._unload(memory, values)
        return _Memo(memory, memos)

    def backward(self, values: Tensors, gradients: Tensors, run: Run, memo: _Memo) -> None:
        unwanted = gradients.unwanted.union(self.constants)
        idle_banks = [bank for bank, xs in self.block_inputs.items() if unwanted.issuperset(x.label for x in xs)]
        cells = memo.memory.gradients(idle_banks)
        for name, (rows, _) in self.outputs.items():
            if name in gradients and len(rows.slots):
                cells.add(rows, gradients[name].reshape(-1, *self.shapes[rows.bank][1:]).to(run.dtype))
        driver.backward(self.stages, memo.memory, cells, run, memo.memos)
        gradients.take_in(self._input_gradients(cells, unwanted), self.constants, values, run)

    def trace(self, values: Tensors, run: Run, memo: _Memo | None) -> _Memo:
        memory = self._load(values, run)
        memos = driver.trace(self.stages, memory, run, memo and memo.memos)
        self._unload(memory, values)
        return _Memo(memory, memos)

    def solved(self, memo: _Memo) -> Iterable[Solved]:
        return driver.solved(self.stages, memo.memos) if self.cost.components else ()

    @cached_property
    def _input_rows(self) -> dict[int, int]:
        """For each bank with inputs, how many of its first rows they take."""
        scalars = 1 + sum(inputs.size for inputs in self.scalar_inputs)
        return {SCALARS: scalars} | {bank: self.shapes[bank][0] for bank in self.block_inputs}

    def _load(self, tensors: Tensors, run: Run) -> Memory:
        """A memory that holds the inputs. Under autograd, it stays linked to them."""
        known = tensors.with_constants(self.constants, run)
        scalars = np.zeros(self.shapes[SCALARS], _numpy_type(run.dtype))
        scalars[ONE] = run.semiring.one
        memory = Memory(self.shapes, scalars, run.device, zeroed=False)
        for group in self.scalar_inputs:
            if torch.is_grad_enabled() and (values := group.stacked(known)).requires_grad:
                memory.banks[SCALARS][torch.as_tensor(group.slots)] = values.to("cpu", run.dtype).ravel()
            else:
                group.load(known, scalars)
        least = np.minimum.reduce(scalars[: self._input_rows[SCALARS]])
        for bank, inputs in self.block_inputs.items():
            parts = [transfer(known[x.label], x.given, x.pattern, run.semiring.zero) for x in inputs]
            parts = [part.to(run.device, run.dtype).reshape(-1, *self.shapes[bank][1:]) for part in parts]
            memory.banks[bank] = torch.cat(parts) if len(parts) > 1 else parts[0].contiguous()
            least = np.minimum(least, memory.banks[bank].detach().amin().item())
        refuse_bad_weights(tensors, self._input_labels(), float(least), run)
        memory.has_negative = run.semiring.is_real and least < 0
        return memory

    def _input_labels(self) -> Iterator[Label]:
        yield from (label for inputs in self.scalar_inputs for label in inputs.labels)
        yield from (x.label for inputs in self.block_inputs.values() for x in inputs)

    def _unload(self, memory: Memory, tensors: Tensors) -> None:
        for name, (rows, pattern) in self.outputs.items():
            tensors[name] = memory.read(rows).reshape(pattern.physical_shape)

    def _input_gradients(self, cells: Memory, unwanted: frozenset[Label]) -> dict[Label, Tensor]:
        """Each input's gradient, projected onto that input's pattern."""
        found: dict[Label, Tensor] = {}
        for group in self.scalar_inputs:
            if not unwanted.issuperset(group.labels):
                found.update(group.gradients(cells.scalars))
        for bank, inputs in self.block_inputs.items():
            for label, given, pattern, rows in inputs:
                if label not in unwanted:
                    found[label] = transfer(cells.bank(bank)[rows].view(pattern.physical_shape), pattern, given, 0)
        return found


@remembered
def _numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    return torch.empty(0, dtype=dtype, device="cpu").numpy().dtype

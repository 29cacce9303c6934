"""A compiled grammar: a schedule, and the ways in and out of its memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..engine.memory import Memory, Rows
from ..errors import PatternedError, brief
from ..limits import check_memory
from ..pattern import Indices, Pattern, transfer
from ..semiring import Semiring
from .circuit import SCALARS
from .ground import Grounding, Placement
from .normalize import Label, NormalGrammar
from .schedule import Schedule
from .structure import Structure


class _Scalars(NamedTuple):
    """Inputs of one physical shape whose elements are all scalar cells. They move in one call."""

    inputs: list[int]
    slots: Indices  # shaped as the inputs' stacked storage


class _Blocks(NamedTuple):
    """An input that takes up consecutive rows of a bank."""

    input: int
    pattern: Pattern
    rows: slice


class Program:
    """What computes some nonterminals' tensors from the storage of the terminals `names`.

    `patterns` gives each terminal's pattern, or None for one that no rule reads.
    """

    def __init__(
        self,
        structure: Structure,
        sizes: Mapping[str, int],
        names: Sequence[str],
        patterns: Sequence[Pattern | None],
        targets: Sequence[str],
    ) -> None:
        for name, pattern in zip(names, patterns, strict=True):
            if pattern is not None and pattern.shape != (shape := tuple([sizes[d] for d in structure.types[name]])):
                raise PatternedError(f"factor {brief(name)} has shape {pattern.shape}, but its domains give {shape}")
        grammar = NormalGrammar(structure, sizes, targets)
        labels: list[Label] = [*names, *grammar.constants]
        self._constants = list(grammar.constants.values())
        given = [*patterns, *(constant.pattern for constant in self._constants)]
        self._patterns = {number: pattern for number, pattern in enumerate(given) if pattern is not None}
        grounding = Grounding(grammar, {labels[number]: pattern for number, pattern in self._patterns.items()})
        placements = [grounding.placement(name, tuple(sizes[d] for d in structure.types[name])) for name in targets]
        self.schedule = Schedule(grounding.circuit, np.array([c for p in placements for c in p.cells], np.int64))
        check_memory(8 * self.schedule.elements, "this grammar's plan")
        self.patterns = [placement.pattern for placement in placements]
        self._outputs = [Rows(bank, self.schedule.slots[list(cells)]) for _, bank, cells in placements]
        numbers = {label: number for number, label in enumerate(labels)}
        self._locate_inputs({numbers[label]: placement for label, placement in grounding.inputs.items()})

    def _locate_inputs(self, placements: Mapping[int, Placement]) -> None:
        slots = self.schedule.slots
        by_shape: dict[tuple[int, ...], list[int]] = defaultdict(list)
        self._blocks: dict[int, list[_Blocks]] = defaultdict(list)
        for number, (pattern, bank, cells) in placements.items():
            if cells and bank == SCALARS:
                by_shape[pattern.physical_shape].append(number)
            elif cells:
                self._blocks[bank].append(
                    _Blocks(number, pattern, slice(int(slots[cells[0]]), int(slots[cells[-1]]) + 1))
                )
        self._scalars = []
        for shape, numbers in by_shape.items():
            firsts = slots[[placements[number].cells[0] for number in numbers]]
            spread = firsts[:, None] + np.arange(len(placements[numbers[0]].cells))
            self._scalars.append(_Scalars(numbers, spread.reshape(-1, *shape)))

    def load(self, storage: Sequence[Tensor], semiring: Semiring, dtype: torch.dtype, device: torch.device) -> Memory:
        """A memory that holds the inputs. Under autograd, it stays linked to them."""
        storage = [*storage, *(_constant(*constant, semiring, dtype, device) for constant in self._constants)]
        memory = self.schedule.allocate(semiring.one, dtype, device)
        traced = torch.is_grad_enabled()
        for inputs, slots in self._scalars:
            values = torch.stack([storage[n] for n in inputs]) if len(inputs) > 1 else storage[inputs[0]]
            if traced:
                memory.banks[SCALARS][torch.from_numpy(slots)] = values.to("cpu", dtype)
            else:
                memory.scalars[slots] = (values if values.dtype is dtype else values.to(dtype)).numpy(force=True)
        for bank, blocks in self._blocks.items():
            shape = self.schedule.shapes[bank]
            parts = [
                transfer(storage[number], self._patterns[number], pattern, semiring.zero)
                .to(device, dtype)
                .reshape(-1, *shape[1:])
                for number, pattern, _ in blocks
            ]
            memory.banks[bank] = torch.cat(parts) if len(parts) > 1 else parts[0].contiguous()
        return memory

    def least_input(self, memory: Memory) -> float:
        """The least number in a freshly loaded memory, or NaN if there is one."""
        return float(np.min([memory.scalars.min(), *(memory.banks[bank].amin().item() for bank in self._blocks)]))

    def outputs(self, memory: Memory, dtype: torch.dtype) -> list[Tensor]:
        return [
            memory.read(rows).reshape(pattern.physical_shape).to(dtype, copy=True)
            for rows, pattern in zip(self._outputs, self.patterns, strict=True)
        ]

    def seed(self, memory: Memory, grads: Sequence[Tensor | None], needs: Sequence[bool]) -> Memory:
        """Gradients for every cell, of which only the outputs' are filled in."""
        needs = [*needs, *[False] * len(self._constants)]
        memory.unwanted = {bank for bank, blocks in self._blocks.items() if not any(needs[b.input] for b in blocks)}
        gradients = memory.gradients()
        for rows, grad in zip(self._outputs, grads, strict=True):
            if grad is not None and rows.count:
                gradients.add(rows, grad.reshape(-1, *memory.shapes[rows.bank][1:]).to(memory.banks[SCALARS].dtype))
        return gradients

    def input_gradients(
        self, gradients: Memory, storage: Sequence[Tensor], needs: Sequence[bool]
    ) -> list[Tensor | None]:
        """Each input's gradient, projected onto that input's pattern."""
        found: dict[int, Tensor] = {}
        for inputs, slots in self._scalars:
            found.update(zip(inputs, torch.from_numpy(gradients.scalars[slots]).unbind(), strict=True))
        if gradients.device.type != "cpu":
            found = {n: grad.to(storage[n].device) for n, grad in found.items() if n < len(storage)}
        for bank, blocks in self._blocks.items():
            for number, pattern, rows in blocks:
                if number < len(needs) and needs[number]:
                    grad = gradients.bank(bank)[rows].view(pattern.physical_shape)
                    found[number] = transfer(grad, pattern, self._patterns[number], 0).to(storage[number].device)
        return [
            None if not needed else found[number] if number in found else torch.zeros_like(storage[number])
            for number, needed in enumerate(needs)
        ]


def _constant(pattern: Pattern, times: int, semiring: Semiring, dtype: torch.dtype, device: torch.device) -> Tensor:
    value = torch.full((), semiring.one, dtype=dtype, device=device)
    total = value
    for bit in bin(times)[3:]:
        total = semiring.add(total, total)
        total = semiring.add(total, value) if bit == "1" else total
    return total.expand(pattern.physical_shape)

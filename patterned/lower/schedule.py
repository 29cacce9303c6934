"""From a circuit to the stages that compute it, and running those stages in both directions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import torch

from ..engine.blocks import BlockProducts, batch_products
from ..engine.component import Solution, solve_component
from ..engine.jacobian import find_paths
from ..engine.memory import Array, Memory
from ..engine.scalars import Monomials, ScalarSweep, run_starts
from ..engine.system import System, Unknowns
from ..pattern import Indices
from ..semiring import BuiltinSemiring
from ..solve.options import CRITICAL_ULPS, EPSILON, Options, Summary
from ..util import reachable
from .circuit import ONE, SCALARS, Cells, Circuit, Signature
from .graph import fuse, layers

Stage = ScalarSweep | BlockProducts | System
Products = list[tuple[Signature, Indices]]

# Within a level come acyclic cells, then cycles of scalars, then cycles that hold blocks.
_KINDS = 3
_NO_CELLS = np.zeros(0, np.int64)


class Schedule:
    """The stages that compute the cells on which some outputs depend.

    Cell c lives in row `slots[c]` of its bank, and `shapes` are the banks' shapes.
    """

    def __init__(self, circuit: Circuit, outputs: Indices) -> None:
        self._names = circuit.names
        cells = circuit.cells()
        is_input, monomials, blocks = _simplify(circuit, outputs)
        sources = np.concatenate([monomials.entry_targets, *(rows[:, 0].repeat(2) for _, rows in blocks)])
        targets = np.concatenate([monomials.factors, *(rows[:, 1:].ravel() for _, rows in blocks)])
        computed = np.zeros(circuit.count, bool)
        computed[sources] = True
        component, cyclic, level = layers(computed, sources, targets)

        holds_blocks = np.zeros(circuit.count + 1, bool)
        for _, rows in blocks:
            holds_blocks[component[rows[:, 0]]] = True
        phase = _KINDS * level + cyclic * (1 + holds_blocks[component])
        # A partial product that only its own cycle reads is recomputed from the unknowns, not solved for.
        interior = cyclic & (cells.height > 0) & (cells.bank != SCALARS)
        interior[targets[component[sources] != component[targets]]] = False
        # An unknown's products go to a twin cell, so that a cycle becomes the acyclic map x ↦ F(x).
        unknown = np.flatnonzero(cyclic & ~interior)
        self._twin = np.arange(circuit.count)
        self._twin[unknown] = circuit.count + np.arange(len(unknown))
        self._cells = Cells(*(np.concatenate([column, column[unknown]]) for column in cells))
        self._phase, self._interior = phase, interior

        used = np.concatenate([np.flatnonzero(is_input | computed), self._twin[unknown]])
        used = used[np.lexsort((np.concatenate([phase, phase[unknown]])[used], self._cells.bank[used]))]
        counts = np.bincount(self._cells.bank[used], minlength=len(circuit.banks))
        self.slots = np.full(circuit.count + len(unknown), -1)
        self.slots[used] = np.arange(len(used)) - (counts.cumsum() - counts).repeat(counts)
        self.shapes = [(count, *bank.shape) for count, bank in zip(counts.tolist(), circuit.banks, strict=True)]

        self._inputs = {bank: n for bank, n in enumerate(np.bincount(cells.bank[is_input]).tolist()) if n}
        unknowns = dict(_grouped(phase[unknown], unknown))
        self.stages: list[Stage] = list(self._stages(monomials, blocks, unknowns))
        self.cells, self.products = (
            int(computed.sum()),
            len(monomials.targets) + sum(len(rows) for _, rows in blocks),
        )
        self.elements = sum(map(prod, self.shapes)) + sum(stage.workspace for stage in self.stages)
        self._longest_sum = max((stage.longest_sum for stage in self.stages), default=0)
        self.has_blocks, self.has_cycles = bool(blocks), bool(unknowns)
        del self._twin, self._cells, self._phase, self._interior

    def allocate(self, one: float, dtype: torch.dtype, device: torch.device) -> Memory:
        scalars = torch.zeros(self.shapes[SCALARS], dtype=dtype).numpy()
        scalars[ONE] = one
        return Memory(self.shapes, scalars, device, zeroed=False)

    def forward(self, memory: Memory, semiring: BuiltinSemiring, options: Options) -> list[Any]:
        """Compute every cell from the inputs in `memory`. Returns a memo for each stage."""
        memos: list[Any] = []
        # Equal terms round the same way each time, so a sum of n of them can be off by n / 4 last places.
        if (summed := EPSILON * self._longest_sum / (4 * CRITICAL_ULPS)) > options.epsilon and not semiring.selective:
            options = replace(options, epsilon=summed)

        def upstream(gradients: Memory) -> float:
            self.backward(memory, gradients, semiring, memos)
            effect = 0.0
            for bank, count in self._inputs.items():
                weights, grads = memory.bank(bank)[:count], gradients.bank(bank)[:count]
                rounded = weights.isfinite() & (weights != semiring.one) & (weights != semiring.zero)
                places = weights.abs() if semiring.zero == 0 else weights.abs().clamp(min=1)
                effect += float((places * grads.abs())[rounded].sum())
            return effect

        with np.errstate(all="ignore"):
            for stage in self.stages:
                if isinstance(stage, System):
                    memos.append(solve_component(stage, memory, semiring, options, upstream))
                else:
                    memos.append(stage.forward(memory, semiring))
        return memos

    def backward(self, memory: Memory, gradients: Memory, semiring: BuiltinSemiring, memos: Sequence[Any]) -> None:
        """Carry gradients back to the inputs, through the stages that `memos` covers."""
        with np.errstate(all="ignore"):
            for stage, memo in zip(reversed(self.stages[: len(memos)]), reversed(memos), strict=True):
                if isinstance(stage, System):
                    memo.backward(gradients)
                else:
                    stage.backward(memory, gradients, semiring, memo)

    def solutions(self, memos: Sequence[Any]) -> list[Solution]:
        return [memo for stage, memo in zip(self.stages, memos, strict=True) if isinstance(stage, System)]

    def summary(self) -> Summary:
        systems = [stage for stage in self.stages if isinstance(stage, System)]
        flat = [stage for stage in self.stages if not isinstance(stage, System)]
        flat += [stage for system in systems for stage in system.stages]
        return Summary(
            self.cells,
            self.products,
            sum(len(stage.level_starts) for stage in flat if isinstance(stage, ScalarSweep)),
            sum(isinstance(stage, BlockProducts) for stage in flat),
            sum(stage.operations for stage in flat),
            8 * self.elements,
            [
                {"name": s.name(0), "unknowns": s.size, "linear": s.linear, "jacobian_entries": s.entries}
                for s in systems
            ],
        )

    def _stages(self, monomials: Monomials, blocks: Products, unknowns: dict[int, Indices]) -> Iterator[Stage]:
        order = self._phase[monomials.targets].argsort(kind="stable")
        phases = self._phase[monomials.targets[order]]
        by_phase: dict[int, Products] = defaultdict(list)
        for signature, rows in blocks:
            for phase, group in _grouped(self._phase[rows[:, 0]], rows):
                by_phase[phase].append((signature, group))

        def scalars(start: int, stop: int) -> Monomials:
            part = monomials.select(order[start:stop])
            return Monomials(self.slots[self._twin[part.targets]], part.degrees, self.slots[part.factors])

        done = 0
        for phase in [*sorted({*by_phase, *unknowns}), 2**62]:
            start, stop = phases.searchsorted([phase, phase + 1]).tolist()
            swept = start if phase in unknowns else stop
            if done < swept:
                yield ScalarSweep(scalars(done, swept), run_starts(phases[done:swept]))
            if phase in unknowns:
                yield self._system(scalars(start, stop), by_phase.get(phase, []), unknowns[phase])
            elif phase in by_phase:
                yield from self._batches(by_phase[phase], self.slots[monomials.targets[order[start:stop]]])
            done = stop

    def _batches(self, products: Products, written: Indices) -> list[BlockProducts]:
        return batch_products([(signature, self.slots[rows]) for signature, rows in products], self.shapes, written)

    def _system(self, monomials: Monomials, blocks: Products, unknown: Indices) -> System:
        bank, height, owner = self._cells
        by_height: dict[int, Products] = defaultdict(list)
        last, twinned, linear = 2**62, [], True
        for signature, rows in blocks:
            inside = self._phase[rows[:, 1:]] == self._phase[unknown[0]]
            linear &= not inside.all(1).any()
            heights = np.where(self._interior[rows[:, 0]], height[rows[:, 0]], last)
            twinned.append((signature, np.column_stack([self._twin[rows[:, 0]], rows[:, 1:]])))
            for key, group in _grouped(heights, twinned[-1][1]):
                by_height[key].append((signature, group))
        batches = [
            batch
            for key in sorted(by_height)
            for batch in self._batches(by_height[key], monomials.outs if key == last else _NO_CELLS)
        ]
        groups = []
        for number, cells in _grouped(bank[unknown], unknown):
            size = prod(self.shapes[number][1:])
            places = [(self.slots[c, None] * size + np.arange(size)).ravel() for c in (cells, self._twin[cells])]
            groups.append(Unknowns(number, places[0], places[1], owner[cells].repeat(size)))
        paths = find_paths(twinned, unknown, len(self._twin), self.slots, self.shapes)
        return System(groups, monomials, batches, paths, linear, self._names)


def _simplify(circuit: Circuit, outputs: Indices) -> tuple[Array, Monomials, Products]:
    """Which cells are inputs, and the products that the outputs need."""
    scalars, blocks = circuit.scalar_products(), circuit.block_products()
    rows = np.concatenate([scalars, *blocks.values()])
    is_input = np.ones(circuit.count, bool)
    is_input[rows[:, 0]] = False
    sources, targets = rows[:, 0].repeat(2), rows[:, 1:].ravel()
    inner = ~is_input[targets]
    needed = reachable(circuit.count, sources[inner], targets[inner], outputs)
    kept = [(signature, rows[needed[rows[:, 0]]]) for signature, rows in blocks.items() if needed[rows[:, 0]].any()]
    pinned = np.zeros(circuit.count, bool)
    for cells in outputs, *(rows for _, rows in kept):
        pinned[cells] = True
    return is_input, fuse(scalars[needed[scalars[:, 0]]], pinned), kept


def _grouped(keys: Indices, rows: Indices) -> Iterator[tuple[int, Indices]]:
    order = keys.argsort(kind="stable")
    starts = run_starts(keys[order])
    return zip(keys[order[starts]].tolist(), np.split(rows[order], starts[1:]), strict=False)

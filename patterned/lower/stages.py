"""The listed way's last pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ..engine import (
    SCALARS,
    BlockInput,
    CellStage,
    Label,
    Listing,
    Output,
    Rows,
    ScalarInputs,
    ScalarSweep,
)
from ..limits import check_memory
from ..pattern import grouped, run_starts
from ..solve import Monomials
from .batches import batch_products
from .circuit import Signature
from .cycles import build_cycle
from .slots import Slots


def build_stages(slots: Slots) -> Listing:
    """Stages in which each product of the circuit stands exactly once, after all that it reads but its own cycle.

    Their number does not grow with that of the rules: a sweep takes all turns of scalars up to the next block or
    cycle, and the like blocks of a turn share a call.
    """
    circuit = slots.levels.circuit
    outputs = {
        name: Output(Rows.of(bank, slots.read[np.asarray(cells, np.int64)]), pattern)
        for name, (pattern, bank, cells) in circuit.outputs.items()
    }
    constants = {label: constant for label, constant in circuit.network.constants.items() if label in circuit.inputs}
    inputs, computed = (_scalar_inputs(slots), _block_inputs(slots)), int(np.count_nonzero(slots.levels.turn))
    listing = Listing(list(_stages(slots)), slots.shapes, *inputs, constants, outputs, computed)
    check_memory(8 * listing.cost.elements, "this grammar's plan")
    return listing


def _stages(slots: Slots) -> Iterator[CellStage]:
    circuit, turn = slots.levels.circuit, slots.levels.turn
    by_turn = turn[circuit.monomials.targets].argsort(kind="stable")
    turns = turn[circuit.monomials.targets[by_turn]]
    blocks: dict[int, dict[Signature, np.ndarray]] = defaultdict(dict)
    for signature, rows in circuit.blocks.items():
        for number, own in grouped(turn[rows[:, 0]], rows):
            blocks[number][signature] = own
    unknown_cells = np.flatnonzero(slots.levels.is_unknown)
    unknowns = dict(grouped(turn[unknown_cells], unknown_cells))

    def in_slots(start: int, stop: int) -> Monomials:
        part = circuit.monomials.select(by_turn[start:stop])
        return Monomials(slots.written[part.targets], part.degrees, slots.read[part.factors])

    def sweep(start: int, stop: int) -> list[ScalarSweep]:
        return [ScalarSweep(in_slots(start, stop), run_starts(turns[start:stop]))] if start < stop else []

    done = 0
    for number in sorted({*blocks, *unknowns}):
        start, stop = turns.searchsorted([number, number + 1]).tolist()
        if number in unknowns:
            yield from sweep(done, start)
            yield build_cycle(slots, unknowns[number], in_slots(start, stop), blocks.get(number, {}))
        else:
            yield from sweep(done, stop)
            begun = slots.written[circuit.monomials.targets[by_turn[start:stop]]]
            yield from batch_products(slots, blocks[number], begun)
        done = stop
    yield from sweep(done, len(turns))


def _scalar_inputs(slots: Slots) -> list[ScalarInputs]:
    inputs = slots.levels.circuit.inputs
    by_shape: dict[tuple[int, ...], list[Label]] = defaultdict(list)
    for label, (pattern, bank, cells) in inputs.items():
        if cells and bank == SCALARS:
            by_shape[pattern.physical_shape].append(label)
    found = []
    for shape, labels in by_shape.items():
        firsts = slots.read[[inputs[label].cells[0] for label in labels]]
        spread = firsts[:, None] + np.arange(len(inputs[labels[0]].cells))
        found.append(ScalarInputs(labels, spread.ravel(), shape))
    return found


def _block_inputs(slots: Slots) -> dict[int, list[BlockInput]]:
    circuit, by_bank = slots.levels.circuit, dict[int, list[BlockInput]]()
    for label, (pattern, bank, cells) in circuit.inputs.items():
        if cells and bank != SCALARS:
            rows = slice(int(slots.read[cells[0]]), int(slots.read[cells[-1]]) + 1)
            by_bank.setdefault(bank, []).append(BlockInput(label, circuit.network.patterns[label], pattern, rows))
    return by_bank

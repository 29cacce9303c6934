"""Giving each cell its place in memory."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..engine import Shapes
from ..pattern import Indices
from ..solve import ONE
from .levels import Levels


class Slots(NamedTuple):
    """Ordered cells, each with a row of its bank. It is −1 for a cell that was dropped or multiplied out."""

    levels: Levels
    #: Where each cell is read, and where its products go. The two differ for an unknown: that row is its twin.
    read: Indices
    written: Indices
    shapes: Shapes

    def __str__(self) -> str:
        return "\n".join(f"bank {bank}: {rows} rows of {tuple(cell)}" for bank, (rows, *cell) in enumerate(self.shapes))

    def check(self) -> None:
        """Assert that `ONE` keeps its number, and that each row of each bank belongs to exactly one cell or twin."""
        banks, is_unknown = self.levels.circuit.cells.bank, self.levels.is_unknown
        assert self.read[ONE] == ONE and np.array_equal(self.read != self.written, is_unknown)
        for bank, (rows, *_) in enumerate(self.shapes):
            taken = [*self.read[(banks == bank) & (self.read >= 0)], *self.written[(banks == bank) & is_unknown]]
            assert sorted(taken) == list(range(rows))


def assign_slots(levels: Levels) -> Slots:
    """Rows by turn, and within a turn by cell, twins last. So inputs come first, and a turn writes a run of rows."""
    circuit, turn = levels.circuit, levels.turn
    kept, unknowns = np.flatnonzero(circuit.cells.is_input | (turn > 0)), np.flatnonzero(levels.is_unknown)
    cells = np.concatenate([kept, unknowns])
    banks = circuit.cells.bank[cells]
    counts = np.bincount(banks, minlength=len(circuit.banks))
    rows = np.empty(len(cells), np.int64)
    rows[np.lexsort((turn[cells], banks))] = np.arange(len(cells)) - (counts.cumsum() - counts).repeat(counts)
    read = np.full(circuit.size, -1)
    read[kept] = rows[: len(kept)]
    written = read.copy()
    written[unknowns] = rows[len(kept) :]
    shapes = [(count, *bank.shape) for count, bank in zip(counts.tolist(), circuit.banks, strict=True)]
    return Slots(levels, read, written, shapes)

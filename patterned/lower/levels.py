"""Ordering a circuit's cells. Components are of cells, so a chart parser has no cycle, and its levels are CKY's."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..engine import SCALARS
from ..kernels.graphs import graph_of, levels_of, strong_components
from ..pattern import Indices
from ..solve import Array
from .circuit import Circuit


class Levels(NamedTuple):
    """A circuit whose cells have turns. The cells of one turn are computed together."""

    circuit: Circuit
    #: For each cell, from 1. It is 0 for inputs and for cells without products.
    turn: Indices
    #: The cells that are solved for, and the partial products on a cycle that are recomputed from them instead.
    is_unknown: Array
    is_interior: Array

    def __str__(self) -> str:
        lines = []
        for turn in range(1, int(self.turn.max()) + 1):
            cells = np.flatnonzero(self.turn == turn)
            lines.append(f"{turn}: {'cycle of ' * bool(self.is_unknown[cells].any())}{len(cells)} cells")
        return "\n".join(lines)

    def check(self) -> None:
        """Assert that

        1. a product reads only cells of earlier turns, or if its turn is a cycle, of that turn too;
        2. a turn is a cycle for all its cells or for none, and only its own turn reads an interior cell.
        """
        readers, read = self.circuit.edges()
        cyclic, same_turn = self.is_unknown | self.is_interior, self.turn[readers] == self.turn[read]
        assert ((self.turn[read] < self.turn[readers]) | (same_turn & cyclic[readers])).all()
        assert set(self.turn[cyclic].tolist()).isdisjoint(self.turn[~cyclic].tolist())
        assert same_turn[self.is_interior[read]].all()


def order_by_dependence(circuit: Circuit) -> Levels:
    """Give each cell the earliest turn that `Levels.check` allows.

    A level is the longest path below a strong component. It has up to three turns: acyclic cells, cycles of scalars,
    and cycles that hold blocks. The last two stay apart, since scalars alone can be solved more exactly.
    """
    readers, read = circuit.edges()
    component, level = _components(circuit.size, readers, read)
    within = component[readers] == component[read]
    cyclic = np.zeros(circuit.size, bool)
    cyclic[readers[within]] = True
    component_has_blocks = np.zeros(circuit.size + 1, bool)
    for rows in circuit.blocks.values():
        component_has_blocks[component[rows[:, 0]]] = True
    kind = cyclic * (1 + component_has_blocks[component])

    occurs = np.zeros((int(level.max()) + 1, 3), bool)
    occurs[level, kind] = True
    turn = (occurs.cumsum() - 1).reshape(occurs.shape)[level, kind]
    interior = cyclic & (circuit.cells.height > 0) & (circuit.cells.bank != SCALARS)
    interior[read[~within]] = False
    return Levels(circuit, turn, cyclic & ~interior, interior)


def _components(count: int, readers: Indices, read: Indices) -> tuple[Indices, Indices]:
    """The strong component and the level of each cell. One without products has −1 and 0."""
    computed = np.zeros(count, bool)
    computed[readers] = True
    inner = computed[read]
    graph = graph_of(count, readers[inner], read[inner])
    components = strong_components(graph, np.flatnonzero(computed))
    component = np.full(count, -1)
    component[components.members] = components.numbers()
    return component, levels_of(graph, components)

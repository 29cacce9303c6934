"""The stage for a turn that is a cycle, with the structure of its Jacobian."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from math import prod
from typing import NamedTuple

import numpy as np

from ..contract import Letters
from ..engine import (
    ROW,
    SCALARS,
    BlockJacobian,
    CellStage,
    Cycle,
    End,
    Paths,
    Places,
    Rows,
    ScalarSweep,
    Unknowns,
    Vector,
)
from ..pattern import Indices, grouped, match_rows
from ..solve import Array, Monomials, Terms
from .batches import batch_products
from .circuit import Blocks, Signature
from .slots import Slots

_NO_SLOTS = np.zeros(0, np.int64)


class _Met(NamedTuple):
    """One cell for each of a batch of paths, and the letters of its block."""

    bank: int
    cells: Indices
    letters: Letters

    def select(self, chosen: Array) -> _Met:
        return self._replace(cells=self.cells[chosen])


def build_cycle(slots: Slots, cells: Indices, monomials: Monomials, blocks: Blocks) -> Cycle:
    """The equations of some unknown cells, from their turn's products. The monomials are over slots already."""
    unknowns = _unknowns(slots, cells)
    columns = unknowns.x.numbers(SCALARS, monomials.factors)
    terms = Terms.of(len(unknowns.x), unknowns.twins.numbers(SCALARS, monomials.targets), monomials.degrees, columns)
    coefficients = monomials.factors[columns < 0]
    stages: list[CellStage] = [ScalarSweep(monomials, np.zeros(1, np.int64))] if len(monomials) else []
    if not blocks:
        return Cycle(unknowns, stages, [True], terms, coefficients, None, terms.linear)

    in_cycle = slots.levels.turn == slots.levels.turn[cells[0]]
    recursive = [True] * len(stages)
    varying = set().union(*(rows.cells() for rows in unknowns.rows))
    for group, is_last in _by_height(slots, blocks):
        for batch in batch_products(slots, group, monomials.outs if is_last else _NO_SLOTS):
            stages.append(batch)
            recursive.append(not varying.isdisjoint(batch.reads()))
            varying |= batch.writes()
    linear = terms.linear and not any(in_cycle[rows[:, 1:]].all(1).any() for rows in blocks.values())
    paths = [_as_paths(met, slots, in_cycle) for met in _find_paths(blocks, cells, slots.levels.is_unknown)]
    return Cycle(
        unknowns, stages, recursive, terms, coefficients, BlockJacobian(unknowns, terms.sparsity, paths), linear
    )


def _unknowns(slots: Slots, cells: Indices) -> Unknowns:
    circuit = slots.levels.circuit
    rows, x, twins, owners = [], [], [], []
    for bank, own in grouped(circuit.cells.bank[cells], cells):
        size = prod(slots.shapes[bank][1:])
        rows.append(Rows.of(bank, slots.read[own]))
        x.append(Places(bank, (slots.read[own, None] * size + np.arange(size)).ravel()))
        twins.append(Places(bank, (slots.written[own, None] * size + np.arange(size)).ravel()))
        owners.append(circuit.cells.owner[own].repeat(size))
    return Unknowns(rows, Vector(x), Vector(twins), np.concatenate(owners), circuit.names)


def _by_height(slots: Slots, blocks: Blocks) -> Iterator[tuple[Blocks, bool]]:
    """The products of interior cells from the lowest up, and last (marked True) those of the unknowns."""
    height = slots.levels.circuit.cells.height
    last = int(height.max()) + 1
    groups: dict[int, dict[Signature, Indices]] = defaultdict(dict)
    for signature, rows in blocks.items():
        outs = rows[:, 0]
        for key, own in grouped(np.where(slots.levels.is_interior[outs], height[outs], last), rows):
            groups[key][signature] = own
    return ((groups[key], key == last) for key in sorted(groups))


def _find_paths(blocks: Blocks, unknowns: Indices, is_unknown: Array) -> Iterator[list[_Met]]:
    """Each way from an unknown, through interior cells, to an unknown: the first, the operands met, and the last."""
    fresh = count()

    def through(signature: Signature, side: int, rows: Indices, letters: Letters) -> list[_Met]:
        """The other operand and the result of products that one operand enters with `letters`."""
        names = dict(zip(signature.letters[side], letters, strict=True))
        names.update((x, next(fresh)) for x in signature.letters[3 - side] if x not in names)
        return [
            _Met(signature.banks[k], rows[:, k], tuple(names[x] for x in signature.letters[k])) for k in (3 - side, 0)
        ]

    entrances = [(signature, side, rows) for signature, rows in blocks.items() for side in (1, 2)]
    open_paths = []
    for signature, side, rows in entrances:
        if len(rows := rows[match_rows([rows[:, side]], [unknowns])[0]]):
            source = _Met(signature.banks[side], rows[:, side], tuple(next(fresh) for _ in signature.letters[side]))
            open_paths.append([source, *through(signature, side, rows, source.letters)])
    while open_paths:
        *behind, front = open_paths.pop()
        arrived = is_unknown[front.cells]
        if arrived.any():
            yield [met.select(arrived) for met in (*behind, front)]
        going = np.flatnonzero(~arrived)
        for signature, side, rows in entrances if len(going) else ():
            ours, theirs = match_rows([front.cells[going]], [rows[:, side]])
            if len(ours):
                step = through(signature, side, rows[theirs], front.letters)
                open_paths.append([*(met.select(going[ours]) for met in behind), *step])


def _as_paths(path: list[_Met], slots: Slots, in_cycle: Array) -> Paths:
    def end(met: _Met, rows: Indices, shared: bool = False) -> End:
        letters = met.letters if shared else (ROW, *met.letters)
        return End(
            Rows.of(met.bank, rows[met.cells[:1] if shared else met.cells]), letters, bool(in_cycle[met.cells].any())
        )

    source, *between, target = path
    sizes = {x: n for met in path for x, n in zip(met.letters, slots.shapes[met.bank][1:], strict=True)}
    operands = [end(met, slots.read, shared=bool((met.cells == met.cells[0]).all())) for met in between]
    return Paths(end(source, slots.read), operands, end(target, slots.written), sizes | {ROW: len(source.cells)})

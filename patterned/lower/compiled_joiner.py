"""The joiner for large jobs, whose relations are arrays."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from .. import thresholds
from ..engine import SCALARS
from ..kernels import joins as kernels
from ..kernels.joins import CELLS, ENTRIES, NONE, PRODUCTS, SLOT_WIDTH, SLOTS, Sides, Store
from ..pattern import Columns, Indices, Moves, grouped, join_moves, row_bits
from ..solve import Array, Monomials
from .circuit import Cells, Signature
from .joiners import Joined, Joiner, Support, Unsuited, check_products

_BYTES_PER_PRODUCT = 200
_FIRST_ROOM = 2**16
_WIDE = "used", "rows", "entry_parts", "table"
_BY_RELATION = "heads", "tails", "counts"
_BY_COUNT = {
    CELLS: ("rows", "relations", "next_cells"),
    ENTRIES: ("entry_cells", "entry_parts", "next_entries", "list_lengths"),
    PRODUCTS: ("finders", "outs", "firsts", "seconds"),
}


class _Side(NamedTuple):
    support: Support
    result: Support
    moves: tuple[Moves, Moves]
    is_indexed: bool
    is_left: bool
    signature: Signature | None


class CompiledJoiner(Joiner):
    """Raises `Unsuited` if a row does not fit in 62 bits."""

    def __init__(self) -> None:
        self._supports: list[Support] = []
        self._sides: list[_Side] = []
        sizes = {"used": 4, "table": SLOT_WIDTH * _FIRST_ROOM}
        self._store = Store(
            *(np.zeros(sizes.get(name, _FIRST_ROOM), np.int64 if name in _WIDE else np.int32) for name in Store._fields)
        )
        self.add(one := Support(SCALARS), np.zeros(1, np.int64))
        self.one = one

    def add(self, support: Support, rows: Array | None = None) -> range:
        if rows is not None and rows.dtype == object:
            raise Unsuited
        support.cells = number = len(self._supports)
        self._supports.append(support)
        first = int(self._store.used[CELLS])
        cells = range(first, first + (0 if rows is None else len(rows)))
        self._reserve(_BY_RELATION, number + 1)
        self._reserve(_BY_COUNT[CELLS], cells.stop)
        store = self._store
        store.heads[number], store.counts[number], store.used[CELLS] = first if cells else NONE, len(cells), cells.stop
        if cells:
            own = slice(first, cells.stop)
            store.rows[own], store.relations[own] = rows, number
            store.next_cells[own], store.next_cells[cells.stop - 1] = np.arange(first + 1, cells.stop + 1), NONE
        return cells

    def count(self, support: Support) -> int:
        return int(self._store.counts[support.cells])

    def contents(self, support: Support) -> tuple[Array, Indices]:
        cells = np.empty(self.count(support), np.int64)
        kernels.list_cells(len(cells), self._store, support.cells, cells)
        return self._store.rows[cells], cells

    def join(self, supports: Sequence[Support], columns: Sequence[Columns], signature: Signature | None) -> list[_Side]:
        if max(map(row_bits, columns)) > 62:
            raise Unsuited
        result, *operands = supports
        moves = join_moves(*columns)
        first, second = sorted((0, 1), key=lambda k: (operands[k].growing, self.count(operands[k])))
        sides = (first, True), (second, operands[first].growing)
        return [_Side(operands[k], result, moves[k], is_indexed, k == 0, signature) for k, is_indexed in sides]

    def saturate(self, joins: Sequence[list[_Side]]) -> None:
        own, first = [side for join in joins for side in join], len(self._sides)
        self._sides += own
        moves = [part for side in own for part in side.moves]
        columns = (
            [side.support.cells for side in own],
            [side.result.cells for side in own],
            [NONE] * len(own),
            [side.is_indexed for side in own],
            list(accumulate(map(len, moves), initial=0)),
            [mask for part in moves for mask in part.values()],
            [shift for part in moves for shift in part],
        )
        sides, steps = Sides(*(np.array(column, np.int64) for column in columns)), thresholds.STEPS_TO_LOAD
        while needed := kernels.saturate(steps, sides, first, self._store):
            used = self._store.used.tolist()
            if used[PRODUCTS] + needed > len(self._store.outs):
                pending = kernels.count_pending(steps, sides, first, self._store)
                check_products(used[PRODUCTS] + pending, _BYTES_PER_PRODUCT)
            for kind, names in _BY_COUNT.items():
                self._reserve(names, used[kind] + needed)
            if (least := 2 * (used[SLOTS] + needed)) > len(old := self._store.table) // SLOT_WIDTH:
                self._store = self._store._replace(table=np.zeros(SLOT_WIDTH << least.bit_length(), np.int64))
                kernels.rehash(steps, old, self._store.table)

    def result(self) -> Joined:
        store = self._store
        relations, products = store.relations[: store.used[CELLS]], slice(store.used[PRODUCTS])
        known = np.array([(x.bank, x.height, x.owner) for x in self._supports], np.int32)
        cells = Cells(*(column[relations] for column in known.T))
        outs, finders = store.outs[products].astype(np.int64), store.finders[products]
        pairs = np.stack([store.firsts[products], store.seconds[products]], 1, dtype=np.int64)
        signatures = list(dict.fromkeys([None, *(side.signature for side in self._sides)]))
        blocks = {}
        if len(signatures) > 1:
            number = {signature: k for k, signature in enumerate(signatures)}
            kinds, is_left = np.array([(number[x.signature], x.is_left) for x in self._sides])[finders].T
            rows = np.column_stack([outs, np.where(is_left[:, None], pairs, pairs[:, ::-1])])
            blocks = {signature: own for kind, own in grouped(kinds, rows) if (signature := signatures[kind])}
            outs, pairs = outs[kinds == 0], pairs[kinds == 0]
        return Joined(cells, Monomials(outs, np.full(len(outs), 2), pairs.ravel()), blocks)

    def _reserve(self, names: Sequence[str], count: int) -> None:
        for name in names:
            if count > len(old := getattr(self._store, name)):
                check_products(count, _BYTES_PER_PRODUCT)
                new = np.empty(max(count, 2 * len(old)), old.dtype)
                new[: len(old)] = old
                self._store = self._store._replace(**{name: new})

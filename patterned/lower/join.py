"""Finding the cells that can be non-zero, by joining lists of cells until no new one appears."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from ..limits import check_memory
from ..util import remembered
from .circuit import Circuit, Signature
from .normalize import Nodes

Key = tuple[int, ...]

# Roughly what planning holds for one product of cells, with a share for the cells themselves.
_BYTES_PER_PRODUCT = 300
_FEW_PRODUCTS = 2**18


class Relation:
    """The cells of one tensor, each under its positions on the listed axes."""

    __slots__ = ("bank", "cells", "growing", "height", "owner", "readers", "rows")

    def __init__(self, bank: int, height: int = 0, owner: int = 0, growing: bool = False) -> None:
        self.bank, self.height, self.owner, self.growing = bank, height, owner, growing
        self.rows: list[tuple[Key, int]] = []
        self.cells: dict[Key, int] = {}
        self.readers: list[Join] = []


class Operand(NamedTuple):
    """A relation as it stands in a rule: the nodes on its listed axes, and those on its dense ones."""

    relation: Relation
    listed: Nodes
    dense: Nodes


class _Side:
    __slots__ = ("index", "out_key", "products", "relation", "seen", "shared_key")

    def __init__(
        self, relation: Relation, keys: tuple[Callable[[Key], Any], Callable[[Key], Key]], products: list[int]
    ) -> None:
        self.relation, self.products = relation, products
        self.shared_key, self.out_key = keys
        self.index: dict[Any, list[tuple[Key, int]]] = {}
        self.seen = 0


class Join:
    """out ⊕= left ⊗ right. Each cell of an operand is met with its partners once, when it first appears."""

    __slots__ = ("out", "queued", "sides")

    def __init__(self, circuit: Circuit, left: Operand, right: Operand, out: Operand) -> None:
        signature = None
        if left.dense or right.dense:
            names = {node: number for number, node in enumerate(dict.fromkeys(left.dense + right.dense))}
            a, b, c = (tuple(names[node] for node in operand.dense) for operand in (out, left, right))
            signature = Signature(a, b, c, (out.relation.bank, left.relation.bank, right.relation.bank))
        straight, swapped = circuit.product_lists(signature)
        ours, theirs = _key_functions(left.listed, right.listed, out.listed)
        first, second = _Side(left.relation, ours, straight), _Side(right.relation, theirs, swapped)
        # The side that goes first gets indexed, so let it be the one that is complete, or the smaller.
        if (left.relation.growing, len(left.relation.rows)) > (
            right.relation.growing,
            len(right.relation.rows),
        ):
            first, second = second, first
        self.sides = (first, second, True), (second, first, first.relation.growing)
        self.out, self.queued = out.relation, True
        for operand in left, right:
            if operand.relation.growing:
                operand.relation.readers.append(self)

    def advance(self, circuit: Circuit, spent: int) -> int:
        """Take in the operands' new cells. Returns how many products have been listed in all."""
        out = self.out
        cells, out_rows, next_cell = out.cells, out.rows, circuit.count
        for side, other, indexed in self.sides:
            rows = side.relation.rows[side.seen :]
            if not rows:
                continue
            side.seen += len(rows)
            shared_key, out_key, products = side.shared_key, side.out_key, side.products
            shared = [shared_key(key) for key, _ in rows]
            if other.index:
                partners = list(map(other.index.get, shared))
                spent += sum(map(len, filter(None, partners)))
                if spent > _FEW_PRODUCTS:
                    check_products(spent)
                for (key, cell), matches in zip(rows, partners, strict=True):
                    for other_key, other_cell in matches or ():
                        result_key = out_key(key + other_key)
                        result = cells.setdefault(result_key, next_cell)
                        if result == next_cell:
                            out_rows.append((result_key, result))
                            next_cell += 1
                        products += (result, cell, other_cell)
            if indexed:
                index = side.index
                for shared_part, row in zip(shared, rows, strict=True):
                    index.setdefault(shared_part, []).append(row)
        if next_cell > circuit.count:
            circuit.add_cells(next_cell - circuit.count, out.bank, out.height, out.owner)
        return spent


def saturate(circuit: Circuit, joins: Iterable[Join], spent: int) -> int:
    """Run joins until none has anything new. Returns how many products have been listed in all."""
    queue = deque(joins)
    while queue:
        join = queue.popleft()
        join.queued, before = False, circuit.count
        spent = join.advance(circuit, spent)
        if circuit.count > before:
            for reader in join.out.readers:
                if not reader.queued:
                    reader.queued = True
                    queue.append(reader)
    return spent


def check_products(count: int) -> None:
    check_memory(count * _BYTES_PER_PRODUCT, f"a plan that lists {count:,} or more products of cells")


@remembered
def _key_functions(left: Nodes, right: Nodes, out: Nodes) -> list[Any]:
    """For each side: its key on the shared nodes, and the result's key from its own plus the other's."""
    shared = [node for node in left if node in right]
    return [
        (
            itemgetter(*map(own.index, shared)) if shared else _picker(()),
            _picker([(own + other).index(n) for n in out]),
        )
        for own, other in ((left, right), (right, left))
    ]


def _picker(positions: Sequence[int]) -> Callable[[Key], Key]:
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))

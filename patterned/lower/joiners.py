"""Running joins until no new cell appears: in Python for small jobs, and in one kernel for large ones."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..engine import SCALARS
from ..errors import LimitError
from ..limits import MAX_LISTED_FACTORS, check_memory
from ..pattern import Columns, GrowingJoin, Indices, Relation
from ..solve import ONE, Array, Monomials
from .circuit import Blocks, Cells, Signature

# Roughly what planning holds for one product of cells, with a share for the cells themselves.
_BYTES_PER_PRODUCT = 300


class Unsuited(Exception):
    """The other kind of joiner should start again."""


@dataclass(slots=True, eq=False)
class Support:
    """The cells of one tensor, each under its positions on the listed axes. The rest is as in `Cells`."""

    bank: int
    height: int = 0
    owner: int = 0
    #: Whether more cells may come.
    growing: bool = False
    #: What the joiner keeps for it.
    cells: Any = None
    #: While it grows, the joins that must hear of new cells.
    readers: list[Any] = field(default_factory=list)


class Joined(NamedTuple):
    cells: Cells
    monomials: Monomials
    blocks: Blocks


class Joiner(ABC):
    #: The tensor whose one cell is `ONE`.
    one: Support

    @abstractmethod
    def add(self, support: Support, rows: Array | None = None) -> range:
        """Take in a tensor, with its packed rows if it is given. Returns their cells."""

    @abstractmethod
    def count(self, support: Support) -> int: ...

    @abstractmethod
    def contents(self, support: Support) -> tuple[Array, Indices]:
        """The rows, and their cells."""

    @abstractmethod
    def join(self, supports: Sequence[Support], columns: Sequence[Columns], signature: Signature | None) -> Any:
        """A join for `saturate`. Both triples are (result, left, right), and scalars have no signature."""

    def conjunction(self, result: Support, factors: Sequence[Support]) -> Any:
        """The same for a product of any number of tensors without listed axes, or None if it must be split."""
        return None

    @abstractmethod
    def saturate(self, joins: Sequence[Any]) -> None: ...

    @abstractmethod
    def result(self) -> Joined: ...


def check_products(count: int, bytes_each: int = _BYTES_PER_PRODUCT) -> None:
    what = f"a plan that lists {count:,} or more products of cells"
    check_memory(count * bytes_each, what)
    if 2 * count > MAX_LISTED_FACTORS:
        raise LimitError(f"{what} is beyond the most that can be numbered, {MAX_LISTED_FACTORS // 2:,}")


@dataclass(slots=True, eq=False)
class _Conjunction:
    """It needs no joins: it is one monomial, once each factor has its one cell."""

    result: Relation
    factors: list[Relation]
    #: Where to record the monomial: (target, degree), and the factors.
    heads: list[int]
    entries: list[int]

    def advance(self, next_number: int, charge: Any) -> None:
        """As `GrowingJoin.advance`."""
        cells = [factor.numbers[0] for factor in self.factors if factor.numbers]
        if cells and len(cells) == len(self.factors):
            if (target := self.result.known.setdefault(0, next_number)) == next_number:
                self.result.rows.append(0)
                self.result.numbers.append(target)
            self.heads += target, len(cells)
            self.entries += cells
            self.factors.clear()


@dataclass(slots=True, eq=False)
class _Join:
    rows: GrowingJoin | _Conjunction
    out: Support
    queued: bool = True


class PythonJoiner(Joiner):
    """Raises `Unsuited` beyond `most_products`."""

    def __init__(self, most_products: float) -> None:
        self._most_products, self._product_count = most_products, 0
        #: Cells come in runs that are alike. Each run adds its length, bank, height and owner.
        self._cell_count, self._runs = 1, [1, SCALARS, 0, 0]
        #: Each product adds (out, left, right), or to the second list of a signature (out, right, left).
        self._scalar_products: list[int] = []
        self._block_products: dict[Signature, tuple[list[int], list[int]]] = {}
        self._conjunctions: tuple[list[int], list[int]] = [], []
        self.one = Support(SCALARS, cells=Relation([0], [ONE]))

    def add(self, support: Support, rows: Array | None = None) -> range:
        if rows is None:
            support.cells = Relation([], [])
            return range(0)
        self._charge(len(rows) - 1)
        cells = range(self._cell_count, self._cell_count + len(rows))
        support.cells, self._cell_count = Relation(rows.tolist(), list(cells)), cells.stop
        self._runs += len(rows), support.bank, 0, 0
        return cells

    def count(self, support: Support) -> int:
        return len(support.cells.rows)

    def contents(self, support: Support) -> tuple[Array, Indices]:
        rows = support.cells.rows
        return np.array(rows, np.int64 if max(rows) < 2**62 else object), np.array(support.cells.numbers)

    def join(self, supports: Sequence[Support], columns: Sequence[Columns], signature: Signature | None) -> _Join:
        out, left, right = supports
        scalars = self._scalar_products
        products = (scalars, scalars) if signature is None else self._block_products.setdefault(signature, ([], []))
        rows = GrowingJoin((out.cells, left.cells, right.cells), columns, products, (left.growing, right.growing))
        return self._heard(_Join(rows, out), supports[1:])

    def conjunction(self, result: Support, factors: Sequence[Support]) -> _Join:
        rows = _Conjunction(result.cells, [factor.cells for factor in factors], *self._conjunctions)
        return self._heard(_Join(rows, result), factors)

    def saturate(self, joins: Sequence[_Join]) -> None:
        queue = deque(joins)
        while queue:
            join = queue.popleft()
            out, join.queued = join.out, False
            before = len(out.cells.rows)
            join.rows.advance(self._cell_count, self._charge)
            if found := len(out.cells.rows) - before:
                self._runs += found, out.bank, out.height, out.owner
                self._cell_count += found
                for reader in out.readers:
                    if not reader.queued:
                        reader.queued = True
                        queue.append(reader)

    def result(self) -> Joined:
        counts, *columns = _table(self._runs, 4).T
        scalars = _table(self._scalar_products, 3)
        heads, entries = _table(self._conjunctions[0], 2), _table(self._conjunctions[1], 1)
        monomials = Monomials(
            np.concatenate([scalars[:, 0], heads[:, 0]]),
            np.concatenate([np.full(len(scalars), 2), heads[:, 1]]),
            np.concatenate([scalars[:, 1:].ravel(), entries.ravel()]),
        )
        blocks = {
            signature: np.concatenate([_table(straight, 3), _table(swapped, 3)[:, [0, 2, 1]]])
            for signature, (straight, swapped) in self._block_products.items()
        }
        return Joined(Cells(*(column.repeat(counts) for column in columns)), monomials, blocks)

    def _heard(self, join: _Join, operands: Sequence[Support]) -> _Join:
        for operand in operands:
            if operand.growing:
                operand.readers.append(join)
        return join

    def _charge(self, products: int) -> None:
        self._product_count += products
        if self._product_count > self._most_products:
            raise Unsuited
        if self._most_products == np.inf:
            check_products(self._product_count)


def _table(numbers: list[int], width: int) -> Indices:
    return np.fromiter(numbers, np.int64, len(numbers)).reshape(-1, width)

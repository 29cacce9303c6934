"""From products of tensors to products of cells."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import numpy as np

from .. import thresholds
from ..contract import DenseProduct, Estimate, Problem, pair_up, private_sums
from ..engine import SCALARS, Label
from ..limits import check_memory
from ..pattern import GrowingJoin, Indices, Pattern, Relation, listed, pack_rows, support, unpack_rows
from ..solve import ONE, Monomials
from ..util import remembered
from .circuit import Bank, Cells, Circuit, Placement, Signature
from .network import Network, Product, Result, Variables

# Roughly what planning holds for one product of cells, with a share for the cells themselves.
_BYTES_PER_PRODUCT = 300


def ground(network: Network) -> Circuit:
    """The circuit of a normal network, with just the cells that its patterns allow to be non-zero.

    Each product becomes a tree of joins, and those of a component run until no new cell appears. That is the least
    fixed point of the support.
    """
    grounding = _Grounding(network)
    for component in network.components:
        grounding.add_component(component)
    return grounding.circuit()


@dataclass(slots=True, eq=False)
class _Support:
    """The cells of one tensor, each under its positions on the listed axes. The rest is as in `Cells`."""

    cells: Relation
    bank: int
    height: int = 0
    owner: int = 0
    #: While it grows, the joins that must hear of new cells.
    readers: list[_Join] = field(default_factory=list)


class _Use(NamedTuple):
    """A tensor as it stands in a product: the variables on its listed axes, and those on its dense ones."""

    support: _Support
    listed: Variables
    dense: Variables


@dataclass(slots=True, eq=False)
class _Conjunction:
    """A product without variables. It needs no joins: it is one monomial, once each factor has its one cell."""

    result: Relation
    factors: list[Relation]
    #: Where to record the monomial: (target, degree), and the factors.
    heads: list[int]
    entries: list[int]

    def advance(self, next_number: int, charge: Callable[[int], None]) -> None:
        """As `GrowingJoin.advance`."""
        cells = [factor.numbers[0] for factor in self.factors if factor.numbers]
        if cells and len(cells) == len(self.factors):
            charge(len(cells))
            if (target := self.result.known.setdefault(0, next_number)) == next_number:
                self.result.rows.append(0)
                self.result.numbers.append(target)
            self.heads += target, len(cells)
            self.entries += cells
            self.factors.clear()


@dataclass(slots=True, eq=False)
class _Join:
    rows: GrowingJoin | _Conjunction
    out: _Support
    queued: bool = True


class _Grounding:
    """A circuit under construction."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._banks, self._names = {Bank((), False): SCALARS}, [""]
        #: Cells come in runs that are alike. Each run adds its length, bank, height and owner.
        self._cell_count, self._runs = 1, [1, SCALARS, 0, 0]
        #: Each product adds (out, left, right), or to the second list of a signature (out, right, left).
        self._scalar_products: list[int] = []
        self._block_products: dict[Signature, tuple[list[int], list[int]]] = {}
        self._conjunctions: tuple[list[int], list[int]] = [], []
        self._product_count = 0
        self._supports: dict[Label, _Support] = {}
        self._inputs: dict[Label, Placement] = {}
        self._one = _Use(_Support(Relation(rows=[0], numbers=[ONE]), SCALARS), (), ())

    def add_component(self, component: Sequence[str]) -> None:
        for lhs in component:
            self._names.append(lhs)
            bank = self._bank(self._block_shape(lhs, self._network.shapes[lhs]))
            self._supports[lhs] = _Support(Relation(growing=True), bank, owner=len(self._names) - 1)
        joins: list[_Join] = []
        for lhs in component:
            for product in self._network.products[lhs]:
                if product.out or any(variables for _, variables in product.factors):
                    self._add_product(lhs, product, joins)
                else:
                    joins.append(self._conjunction(lhs, product))
        self._saturate(joins)
        for finished in *(join.out for join in joins), *(self._supports[lhs] for lhs in component):
            finished.cells.growing = False
            finished.readers.clear()

    def circuit(self) -> Circuit:
        outputs = {name: self._placement(result) for name, result in self._network.outputs.items()}
        counts, *columns = _table(self._runs, 4).T
        cells = Cells(*(column.repeat(counts) for column in columns))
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
        return Circuit(self._network, list(self._banks), self._names, cells, monomials, blocks, self._inputs, outputs)

    def _conjunction(self, lhs: str, product: Product) -> _Join:
        factors = [self._support(label) for label, _ in product.factors] or [self._one.support]
        out = self._supports[lhs]
        join = _Join(_Conjunction(out.cells, [factor.cells for factor in factors], *self._conjunctions), out)
        for factor in factors:
            if factor.cells.growing:
                factor.readers.append(join)
        return join

    def _add_product(self, lhs: str, product: Product, joins: list[_Join]) -> None:
        """Add the joins of a product that can still grow to `joins`, and run the others."""
        uses = [self._use(label, variables) for label, variables in product.factors]
        for use in uses:
            if not (use.support.cells.rows or use.support.cells.growing):
                return
        out = self._use(lhs, product.out)

        def partial(left: _Use, right: _Use, kept: frozenset[int] | Variables) -> _Use:
            result = self._partial_product(left, right, kept, product.sizes, out.support.owner)
            join = self._join(result, left, right, product.sizes)
            if result.support.cells.growing:
                joins.append(join)
            else:
                self._advance(join)
            return result

        if len(uses) > 1:
            for number, kept in private_sums([variables for _, variables in product.factors], product.out).items():
                uses[number] = partial(uses[number], self._one, kept)
        uses += [self._one] * (2 - len(uses))
        *inner, (left, right, _) = _pairs(uses, product)
        for first, second, needed in inner:
            uses.append(partial(uses[first], uses[second], needed))
        joins.append(self._join(out, uses[left], uses[right], product.sizes))

    def _partial_product(
        self, left: _Use, right: _Use, kept: frozenset[int] | Variables, sizes: Sequence[int], owner: int
    ) -> _Use:
        listed_variables = tuple([x for x in dict.fromkeys(left.listed + right.listed) if x in kept]) if kept else ()
        dense: Variables = ()
        bank = SCALARS
        if left.dense or right.dense:  # in the order in which a matrix product gives them
            dense = DenseProduct(left.dense, right.dense, list(kept), dict(enumerate(sizes))).letters
            bank = self._bank(tuple([sizes[variable] for variable in dense]))
        cells = Relation(left.support.cells.growing or right.support.cells.growing)
        height = 1 + max(left.support.height, right.support.height)
        return _Use(_Support(cells, bank, height, owner), listed_variables, dense)

    def _join(self, out: _Use, left: _Use, right: _Use, sizes: Sequence[int]) -> _Join:
        products = self._scalar_products, self._scalar_products
        if left.dense or right.dense:
            letter = {variable: n for n, variable in enumerate(dict.fromkeys(left.dense + right.dense))}.__getitem__
            letters = tuple(map(letter, out.dense)), tuple(map(letter, left.dense)), tuple(map(letter, right.dense))
            signature = Signature(letters, (out.support.bank, left.support.bank, right.support.bank))
            products = self._block_products.setdefault(signature, ([], []))
        relations = out.support.cells, left.support.cells, right.support.cells
        columns: Any = [tuple([(variable, sizes[variable]) for variable in use.listed]) for use in (out, left, right)]
        join = _Join(GrowingJoin(relations, columns, products), out.support)
        for operand in left.support, right.support:
            if operand.cells.growing:
                operand.readers.append(join)
        return join

    def _saturate(self, joins: Sequence[_Join]) -> None:
        """Run joins until none has anything new."""
        queue = deque(joins)
        while queue:
            join = queue.popleft()
            join.queued = False
            if self._advance(join):
                for reader in join.out.readers:
                    if not reader.queued:
                        reader.queued = True
                        queue.append(reader)

    def _advance(self, join: _Join) -> int:
        """Take one round of a join, and return the number of cells that it found."""
        out = join.out
        before = len(out.cells.rows)
        join.rows.advance(self._cell_count, self._charge)
        if found := len(out.cells.rows) - before:
            self._runs += found, out.bank, out.height, out.owner
            self._cell_count += found
        return found

    def _charge(self, products: int) -> None:
        self._product_count += products
        if self._product_count > thresholds.UNCHECKED_PRODUCTS:
            _check_products(self._product_count)

    def _support(self, label: Label) -> _Support:
        return self._supports.get(label) or self._add_input(label)

    def _use(self, label: Label, variables: Variables) -> _Use:
        known = self._support(label)
        if (marks := self._network.dense.get(label)) is None:
            return _Use(known, variables, ())
        pairs = list(zip(variables, marks, strict=True))
        return _Use(known, tuple(x for x, dense in pairs if not dense), tuple(x for x, dense in pairs if dense))

    def _add_input(self, label: Label) -> _Support:
        pattern, bank = self._network.patterns[label], SCALARS
        dims = self._listed_dims(label, pattern.shape)
        lengths = [pattern.shape[dim] for dim in dims]
        if label in self._network.dense and pattern.count:
            columns = support(pattern, dims)
            pattern = listed(pattern.shape, dims, columns)
            check_memory(8 * pattern.count, f"a factor of {pattern.count:,} cells")
            rows = pack_rows(columns, lengths, len(columns[0]) if dims else 1)
            bank = self._bank(self._block_shape(label, pattern.shape), is_input=True)
        elif dims or not pattern.count:
            _check_products(pattern.count)
            rows = pack_rows(pattern.locate(dims), lengths, pattern.count)
        else:
            rows = [0]
        cells = range(self._cell_count, self._cell_count + len(rows))
        self._runs += len(rows), bank, 0, 0
        self._cell_count += len(rows)
        self._inputs[label] = Placement(pattern, bank, cells)
        self._supports[label] = known = _Support(Relation(rows=rows, numbers=list(cells)), bank)
        return known

    def _placement(self, result: Result) -> Placement:
        label, shape = result
        known = self._support(label)
        if not known.cells.rows:
            return Placement(Pattern.empty(shape), SCALARS, [])
        dims, cells = self._listed_dims(label, shape), dict(zip(known.cells.rows, known.cells.numbers, strict=True))
        rows = sorted(cells)
        columns = unpack_rows(rows, [shape[dim] for dim in dims])
        return Placement(listed(shape, dims, columns), known.bank, [cells[row] for row in rows])

    def _listed_dims(self, label: Label, shape: tuple[int, ...]) -> list[int]:
        dims = [dim for dim, size in enumerate(shape) if size != 1]
        marks = self._network.dense.get(label)
        return dims if marks is None else [dim for dim, dense in zip(dims, marks, strict=True) if not dense]

    def _block_shape(self, label: Label, shape: tuple[int, ...]) -> tuple[int, ...]:
        lengths = (size for size in shape if size != 1)
        return tuple([size for size, dense in zip(lengths, self._network.dense.get(label, ()), strict=False) if dense])

    def _bank(self, shape: tuple[int, ...], is_input: bool = False) -> int:
        return self._banks.setdefault(Bank(shape, is_input), len(self._banks)) if shape else SCALARS


def _pairs(uses: Sequence[_Use], product: Product) -> Sequence[tuple[int, int, frozenset[int]]]:
    """As `pair_up`. Many rules have just two factors, and leave it no choice."""
    if len(uses) == 2:
        return [(0, 1, frozenset())]
    operands = [(x.listed, x.dense, None if x.support.cells.growing else len(x.support.cells.rows)) for x in uses]
    return _best_pairs(tuple(operands), product.out, tuple(product.sizes))


@remembered
def _best_pairs(
    operands: tuple[tuple[Variables, Variables, int | None], ...], out: Variables, sizes: tuple[int, ...]
) -> Sequence[tuple[int, int, frozenset[int]]]:
    """Each operand is its listed and its dense variables, and its number of cells unless that still grows."""
    estimates = []
    for listed_variables, dense, cells in operands:
        room = prod([sizes[variable] for variable in listed_variables])
        density = room ** (thresholds.GROWING_EXPONENT - 1) if cells is None else cells / room
        estimates.append(Estimate(frozenset(listed_variables + dense), density, cells is None))
    all_listed = {variable for listed_variables, _, _ in operands for variable in listed_variables}
    return pair_up(Problem(estimates, frozenset(out), sizes, all_listed))


def _check_products(count: int) -> None:
    check_memory(count * _BYTES_PER_PRODUCT, f"a plan that lists {count:,} or more products of cells")


def _table(numbers: list[int], width: int) -> Indices:
    return np.fromiter(numbers, np.int64, len(numbers)).reshape(-1, width)

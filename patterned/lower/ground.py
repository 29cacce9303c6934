"""From products of tensors to products of cells."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from typing import Any, NamedTuple

import numpy as np

from .. import thresholds
from ..contract import DenseProduct, Estimate, Problem, pair_in_turn, pair_up, private_sums
from ..engine import SCALARS, Label
from ..limits import check_memory
from ..pattern import Pattern, listed, pack_rows, support, unpack_rows
from ..util import remembered
from .circuit import Bank, Circuit, Placement, Signature
from .compiled_joiner import CompiledJoiner
from .joiners import Joiner, PythonJoiner, Support, Unsuited, check_products
from .network import Network, Product, Result, Variables

_ONE_ROW = np.zeros(1, np.int64)


def ground(network: Network) -> Circuit:
    """The circuit of a normal network, with just the cells that its patterns allow to be non-zero.

    Each product becomes a tree of joins, and those of a component run until no new cell appears. That is the least
    fixed point of the support.
    """
    with suppress(Unsuited):
        return _Grounding(network, PythonJoiner(thresholds.INTERPRETED_PRODUCTS)).circuit()
    with suppress(Unsuited):
        return _Grounding(network, CompiledJoiner()).circuit()
    return _Grounding(network, PythonJoiner(math.inf)).circuit()


class _Use(NamedTuple):
    """A tensor as it stands in a product: the variables on its listed axes, and those on its dense ones."""

    support: Support
    listed: Variables
    dense: Variables


class _Grounding:
    """A circuit under construction."""

    def __init__(self, network: Network, joiner: Joiner) -> None:
        self._network, self._joiner = network, joiner
        self._banks, self._names = {Bank((), False): SCALARS}, [""]
        self._supports: dict[Label, Support] = {}
        self._inputs: dict[Label, Placement] = {}
        self._one = _Use(joiner.one, (), ())
        #: Those of the current component that can still grow, and the joins that add to them.
        self._growing: list[Support] = []
        self._joins: list[Any] = []

    def circuit(self) -> Circuit:
        for component in self._network.components:
            self._add_component(component)
        outputs = {name: self._placement(result) for name, result in self._network.outputs.items()}
        return Circuit(self._network, list(self._banks), self._names, *self._joiner.result(), self._inputs, outputs)

    def _add_component(self, component: Sequence[str]) -> None:
        for lhs in component:
            self._names.append(lhs)
            bank = self._bank(self._block_shape(lhs, self._network.shapes[lhs])) if self._network.dense else SCALARS
            self._supports[lhs] = self._new(Support(bank, 0, len(self._names) - 1, True))
        for lhs in component:
            for product in self._network.products[lhs]:
                has_variables = product.out or any(variables for _, variables in product.factors)
                if has_variables or not self._add_conjunction(lhs, product):
                    self._add_product(lhs, product)
        self._joiner.saturate(self._joins)
        for finished in self._growing:
            finished.growing = False
            finished.readers.clear()
        self._growing, self._joins = [], []

    def _new(self, made: Support) -> Support:
        self._joiner.add(made)
        if made.growing:
            self._growing.append(made)
        return made

    def _add_conjunction(self, lhs: str, product: Product) -> bool:
        factors = [self._support(label) for label, _ in product.factors] or [self._one.support]
        if (join := self._joiner.conjunction(self._supports[lhs], factors)) is not None:
            self._joins.append(join)
        return join is not None

    def _add_product(self, lhs: str, product: Product) -> None:
        """Keep the joins of a product that can still grow, and run the others."""
        uses = [self._use(label, variables) for label, variables in product.factors]
        counts = [None if use.support.growing else self._joiner.count(use.support) for use in uses]
        if 0 in counts:
            return
        out = self._use(lhs, product.out)

        def partial(left: _Use, right: _Use, kept: frozenset[int] | Variables) -> _Use:
            result = self._partial_product(left, right, kept, product.sizes, out.support.owner)
            join = self._join(result, left, right, product.sizes)
            if result.support.growing:
                self._joins.append(join)
            else:
                self._joiner.saturate([join])
            return result

        if len(uses) > 1:
            for number, kept in private_sums([x for _, x in product.factors], product.out).items():
                uses[number] = summed = partial(uses[number], self._one, kept)
                counts[number] = None if summed.support.growing else self._joiner.count(summed.support)
        uses += [self._one] * (2 - len(uses))
        *inner, (left, right, _) = _pairs(uses, counts, product)
        for first, second, needed in inner:
            uses.append(partial(uses[first], uses[second], needed))
        self._joins.append(self._join(out, uses[left], uses[right], product.sizes))

    def _partial_product(
        self, left: _Use, right: _Use, kept: frozenset[int] | Variables, sizes: Sequence[int], owner: int
    ) -> _Use:
        listed_variables = tuple([x for x in dict.fromkeys(left.listed + right.listed) if x in kept]) if kept else ()
        dense: Variables = ()
        bank = SCALARS
        if left.dense or right.dense:  # in the order in which a matrix product gives them
            dense = DenseProduct(left.dense, right.dense, list(kept), dict(enumerate(sizes))).letters
            bank = self._bank(tuple([sizes[variable] for variable in dense]))
        height = 1 + max(left.support.height, right.support.height)
        made = self._new(Support(bank, height, owner, left.support.growing or right.support.growing))
        return _Use(made, listed_variables, dense)

    def _join(self, out: _Use, left: _Use, right: _Use, sizes: Sequence[int]) -> Any:
        signature = None
        if left.dense or right.dense:
            letter = {variable: n for n, variable in enumerate(dict.fromkeys(left.dense + right.dense))}.__getitem__
            letters = tuple(map(letter, out.dense)), tuple(map(letter, left.dense)), tuple(map(letter, right.dense))
            signature = Signature(letters, (out.support.bank, left.support.bank, right.support.bank))
        columns = [tuple([(variable, sizes[variable]) for variable in use.listed]) for use in (out, left, right)]
        return self._joiner.join((out.support, left.support, right.support), columns, signature)

    def _support(self, label: Label) -> Support:
        return self._supports.get(label) or self._add_input(label)

    def _use(self, label: Label, variables: Variables) -> _Use:
        known = self._support(label)
        if (marks := self._network.dense.get(label)) is None:
            return _Use(known, variables, ())
        pairs = list(zip(variables, marks, strict=True))
        return _Use(known, tuple(x for x, dense in pairs if not dense), tuple(x for x, dense in pairs if dense))

    def _add_input(self, label: Label) -> Support:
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
            check_products(pattern.count)
            rows = pack_rows(pattern.locate(dims), lengths, pattern.count)
        else:
            rows = _ONE_ROW
        self._supports[label] = known = Support(bank)
        self._inputs[label] = Placement(pattern, bank, self._joiner.add(known, rows))
        return known

    def _placement(self, result: Result) -> Placement:
        label, shape = result
        known = self._support(label)
        if not self._joiner.count(known):
            return Placement(Pattern.empty(shape), SCALARS, [])
        dims, (rows, cells) = self._listed_dims(label, shape), self._joiner.contents(known)
        order = rows.argsort()
        columns = unpack_rows(rows[order], [shape[dim] for dim in dims])
        return Placement(listed(shape, dims, columns), known.bank, cells[order])

    def _listed_dims(self, label: Label, shape: tuple[int, ...]) -> list[int]:
        dims = [dim for dim, size in enumerate(shape) if size != 1]
        marks = self._network.dense.get(label)
        return dims if marks is None else [dim for dim, dense in zip(dims, marks, strict=True) if not dense]

    def _block_shape(self, label: Label, shape: tuple[int, ...]) -> tuple[int, ...]:
        lengths = (size for size in shape if size != 1)
        return tuple([size for size, dense in zip(lengths, self._network.dense.get(label, ()), strict=False) if dense])

    def _bank(self, shape: tuple[int, ...], is_input: bool = False) -> int:
        return self._banks.setdefault(Bank(shape, is_input), len(self._banks)) if shape else SCALARS


def _pairs(
    uses: Sequence[_Use], counts: Sequence[int | None], product: Product
) -> Sequence[tuple[int, int, frozenset[int]]]:
    """As `pair_up`. Many rules have just two factors, and leave it no choice."""
    if len(uses) == 2:
        return [(0, 1, frozenset())]
    if prod(product.sizes) <= thresholds.UNSEARCHED_TERMS:
        complete_first = sorted(range(len(uses)), key=lambda number: counts[number] is None)
        return pair_in_turn([use.listed + use.dense for use in uses], product.out, complete_first)
    operands = [(use.listed, use.dense, count) for use, count in zip(uses, counts, strict=True)]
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

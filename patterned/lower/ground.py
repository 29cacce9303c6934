"""From rules to a circuit: each rule becomes a tree of joins."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from .. import contract
from ..limits import check_memory
from ..pattern import Indices, Pattern, listed, support
from .circuit import ONE, SCALARS, Circuit
from .join import Join, Key, Operand, Relation, check_products, saturate
from .layout import dense_axes
from .normalize import Label, Nodes, NormalGrammar, Product


class Placement(NamedTuple):
    """Where a label's tensor is in a circuit: `pattern`'s storage is the blocks of `cells`, in order."""

    pattern: Pattern
    bank: int
    cells: Sequence[int]


class Grounding:
    """The circuit of a grammar, with just the cells that its patterns allow to be non-zero."""

    def __init__(self, grammar: NormalGrammar, terminals: Mapping[Label, Pattern]) -> None:
        self.circuit = Circuit()
        #: The terminals that the circuit reads.
        self.inputs: dict[Label, Placement] = {}
        self._grammar, self._terminals = grammar, terminals
        self._dense = dense_axes(grammar, terminals)
        self._relations: dict[Label, Relation] = {}
        self._one = Operand(Relation(SCALARS), (), ())
        self._one.relation.rows.append(((), ONE))
        self._spent = 0
        for component in grammar.components:
            joins: list[Join] = []
            for lhs in component:
                self._relations[lhs] = self._nonterminal(lhs)
            for lhs in component:
                for product in grammar.products[lhs]:
                    self._add_product(lhs, product, joins)
            self._spent = saturate(self.circuit, joins, self._spent)
            for join in joins:
                join.out.growing, join.out.readers = False, []
            for lhs in component:
                self._relations[lhs].growing = False

    def placement(self, name: str, shape: tuple[int, ...]) -> Placement:
        label = self._grammar.resolve(name)
        relation = self._relation(label)
        if not relation.rows:
            return Placement(Pattern.empty(shape), SCALARS, [])
        keys, cells = zip(*sorted(relation.rows), strict=True)
        columns = list(np.array(keys, np.int64).reshape(len(keys), -1).T)
        return Placement(listed(shape, self._listed_dims(label, shape), columns), relation.bank, cells)

    def _listed_dims(self, label: Label, shape: tuple[int, ...]) -> list[int]:
        dims = [dim for dim, size in enumerate(shape) if size != 1]
        return (
            [dim for dim, dense in zip(dims, self._dense[label], strict=True) if not dense]
            if label in self._dense
            else dims
        )

    def _nonterminal(self, lhs: str) -> Relation:
        self.circuit.names.append(lhs)
        shape: Nodes = ()
        if lhs in self._dense and (products := self._grammar.products[lhs]):
            shape = tuple(products[0].sizes[node] for node in self._split(lhs, products[0].externals)[1])
        return Relation(self.circuit.bank(shape), owner=len(self.circuit.names) - 1, growing=True)

    def _relation(self, label: Label) -> Relation:
        if label not in self._relations:
            self._relations[label] = self._terminal(label, self._terminals[label])
        return self._relations[label]

    def _terminal(self, label: Label, pattern: Pattern) -> Relation:
        dims = self._listed_dims(label, pattern.shape)
        block: Nodes = ()
        if label in self._dense and pattern.count:
            columns = support(pattern, dims)
            block = tuple(size for dim, size in enumerate(pattern.shape) if size != 1 and dim not in dims)
            pattern = listed(pattern.shape, dims, columns)
            check_memory(8 * pattern.count, f"a factor of {pattern.count:,} cells")
            keys = _keys(columns, 1)
        else:
            check_products(pattern.count)
            keys = (
                _keys(pattern.locate(dims), pattern.count)
                if pattern.physical_shape
                else [tuple(pattern.axes[dim].offset for dim in dims)]
            )
        relation = Relation(self.circuit.bank(block, is_input=True))
        cells = self.circuit.add_cells(len(keys), relation.bank)
        relation.rows = list(zip(keys, cells, strict=True))
        self.inputs[label] = Placement(pattern, relation.bank, cells)
        return relation

    def _split(self, label: Label, nodes: Nodes) -> tuple[Nodes, Nodes]:
        """The nodes on listed axes, and those on dense ones."""
        if label not in self._dense:
            return nodes, ()
        pairs = list(zip(nodes, self._dense[label], strict=True))
        return tuple(node for node, dense in pairs if not dense), tuple(node for node, dense in pairs if dense)

    def _add_product(self, lhs: str, product: Product, joins: list[Join]) -> None:
        operands = [Operand(self._relation(label), *self._split(label, nodes)) for label, nodes in product.edges]
        if not all(operand.relation.rows or operand.relation.growing for operand in operands):
            return
        out = Operand(self._relations[lhs], *self._split(lhs, product.externals))
        users = (
            Counter([node for _, nodes in product.edges for node in nodes] + [*product.externals])
            if product.sizes
            else {}
        )

        def partial(left: Operand, right: Operand) -> Operand:
            """Join two operands into a new relation, summing out the nodes that nothing else uses."""
            for node in left.listed + left.dense + right.listed + right.dense:
                users[node] -= 1
            listed_nodes = tuple([node for node in dict.fromkeys(left.listed + right.listed) if users[node]])
            dense = _block_order(left.dense, right.dense, users, product.sizes) if left.dense or right.dense else ()
            for node in listed_nodes + dense:
                users[node] += 1
            bank = self.circuit.bank(tuple([product.sizes[node] for node in dense]))
            height, growing = (
                1 + max(left.relation.height, right.relation.height),
                left.relation.growing or right.relation.growing,
            )
            result = Operand(Relation(bank, height, out.relation.owner, growing), listed_nodes, dense)
            joins.append(Join(self.circuit, left, right, result))
            if not growing:
                self._spent = saturate(self.circuit, [joins.pop()], self._spent)
            return result

        if len(operands) > 1 and 1 in users.values():
            operands = [
                partial(x, self._one) if any(users[n] == 1 for n in x.listed + x.dense) else x for x in operands
            ]
        operands += [self._one] * (2 - len(operands))
        *inner, (i, j) = _order(operands, product)
        for left, right in inner:
            operands.append(partial(operands[left], operands[right]))
        joins.append(Join(self.circuit, operands[i], operands[j], out))


def _order(operands: Sequence[Operand], product: Product) -> list[tuple[int, int]]:
    if len(operands) == 2:
        return [(0, 1)]
    if not any(operand.listed or operand.dense for operand in operands):
        first, *rest = sorted(range(len(operands)), key=lambda number: operands[number].relation.growing)
        return list(zip([first, *range(len(operands), 2 * len(operands))], rest, strict=False))
    estimates = []
    for relation, listed_nodes, dense in operands:
        room = prod([product.sizes[node] for node in listed_nodes])
        # Nothing is known yet of a relation that is still growing; most turn out sparse.
        density = room**-0.25 if relation.growing else len(relation.rows) / room
        estimates.append(contract.Operand(frozenset(listed_nodes + dense), density, relation.growing))
    all_listed = {node for operand in operands for node in operand.listed}
    return contract.best_order(contract.Problem(estimates, frozenset(product.externals), product.sizes, all_listed))


def _block_order(left: Nodes, right: Nodes, users: Mapping[int, int], sizes: Sequence[int]) -> Nodes:
    """The dense nodes that a product keeps, in the order in which a matrix product gives them."""
    kept = [node for node in left + right if users[node]]
    return contract.DenseProduct(left, right, kept, dict(enumerate(sizes))).letters


def _keys(columns: Sequence[Indices], count: int) -> list[Key]:
    return list(zip(*[column.tolist() for column in columns], strict=True)) if len(columns) else [()] * count

"""Rules rewritten so that each is a plain product in which no list of nodes has a repeat."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from math import prod
from typing import NamedTuple

from ..grammar.graph import Skeleton
from ..pattern import Coordinate, Pattern
from .structure import Structure

#: The name of a label, or the number of a constant that the compiler made.
Label = str | int
Nodes = tuple[int, ...]


class Product(NamedTuple):
    """A rule in which every node is on an edge, and none has a domain of size 1."""

    sizes: list[int]
    edges: list[tuple[Label, Nodes]]
    externals: Nodes


class Constant(NamedTuple):
    """A terminal whose stored cells all hold the sum of `times` ones."""

    pattern: Pattern
    times: int


class NormalGrammar:
    """The products of the nonterminals that some targets need.

    A nonterminal that only passes another label's value along is an alias, and has no products.
    """

    def __init__(self, structure: Structure, sizes: Mapping[str, int], targets: Sequence[str]) -> None:
        self.constants: dict[int, Constant] = {}
        self.products: dict[Label, list[Product]] = {}
        self._aliases: dict[Label, Label] = {}
        self._numbers = count()
        components = structure.components(targets)
        for component in components:
            for lhs in component:
                rules = [self._normalize(rule, sizes.__getitem__) for rule in structure.rules.get(lhs, ())]
                products = [rule for rule in rules if rule is not None]
                source = _passed_along(products)
                if source is not None and self.resolve(source) != lhs:
                    self._aliases[lhs] = source
                else:
                    self.products[lhs] = products
        for products in self.products.values():
            for product in products:
                product.edges[:] = [(self.resolve(label), nodes) for label, nodes in product.edges]
        #: The nonterminals that have products, in strong components, dependencies first.
        self.components = [[lhs for lhs in component if lhs in self.products] for component in components]

    def resolve(self, label: Label) -> Label:
        """The label whose value this one has."""
        passed = []
        while label in self._aliases:
            passed.append(label)
            label = self._aliases[label]
        for alias in passed:
            self._aliases[alias] = label
        return label

    def _normalize(self, rule: Skeleton, size_of: Callable[[str], int]) -> Product | None:
        if not rule.nodes:
            return Product([], list(rule.edges), ())
        sizes = list(map(size_of, rule.nodes))
        if 0 in sizes:
            return None
        extra: list[tuple[Label, Nodes]] = []

        def distinct(nodes: Nodes) -> Nodes:
            kept = [node for node in nodes if sizes[node] != 1]
            if len(set(kept)) < len(kept):
                for position, node in enumerate(kept):
                    if node in kept[:position]:
                        kept[position] = len(sizes)
                        sizes.append(sizes[node])
                        diagonal = Pattern((sizes[node],), (Coordinate.along(0, sizes[node]),) * 2)
                        extra.append((self._constant(diagonal), (node, kept[position])))
            return tuple(kept)

        edges: list[tuple[Label, Nodes]] = [(label, distinct(nodes)) for label, nodes in rule.edges]
        externals = distinct(rule.externals)
        edges += extra
        attached = {node for _, nodes in edges for node in nodes}
        loose = [node for node, size in enumerate(sizes) if size != 1 and node not in attached]
        edges += [(self._constant(Pattern.dense((sizes[n],))), (n,)) for n in loose if n in externals]
        if (repeats := prod(sizes[node] for node in loose if node not in externals)) > 1:
            edges.append((self._constant(Pattern.dense(()), repeats), ()))
        return Product(sizes, edges, externals)

    def _constant(self, pattern: Pattern, times: int = 1) -> int:
        self.constants[number := next(self._numbers)] = Constant(pattern, times)
        return number


def _passed_along(products: Sequence[Product]) -> Label | None:
    if len(products) == 1 and len(products[0].edges) == 1:
        label, nodes = products[0].edges[0]
        return label if nodes == products[0].externals else None
    return None

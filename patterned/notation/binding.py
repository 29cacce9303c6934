"""Grammars in a short notation, with sizes taken from their tensors."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any

import torch

from ..errors import FormatError
from ..grammar.domains import RangeDomain
from ..grammar.factors import as_weights
from ..grammar.fgg import FGG
from ..grammar.graph import Graph, Node
from ..pattern import Coordinate, Pattern
from ..query.compiled import with_weights
from ..tensor import PatternedTensor
from ..util import DisjointSets, remembered
from .syntax import Index, Place, Reference, WrittenRule, parse_rules


def parse_fgg(rules: str, sizes: Mapping[str, int] | None = None, /, **weights: Any) -> FGG:
    """A grammar from one line per rule, such as `X[i] += move[i,j] * X[j]`, and the tensors that it names.

    The first rule's left side is the start symbol, and indices that are not on the left are summed.
    An index can also be `t+1`, `t-1`, `0` or `-1`; a term whose index falls off its axis is zero.
    `sizes` gives the lengths of indices that no tensor has. Grammars of one text share their plans.
    """
    return notation(rules).bind(weights, sizes or {}, own_rules=True)


class Notation:
    """The rules of one text, waiting for tensors."""

    def __init__(self, text: str) -> None:
        rules = parse_rules(text)
        self._nonterminals = {rule.lhs.name for rule in rules}
        #: Where each tensor is first named.
        self._references: dict[str, Reference] = {}
        for reference in (reference for rule in rules for reference in (rule.lhs, *rule.factors)):
            first = self._references.setdefault(reference.name, reference)
            if len(first.indices) != len(reference.indices):
                raise reference.place.error(
                    f"{first.name} has {len(reference.indices)} indices here, "
                    f"but {len(first.indices)} on line {first.place.line}"
                )
        self._find_domains(rules)
        #: The factors that stand for offsets and fixed positions, each with its domain.
        self._indicators: dict[str, tuple[Index, str]] = {}
        self._template = FGG()
        for rule in rules:
            self._template.new_rule(rule.lhs.name, self._graph(rule))
        self._template.start = rules[0].lhs.name

    @property
    def terminals(self) -> list[str]:
        """The names of the tensors that must be given."""
        return [name for name, x in self._references.items() if name not in self._nonterminals and not x.is_number]

    def bind(self, weights: Mapping[str, Any], given_sizes: Mapping[str, int], own_rules: bool) -> FGG:
        """A grammar with these tensors. Without `own_rules`, its rules must not be changed."""
        tensors = self._tensors(weights)
        sizes = self._sizes(tensors, given_sizes)
        for name, (index, domain) in self._indicators.items():
            if index.variable is None and not -sizes[domain] <= index.offset < sizes[domain]:
                raise index.place.error(f"index {index.offset} is outside an axis of length {sizes[domain]}")
            tensors[name] = _indicator(sizes[domain], index.offset, index.variable is not None)
        domains = {domain: RangeDomain(size) for domain, size in sizes.items()}
        return with_weights(self._template, domains, tensors, own_rules)

    def _find_domains(self, rules: list[WrittenRule]) -> None:
        """Axes that share a variable in some rule have one domain, named after its first variable."""
        axes = [(name, dim) for name, reference in self._references.items() for dim in range(len(reference.indices))]
        sets, numbers = DisjointSets(), {axis: number for number, axis in enumerate(axes)}
        sets.add(len(axes))
        variables: list[tuple[int, Index]] = []
        for rule in rules:
            met: dict[str, int] = {}
            for reference in rule.lhs, *rule.factors:
                for dim, index in enumerate(reference.indices):
                    variables.append((number := numbers[reference.name, dim], index))
                    if index.variable is not None:
                        sets.join(met.setdefault(index.variable, number), number)
        names: dict[int, str] = {}
        self._indices: dict[str, list[Index]] = {}
        for number, index in sorted(variables, key=lambda pair: pair[1].variable is None):
            if (root := sets.find(number)) not in names:
                names[root] = index.variable or axes[number][0]
                while names[root] in self._indices:
                    names[root] += "'"
            self._indices.setdefault(names[root], []).append(index)
        self._domain = {axis: names[sets.find(number)] for axis, number in numbers.items()}

    def _graph(self, rule: WrittenRule) -> Graph:
        graph, nodes = Graph(), dict[Any, Node]()

        def node(index: Index, domain: str) -> Node:
            variable, offset, _ = index
            if (key := (variable, offset, domain)) not in nodes:
                plain = variable is not None and not offset
                nodes[key] = graph.new_node(domain, variable if plain else None)
                if not plain:
                    name = f"{domain} = {offset}" if variable is None else f"{domain} {offset:+}"
                    self._indicators.setdefault(name, (index, domain))
                    source = [] if variable is None else [node(index._replace(offset=0), domain)]
                    graph.new_edge(name, [*source, nodes[key]], is_terminal=True)
            return nodes[key]

        def attach(reference: Reference) -> list[Node]:
            return [node(index, self._domain[reference.name, dim]) for dim, index in enumerate(reference.indices)]

        graph.ext = attach(rule.lhs)
        for factor in rule.factors:
            terminal = factor.name not in self._nonterminals
            graph.new_edge(factor.name, attach(factor), is_terminal=terminal, is_nonterminal=not terminal)
        return graph

    def _tensors(self, weights: Mapping[str, Any]) -> dict[str, PatternedTensor]:
        for name in weights:
            if name in self._nonterminals:
                raise self._references[name].place.error(f"{name} has rules, so it cannot be given a tensor too")
        tensors = {}
        for name in self.terminals:
            _, indices, place = self._references[name]
            if name not in weights:
                raise place.error(f"{name} has no rules, and no tensor was given for it")
            tensors[name] = x = as_weights(weights[name])
            if len(x.shape) != len(indices):
                raise place.error(f"{name} has {len(indices)} indices, but its tensor has shape {tuple(x.shape)}")
        if unused := [name for name in weights if name not in tensors]:
            raise FormatError(f"a tensor was given for {unused[0]}, but no rule uses it")
        dtypes = [x.dtype for x in tensors.values() if x.dtype.is_floating_point] or [torch.get_default_dtype()]
        for name in (name for name, reference in self._references.items() if reference.is_number):
            tensors[name] = PatternedTensor(torch.tensor(float(name), dtype=reduce(torch.promote_types, dtypes)))
        return tensors

    def _sizes(self, tensors: Mapping[str, PatternedTensor], given: Mapping[str, int]) -> dict[str, int]:
        found: dict[str, tuple[int, str]] = {}

        def learn(domain: str, size: int, source: str, place: Place) -> None:
            known, earlier = found.setdefault(domain, (size, source))
            if known != size:
                raise place.error(f"{source} has length {size}, but it must match {earlier}, of length {known}")

        for name, x in tensors.items():
            for dim, (size, index) in enumerate(zip(x.shape, self._references[name].indices, strict=True)):
                learn(self._domain[name, dim], size, f"axis {dim} of {name}", index.place)
        for domain, indices in self._indices.items():
            for variable, _, place in indices if given else ():
                if variable is not None and variable in given:
                    learn(domain, given[variable], f"the given size of {variable}", place)
            if domain not in found:
                example = f"{{{indices[0].variable or 'i'!r}: 10}}"
                raise indices[0].place.error(f"no tensor tells this index's length; give sizes such as {example}")
        return {domain: found[domain][0] for domain in self._indices}


@remembered
def notation(text: str) -> Notation:
    return Notation(text)


def _indicator(size: int, offset: int, relative: bool) -> PatternedTensor:
    """True at one position, or at each pair (i, i + offset). Truth is one in every semiring."""
    if not relative:
        pattern = Pattern((), (Coordinate(size, offset % size),))
    elif (count := size - abs(offset)) > 0:
        strides = ((0, 1),) * (count > 1)
        pattern = Pattern((count,), tuple(Coordinate(size, max(0, n), strides) for n in (-offset, offset))).squeezed()
    else:
        pattern = Pattern.empty((size, size))
    return PatternedTensor.of(torch.tensor(True).expand(pattern.physical_shape), pattern, False)

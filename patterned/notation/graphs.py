"""A text as an `FGG`, in which each index expression and condition is a boolean factor."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch

from ..errors import FormatError
from ..grammar import (
    FGG,
    Bound,
    CalculatedFactor,
    EdgeLabel,
    Graph,
    IndexFactor,
    Node,
    NodeLabel,
    RangeDomain,
    Written,
    tabulated,
    why_no_grammar,
    with_factors,
)
from ..rules import Affine, Condition, Index, Reference, Rule, RuleSet, Tables, cells_where, show_index, variables_in
from ..tensor import PatternedTensor
from ..util import CACHE, FreshNames, uncompiled
from .binding import bind, measure, resolve_for, with_sizes_apart
from .equations import Equations


@uncompiled
def parse_fgg(rules: str, sizes: Mapping[str, int] | None = None, /, **weights: Any) -> FGG:
    """A grammar from one line per rule, such as `X[i] += move[i,j] * X[j]`, and the tensors that it names.

    The first rule's left side is the start symbol, and variables that are not on the left are summed. An index is a
    sum such as `t+d+1` or `word[b,t]`, and a term whose index falls off its axis is zero. `sizes` gives the lengths
    that no tensor has. Grammars of one text share their plans.
    """
    return BoundText.of(rules, weights, sizes or {}).fgg()


class BoundText(NamedTuple):
    """A text with its tensors. It has its own copies of the sizes and tables, so its graphs can be made at any time."""

    text: str
    bound: Bound
    given: Mapping[str, Any]
    given_sizes: Mapping[str, int]

    @staticmethod
    def of(text: str, given: Mapping[str, Any], sizes: Mapping[str, int]) -> BoundText:
        given, sizes = with_sizes_apart(text, given, sizes)
        return BoundText(text, bind(text, given, sizes), dict(given), dict(sizes))

    def fgg(self) -> FGG:
        if why_no_grammar(self.bound.rules) is not None:
            return Equations(self.text, self.given, self.given_sizes, self.bound)
        bound, (rules, sizes) = self.bound, self._with_shared_domains()
        rules, braces = tabulated(rules)
        template, spelt = CACHE.get("graphs", _template, rules, owner=rules)
        domains = {size: RangeDomain(sizes[size]) for size in rules.sizes}
        recipes = {name: partial(_indicator, meaning, sizes, bound.tables) for meaning, name in spelt.items()}
        factors = {name: IndexFactor([domains[size] for size in x.shape], recipes[name]) for x, name in spelt.items()}
        for name, recipe in braces.items():
            factors[name] = CalculatedFactor(
                [domains[size] for size in recipe.shape], (recipe, sizes, bound.tables), {}
            )
        written = Written(
            bound.rules, bound.sizes, bound.tables, domains, {x: own.recipe for x, own in factors.items()}
        )
        return with_factors(template, domains, {**bound.weights, **factors}, written)

    def _with_shared_domains(self) -> tuple[RuleSet, Mapping[str, int]]:
        """Where their lengths agree, axes that share a shifted variable are one domain, as in a hand-built grammar."""
        rules, _, sizes, tables = self.bound
        resolved = partial(resolve_for, self.text, self.given, self.given_sizes)
        if not rules.formulas and not rules.is_mixed and not resolved().sizes:
            tied = resolved(tie_all_shifts=True)
            shapes = {x: tuple(sizes[size] for size in rules.shapes[x]) for x in tied.inputs if x in rules.shapes}
            with suppress(FormatError):
                return tied.rules, measure(tied, shapes, self.given_sizes, tables)
        return rules, sizes


class _Meaning(NamedTuple):
    """An index or a condition, over variables that are numbered in order of appearance."""

    expression: Affine | Condition
    #: The sizes of the variables, and for an index then that of its axis.
    shape: tuple[str, ...]


class _Template(NamedTuple):
    fgg: FGG
    #: The name of the factor for each index and condition.
    spelt: dict[_Meaning, str]

    @property
    def nbytes(self) -> int:
        return sum(1000 * (2 + len(rule.rhs.edges())) for rule in self.fgg.all_rules())


def _template(rules: RuleSet) -> _Template:
    template, names = _Template(FGG(), {}), FreshNames(rules.shapes)
    for rule in rules.rules:
        template.fgg.new_rule(rule.lhs.name, _graph(rule, rules, template.spelt, names))
    for name in rules.shapes:
        if name in rules.terminals:  # one that only braces read has no edge
            template.fgg.add_edge_label(EdgeLabel(name, map(NodeLabel, rules.shapes[name]), is_terminal=True))
    template.fgg.start = rules.start
    return template


def _graph(rule: Rule, rules: RuleSet, spelt: dict[_Meaning, str], names: FreshNames) -> Graph:
    graph, nodes = Graph(), dict[tuple[Index, str], Node]()

    def add_indicator(expression: Affine, relation: Any, value: list[Node]) -> None:
        variables = variables_in([expression])
        local = expression.substituted(lambda atom: variables.index(atom) if isinstance(atom, int) else Affine.of(atom))
        attached = [node(variable, rule.variables[variable]) for variable in variables] + value
        meaning = _Meaning(local if value else Condition(local, relation), tuple(x.label.name for x in attached))
        if meaning not in spelt:
            spelt[meaning] = names.take(_spelling(meaning, [rule.names[variable] for variable in variables]))
        graph.new_edge(spelt[meaning], attached, is_terminal=True)

    def node(index: Index, size: str) -> Node:
        if (index, size) not in nodes:
            nodes[index, size] = graph.new_node(size, rule.names[index] if isinstance(index, int) else None)
            if isinstance(index, Affine):
                add_indicator(index, None, [nodes[index, size]])
        return nodes[index, size]

    def attach(reference: Reference) -> list[Node]:
        return list(map(node, reference.indices, rules.shapes[reference.name]))

    graph.ext = attach(rule.lhs)
    for factor in rule.factors:
        terminal = factor.name in rules.terminals
        graph.new_edge(factor.name, attach(factor), is_terminal=terminal, is_nonterminal=not terminal)
    for difference, relation in rule.conditions:
        add_indicator(difference, relation, [])
    for variable, size in enumerate(rule.variables):  # one may have cancelled out of every index
        node(variable, size)
    return graph


def _spelling(meaning: _Meaning, names: list[str]) -> str:
    """Such as `t -1` for a shift along the domain t, `t = -1` for its last position, or `if j >= k+1`."""
    expression, shape = meaning
    if isinstance(expression, Condition):
        return f"if {expression.show(names)}"
    if expression.terms == ((0, 1),) and shape[0] == shape[1]:
        return f"{shape[1]} {expression.offset:+}"
    from_end = expression.terms == ((shape[-1], 1),)
    return f"{shape[-1]} = {expression.offset if from_end else show_index(expression, names)}"


def _indicator(meaning: _Meaning, sizes: Mapping[str, int], tables: Tables) -> PatternedTensor:
    """Truth is one in every semiring."""
    expression, lengths = meaning.expression, [sizes[size] for size in meaning.shape]
    if isinstance(expression, Condition):
        pattern = cells_where(lengths, sizes, tables, conditions=[expression]).pattern()
    else:
        pattern = cells_where(lengths, sizes, tables, expression).pattern(lengths[-1])
    return PatternedTensor.of(torch.tensor(True).expand(pattern.physical_shape), pattern, False)

"""Splitting rules into smaller ones along a tree decomposition, which keeps the sum-product."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..errors import PatternedError, brief
from ..grammar import FGG, HRG, Edge, EdgeLabel, Graph, HRGRule
from ..util import FreshNames
from .treewidth import eliminate, elimination_order, neighbours_of

FACTORIZE_METHODS = ("min_fill", "quickbb", "acb")


@dataclass
class _Bag:
    """One of the rules to be made. Nodes are given by their numbers in the original."""

    lhs: EdgeLabel
    externals: tuple[int, ...]
    nodes: set[int]
    edges: list[Edge] = field(default_factory=list)


def factorize_rule(rule: HRGRule, method: str = "min_fill", labels: set[EdgeLabel] | None = None) -> list[HRGRule]:
    """Rules that together do the work of one. The first has its left side, X; the others are for X_1, X_2, ....

    "quickbb" and "acb" both ask for a slower search, whose largest rule is never larger than that of
    "min_fill". The names of `labels` are avoided, and the set gains the new nonterminals.
    """
    taken = [rule.lhs, *rule.rhs.edge_labels(), *(labels or ())]
    rules = _split(rule, _wants_search(method), FreshNames(label.name for label in taken))
    if labels is not None:
        labels.update(new.lhs for new in rules[1:])
    return rules


def factorize_hrg(g: HRG, method: str = "min_fill") -> HRG:
    """A new grammar in which every rule has been split by `factorize_rule`."""
    search, result = _wants_search(method), HRG(g.start)
    for source in g, *(rule.rhs for rule in g.all_rules()):
        result._adopt_labels(source)
    names = FreshNames(label.name for label in result.edge_labels())
    for rule in g.all_rules():
        for new in _split(rule, search, names):
            result.add_rule(new)
    return result


def factorize_fgg(g: FGG, method: str = "min_fill") -> FGG:
    """As `factorize_hrg`. The result shares its domains and factors with `g`."""
    if not isinstance(g, FGG):
        raise PatternedError(f"factorize_fgg needs an FGG, not a {type(g).__name__}; see factorize_hrg")
    factorized = FGG.from_hrg(factorize_hrg(g, method))._sharing(g)
    factorized.semiring = g.semiring
    return factorized


def _wants_search(method: str) -> bool:
    if method not in FACTORIZE_METHODS:
        raise PatternedError(f"unknown method {brief(method)}; choose from {', '.join(FACTORIZE_METHODS)}")
    return method != "min_fill"


def _split(rule: HRGRule, search: bool, names: FreshNames) -> list[HRGRule]:
    nodes, skeleton = rule.rhs.nodes(), rule.rhs.skeleton()
    scopes = [scope for _, scope in skeleton.edges]
    order = elimination_order(len(nodes), scopes, skeleton.externals, search)
    graph = neighbours_of(len(nodes), [*scopes, skeleton.externals])
    separators = [eliminate(graph, node) for node in order]

    bags = [_Bag(rule.lhs, skeleton.externals, set(skeleton.externals))]
    turn = {node: position for position, node in enumerate(order)}
    homes = {len(order): bags[0]}

    def home(scope: frozenset[int] | tuple[int, ...]) -> _Bag:
        """A clique lies in the bag of whichever of its nodes is eliminated first."""
        return homes[min([turn.get(node, len(order)) for node in scope], default=len(order))]

    for node, separator in reversed(list(zip(order, separators, strict=True))):
        bag = home(separator)
        if bag.nodes != separator:
            shared = tuple(sorted(separator))
            lhs = EdgeLabel(names.numbered(rule.lhs.name), [nodes[n].label for n in shared], is_nonterminal=True)
            bag.edges.append(Edge(lhs, [nodes[n] for n in shared]))
            bags.append(bag := _Bag(lhs, shared, set(shared)))
        bag.nodes.add(node)
        homes[turn[node]] = bag
    for edge, scope in zip(rule.rhs.edges(), scopes, strict=True):
        home(scope).edges.append(edge)

    rules = []
    for bag in bags:
        rhs = Graph()
        for number in sorted(bag.nodes):
            rhs.add_node(nodes[number])
        for edge in bag.edges:
            rhs.add_edge(edge)
        rhs.ext = [nodes[number] for number in bag.externals]
        rules.append(HRGRule(bag.lhs, rhs))
    return rules

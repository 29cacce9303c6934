"""The conjunction of two grammars: the derivations that both allow, with the factors of both."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from functools import cache

from ..errors import PatternedError, brief
from ..grammar import HRG, Edge, EdgeLabel, Graph, HRGRule, altered, show_type
from ..util import FreshNames


def conjoin_hrgs(hrg1: HRG, hrg2: HRG) -> HRG:
    """A grammar over nonterminals named `<X,Y>`, with one rule for each pair of rules that match.

    Two rules match if they have the same nodes, the same externals, and nonterminal edges with the same
    ids on the same nodes. Their conjunction has the terminal edges of both.
    """
    if hrg1.start.type != hrg2.start.type:
        raise PatternedError(
            f"the start symbols {brief(hrg1.start.name)} and {brief(hrg2.start.name)} cannot be conjoined: "
            f"their types are {show_type(hrg1.start.type)} and {show_type(hrg2.start.type)}"
        )
    result = HRG()
    for label in hrg1.terminals() + hrg2.terminals():
        result.add_edge_label(label)
    names = FreshNames(label.name for label in result.terminals())

    @cache
    def paired(x: EdgeLabel, y: EdgeLabel) -> EdgeLabel:
        return EdgeLabel(names.take(f"<{x.name},{y.name}>"), x.type, is_nonterminal=True)

    result.start = paired(hrg1.start, hrg2.start)
    partners = defaultdict(list)
    for rule in hrg2.all_rules():
        partners[_outline(rule.rhs)].append(rule)
    for first in hrg1.all_rules():
        for second in partners[_outline(first.rhs)]:
            rhs, theirs = Graph(), {edge.id: edge.label for edge in second.rhs.edges()}
            for node in first.rhs.nodes():
                rhs.add_node(node)
            rhs.ext = first.rhs.ext
            for edge in first.rhs.edges():
                rhs.add_edge(edge if edge.label.is_terminal else altered(edge, paired(edge.label, theirs[edge.id])))
            for edge in second.rhs.edges():
                if edge.label.is_terminal:
                    rhs.add_edge(Edge(edge.label, edge.nodes) if rhs.has_edge_id(edge.id) else edge)
            result.add_rule(HRGRule(paired(first.lhs, second.lhs), rhs))
    return result


def _outline(graph: Graph) -> Hashable:
    """What two rules must have in common."""
    holes = frozenset((edge.id, edge.nodes) for edge in graph.edges() if edge.label.is_nonterminal)
    return frozenset(graph.nodes()), graph.ext, holes

"""From grammars to graphs and back: rewriting one edge, and the grammar of one graph."""

from __future__ import annotations

from ..errors import PatternedError, brief
from ..grammar import FGG, HRG, Edge, EdgeLabel, FactorGraph, Graph, HRGRule, Node, show_type
from ..util import FreshNames


def start_graph(hrg: HRG) -> Graph:
    """The graph from which every derivation begins: one edge, labelled with the start symbol."""
    graph = Graph()
    graph.add_edge(Edge(hrg.start, map(Node, hrg.start.type)))
    return graph


def replace_edge(graph: Graph, edge: Edge, replacement: Graph) -> tuple[dict[Node, Node], dict[Edge, Edge]]:
    """Put a fresh copy of `replacement` in the place of `edge`. Returns the copy of each node and of each edge.

    The replacement's external nodes become the edge's nodes. Where it repeats an external node, those
    nodes of the graph merge into one.
    """
    # An edge is found by its id, since an earlier merge may have moved it to other nodes.
    if not graph.has_edge_id(edge.id) or graph._edges[edge.id].label != edge.label:
        raise PatternedError(f"edge {brief(edge.label.name)} is not in the graph")
    if edge.label.type != replacement.type:
        raise PatternedError(
            f"edge {brief(edge.label.name)} has type {show_type(edge.label.type)}, "
            f"but the replacement's externals have labels {show_type(replacement.type)}"
        )
    nodes, edges, externals = replacement.nodes(), replacement.edges(), replacement.ext
    for inner in edges:  # a clash of labels must come before any change
        graph.add_edge_label(inner.label)
    for position, node in enumerate(externals):
        attached = graph._edges[edge.id].nodes
        graph._merge(attached[externals.index(node)], attached[position])
    edge = graph._edges[edge.id]
    graph.remove_edge(edge)

    node_map = dict(zip(externals, edge.nodes, strict=True))
    for node in nodes:
        if node not in node_map:
            node_map[node] = Node(node.label)
            graph.add_node(node_map[node])
    edge_map = {inner: Edge(inner.label, [node_map[node] for node in inner.nodes]) for inner in edges}
    for copied in edge_map.values():
        graph.add_edge(copied)
    return node_map, edge_map


def singleton_hrg(graph: Graph) -> HRG:
    """The grammar whose one rule rewrites the start symbol `<S>` as `graph`."""
    name = FreshNames(label.name for label in graph.edge_labels()).take("<S>")
    hrg = HRG(EdgeLabel(name, graph.type, is_nonterminal=True))
    hrg.add_rule(HRGRule(hrg.start, graph))
    return hrg


def singleton_fgg(fac_graph: FactorGraph) -> FGG:
    """The one-rule grammar of a factor graph. The two share their domains and factors."""
    if not isinstance(fac_graph, FactorGraph):
        raise PatternedError(f"singleton_fgg needs a FactorGraph, not a {type(fac_graph).__name__}")
    return FGG.from_hrg(singleton_hrg(fac_graph))._sharing(fac_graph)

"""Orders in which to eliminate a graph's nodes, so that few are needed at once."""

from __future__ import annotations

import random
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial

from .. import thresholds
from ..contract.elimination import induced_width, min_fill_order, neighbour_sets

#: Each node that is left, with its neighbours.
Neighbours = dict[int, frozenset[int]]


def neighbours_of(count: int, scopes: Iterable[Collection[int]]) -> Neighbours:
    """The graph on `count` nodes in which each scope is a clique."""
    near = neighbour_sets(scopes)
    return {node: frozenset(near[node]) for node in range(count)}


def eliminate(graph: Neighbours, node: int) -> frozenset[int]:
    """Remove a node, and join its neighbours to each other. Returns them."""
    near = graph.pop(node)
    for other in near:
        graph[other] = (graph[other] | near) - {node, other}
    return near


def elimination_order(count: int, scopes: Sequence[Collection[int]], kept: Collection[int], search: bool) -> list[int]:
    """The nodes that are not kept, in min-fill order, or with `search` in the narrowest order found."""
    scopes, sizes = [*scopes, *([node] for node in range(count))], [2] * count
    best = min_fill_order(scopes, kept, sizes)
    if not search:
        return best
    graph, width = neighbours_of(count, [*scopes, kept]), partial(induced_width, scopes)
    least, noise = max(1, len(kept), *map(len, scopes)) - 1, random.Random(0)
    for _ in range(thresholds.TREEWIDTH_RESTARTS if width(best) > max(least, 2) else 0):
        best = min(best, min_fill_order(scopes, kept, sizes, noise), key=width)
    while width(best) > least and (better := _order_within(graph, frozenset(kept), width(best) - 1)) is not None:
        best = better
    return best


def _order_within(graph: Neighbours, kept: frozenset[int], width: int) -> list[int] | None:
    """An order in which no node has more than `width` neighbours, by depth-first search."""
    order: list[int] = []
    path, tried, effort = [(graph, _moves(graph, kept, width))], set(), 0
    while path and effort < thresholds.TREEWIDTH_EFFORT:
        graph, moves = path[-1]
        if len(graph) <= width + 1:
            return order + [node for node in graph if node not in kept]
        if (node := next(moves, None)) is None:
            path.pop()
            del order[-1:]
        # The graph that is left depends on which nodes have gone, and not on their order.
        elif (gone := frozenset([*order, node])) not in tried:
            tried.add(gone)
            effort += len(graph)
            eliminate(rest := dict(graph), node)
            order.append(node)
            path.append((rest, _moves(rest, kept, width)))
    return None


def _moves(graph: Neighbours, kept: frozenset[int], width: int) -> Iterator[int]:
    """The nodes worth eliminating next, those that add the fewest edges first."""
    fills = {}
    for node, near in graph.items():
        if len(near) <= width and node not in kept:
            missing = [len(near - graph[other]) - 1 for other in near]
            # If one neighbour is on every new edge, eliminating the node contracts an edge, which never widens.
            if sum(missing) == 2 * max(missing, default=0):
                return iter([node])
            fills[node] = sum(missing)
    return iter(sorted(fills, key=fills.__getitem__))

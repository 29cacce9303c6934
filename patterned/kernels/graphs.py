"""Algorithms on graphs whose nodes are the integers from 0."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np

from .. import thresholds
from .tiers import AHEAD, Ints, Kernel, ints, is_worth_compiling, prefetch

_FINISHED = 2**31 - 1


class Groups(NamedTuple):
    """Lists end to end: list k is `members[starts[k] : starts[k + 1]]`.

    As a graph, list k holds the successors of node k. A successor without a list of its own is passed over.
    """

    starts: Ints
    members: Ints

    @staticmethod
    def of(lists: Sequence[Sequence[int]]) -> Groups:
        starts = np.fromiter(accumulate(map(len, lists), initial=0), np.int32, len(lists) + 1)
        return Groups(starts, np.fromiter(chain.from_iterable(lists), np.int32))

    def tolist(self) -> list[list[int]]:
        members = self.members.tolist()
        return [members[start:stop] for start, stop in pairwise(self.starts.tolist())]

    def numbers(self) -> Ints:
        """For each member, the number of its list."""
        return np.arange(len(self.starts) - 1, dtype=np.int32).repeat(np.diff(self.starts))


def group_by(keys: Ints, count: int) -> Groups:
    """For each key below `count`, its places in rising order."""
    starts = ints(count + 1, 0)
    np.cumsum(np.bincount(keys, minlength=count), out=starts[1:])
    if not is_worth_compiling(len(keys) // 8):
        return Groups(starts, keys.argsort(kind="stable").astype(np.int32))
    _place(len(keys), np.ascontiguousarray(keys, np.int32), starts.copy(), places := ints(len(keys)))
    return Groups(starts, places)


@Kernel
def _place(keys: Ints, free: Ints, places: Ints) -> None:
    for place in range(len(keys)):
        key = keys[place]
        places[free[key]] = place
        free[key] += 1


def graph_of(count: int, sources: Ints, targets: Ints) -> Groups:
    starts, edges = group_by(sources, count)
    return Groups(starts, targets.astype(np.int32, copy=False).take(edges))


def breadth_first(graph: Groups, roots: Ints) -> Ints:
    """The nodes that the roots reach, the nearest first."""
    count = len(graph.starts) - 1
    steps, order = len(roots) + len(graph.members), ints(count)
    return order[: _spread(steps, graph, roots.astype(np.int32), np.zeros(count, np.int8), order)]


def reachable(graph: Groups, roots: Ints) -> Ints:
    """The same as a mask."""
    mask = np.zeros(len(graph.starts) - 1, bool)
    mask[breadth_first(graph, roots)] = True
    return mask


@Kernel
def _spread(graph: Groups, roots: Ints, seen: Ints, order: Ints) -> int:
    starts, members = graph
    count, done, found = len(seen), 0, 0
    for place in range(len(roots)):
        node = roots[place]
        if node < count and not seen[node]:
            seen[node], order[found] = 1, node
            found += 1
    while done < found:  # the same test again, since a call for each node would double the interpreter's time
        for edge in range(starts[order[done]], starts[order[done] + 1]):
            node = members[edge]
            if node < count and not seen[node]:
                seen[node], order[found] = 1, node
                found += 1
        done += 1
    return found


class _Search(NamedTuple):
    #: For each node, the lowest height on `open_nodes` that it is known to reach, from 1. Before the visit it is
    #: −1 − its first edge, which saves a wait for memory.
    low: Ints
    open_nodes: Ints
    #: For each node of the current path, its height and its next edge.
    heights: Ints
    edges: Ints


def strong_components(graph: Groups, roots: Iterable[int] | Ints) -> Groups:
    """Tarjan's components of what the roots reach, each after those it depends on, with the last node found first."""
    count = len(graph.starts) - 1
    roots = roots.astype(np.int32, copy=False) if isinstance(roots, np.ndarray) else np.fromiter(roots, np.int32)
    search = _Search(-1 - graph.starts[:-1], ints(count), ints(count), ints(count))
    found = Groups(ints(count + 1), ints(count))
    number = _tarjan(4 * count + len(graph.members), graph, roots, search, found, count > thresholds.UNCACHED_CELLS)
    return Groups(found.starts[: number + 1], found.members[: found.starts[number]])


@Kernel
def _tarjan(graph: Groups, roots: Ints, search: _Search, found: Groups, is_large: bool) -> int:
    starts, members = graph
    low, open_nodes, heights, edges = search
    count, number, found.starts[0] = len(low), 0, 0
    for place in range(len(roots)):
        node = roots[place]
        if node >= count or low[node] > 0:
            continue
        depth, height, is_new = 0, 1, True
        low[node], open_nodes[0], heights[0], edges[0] = 1, node, 1, starts[node]
        while depth >= 0:
            own_height = heights[depth]
            node = open_nodes[own_height - 1]
            least, unvisited = low[node], _look_around(graph, low, node) if is_large and is_new else -1
            for edge in range(edges[depth], starts[node + 1] if unvisited < 0 else 0):
                successor = members[edge]
                if successor < count and low[successor] < least:
                    if low[successor] < 0:
                        unvisited, edges[depth] = successor, edge  # the edge is taken again, to learn what it reached
                        break
                    least = low[successor]
            low[node], is_new = least, unvisited >= 0
            if is_new:
                open_nodes[height] = unvisited
                depth, height = depth + 1, height + 1
                edges[depth], heights[depth], low[unvisited] = -1 - low[unvisited], height, height
                continue
            depth -= 1
            if is_large and depth > 2 * AHEAD:
                _prefetch_ancestors(graph, search, depth)
            if least == own_height:
                end = found.starts[number]
                while height >= own_height:
                    height -= 1
                    found.members[end], low[open_nodes[height]] = open_nodes[height], _FINISHED
                    end += 1
                number += 1
                found.starts[number] = end
    return number


def _look_around(graph: Groups, low: Ints, node: int) -> int:
    """Prefetch the edges of a new node's successors. Returns an unvisited one that is next to it in memory, or −1.

    Going there first keeps the search in cache, and the order that it finds close to that of the graph's own arrays.
    """
    near = -1
    for edge in range(graph.starts[node], graph.starts[node + 1]):
        successor = graph.members[edge]
        if successor < len(low):
            prefetch(graph.starts, successor + 1)
            prefetch(graph.members, max(-1 - low[successor], 0))
            if node - 1 <= successor <= node + 1 and low[successor] < 0:
                near = successor
    return near


def _prefetch_ancestors(graph: Groups, search: _Search, depth: int) -> None:
    """On the way back up, the nodes to come are known."""
    far, near = depth - 2 * AHEAD, depth - AHEAD
    prefetch(graph.members, search.edges[far])
    prefetch(graph.starts, search.open_nodes[search.heights[far] - 1] + 1)
    prefetch(search.low, search.open_nodes[search.heights[far] - 1])
    for edge in range(search.edges[near], graph.starts[search.open_nodes[search.heights[near] - 1] + 1]):
        prefetch(search.low, min(graph.members[edge], len(search.low)))


def levels_of(graph: Groups, components: Groups) -> Ints:
    """For each node, the most components on a path from it, counting its own. It is 0 if the node is in none."""
    _climb(len(graph.members) + len(components.members), graph, components, levels := ints(len(graph.starts) - 1, 0))
    return levels


@Kernel
def _climb(graph: Groups, components: Groups, levels: Ints) -> None:
    for number in range(len(components.starts) - 1):
        own, below = components.members[components.starts[number] : components.starts[number + 1]], 0
        for place in range(len(own)):
            for edge in range(graph.starts[own[place]], graph.starts[own[place] + 1]):
                below = max(below, levels[graph.members[edge]])
        for place in range(len(own)):
            levels[own[place]] = below + 1


def activated(readers: Groups, needs: Ints) -> Ints:
    """A mask of the nodes that fire. Each does once as many of those that it reads have as it `needs`."""
    _fire(len(needs) + len(readers.members), readers, left := needs.astype(np.int32), ints(len(needs)))
    return left <= 0


@Kernel
def _fire(readers: Groups, left: Ints, waiting: Ints) -> None:
    count = 0
    for node in range(len(left)):
        if left[node] == 0:
            waiting[count] = node
            count += 1
    while count > 0:
        count -= 1
        node = waiting[count]
        for edge in range(readers.starts[node], readers.starts[node + 1]):
            left[readers.members[edge]] -= 1
            if left[readers.members[edge]] == 0:
                waiting[count] = readers.members[edge]
                count += 1

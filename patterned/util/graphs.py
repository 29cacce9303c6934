"""Algorithms on graphs whose nodes are the integers from 0."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from .. import thresholds

Indices = NDArray[np.int64]
#: Gives the targets of a node's edges.
Successors = Callable[[int], Iterable[int]]


class DisjointSets:
    """Sets of the integers from 0, which can be joined."""

    def __init__(self) -> None:
        self._parent: list[int] = []

    def add(self, count: int) -> range:
        """Some new members, each in a set of its own."""
        members = range(len(self._parent), len(self._parent) + count)
        self._parent += members
        return members

    def find(self, member: int) -> int:
        parent = self._parent
        while parent[member] != member:
            parent[member] = parent[parent[member]]
            member = parent[member]
        return member

    def join(self, a: int, b: int) -> None:
        self._parent[self.find(b)] = self.find(a)


def successor_lists(count: int, sources: Indices, targets: Indices) -> Successors:
    """Each list is made when it is asked for. One for each node would keep the garbage collector busy."""
    starts = [0, *np.bincount(sources, minlength=count).cumsum().tolist()]
    flat = targets[sources.argsort(kind="stable")].tolist()
    return lambda node: flat[starts[node] : starts[node + 1]]


def reachable(count: int, sources: Indices, targets: Indices, roots: Indices) -> NDArray[np.bool_]:
    """A mask of the nodes that the roots reach."""
    counts = np.bincount(sources, minlength=count)
    ends, flat = counts.cumsum(), targets[sources.argsort(kind="stable")]
    marks = bytearray(count)
    seen, frontier = np.frombuffer(marks, bool), roots.tolist()
    seen[roots] = True
    while frontier:
        if len(frontier) > thresholds.WIDE_FRONTIER:
            lengths = counts[frontier]
            found = flat[np.arange(lengths.sum()) + (ends[frontier] - lengths.cumsum()).repeat(lengths)]
            fresh = np.unique(found[~seen[found]])
            seen[fresh], frontier = True, fresh.tolist()
            continue
        node = frontier.pop()
        for successor in flat[ends[node] - counts[node] : ends[node]].tolist():
            if not marks[successor]:
                marks[successor] = 1
                frontier.append(successor)
    return seen


def strong_components(count: int, successors: Successors, roots: Iterable[int]) -> Iterator[list[int]]:
    """Tarjan's components of what `roots` reach, each after those it depends on, in the order popped."""
    finished, low = count + 1, [0] * count
    open_nodes: list[int] = []
    for root in roots:
        if low[root]:
            continue
        open_nodes.append(root)
        low[root] = 1
        path = [(root, 1, iter(successors(root)))]
        while path:
            node, number, rest = path[-1]
            least = low[node]
            for successor in rest:
                if (reached := low[successor]) < least:
                    if not reached:
                        open_nodes.append(successor)
                        low[node], low[successor] = least, len(open_nodes)
                        path.append((successor, len(open_nodes), iter(successors(successor))))
                        break
                    least = reached
            else:
                path.pop()
                if least < number:
                    low[node], low[path[-1][0]] = least, min(least, low[path[-1][0]])
                elif number == len(open_nodes):
                    low[node] = finished
                    yield [open_nodes.pop()]
                else:
                    members = open_nodes[number - 1 :][::-1]
                    del open_nodes[number - 1 :]
                    for member in members:
                        low[member] = finished
                    yield members

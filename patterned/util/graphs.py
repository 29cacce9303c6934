"""Algorithms on graphs whose nodes are the integers from 0."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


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


def successor_lists(count: int, sources: Indices, targets: Indices) -> list[list[int]]:
    """For each node, the targets of its edges."""
    ends = np.bincount(sources, minlength=count).cumsum().tolist()
    flat = targets[sources.argsort(kind="stable")].tolist()
    return [flat[start:end] for start, end in pairwise([0, *ends])]


def reachable(count: int, sources: Indices, targets: Indices, roots: Indices) -> NDArray[np.bool_]:
    """A mask of the nodes that the roots reach."""
    bounds = [0, *np.bincount(sources, minlength=count).cumsum().tolist()]
    flat = targets[sources.argsort(kind="stable")].tolist()
    seen, found = bytearray(count), roots.tolist()
    for node in found:
        seen[node] = 1
    for node in found:
        for successor in flat[bounds[node] : bounds[node + 1]]:
            if not seen[successor]:
                seen[successor] = 1
                found.append(successor)
    return np.frombuffer(seen, bool)


def strong_components(successors: Sequence[Sequence[int]], roots: Iterable[int]) -> list[list[int]]:
    """Tarjan's components of what `roots` reach, each after those it depends on, in the order popped."""
    finished = len(successors) + 1
    low = [0] * len(successors)
    components: list[list[int]] = []
    open_nodes: list[int] = []
    for root in roots:
        if low[root]:
            continue
        open_nodes.append(root)
        low[root] = 1
        path = [(root, 1, iter(successors[root]))]
        while path:
            node, number, rest = path[-1]
            for successor in rest:
                reached = low[successor]
                if not reached:
                    open_nodes.append(successor)
                    low[successor] = len(open_nodes)
                    path.append((successor, len(open_nodes), iter(successors[successor])))
                    break
                if reached < low[node]:
                    low[node] = reached
            else:
                path.pop()
                if low[node] == number:
                    components.append(open_nodes[number - 1 :][::-1])
                    del open_nodes[number - 1 :]
                    for member in components[-1]:
                        low[member] = finished
                elif low[node] < low[path[-1][0]]:
                    low[path[-1][0]] = low[node]
    return components

"""Small general tools with no home in any one layer."""

import gc
import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, TypeVar

import numpy as np
import torch

Value = TypeVar("Value")

_HUGE_PAGE_BYTES = 2**22  # NumPy's own threshold


class PlanCache(Generic[Value]):
    """Keeps the most recently used plans, bounded in number and in the bytes of their tables."""

    def __init__(self, weigh: Callable[[Value], int], entries: int = 4096, nbytes: int = 2**29) -> None:
        self._weigh, self._entries, self._room = weigh, entries, nbytes
        self._plans: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self._lock = threading.Lock()
        self.misses = 0

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        with self._lock:
            if (found := self._plans.get(key)) is not None:
                self._plans.move_to_end(key)
                return found[0]
        with planning():
            plan = make()
        weight = self._weigh(plan)
        with self._lock:
            self.misses += 1
            self._room += self._plans.pop(key, (plan, 0))[1] - weight
            self._plans[key] = plan, weight
            while len(self._plans) > 1 and (self._room < 0 or len(self._plans) > self._entries):
                self._room += self._plans.popitem(last=False)[1][1]
        return plan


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


def room_for(shape: Sequence[int], like: torch.Tensor) -> torch.Tensor | None:
    """An `out=` argument for a large result, or None where torch's own allocation is as good.

    NumPy asks for huge pages and torch does not, and the faults of small pages can cost more than the arithmetic.
    """
    large = math.prod(shape) * like.element_size() >= _HUGE_PAGE_BYTES
    if not (large and like.is_cpu and like.dtype in (torch.float32, torch.float64)):
        return None
    return torch.from_numpy(np.empty(shape, f"f{like.element_size()}"))


@contextmanager
def collector_paused() -> Iterator[None]:
    """Hold off the cycle collector, which would rescan every new tuple of a large plan many times."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def planning() -> Iterator[None]:
    """The setting in which to make a plan that will be kept: its tensors must serve autograd later."""
    with collector_paused(), torch.inference_mode(False):
        yield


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

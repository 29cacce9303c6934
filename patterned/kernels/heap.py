"""A binary heap with the greatest key on top. Its user keeps count of its size."""

from typing import Protocol

from .tiers import Floats, Ints


class Heap(Protocol):
    @property
    def keys(self) -> Floats: ...

    @property
    def queue(self) -> Ints: ...


def sift_up(heap: Heap, hole: int, key: float, entry: int) -> None:
    while hole and heap.keys[(hole - 1) // 2] < key:
        parent = (hole - 1) // 2
        heap.keys[hole], heap.queue[hole], hole = heap.keys[parent], heap.queue[parent], parent
    heap.keys[hole], heap.queue[hole] = key, entry


def remove_top(heap: Heap, size: int) -> None:
    """The hole sinks to the bottom, with no branch to guess, and the last entry rises from there."""
    hole = 0
    while 2 * hole + 2 < size:
        child = 2 * hole + 1 + (heap.keys[2 * hole + 2] > heap.keys[2 * hole + 1])
        heap.keys[hole], heap.queue[hole], hole = heap.keys[child], heap.queue[child], child
    if 2 * hole + 1 < size:
        heap.keys[hole], heap.queue[hole], hole = heap.keys[size - 1], heap.queue[size - 1], size - 1
    sift_up(heap, hole, heap.keys[size], heap.queue[size])

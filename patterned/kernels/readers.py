"""The edges within cycles, reversed, along which a cell that improves can tell the others."""

from typing import NamedTuple

from .. import thresholds
from .sums import Cycles, Sums
from .tiers import AHEAD, Ints, Kernel, ints, prefetch


class Readers(NamedTuple):
    """For each cell, from `starts`, the terms of its own cycle that read it, and the cells that they add to."""

    starts: Ints
    terms: Ints
    cells: Ints


def find_readers(sums: Sums, cycles: Cycles) -> Readers:
    entries = int(cycles.entries.sum())
    readers = Readers(ints(len(sums.terms) + 1, 0), ints(entries), ints(entries))
    _list_readers(4 * entries, sums, cycles, readers)
    return readers


@Kernel
def _list_readers(sums: Sums, cycles: Cycles, readers: Readers) -> None:
    """A counting sort. The counts stand two places on, so that filling moves each start to its own place."""
    terms, starts, factors = sums
    for cycle in range(len(cycles.starts)):
        first, stop = cycles.starts[cycle], cycles.stops[cycle]
        for entry in range(starts[terms[first]], starts[terms[stop]]):
            if first <= factors[entry] < stop:
                readers.starts[factors[entry] + 2] += 1
    for cell in range(1, len(readers.starts)):
        readers.starts[cell] += readers.starts[cell - 1]
    for cycle in range(len(cycles.starts)):
        first, stop = cycles.starts[cycle], cycles.stops[cycle]
        for cell in range(first, stop):
            for term in range(terms[cell], terms[cell + 1]):
                for entry in range(starts[term], starts[term + 1]):
                    if stop - first > thresholds.UNCACHED_CELLS and entry + 32 * AHEAD < len(factors):
                        _prefetch_places(readers, factors[entry + 32 * AHEAD], factors[entry + 16 * AHEAD], stop)
                    if first <= factors[entry] < stop:
                        place = readers.starts[factors[entry] + 1]
                        readers.terms[place], readers.cells[place] = term, cell
                        readers.starts[factors[entry] + 1] = place + 1


def _prefetch_places(readers: Readers, far: int, near: int, stop: int) -> None:
    if far < stop:
        prefetch(readers.starts, far + 1)
    if near < stop:
        prefetch(readers.terms, readers.starts[near + 1])
        prefetch(readers.cells, readers.starts[near + 1])

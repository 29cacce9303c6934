"""The entries of a long priority queue that are not due soon, in unsorted bands (Paredes and Navarro's quickheap).

They return to the heap in batches. The heap thus stays in cache, and its user can prefetch for a whole batch at once.
"""

import math
from typing import NamedTuple

import numpy as np

from .. import thresholds
from .heap import Heap, sift_up
from .tiers import Floats, Ints, ints

#: A split takes about one in this many entries off a band. The band must have that many.
_PARTS = 8
#: Far more than such splits need. A band that cannot be split is one long batch.
_MOST_BANDS = 64


class Backlog(NamedTuple):
    """Band k is from `starts[k]` to `starts[k + 1]`.

    Its keys are at most `ceilings[k]`, and all later ones are at least that. The heap comes after the `top` band.
    """

    keys: Floats
    entries: Ints
    starts: Ints
    ceilings: Floats
    #: One number.
    top: Ints

    @staticmethod
    def with_room(entries: int) -> "Backlog":
        return Backlog(np.empty(entries), ints(entries), ints(_MOST_BANDS + 1), np.empty(_MOST_BANDS), ints(1))


def clear(backlog: Backlog) -> None:
    backlog.top[0], backlog.starts[0], backlog.starts[1], backlog.ceilings[0] = 0, 0, 0, -math.inf


def postpone(backlog: Backlog, key: float, entry: int) -> bool:
    """Take an entry, unless it belongs in the heap. Each later band makes room by moving its first to its end."""
    keys, entries, starts, ceilings, top = backlog
    band = top[0]
    if key >= ceilings[band]:
        return False
    hole = starts[band + 1]
    starts[band + 1] += 1
    while band and key < ceilings[band - 1]:
        keys[hole], entries[hole], hole = keys[starts[band]], entries[starts[band]], starts[band]
        starts[band] += 1
        band -= 1
    keys[hole], entries[hole] = key, entry
    return True


def take_all(backlog: Backlog, heap: Heap, size: int) -> None:
    backlog.ceilings[backlog.top[0]], end = math.inf, backlog.starts[backlog.top[0] + 1]
    for place in range(size):
        backlog.keys[end + place], backlog.entries[end + place] = heap.keys[place], heap.queue[place]
    backlog.starts[backlog.top[0] + 1] = end + size


def refill(backlog: Backlog, heap: Heap) -> int:
    """Move a batch of the best entries to an empty heap. Returns its size, which is 0 only if none is left."""
    keys, entries, starts, ceilings, top = backlog
    band = top[0]
    while band and starts[band] == starts[band + 1]:
        band -= 1
    start, stop = starts[band], starts[band + 1]
    while stop - start > thresholds.QUEUE_BATCH and band + 1 < _MOST_BANDS:
        pivot = _best_sample(keys, start, stop)
        ceilings[band], band = keys[pivot], band + 1
        starts[band] = start = _split(backlog, start, stop, pivot)
    for place in range(start, stop):
        sift_up(heap, place - start, keys[place], entries[place])
    if band:
        top[0] = band - 1
    else:
        clear(backlog)
    return stop - start


def _best_sample(keys: Floats, start: int, stop: int) -> int:
    """None is near the ends, where a sorted band has its extremes. Of those that tie, the last."""
    best = start + (stop - start) // _PARTS
    for part in range(2, _PARTS):
        place = start + part * (stop - start) // _PARTS
        if keys[place] >= keys[best]:
            best = place
    return best


def _split(backlog: Backlog, start: int, stop: int, pivot: int) -> int:
    """Move the pivot and all better entries to the end, and return where they begin. Places break ties."""
    keys, entries, least, split = backlog.keys, backlog.entries, backlog.keys[pivot], stop
    for place in range(stop - 1, start - 1, -1):
        if keys[place] >= least and (keys[place] > least or place >= pivot):
            split -= 1
            keys[place], keys[split] = keys[split], keys[place]
            entries[place], entries[split] = entries[split], entries[place]
    return split

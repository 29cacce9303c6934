"""A heap with a backlog is one priority queue, whatever the keys and whenever the heap is emptied into it."""

import heapq
from types import SimpleNamespace

import numpy as np
import pytest

from patterned import thresholds
from patterned.kernels.backlog import Backlog, clear, postpone, refill, take_all
from patterned.kernels.heap import remove_top, sift_up
from patterned.kernels.tiers import ints

COUNT = 3000
KEYS = {
    "random": lambda rng: rng.normal(size=COUNT),
    "rising": lambda rng: np.arange(COUNT, dtype=float),
    "falling": lambda rng: -np.arange(COUNT, dtype=float),
    "equal": lambda rng: np.zeros(COUNT),
    "few": lambda rng: rng.choice([-1, 0, 1, np.inf], COUNT),
    "drifting": lambda rng: rng.lognormal(sigma=3, size=COUNT) - np.arange(COUNT),
}


@pytest.mark.parametrize("kind", KEYS)
def test_entries_leave_best_first_and_return_in_short_batches(kind, monkeypatch):
    monkeypatch.setattr(thresholds, "QUEUE_BATCH", 8)
    rng = np.random.default_rng(0)
    keys, expected, left = KEYS[kind](rng), [], []
    heap = SimpleNamespace(keys=np.empty(COUNT), queue=ints(COUNT))
    backlog, size, given = Backlog.with_room(COUNT), 0, 0
    clear(backlog)
    while len(left) < COUNT:
        arrivals = range(given, min(COUNT, given + rng.integers(1, 5)))
        given = arrivals.stop
        for entry in arrivals:
            heapq.heappush(expected, -keys[entry])
            if not postpone(backlog, keys[entry], entry):
                sift_up(heap, size, keys[entry], entry)
                size += 1
        if not size or rng.random() < 0.02:
            take_all(backlog, heap, size)
            size = refill(backlog, heap)
            assert 0 < size <= 8
        left.append(heap.queue[0])
        assert keys[left[-1]] == -heapq.heappop(expected)
        size -= 1
        remove_top(heap, size)
    assert sorted(left) == list(range(COUNT)) and refill(backlog, heap) == 0

"""Both passes over ordered sums in the Viterbi semiring, where each cell *picks* its best term.

A cycle is first given to Knuth's generalisation of Dijkstra's algorithm, which is right unless a weight improves a
path, and notices if one does. It is then given to Bellman and Ford's work list, with Tarjan's subtree disassembly.
There, picks that lead round in a circle prove that the circle gains, so all that rests on it is unbounded.
"""

import math
from typing import NamedTuple

import numpy as np

from .. import thresholds, tolerances
from .backlog import Backlog, clear, postpone, refill, take_all
from .heap import remove_top, sift_up
from .readers import Readers
from .sums import Cycles, Sums, product
from .tiers import AHEAD, Floats, Ints, Kernel, ints, prefetch

#: The fate of a cell. A critical one rests on a circle that gains only rounding error, which counts as no gain.
BOUNDED, UNBOUNDED, CRITICAL = range(3)
_NO_PICK = -1


class Picks(NamedTuple):
    terms: Ints
    fates: Ints
    #: The cells of each cycle, each after those that its pick reads. Unbounded ones come last.
    order: Ints

    @staticmethod
    def with_room(cells: int) -> "Picks":
        return Picks(ints(cells), np.zeros(cells, np.int8), ints(cells))


class Room(NamedTuple):
    """Scratch space. The first four are by cell, and the next two are a heap or a queue."""

    offers: Floats
    is_queued: Ints
    #: Whether its picks lead to a cell that has improved since.
    is_stale: Ints
    waiting: Ints
    keys: Floats
    queue: Ints
    backlog: Backlog
    #: By term. In a large linear cycle, what it adds to the cell of that cycle that it reads.
    weights: Floats

    @staticmethod
    def of(sums: Sums, cycles: Cycles) -> "Room":
        cells = len(sums.terms) - 1
        by_cell = np.empty(cells), np.zeros(cells, np.int8), np.zeros(cells, np.int8), ints(cells)
        offers = cells + int(cycles.entries.max(initial=0))
        return Room(*by_cell, np.empty(offers), ints(offers), Backlog.with_room(offers), np.empty(len(sums.starts)))


class Pass(NamedTuple):
    sums: Sums
    cycles: Cycles
    readers: Readers
    values: Floats
    picks: Picks
    room: Room


@Kernel
def forward(run: Pass, band: float) -> None:
    """`band` is the share of a weight that counts as rounding."""
    cycles, count = run.cycles, len(run.picks.terms)
    for cycle in range(len(cycles.starts) + 1):
        first = cycles.starts[cycle] if cycle < len(cycles.starts) else count
        for cell in range(cycles.stops[cycle - 1] if cycle else 0, first):
            run.values[cell], run.picks.order[cell] = _pick(run, cell), cell
        if cycle < len(cycles.starts) and not _best_first(run, first, cycles.stops[cycle], cycles.linear[cycle]):
            _correct_labels(run, first, cycles.stops[cycle], band)


@Kernel
def backward(sums: Sums, picks: Picks, gradients: Floats, stack: Ints) -> None:
    for place in range(len(picks.order) - 1, -1, -1):
        if place > thresholds.UNCACHED_CELLS:
            prefetch(picks.terms, picks.order[place - 3 * AHEAD])
            prefetch(gradients, picks.order[place - 3 * AHEAD])
            prefetch(sums.starts, picks.terms[picks.order[place - 2 * AHEAD]])
            prefetch(sums.factors, sums.starts[max(picks.terms[picks.order[place - AHEAD]], 0)])
        stack[0], height = picks.order[place], 1
        while height:  # only unbounded cells can come again, and each does so at most once for each sign
            height -= 1
            cell = stack[height]
            term, gradient = picks.terms[cell], gradients[cell]
            if term == _NO_PICK or not gradient:
                continue
            is_unbounded = picks.fates[cell] == UNBOUNDED
            for entry in range(sums.starts[term], sums.starts[term + 1]):
                factor = sums.factors[entry]
                was_finite = abs(gradients[factor]) < math.inf
                gradients[factor] += gradient * math.inf if is_unbounded else gradient
                if is_unbounded and was_finite and factor < len(stack) and picks.fates[factor] == UNBOUNDED:
                    stack[height] = factor
                    height += 1


def _pick(run: Pass, cell: int) -> float:
    """Of terms that tie, the first."""
    best, picked = -math.inf, _NO_PICK
    for term in range(run.sums.terms[cell], run.sums.terms[cell + 1]):
        value = product(run.sums, term, -1, run.values, True)
        if value > best:
            best, picked = value, term
    run.picks.terms[cell] = picked
    return best


def _best_first(run: Pass, first: int, stop: int, is_linear: bool) -> bool:
    """A cell has a value only once its best offer is final. Fails if a better one comes after that."""
    values, room, readers = run.values, run.room, run.readers
    is_weighed = is_linear and stop - first > thresholds.UNCACHED_CELLS
    for cell in range(first, stop):
        values[cell] = -math.inf
    size, longest, done, least = 0, thresholds.LONG_HEAP, first, math.inf
    clear(room.backlog)
    for cell in range(first, stop):
        room.offers[cell] = _weigh(run, cell, first, stop) if is_weighed else _pick(run, cell)
        if room.offers[cell] > -math.inf:
            sift_up(room, size, room.offers[cell], cell)
            size += 1
    while True:
        if size > longest or not size:
            size = _next_batch(run, size, is_weighed)
            if not size:
                break
            longest = max(thresholds.LONG_HEAP, 2 * size)
        cell, size = room.queue[0], size - 1
        remove_top(room, size)
        if values[cell] > -math.inf:
            continue
        values[cell], run.picks.order[done] = room.offers[cell], cell
        done, least = done + 1, min(least, values[cell])
        for place in range(readers.starts[cell], readers.starts[cell + 1]):
            reader, term = readers.cells[place], readers.terms[place]
            offer = room.weights[term] + values[cell] if is_weighed else product(run.sums, term, -1, values, True)
            if offer > room.offers[reader]:
                if offer > least and values[reader] > -math.inf:  # the first test saves a wait for memory
                    return False
                room.offers[reader], run.picks.terms[reader] = offer, term
                if not postpone(room.backlog, offer, reader):
                    sift_up(room, size, offer, reader)
                    prefetch(readers.terms, readers.starts[reader])
                    prefetch(readers.cells, readers.starts[reader])
                    size += 1
    for cell in range(first, stop):
        if values[cell] == -math.inf:
            run.picks.order[done] = cell
            done += 1
    return True


def _weigh(run: Pass, cell: int, first: int, stop: int) -> float:
    """As `_pick` before any cell of a linear cycle has a value, but the terms that read one leave their weights."""
    terms, starts, factors = run.sums
    best, picked = -math.inf, _NO_PICK
    for term in range(terms[cell], terms[cell + 1]):
        own = -1
        for entry in range(starts[term], starts[term + 1]):
            prefetch(run.values, max(factors[min(entry + 16 * AHEAD, len(factors) - 1)], stop))
            if first <= factors[entry] < stop:
                own = entry
        run.room.weights[term] = weight = product(run.sums, term, own, run.values, True)
        if own < 0 and weight > best:
            best, picked = weight, term
    run.picks.terms[cell] = picked
    return best


def _next_batch(run: Pass, size: int, is_weighed: bool) -> int:
    """Exchange the heap for the best of all entries. Each pass over those prefetches what the next one reads."""
    room, readers = run.room, run.readers
    take_all(room.backlog, room, size)
    batch = room.queue[: refill(room.backlog, room)]
    for rank in range(len(batch)):
        prefetch(readers.starts, batch[rank])
        prefetch(run.values, batch[rank])
        prefetch(room.offers, batch[rank])
    for rank in range(len(batch)):
        if run.values[batch[rank]] == -math.inf:
            prefetch(readers.cells, readers.starts[batch[rank]])
            prefetch(readers.terms, readers.starts[batch[rank]])
    for rank in range(len(batch)):
        if run.values[batch[rank]] == -math.inf:
            for place in range(readers.starts[batch[rank]], readers.starts[batch[rank] + 1]):
                prefetch(room.offers, readers.cells[place])
                if is_weighed:
                    prefetch(room.weights, readers.terms[place])
    return len(batch)


def _correct_labels(run: Pass, first: int, stop: int, band: float) -> None:
    """Solve exactly. Then solve the unbounded cells again, with each weight made worse by its rounding error."""
    values, picks = run.values, run.picks
    for is_second in range(2):
        unbounded = 0
        for cell in range(first, stop):
            if not is_second or picks.fates[cell] == UNBOUNDED:
                values[cell], picks.fates[cell] = -math.inf, CRITICAL if is_second else BOUNDED
                unbounded += 1
        if not unbounded:
            return
        for cell in range(first, stop):
            if values[cell] == -math.inf:
                run.room.offers[cell] = _pick(run, cell)
        for cell in range(first, stop):
            if values[cell] == -math.inf:
                values[cell] = run.room.offers[cell]
        _work_list(run, first, stop, band if is_second else 0.0)
    for place in range(first, stop):
        cell = picks.order[place]
        if picks.fates[cell] == CRITICAL:
            values[cell] = product(run.sums, picks.terms[cell], -1, values, True)
            if values[cell] == math.inf:  # an infinite weight, and no circle, is the cause
                picks.fates[cell] = BOUNDED


def _work_list(run: Pass, first: int, stop: int, band: float) -> None:
    """The picks are searched for circles whenever as much work has been done as that search takes."""
    values, room, readers, size = run.values, run.room, run.readers, stop - first
    head, queued, is_searched = 0, 0, False
    while True:
        for cell in range(first, stop):
            is_due = values[cell] > -math.inf
            if is_searched:
                is_due = run.picks.fates[cell] == UNBOUNDED and (values[cell] < math.inf or room.is_stale[cell])
            if is_due and not room.is_queued[cell]:
                room.queue[(head + queued) % size], room.is_queued[cell] = cell, 1
                queued += 1
            if run.picks.fates[cell] == UNBOUNDED:
                values[cell], room.is_stale[cell] = math.inf, 0
        if is_searched and not queued:
            return
        allowance = 2 * (size + readers.starts[stop] - readers.starts[first])
        while queued and allowance > 0:
            cell, head, queued = room.queue[head], (head + 1) % size, queued - 1
            room.is_queued[cell] = 0
            if room.is_stale[cell]:
                continue
            allowance -= 1 + readers.starts[cell + 1] - readers.starts[cell]
            for place in range(readers.starts[cell], readers.starts[cell + 1]):
                reader, term = readers.cells[place], readers.terms[place]
                if _improve(run, term, reader, first, stop, band):
                    if not (room.is_queued[reader] or room.is_stale[reader]):
                        _mark_stale(run, reader)
                elif not (room.is_stale[reader] and run.picks.terms[reader] == term):
                    continue
                room.is_stale[reader] = 0  # even if rounding took its gain, since it may owe its own readers one
                if not room.is_queued[reader]:
                    room.queue[(head + queued) % size], room.is_queued[reader] = reader, 1
                    queued += 1
        _order_by_picks(run, first, stop)
        is_searched = True


def _mark_stale(run: Pass, improved: int) -> None:
    """All that rests on a cell waits until its gain arrives. Otherwise, on a thin graph, each gain runs to the end."""
    room, readers, stack = run.room, run.readers, run.room.waiting
    stack[0], height = improved, 1
    while height:
        height -= 1
        cell = stack[height]
        for place in range(readers.starts[cell], readers.starts[cell + 1]):
            reader = readers.cells[place]
            if run.picks.terms[reader] == readers.terms[place] and not room.is_stale[reader] and reader != improved:
                room.is_stale[reader] = 1
                if not room.is_queued[reader]:
                    stack[height] = reader
                    height += 1


def _improve(run: Pass, term: int, cell: int, first: int, stop: int, band: float) -> bool:
    """Take a term if it gains more than the error of adding it up."""
    offer, largest, error = 0.0, 0.0, 0.0
    for entry in range(run.sums.starts[term], run.sums.starts[term + 1]):
        factor = run.sums.factors[entry]
        offer, largest = offer + run.values[factor], max(largest, abs(run.values[factor]))
        if band and not first <= factor < stop:
            error += band * max(1.0, abs(run.values[factor]))
    least = run.values[cell]
    if abs(offer) < math.inf:
        offer, least = offer - error, least + tolerances.CRITICAL_ULPS * tolerances.EPSILON * largest
    if not offer > least:
        return False
    run.values[cell], run.picks.terms[cell] = offer, term
    return True


def _order_by_picks(run: Pass, first: int, stop: int) -> None:
    """Kahn's topological sort. The cells that it cannot reach are unbounded."""
    picks, readers, waiting, found = run.picks, run.readers, run.room.waiting, first
    for cell in range(first, stop):
        waiting[cell], term = 0, picks.terms[cell]
        if term != _NO_PICK:
            for entry in range(run.sums.starts[term], run.sums.starts[term + 1]):
                waiting[cell] += first <= run.sums.factors[entry] < stop
        if not waiting[cell]:
            picks.order[found] = cell
            found += 1
    done = first
    while done < found:
        cell, done = picks.order[done], done + 1
        for place in range(readers.starts[cell], readers.starts[cell + 1]):
            reader = readers.cells[place]
            if picks.terms[reader] == readers.terms[place]:
                waiting[reader] -= 1
                if not waiting[reader]:
                    picks.order[found] = reader
                    found += 1
    for cell in range(first, stop):
        if waiting[cell]:
            picks.order[found], picks.fates[cell] = cell, UNBOUNDED
            found += 1

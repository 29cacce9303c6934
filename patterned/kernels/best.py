"""Both passes over ordered sums in the Viterbi semiring, where each cell *picks* its best term.

A cycle is first given to Knuth's generalisation of Dijkstra's algorithm, which is right unless a weight improves a
path, and notices if one does. It is then given to Bellman and Ford's work list, with Tarjan's subtree disassembly.
There, picks that lead round in a circle prove that the circle gains, so all that rests on it is unbounded.
"""

import math
from typing import NamedTuple

import numpy as np

from .. import thresholds, tolerances
from .heap import remove_top, sift_up
from .sums import Cycles, Sums, product
from .tiers import AHEAD, Floats, Ints, Kernel, ints, prefetch

#: The fate of a cell. A critical one rests on a circle that gains only rounding error, which counts as no gain.
BOUNDED, UNBOUNDED, CRITICAL = range(3)
_NO_PICK = -1


class Readers(NamedTuple):
    """For each cell, from `starts`, the terms of its own cycle that read it, and the cells that they add to."""

    starts: Ints
    terms: Ints
    cells: Ints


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
    #: In a linear cycle, what each reader's term adds to the cell that it reads.
    weights: Floats

    @staticmethod
    def of(cells: int, entries: int) -> "Room":
        by_cell = np.empty(cells), np.zeros(cells, np.int8), np.zeros(cells, np.int8), ints(cells)
        return Room(*by_cell, np.empty(cells + entries), ints(cells + entries), np.empty(entries))


class Pass(NamedTuple):
    sums: Sums
    cycles: Cycles
    readers: Readers
    values: Floats
    picks: Picks
    room: Room


def find_readers(sums: Sums, cycles: Cycles) -> Readers:
    entries = int(cycles.entries.sum())
    readers = Readers(ints(len(sums.terms) + 1, 0), ints(entries), ints(entries))
    _list_readers(4 * entries, sums, cycles, readers)
    return readers


@Kernel
def _list_readers(sums: Sums, cycles: Cycles, readers: Readers) -> None:
    """A counting sort. The counts stand two places on, so that filling moves each start to its own place."""
    terms, starts, factors = sums
    for is_filling in range(2):
        for cycle in range(len(cycles.starts)):
            first, stop = cycles.starts[cycle], cycles.stops[cycle]
            for cell in range(first, stop):
                for term in range(terms[cell], terms[cell + 1]):
                    for entry in range(starts[term], starts[term + 1]):
                        factor = factors[entry]
                        if first <= factor < stop:
                            if is_filling:
                                place = readers.starts[factor + 1]
                                readers.terms[place], readers.cells[place] = term, cell
                            readers.starts[factor + 2 - is_filling] += 1
        for cell in range(1, 0 if is_filling else len(readers.starts)):
            readers.starts[cell] += readers.starts[cell - 1]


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
    is_weighed, weights_start = is_linear and stop - first > thresholds.UNCACHED_CELLS, readers.starts[first]
    if is_weighed:
        _weigh_readers(run, first, stop)
    for cell in range(first, stop):
        values[cell] = -math.inf
    size, done = 0, first
    for cell in range(first, stop):
        room.offers[cell] = _pick(run, cell)
        if room.offers[cell] > -math.inf:
            sift_up(room, size, room.offers[cell], cell)
            size += 1
    while size:
        cell, size = room.queue[0], size - 1
        remove_top(room, size)
        if is_weighed and size > thresholds.LONG_QUEUE:
            _prefetch_runners_up(run, weights_start)
        if values[cell] > -math.inf:
            continue
        values[cell], run.picks.order[done] = room.offers[cell], cell
        if size and is_weighed:
            _prefetch_readers(run, room.queue[0])
        done += 1
        for place in range(readers.starts[cell], readers.starts[cell + 1]):
            reader = readers.cells[place]
            if is_weighed:
                offer = room.weights[place - weights_start] + values[cell]
            else:
                offer = product(run.sums, readers.terms[place], -1, values, True)
            if offer > room.offers[reader]:
                if values[reader] > -math.inf:
                    return False
                room.offers[reader], run.picks.terms[reader] = offer, readers.terms[place]
                sift_up(room, size, offer, reader)
                prefetch(readers.terms, readers.starts[reader])
                prefetch(readers.cells, readers.starts[reader])
                if is_weighed:
                    prefetch(room.weights, readers.starts[reader] - weights_start)
                size += 1
    for cell in range(first, stop):
        if values[cell] == -math.inf:
            run.picks.order[done] = cell
            done += 1
    return True


def _weigh_readers(run: Pass, first: int, stop: int) -> None:
    """Here the loads can be foreseen. In the queue's order, each would wait for the one before."""
    sums, terms = run.sums, run.readers.terms[run.readers.starts[first] : run.readers.starts[stop]]
    for cell in range(first, stop):
        run.values[cell] = 0.0
    for place in range(len(terms)):
        if place + 12 * AHEAD < len(terms):
            prefetch(sums.starts, terms[place + 12 * AHEAD])
            prefetch(sums.factors, sums.starts[terms[place + 8 * AHEAD]])
            prefetch(run.values, sums.factors[sums.starts[terms[place + 4 * AHEAD]]])
        run.room.weights[place] = product(sums, terms[place], -1, run.values, True)


def _prefetch_runners_up(run: Pass, weights_start: int) -> None:
    """What was fetched as a cell joined a long queue is gone. Each level of the heap fetches what the next reads."""
    readers, queue = run.readers, run.room.queue
    for rank in range(3, 7):
        prefetch(readers.starts, queue[rank])
        prefetch(run.values, queue[rank])
        prefetch(run.room.offers, queue[rank])
    for rank in range(1, 3):
        start = readers.starts[queue[rank]]
        prefetch(readers.cells, start)
        prefetch(readers.terms, start)
        prefetch(run.room.weights, start - weights_start)


def _prefetch_readers(run: Pass, cell: int) -> None:
    for place in range(run.readers.starts[cell], run.readers.starts[cell + 1]):
        prefetch(run.room.offers, run.readers.cells[place])
        prefetch(run.readers.starts, run.readers.cells[place])
        prefetch(run.values, run.readers.cells[place])
        prefetch(run.picks.terms, run.readers.cells[place])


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

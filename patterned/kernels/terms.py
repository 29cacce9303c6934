"""Listing the terms of one cell, by running the searches of its rules over finished charts.

All log-weights lie in one vector, so a cell is one number. A search is nested loops, as instructions over integer
registers. Register 0 holds 1, and the next ones the cell's indices. A *form* is a weighted sum of registers. The
innermost loop gives a *run* of terms, along which each factor's cell moves by a fixed step.
"""

import math
from typing import NamedTuple

import numpy as np

from ..util.spares import spare_array
from .tiers import Floats, Ints

# Instructions. Those that fail go on with the next value of the enclosing loop.
#: Tests of a form, or of the weight at a form.
AT_LEAST_ZERO, IS_ZERO, IS_NOT_ZERO, HAS_WEIGHT = range(4)
#: Set a register to a form, to a form divided by its slope, or to the entry at a form.
ASSIGN, DIVIDE, LOOK_UP = range(4, 7)
#: Loop over the values that keep all forms at least 0, or over the rows of a sorted index that have some keys.
RANGE, ROWS = range(7, 9)
#: Take all values of a range as one run. Then end a search: its forms are the steps of the registers that are kept.
RUN, TERMS = range(9, 11)

#: What a pool counts. The last is for a walk to number its searches.
NODES, WEIGHTS, RUNS, WORDS, SEARCHES = range(5)
FULL = -1


class Script(NamedTuple):
    """The searches of all rules. Each array of starts has one more entry, for the end."""

    #: By tensor: its first search, and its first axis.
    searches: Ints
    axes: Ints
    #: By search: its first instruction, first register to keep, loops, and first factor.
    starts: Ints
    first_kept: Ints
    loops: Ints
    factors: Ints
    #: By factor.
    tensors: Ints
    #: By instruction: its kind, the register that it sets, its first form, and the enclosing loop or −1.
    kinds: Ints
    targets: Ints
    forms: Ints
    outer: Ints
    #: By form: its first summand, and a divisor, or in a bound the multiple of the loop's variable that it leaves out.
    summands: Ints
    slopes: Ints
    #: By summand.
    registers: Ints


class Charts(NamedTuple):
    """The numbers of one call."""

    weights: Floats
    #: The first cell of each tensor, and the stride of each axis.
    origins: Ints
    strides: Ints
    #: By summand.
    coefficients: Ints
    #: Tables and sorted indices.
    entries: Ints
    #: By search, a log-weight that each of its terms has besides its factors'.
    offsets: Floats


class Pool(NamedTuple):
    """The cells that have been expanded, which are its *nodes*, with their non-zero terms."""

    counts: Ints
    #: By cell. An entry counts only if that node's cell agrees, so emptying the pool costs nothing.
    nodes: Ints
    #: By node: its cell, its first term and first run, its greatest weight, and two entries for a walk to use.
    cells: Ints
    first_terms: Ints
    first_runs: Ints
    peaks: Floats
    picks: Ints
    marks: Ints
    #: By term.
    weights: Floats
    #: By run: its first term, and where its words start. They are its search, and the kept registers at that term.
    run_terms: Ints
    run_words: Ints
    words: Ints
    registers: Ints
    #: By instruction, how far its loop has come and where it stops.
    places: Ints
    stops: Ints

    @staticmethod
    def of(room: int, script: Script, cells: int, registers: int) -> "Pool":
        by_room, by_instruction = spare_array((13, room + 1), "i8"), len(script.kinds)
        node_cells, first_terms, first_runs, picks, marks, run_terms, run_words = by_room[:7]
        (peaks, weights), words = by_room[7:9, :room].view(np.float64), by_room[9:].ravel()
        first_terms[0] = first_runs[0] = 0
        by_node = node_cells, first_terms, first_runs, peaks, picks, marks
        machine = np.ones(registers, np.int64), *np.empty((2, by_instruction), np.int64)
        counts, nodes = np.zeros(5, np.int64), np.zeros(cells, np.int32)
        return Pool(counts, nodes, *by_node, weights, run_terms, run_words, words, *machine)


def make_room(pool: Pool, share: int) -> None:
    """Forget all nodes if they fill more than one `share`th of the pool."""
    if share * pool.counts[WEIGHTS] > len(pool.weights) or share * pool.counts[WORDS] > len(pool.words):
        for kind in range(len(pool.counts)):
            pool.counts[kind] = 0


def known_node(pool: Pool, cell: int) -> int:
    node = pool.nodes[cell]
    return node if node < pool.counts[NODES] and pool.cells[node] == cell else -1


def expand(script: Script, charts: Charts, pool: Pool, tensor: int, cell: int) -> int:
    """The new node of a cell, which has no pick and no mark, or `FULL`."""
    node, rest = pool.counts[NODES], cell - charts.origins[tensor]
    if node == len(pool.peaks):
        return FULL
    for axis in range(script.axes[tensor], script.axes[tensor + 1]):
        index = rest // charts.strides[axis]
        pool.registers[1 + axis - script.axes[tensor]] = index
        rest -= index * charts.strides[axis]
    pool.peaks[node] = -math.inf
    for search in range(script.searches[tensor], script.searches[tensor + 1]):
        if not _search(script, charts, pool, search):
            return FULL
    pool.nodes[cell], pool.cells[node], pool.picks[node], pool.marks[node] = node, cell, -1, 0
    pool.first_terms[node + 1], pool.first_runs[node + 1] = pool.counts[WEIGHTS], pool.counts[RUNS]
    pool.counts[NODES] += 1
    return node


def run_of(pool: Pool, node: int, term: int) -> int:
    return first_above(pool.run_terms, pool.first_runs[node] + 1, pool.first_runs[node + 1], term) - 1


def kept(script: Script, charts: Charts, pool: Pool, run: int, term: int, number: int) -> int:
    """One of the registers that are kept of a term: its loops' variables, and then its factors' cells."""
    words = pool.run_words[run]
    step = _step(script, charts, pool.words[words], number)
    return pool.words[words + 1 + number] + (term - pool.run_terms[run]) * step


def _step(script: Script, charts: Charts, search: int, number: int) -> int:
    return charts.coefficients[script.summands[script.forms[script.starts[search + 1] - 1] + number]]


def _search(script: Script, charts: Charts, pool: Pool, search: int) -> bool:
    """Add the terms of one rule to the pool. Returns whether they fit."""
    at, length, registers = script.starts[search], 1, pool.registers
    while at >= 0:
        kind, form, passes = script.kinds[at], script.forms[at], True
        if kind <= LOOK_UP:
            value = _value(script, charts, pool, form)
            if kind == ASSIGN:
                registers[script.targets[at]] = value
            elif kind == DIVIDE:  # a kernel can divide only what is not negative
                slope = script.slopes[form]
                registers[script.targets[at]] = value // slope if value >= 0 else -((slope - 1 - value) // slope)
            elif kind == LOOK_UP:
                registers[script.targets[at]] = charts.entries[value]
            elif kind == HAS_WEIGHT:
                passes = charts.weights[value] > -math.inf
            else:
                passes = value >= 0 if kind == AT_LEAST_ZERO else (value == 0) == (kind == IS_ZERO)
        elif kind == TERMS:
            if not _add_run(script, charts, pool, search, length):
                return False
            passes = False
        else:
            if kind == ROWS:
                _find_rows(script, charts, pool, at)
            else:
                _find_range(script, charts, pool, at)
            passes = _take_value(script, charts, pool, at)
            if kind == RUN:
                length = pool.stops[at] - pool.places[at] + 1
        while not passes and at >= 0:
            at = script.outer[at]
            passes = at >= 0 and _take_value(script, charts, pool, at)
        at += passes
    return True


def _value(script: Script, charts: Charts, pool: Pool, form: int) -> int:
    total = 0
    for summand in range(script.summands[form], script.summands[form + 1]):
        total += charts.coefficients[summand] * pool.registers[script.registers[summand]]
    return total


def _take_value(script: Script, charts: Charts, pool: Pool, loop: int) -> bool:
    place = pool.places[loop]
    if place >= pool.stops[loop]:
        return False
    pool.registers[script.targets[loop]] = charts.entries[place] if script.kinds[loop] == ROWS else place
    pool.places[loop] = place + 1
    return True


def _find_range(script: Script, charts: Charts, pool: Pool, loop: int) -> None:
    first, stop = 0, 1 << 62
    for form in range(script.forms[loop], script.forms[loop + 1]):
        rest, slope = _value(script, charts, pool, form), script.slopes[form]
        if slope < 0:
            stop = min(stop, 0 if rest < 0 else rest + 1 if slope == -1 else rest // -slope + 1)
        elif rest < 0:
            first = max(first, -rest if slope == 1 else (slope - 1 - rest) // slope)
    pool.places[loop], pool.stops[loop] = first, stop


def _find_rows(script: Script, charts: Charts, pool: Pool, loop: int) -> None:
    """The forms are where the index starts, its length, and the keys. It holds the rows, and then their keys."""
    form = script.forms[loop]
    first, length = _value(script, charts, pool, form), _value(script, charts, pool, form + 1)
    stop = first + length
    for number in range(1, script.forms[loop + 1] - form - 1):
        key, keys = _value(script, charts, pool, form + 1 + number), charts.entries[number * length :]
        first = first_above(keys, first, stop, key - 1)
        stop = first_above(keys, first, stop, key)
    pool.places[loop], pool.stops[loop] = first, stop


def first_above(values: Ints, first: int, stop: int, bound: float) -> int:
    """The first place in a sorted stretch whose value exceeds a bound, or else `stop`."""
    while first < stop:
        middle = (first + stop) // 2
        if values[middle] > bound:
            stop = middle
        else:
            first = middle + 1
    return first


def _add_run(script: Script, charts: Charts, pool: Pool, search: int, length: int) -> bool:
    """A run whose terms are all zero is dropped."""
    first, run, words, loops = pool.counts[WEIGHTS], pool.counts[RUNS], pool.counts[WORDS], script.loops[search]
    count = loops + script.factors[search + 1] - script.factors[search]
    if first + length > len(pool.weights) or words + 1 + count > len(pool.words):
        return False
    registers, weights = pool.registers[script.first_kept[search] :], pool.weights[first : first + length]
    # The last two factors that move are read in the one pass that most runs need.
    shared, peak, moving, left, left_step, right, right_step = charts.offsets[search], -math.inf, 0, 0, 0, 0, 0
    for number in range(loops, count):
        cell, step = registers[number], _step(script, charts, search, number)
        if not step:
            shared += charts.weights[cell]
            continue
        moving += 1
        for term in range(length if moving > 2 else 0):
            weights[term] = charts.weights[right + term * right_step] + (weights[term] if moving > 3 else 0.0)
        left, left_step, right, right_step = cell, step, left, left_step
    for term in range(length):
        weight = shared + charts.weights[left] if moving else shared
        if moving > 1:
            weight += charts.weights[right] + weights[term] if moving > 2 else charts.weights[right]
        weights[term] = weight = max(-math.inf, weight)  # which takes zero times infinity for zero
        peak, left, right = max(peak, weight), left + left_step, right + right_step
    if peak > -math.inf:
        pool.run_terms[run], pool.run_words[run], pool.words[words] = first, words, search
        for number in range(count):
            pool.words[words + 1 + number] = registers[number]
        pool.counts[WEIGHTS], pool.counts[RUNS], pool.counts[WORDS] = first + length, run + 1, words + 1 + count
        pool.peaks[pool.counts[NODES]] = max(pool.peaks[pool.counts[NODES]], peak)
    return True

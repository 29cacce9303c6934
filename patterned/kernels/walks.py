"""Walking down finished charts: the best derivations in order, and exact samples.

A derivation is its *steps* in preorder, each of which takes one term of a cell.
"""

import math
from typing import NamedTuple

import numpy as np

from .. import thresholds, tolerances
from .heap import remove_top, sift_up
from .terms import FULL, SEARCHES, Charts, Pool, Script, expand, first_above, kept, known_node, make_room, run_of
from .tiers import Floats, Ints, Kernel

#: How a walk ends.
DONE, NEEDS_POOL, NEEDS_STEPS, TOO_LARGE, NO_WAY_OUT = range(5)
#: What a trail counts.
STEPS, USES, PENDING = range(3)

_SETTLED, _UNKNOWN = -2, -2


class Trail(NamedTuple):
    """What has been walked. The root of example e is cell e of tensor 0."""

    counts: Ints
    #: By derivation, where its steps and its uses end. One that does not exist has none.
    step_ends: Ints
    use_ends: Ints
    #: A row of `width` numbers for each step: its search, its cell and its loops' variables.
    steps: Ints
    width: int
    #: The cell of each factor of each step.
    uses: Ints
    #: The cells that have yet to be derived, and their tensors.
    pending: Ints
    pending_tensors: Ints

    @staticmethod
    def of(derivations: int, steps: int, width: int) -> "Trail":
        ends, uses = np.empty((2, derivations), np.int64), np.empty((3, 4 * steps), np.int64)
        return Trail(np.zeros(3, np.int64), ends[0], ends[1], np.empty(steps * width, np.int64), width, *uses)


class Ranking(NamedTuple):
    """Scratch space for the best derivations."""

    #: By step: its term, the next best term of its cell, and the first step of its derivation.
    taken: Ints
    others: Ints
    origins: Ints
    #: A heap of steps, by the weight that is left if one takes its other term. The best derivation has weight 0.
    keys: Floats
    queue: Ints
    #: By node: its second term, the term that a search is trying, and the search's stack.
    seconds: Ints
    trying: Ints
    stack: Ints

    @staticmethod
    def of(steps: int, pool: Pool) -> "Ranking":
        (taken, others, origins, queue), by_node = np.empty((4, steps), np.int64), (3, len(pool.peaks))
        return Ranking(taken, others, origins, np.empty(steps), queue, *np.empty(by_node, np.int64))


@Kernel
def sample(
    script: Script, charts: Charts, pool: Pool, trail: Trail, each: int, draws: Floats, rule_cells: int, most: int
) -> int:
    """`draws` are uniform, one for each step. A sample may have `most` steps at the cells from `rule_cells` on."""
    for derivation in range(len(trail.step_ends)):
        make_room(pool, 2 if derivation % each else thresholds.WALK_KEPT_SHARE)
        size = 0
        _begin(charts, trail, derivation // each)
        while trail.counts[PENDING]:
            trail.counts[PENDING] -= 1
            cell = trail.pending[trail.counts[PENDING]]
            node = known_node(pool, cell)
            if node < 0:
                node = expand(script, charts, pool, trail.pending_tensors[trail.counts[PENDING]], cell)
                if node == FULL:
                    return NEEDS_POOL
                _accumulate(pool, node)
            first, last = pool.first_terms[node], pool.first_terms[node + 1] - 1
            size += cell >= rule_cells
            if size > most:
                return TOO_LARGE
            if last < first:
                return NO_WAY_OUT
            if trail.counts[STEPS] == len(draws):
                return NEEDS_STEPS
            term = _drawn(pool.weights, first, last, draws[trail.counts[STEPS]] * pool.weights[last])
            if not _take(script, charts, pool, trail, node, term):
                return NEEDS_STEPS
        _end(trail, derivation)
    return DONE


def _accumulate(pool: Pool, node: int) -> None:
    """Turn a node's log-weights into running sums."""
    weights, peak, total = pool.weights[pool.first_terms[node] : pool.first_terms[node + 1]], pool.peaks[node], 0.0
    for term in range(len(weights)):
        weights[term] = _chance(weights[term] - peak)
    for term in range(len(weights)):
        weights[term] = total = total + weights[term]


def _drawn(sums: Floats, first: int, last: int, bound: float) -> int:
    """The first term whose running sum exceeds a bound. Counting a few beats a search, whose branches are random."""
    if last - first > thresholds.WALK_COUNTED_TERMS:
        return first_above(sums, first, last, bound)
    count = 0
    for term in range(first, last + 1):
        count += sums[term] <= bound
    return min(first + count, last)


def _chance(log: float) -> float:
    """exp, to 11 digits, for a number of at most 0. It is exp(log / 128) to the 128th, which vectorises."""
    x = max(log, -tolerances.LEAST_DRAWN_LOG) / 128
    square, fourth = x * x, _fourth(x)
    low = (1 + x) + square * (1 / 2 + x * (1 / 6))
    middle = (1 / 24 + x * (1 / 120)) + square * (1 / 720 + x * (1 / 5040))
    high = (1 / 40320 + x * (1 / 362880)) + square * (1 / 3628800 + x * (1 / 39916800))
    x = low + fourth * (middle + fourth * high)
    x = _fourth(_fourth(_fourth(x * x)))
    return x if log > -tolerances.LEAST_DRAWN_LOG else 0.0


def _fourth(x: float) -> float:
    return (x * x) * (x * x)


@Kernel
def best(script: Script, charts: Charts, pool: Pool, trail: Trail, each: int, ranking: Ranking, shares: int) -> int:
    """Lawler's method. Each derivation follows an earlier one as far as some step, takes the next best term there,
    and goes on in the best way. So it loses just what that term does.

    With `shares`, which is for one derivation each, no cell is derived twice in the whole trail.
    """
    for example in range(len(trail.step_ends) // each):
        if not shares:
            make_room(pool, thresholds.WALK_KEPT_SHARE)
        waiting = 0
        for rank in range(each):
            first, weight, model, turn = trail.counts[STEPS], 0.0, 0, -1
            if not rank:
                _begin(charts, trail, example)
            elif waiting:
                weight, model = ranking.keys[0], ranking.origins[ranking.queue[0]]
                turn = ranking.queue[0] - model
                waiting -= 1
                remove_top(ranking, waiting)
                _begin(charts, trail, example)
            while trail.counts[PENDING]:
                trail.counts[PENDING] -= 1
                cell, step = trail.pending[trail.counts[PENDING]], trail.counts[STEPS]
                node = known_node(pool, cell)
                if node < 0 or pool.picks[node] < 0:
                    status = _settle(script, charts, pool, ranking, trail.pending_tensors[trail.counts[PENDING]], cell)
                    if status != DONE:
                        return status
                    node = pool.nodes[cell]
                if shares and pool.marks[node] < 0:
                    continue
                place, term, pool.marks[node] = step - first, pool.picks[node], -1
                if place <= turn:
                    term = ranking.taken[model + place] if place < turn else ranking.others[model + place]
                if step == len(ranking.taken) or not _take(script, charts, pool, trail, node, term):
                    return NEEDS_STEPS
                ranking.taken[step], ranking.origins[step] = term, first
                if place >= turn and rank + 1 < each:
                    ranking.others[step] = other = _next_best(pool, ranking, node, term)
                    if other >= 0:
                        sift_up(ranking, waiting, weight - (pool.weights[term] - pool.weights[other]), step)
                        waiting += 1
            _end(trail, example * each + rank)
    return DONE


def _next_best(pool: Pool, ranking: Ranking, node: int, term: int) -> int:
    """The term after one, or −1. A node's pick comes first, and the others by weight and then by number."""
    pick, found, greatest = pool.picks[node], -1, -math.inf
    if term == pick and ranking.seconds[node] != _UNKNOWN:
        return ranking.seconds[node]
    bound = math.inf if term == pick else pool.weights[term]
    for other in range(pool.first_terms[node], pool.first_terms[node + 1]):
        weight = pool.weights[other]
        if weight > greatest and other != pick and (weight < bound or (weight == bound and other > term)):
            found, greatest = other, weight
    if term == pick:
        ranking.seconds[node] = found
    return found


def _settle(script: Script, charts: Charts, pool: Pool, ranking: Ranking, tensor: int, cell: int) -> int:
    """Pick a best term for a cell and for all that it needs, such that no cell needs itself.

    Taking every cell's best term fails where a cycle ties with the way out of it, or beats it by a rounding error. So
    a depth-first search picks only terms whose own cells are settled. If it gets no further, it admits terms that fall
    a little shorter of their cell's best. Without cycles, one search tries only the best terms.
    """
    root, slack = _node(script, charts, pool, ranking, tensor, cell), 0.0
    while root != FULL and pool.picks[root] < 0:
        pool.counts[SEARCHES] += 1
        mark, wider, has_settled, depth = pool.counts[SEARCHES], math.inf, False, 1
        ranking.stack[0], ranking.trying[root], pool.marks[root] = root, pool.first_terms[root], mark
        while depth:
            node = ranking.stack[depth - 1]
            term, stop = ranking.trying[node], pool.first_terms[node + 1]
            while term < stop and pool.peaks[node] - pool.weights[term] > slack:
                wider, term = min(wider, pool.peaks[node] - pool.weights[term]), term + 1
            ranking.trying[node] = term
            need = _SETTLED if term == stop else _first_unsettled(script, charts, pool, ranking, node, term)
            if need == FULL:
                return NEEDS_POOL
            if need == _SETTLED:
                depth -= 1
                if term < stop:
                    pool.picks[node], has_settled = term, True
            elif pool.marks[need] == mark:
                ranking.trying[node] = term + 1
            else:
                ranking.stack[depth], ranking.trying[need], pool.marks[need] = need, pool.first_terms[need], mark
                depth += 1
        if not has_settled:
            if wider == math.inf:
                return NO_WAY_OUT
            slack = max(wider, 2 * slack)
    return NEEDS_POOL if root == FULL else DONE


def _first_unsettled(script: Script, charts: Charts, pool: Pool, ranking: Ranking, node: int, term: int) -> int:
    """The node of the first factor of a term that has no pick as yet, or `_SETTLED`, or `FULL`."""
    run = run_of(pool, node, term)
    search = pool.words[pool.run_words[run]]
    for factor in range(script.factors[search], script.factors[search + 1]):
        cell = kept(script, charts, pool, run, term, script.loops[search] + factor - script.factors[search])
        if cell < len(pool.nodes):
            need = _node(script, charts, pool, ranking, script.tensors[factor], cell)
            if need == FULL or pool.picks[need] < 0:
                return need
    return _SETTLED


def _node(script: Script, charts: Charts, pool: Pool, ranking: Ranking, tensor: int, cell: int) -> int:
    node = known_node(pool, cell)
    if node < 0:
        node = expand(script, charts, pool, tensor, cell)
        if node != FULL:
            ranking.seconds[node] = _UNKNOWN
    return node


def _begin(charts: Charts, trail: Trail, example: int) -> None:
    trail.pending[0], trail.pending_tensors[0] = example, 0
    trail.counts[PENDING] = 1 if charts.weights[example] > -math.inf else 0


def _end(trail: Trail, derivation: int) -> None:
    trail.step_ends[derivation], trail.use_ends[derivation] = trail.counts[STEPS], trail.counts[USES]


def _take(script: Script, charts: Charts, pool: Pool, trail: Trail, node: int, term: int) -> bool:
    """Add a step, and put the cells that it needs on the stack, the first on top. Returns whether there was room."""
    run = run_of(pool, node, term)
    search, row, uses = pool.words[pool.run_words[run]], trail.counts[STEPS] * trail.width, trail.counts[USES]
    loops = script.loops[search]
    first = script.factors[search]
    count = script.factors[search + 1] - script.factors[search]
    if row == len(trail.steps) or uses + count > len(trail.uses):
        return False
    trail.steps[row], trail.steps[row + 1] = search, pool.cells[node]
    for number in range(loops):
        trail.steps[row + 2 + number] = kept(script, charts, pool, run, term, number)
    for number in range(count - 1, -1, -1):
        trail.uses[uses + number] = cell = kept(script, charts, pool, run, term, loops + number)
        if cell < len(pool.nodes):
            trail.pending[trail.counts[PENDING]] = cell
            trail.pending_tensors[trail.counts[PENDING]] = script.tensors[first + number]
            trail.counts[PENDING] += 1
    trail.counts[STEPS], trail.counts[USES] = trail.counts[STEPS] + 1, uses + count
    return True

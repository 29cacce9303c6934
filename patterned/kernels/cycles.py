"""Both passes over ordered sums in the real or the log semiring, with small cycles solved on the way.

A cycle is solved here only if its fate is beyond doubt. For any other, a pass stops and leaves it to the caller.
"""

import math
from typing import NamedTuple

import numpy as np

from .. import thresholds, tolerances
from .arithmetic import divided, from_real, minus, one, plus, times, to_real, zero
from .fronts import eliminate, is_conserving, leak_of, slack_of, substitute_back, substitute_forward
from .sums import Cycles, Sums, evaluate, pass_down, product, way_out
from .tiers import AHEAD, Floats, Ints, Kernel, prefetch

#: The verdict on a cycle. A chain was eliminated without subtraction. The cells of a divergent or a closed one are all
#: infinite, or all zero if nothing feeds it; a closed one has rows that sum to 1.
DECLINED, REGULAR, CHAIN, DIVERGENT, CLOSED = range(5)


class Limits(NamedTuple):
    #: The most cells in a cycle, and the most of Newton's steps.
    cells: int
    steps: int
    #: The relative change of a weight that counts as rounding, and the most that earlier cycles can make of it.
    band: float
    widest_band: float


class Room(NamedTuple):
    """Scratch space for one cycle, and for one term."""

    jacobian: Floats
    totals: Floats
    leaks: Floats
    pivots: Floats
    vector: Floats
    term: Floats

    @staticmethod
    def of(cells: int, degree: int, like: Floats) -> "Room":
        return Room._make([np.empty(count, like.dtype) for count in (cells**2, cells, cells, cells, cells, degree)])


class Pass(NamedTuple):
    sums: Sums
    cycles: Cycles
    #: The nonterminal of each computed cell.
    owners: Ints
    values: Floats
    #: For each cycle, the verdict and the number of steps.
    verdicts: Ints
    steps: Ints
    limits: Limits
    room: Room


@Kernel
def forward(run: Pass, first_cycle: int, logs: bool) -> int:
    """Compute what follows the cycles before `first_cycle`, up to the next declined one. Returns its number."""
    cycles = run.cycles
    for cycle in range(first_cycle, len(cycles.starts) + 1):
        first = cycles.starts[cycle] if cycle < len(cycles.starts) else len(run.owners)
        evaluate(run.sums, cycles.stops[cycle - 1] if cycle else 0, first, run.values, logs)
        if cycle < len(cycles.starts):
            size = cycles.stops[cycle] - first
            run.verdicts[cycle] = _solve(run, cycle, size, logs) if size <= run.limits.cells else DECLINED
            if run.verdicts[cycle] == DECLINED:
                return cycle
    return len(cycles.starts)


@Kernel
def backward(run: Pass, last_cycle: int, adjoint: Floats, gradients: Floats, logs: bool) -> int:
    """Pass on the `adjoint` of `last_cycle`, and go on down to the next declined cycle. Returns its number, or −1."""
    cycles, room = run.cycles, run.room
    top = cycles.starts[last_cycle] if last_cycle < len(cycles.starts) else len(run.owners)
    for row in range(len(adjoint)):
        if AHEAD + row < len(adjoint) and len(adjoint) > thresholds.UNCACHED_CELLS:
            _prefetch_factors(run, top + row + AHEAD, gradients)
        pass_down(run.sums, top + row, adjoint[row], top, run.values, gradients, room.term, logs)
    for cycle in range(last_cycle - 1, -2, -1):
        stop = cycles.stops[cycle] if cycle >= 0 else 0
        for cell in range(top - 1, stop - 1, -1):
            pass_down(run.sums, cell, gradients[cell], cell, run.values, gradients, room.term, logs)
        if cycle < 0 or run.verdicts[cycle] == DECLINED:
            return cycle
        top = cycles.starts[cycle]
        _find_adjoint(run, cycle, gradients[top:stop], logs)
        for row in range(stop - top):
            pass_down(run.sums, top + row, room.totals[row], top, run.values, gradients, room.term, logs)
    return -1


def _prefetch_factors(run: Pass, cell: int, gradients: Floats) -> None:
    terms, starts, factors = run.sums
    for entry in range(starts[terms[cell]], starts[terms[cell + 1]]):
        prefetch(run.values, factors[entry])
        if factors[entry] >= len(run.owners):
            prefetch(gradients, factors[entry])


def _solve(run: Pass, cycle: int, size: int, logs: bool) -> int:
    """Newton's method from zero, whose first step solves a linear cycle."""
    first, linear = run.cycles.starts[cycle], run.cycles.linear[cycle]
    x, step = run.values[first : first + size], run.room.totals[:size]
    for row in range(size):
        x[row] = zero(logs)
    if not logs and _is_signed(run.sums, first, size, run.values):
        return _solve_signed(run, cycle, size) if linear else DECLINED
    verdict, least_misfit = DECLINED, math.inf
    for steps in range(1 if linear else run.limits.steps):
        run.steps[cycle], is_irreducible = steps + 1, _linearize(run, first, size, logs)
        misfit = 0.0
        for row in range(size):
            step[row] = minus(step[row], x[row], logs)
            misfit = max(misfit, abs(to_real(divided(step[row], x[row], logs), logs)))
        least_misfit = min(least_misfit, misfit)
        is_regular = _factor(run.room, size, False, logs)
        verdict = REGULAR
        if linear and not (is_regular and _amplification(run.room, size, logs) <= tolerances.ILL_CONDITIONED):
            verdict = _judge_linear(run, first, size, logs)
        elif not is_regular:
            verdict = DIVERGENT if least_misfit >= tolerances.NEAR_MISS else DECLINED
        if verdict != REGULAR and verdict != CHAIN:
            return _diverge(x, step, verdict, logs) if is_irreducible else DECLINED
        _substitute(run.room, step, False, logs)
        change, largest = 0.0, zero(logs)
        for row in range(size):
            x[row] = plus(x[row], step[row], logs)
            change = max(change, abs(to_real(divided(step[row], x[row], logs), logs)))
            largest = max(largest, x[row])
        if largest == math.inf and (logs or not linear):
            return _diverge(x, x, DIVERGENT, logs) if is_irreducible and logs else DECLINED
        if linear:
            return verdict
        if change <= tolerances.QUADRATIC_STEP:
            return REGULAR if _amplification(run.room, size, logs) <= tolerances.WELL_CONDITIONED else DECLINED
    return DECLINED


def _solve_signed(run: Pass, cycle: int, size: int) -> int:
    """If the series of the weights' sizes converges, so does theirs, and elimination need not pivot."""
    room, first = run.room, run.cycles.starts[cycle]
    _linearize(run, first, size, False)
    for entry in range(size * size):
        room.jacobian[entry] = abs(room.jacobian[entry])
    if not (_factor(room, size, False, False) and _amplification(room, size, False) <= tolerances.ILL_CONDITIONED):
        return DECLINED
    _linearize(run, first, size, False)
    _factor(room, size, False, False)
    _substitute(room, room.totals[:size], False, False)
    for row in range(size):
        if not abs(room.totals[row]) < math.inf:
            return DECLINED
        run.values[first + row] = room.totals[row]
    run.steps[cycle] = 1
    return REGULAR


def _is_signed(sums: Sums, first: int, size: int, values: Floats) -> bool:
    """Whether a cycle reads a negative number. Its own cells are still zero."""
    for entry in range(sums.starts[sums.terms[first]], sums.starts[sums.terms[first + size]]):
        if values[sums.factors[entry]] < 0.0:
            return True
    return False


def _judge_linear(run: Pass, first: int, size: int, logs: bool) -> int:
    """The verdict on an ill-conditioned linear cycle. For a chain, its factors are left in the room."""
    room = run.room
    _linearize(run, first, size, logs)
    if not _find_leaks(run, size, logs):
        shrink = from_real(1 / (1 + run.limits.widest_band), logs)
        for entry in range(size * size):
            room.jacobian[entry] = times(room.jacobian[entry], shrink, logs)
        return DECLINED if _factor(room, size, False, logs) else DIVERGENT
    largest_leak = zero(logs)
    for row in range(size):
        largest_leak = max(largest_leak, room.leaks[row])
    if largest_leak == zero(logs):
        return CLOSED
    _factor(room, size, True, logs)
    return CHAIN if _amplification(room, size, logs) < 1 / tolerances.FAINT else DECLINED


def _diverge(x: Floats, fed: Floats, verdict: int, logs: bool) -> int:
    value = zero(logs)
    for row in range(len(x)):
        if max(x[row], fed[row]) > zero(logs):
            value = math.inf
    for row in range(len(x)):
        x[row] = value
    return verdict


def _find_adjoint(run: Pass, cycle: int, seeds: Floats, logs: bool) -> None:
    """Leave (I − J)⁻ᵀ times the seeds in `totals`, where J is taken between the numbers as stored."""
    first, size, verdict = run.cycles.starts[cycle], len(seeds), run.verdicts[cycle]
    x, adjoint, part = run.values[first : first + size], run.room.totals[:size], run.room.vector[:size]
    endless, is_seeded = 0.0, False
    for row in range(size):
        endless, is_seeded = endless + times(seeds[row], math.inf, False), is_seeded or seeds[row] != 0
    is_solved = is_seeded and verdict <= CHAIN
    if is_solved:
        _linearize(run, first, size, logs)
        if verdict == CHAIN:
            _find_leaks(run, size, logs)
        _factor(run.room, size, verdict == CHAIN, logs)
    for row in range(size):
        adjoint[row] = 0.0 if is_solved else endless
    for turn in range((2 if logs else 1) if is_solved else 0):  # logarithms take one sign at a time
        sign = 1 - 2 * turn
        for row in range(size):
            part[row] = seeds[row]
            if logs:
                part[row] = from_real(sign * seeds[row], logs) - x[row] if x[row] > -math.inf else -math.inf
        _substitute(run.room, part, True, logs)
        for row in range(size):
            adjoint[row] += sign * (to_real(times(part[row], x[row], logs), logs) if logs else part[row])


def _linearize(run: Pass, first: int, size: int, logs: bool) -> bool:
    """Leave the Jacobian and F in the room, and in `leaks` each row's ways out. Returns whether no entry is zero."""
    sums, room, values, is_irreducible = run.sums, run.room, run.values, True
    for entry in range(size * size):
        room.jacobian[entry] = zero(logs)
    for row in range(size):
        total, out = zero(logs), zero(logs)
        for term in range(sums.terms[first + row], sums.terms[first + row + 1]):
            total, is_constant = plus(total, product(sums, term, -1, values, logs), logs), True
            for entry in range(sums.starts[term], sums.starts[term + 1]):
                column = sums.factors[entry] - first
                if 0 <= column < size:
                    weight, is_constant = product(sums, term, entry, values, logs), False
                    room.jacobian[row * size + column] = plus(room.jacobian[row * size + column], weight, logs)
                    is_irreducible = is_irreducible and weight != zero(logs)
            if is_constant:
                out = plus(out, way_out(sums, term, run.owners[first + row], run.owners, values, logs), logs)
        room.totals[row], room.leaks[row] = total, out
    return is_irreducible


def _find_leaks(run: Pass, size: int, logs: bool) -> bool:
    """Turn the ways out into leaks. Fails if a row sums to more than 1, or to so nearly 1 that it is in doubt."""
    room, band = run.room, run.limits.band
    for row in range(size):
        slack, out = slack_of(room.jacobian[row * size : (row + 1) * size], logs), room.leaks[row]
        if not (slack > run.limits.widest_band or is_conserving(slack, out, band, logs)):
            return False
        room.leaks[row] = leak_of(slack, out, band, logs)
    return True


def _factor(room: Room, size: int, has_leaks: bool, logs: bool) -> bool:
    for entry in range(size * size):
        if room.jacobian[entry] == math.inf:
            return False
    return eliminate(room.jacobian, size, room.pivots[:size], room.leaks, has_leaks, logs)


def _substitute(room: Room, y: Floats, transposed: bool, logs: bool) -> None:
    substitute_forward(room.jacobian, room.pivots[: len(y)], y, transposed, logs)
    substitute_back(room.jacobian, room.pivots[: len(y)], y, transposed, logs)


def _amplification(room: Room, size: int, logs: bool) -> float:
    """A bound on 1 / (1 − spectral radius), from two steps of inverse iteration."""
    before, after = room.leaks[:size], room.vector[:size]
    for row in range(size):
        after[row] = one(logs)
    for _ in range(2):
        for row in range(size):
            before[row] = after[row]
        _substitute(room, after, False, logs)
    largest = 0.0
    for row in range(size):
        ratio = to_real(divided(after[row], before[row], logs), logs)
        largest = max(largest, ratio) if ratio == ratio else math.inf
    return largest

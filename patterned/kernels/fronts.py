"""Eliminating unknowns from y = b + A y, where A is a small, dense, non-negative matrix: a *front*.

Pivot k is 1 − A[k,k], the only subtraction. If each row's *leak* is known, which is what its sum lacks of 1, then the
pivot is instead the leak plus the rest of the row (Grassmann, Taksar and Heyman). Nothing is then subtracted at all,
and every entry of y is accurate however ill-conditioned the system is.

Afterwards a pivot's row holds its entries divided by the pivot, and its column holds them as they were.
"""

import math

from .arithmetic import divided, from_real, minus, one, plus, sum_error, times, to_real, zero
from .tiers import Floats

# This many pivot rows stay in cache while all later rows take them in.
_PANEL = 32


def eliminate(front: Floats, size: int, pivots: Floats, leaks: Floats, has_leaks: bool, logs: bool) -> bool:
    """Eliminate the first `len(pivots)` unknowns. Without leaks, fail at a pivot that is not positive."""
    for panel in range((len(pivots) + _PANEL - 1) // _PANEL):
        first, stop = panel * _PANEL, min((panel + 1) * _PANEL, len(pivots))
        for i in range(first, size):
            row, taken = front[i * size : (i + 1) * size], min(i, stop)
            for k in range(first, taken):
                if row[k] != zero(logs):
                    _add_multiple(row[k + 1 : stop], row[k], front[k * size + k + 1 : k * size + stop], logs)
                    if has_leaks:
                        leaks[i] = plus(leaks[i], times(row[k], leaks[k], logs), logs)
            if stop < size:
                _add_rows(row[stop:], row[first:taken], front[first * size + stop :], size, logs)
            if i < stop:
                pivot = leaks[i] if has_leaks else minus(one(logs), row[i], logs)
                if has_leaks:
                    for j in range(i + 1, size):
                        pivot = plus(pivot, row[j], logs)
                    # What enters a closed class never comes back.
                    leaks[i] = one(logs) if pivot == zero(logs) else divided(leaks[i], pivot, logs)
                pivots[i] = pivot
                if not (has_leaks or pivot > zero(logs)):
                    return False
                for j in range(i + 1, size):
                    row[j] = divided(row[j], pivot, logs)
    return True


def _add_multiple(row: Floats, weight: float, other: Floats, logs: bool) -> None:
    for j in range(len(row)):
        row[j] = plus(row[j], weight + other[j], logs) if logs else row[j] + weight * other[j]


def _add_rows(row: Floats, weights: Floats, others: Floats, stride: int, logs: bool) -> None:
    """Four at a time where that can be done, which saves most of the loads and stores."""
    grouped = 0 if logs else len(weights) - len(weights) % 4
    for k in range(0, grouped, 4):
        a, b, c, d = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        if a or b or c or d:
            four = others[k * stride :]
            for j in range(len(row)):
                row[j] += (a * four[j] + b * four[stride + j]) + (c * four[2 * stride + j] + d * four[3 * stride + j])
    for k in range(grouped, len(weights)):
        if weights[k] != zero(logs):
            _add_multiple(row, weights[k], others[k * stride :], logs)


def substitute_forward(factors: Floats, pivots: Floats, y: Floats, transposed: bool, logs: bool) -> None:
    """The first half of a solve, in place. `factors` are the pivots' rows, and then the others up to the last pivot."""
    size, count = len(y), len(pivots)
    for i in range(count if transposed else size):
        row = factors[_row_start(i, size, count) :]
        if transposed:
            _add_times(y[i + 1 :], y[i], row[i + 1 :], logs)
        else:
            total = _dot(y[i], row, y[: min(i, count)], logs)
            y[i] = divided(total, pivots[i], logs) if i < count else total


def substitute_back(factors: Floats, pivots: Floats, y: Floats, transposed: bool, logs: bool) -> None:
    """The second half, once the unknowns that were not eliminated have their values."""
    size, count = len(y), len(pivots)
    for i in range((size if transposed else count) - 1, -1, -1):
        row = factors[_row_start(i, size, count) :]
        if transposed:
            if i < count:
                y[i] = divided(y[i], pivots[i], logs)
            _add_times(y[: min(i, count)], y[i], row, logs)
        else:
            y[i] = _dot(y[i], row[i + 1 :], y[i + 1 :], logs)


def _row_start(i: int, size: int, count: int) -> int:
    return i * size if i < count else count * size + (i - count) * count


def _dot(total: float, row: Floats, y: Floats, logs: bool) -> float:
    if not logs:  # four sums do not wait for each other
        a, b, c, d, grouped = total, 0.0, 0.0, 0.0, len(y) - len(y) % 4
        for j in range(0, grouped, 4):
            a, b = a + row[j] * y[j], b + row[j + 1] * y[j + 1]
            c, d = c + row[j + 2] * y[j + 2], d + row[j + 3] * y[j + 3]
        for j in range(grouped, len(y)):
            a += row[j] * y[j]
        a = (a + b) + (c + d)
        if a == a:  # no zero met infinity
            return a
    for j in range(len(y)):
        if row[j] != zero(logs):
            total = plus(total, times(row[j], y[j], logs), logs)
    return total


def _add_times(y: Floats, weight: float, row: Floats, logs: bool) -> None:
    if not weight - weight:  # it is finite
        _add_multiple(y, weight, row, logs)
    elif weight != zero(logs):
        for j in range(len(y)):
            y[j] = plus(y[j], times(weight, row[j], logs), logs)


def slack_of(row: Floats, logs: bool) -> float:
    """1 less the sum of a row, as a plain number, and without the cancellation."""
    total, lost = 1.0, 0.0
    for j in range(len(row)):
        weight = to_real(row[j], logs)
        if logs and 0.5 < weight < 2:
            lost, weight = lost - math.expm1(row[j]), 1.0
        lost += sum_error(total, -weight)
        total -= weight
    return total + lost


def is_conserving(slack: float, way_out: float, band: float, logs: bool) -> bool:
    """Whether a row sums to 1 within rounding, with or without its entries for unknowns that are solved already."""
    return min(abs(slack - to_real(way_out, logs)), abs(slack)) <= band


def leak_of(slack: float, way_out: float, band: float, logs: bool) -> float:
    """A row that sums to 1 within rounding is taken to do so exactly."""
    if abs(slack - to_real(way_out, logs)) <= band:
        return way_out
    return zero(logs) if slack <= band else from_real(slack, logs)

"""Passes over a sparse matrix that is stored by rows."""

import math
import sys
from typing import NamedTuple

from .arithmetic import plus, sum_error, times, to_real
from .fronts import is_conserving, leak_of, slack_of
from .tiers import Floats, Ints, Kernel, prefetch

# Multiplying by this cuts a float64 into halves whose products are exact (Veltkamp).
_SPLITTER = 2.0**27 + 1
#: How many entries a prefetch runs ahead.
ENTRIES_AHEAD = 128
LARGEST = sys.float_info.max


class ByRows(NamedTuple):
    starts: Ints
    columns: Ints
    weights: Floats


def _look_ahead(matrix: ByRows, entry: int, x: Floats) -> None:
    prefetch(x, matrix.columns[min(entry + ENTRIES_AHEAD, len(matrix.columns) - 1)])


@Kernel
def add_product(matrix: ByRows, x: Floats, total: Floats, transposed: bool, logs: bool) -> None:
    """total += matrix · x, where zero wins over infinity."""
    starts, columns, weights = matrix
    for row in range(len(total)):
        own = total[row]
        for entry in range(starts[row], starts[row + 1]):
            column = columns[entry]
            _look_ahead(matrix, entry, total if transposed else x)
            if transposed:
                total[column] = plus(total[column], times(weights[entry], x[row], logs), logs)
            else:
                own = plus(own, times(weights[entry], x[column], logs), logs)
        if not transposed:
            total[row] = own


@Kernel
def exact_residual(matrix: ByRows, x: Floats, total: Floats) -> None:
    """total += matrix · x − x, as if in twice the precision (Ogita, Rump and Oishi)."""
    starts, columns, weights = matrix
    for row in range(len(x)):
        own, lost = total[row] - x[row], sum_error(total[row], -x[row])
        for entry in range(starts[row], starts[row + 1]):
            term = times(weights[entry], x[columns[entry]], False)
            lost += sum_error(own, term) + _product_error(weights[entry], x[columns[entry]])
            own += term
        total[row] = own + lost if lost == lost else own


@Kernel
def add_product_in_units(logs: ByRows, units: Floats, x: Floats, total: Floats) -> None:
    """total += matrix · x, given the logarithms of the matrix and of each unknown's unit."""
    starts, columns, weights = logs
    for row in range(len(x)):
        own = total[row]
        for entry in range(starts[row], starts[row + 1]):
            _look_ahead(logs, entry, x)
            _look_ahead(logs, entry, units)
            weight = to_real(weights[entry] + (units[columns[entry]] - units[row]), True)
            own += times(weight, x[columns[entry]], False)
        total[row] = own


def _product_error(a: float, b: float) -> float:
    high_a, high_b = _SPLITTER * a - (_SPLITTER * a - a), _SPLITTER * b - (_SPLITTER * b - b)
    low_a, low_b = a - high_a, b - high_b
    return ((high_a * high_b - a * b) + high_a * low_b + low_a * high_b) + low_a * low_b


@Kernel
def survey_rows(matrix: ByRows, sums: Floats, stays: Floats, stars: Floats) -> None:
    """Each row's sum, its entry on the diagonal, and the sum of all powers of that."""
    for row in range(len(sums)):
        total, stay = 0.0, 0.0
        for entry in range(matrix.starts[row], matrix.starts[row + 1]):
            total += matrix.weights[entry]
            stay += matrix.weights[entry] if matrix.columns[entry] == row else 0.0
        sums[row], stays[row], stars[row] = total, stay, 1 / (1 - stay) if stay < 1 else math.inf


@Kernel
def relax(matrix: ByRows, stars: Floats, b: Floats, x: Floats, has_b: bool, saturates: bool) -> None:
    """One sweep of Gauss and Seidel over x = b + matrix · x, in place. If it `saturates`, nothing becomes infinite."""
    starts, columns, weights = matrix
    for row in range(len(x)):
        total, x[row] = b[row] if has_b else 0.0, 0.0
        for entry in range(starts[row], starts[row + 1]):
            _look_ahead(matrix, entry, x)
            total += weights[entry] * x[columns[entry]]
        x[row] = min(total * stars[row], LARGEST) if saturates else total * stars[row]


@Kernel
def push(matrix: ByRows, stars: Floats, residual: Floats, x: Floats, has_x: bool) -> None:
    """The transpose of `relax`: each row in turn moves its residual into x, and on to its columns."""
    starts, columns, weights = matrix
    for row in range(len(residual) - 1, -1, -1):
        moved = residual[row] * stars[row]
        for entry in range(starts[row], starts[row + 1]):
            prefetch(residual, columns[max(entry - ENTRIES_AHEAD, 0)])
            residual[columns[entry]] += weights[entry] * moved
        residual[row] = 0.0
        if has_x:
            x[row] = moved


@Kernel
def raise_logs(matrix: ByRows, order: Ints, constant: Floats, x: Floats, adds: bool) -> None:
    """Raise each logarithm, in some order, to the sum of its row's terms, or without `adds` to the best of them."""
    starts, columns, weights = matrix
    for turn in range(len(order)):
        row = order[turn]
        total = constant[row]
        for entry in range(starts[row], starts[row + 1]):
            term = times(weights[entry], x[columns[entry]], True)
            total = plus(total, term, True) if adds else max(total, term)
        x[row] = max(x[row], total)


@Kernel
def find_leaks(matrix: ByRows, band: float, least_slack: float, leaks: Floats, logs: bool) -> int:
    """Turn each row's way out into its leak, and return how many rows sum to 1 within the band.

    Returns −1 if any other lacks no more than `least_slack` of it.
    """
    conserving = 0
    for row in range(len(leaks)):
        slack = slack_of(matrix.weights[matrix.starts[row] : matrix.starts[row + 1]], logs)
        if is_conserving(slack, leaks[row], band, logs):
            conserving += 1
        elif not least_slack < slack < math.inf:
            return -1
        leaks[row] = leak_of(slack, leaks[row], band, logs)
    return conserving

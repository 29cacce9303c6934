"""A sparse matrix as lists of entries that visit its columns strip by strip, so that each strip stays in cache.

A list is a program of steps `total[row] += weight * x[column]`. Run backwards, with rows and columns exchanged, it is
the program of the transpose.
"""

from typing import NamedTuple

import numpy as np

from .matrices import ENTRIES_AHEAD, LARGEST, ByRows
from .tiers import Floats, Ints, Kernel, ints, prefetch

#: What a list takes for each entry.
ENTRY_BYTES = 16


class Steps(NamedTuple):
    rows: Ints
    columns: Ints
    weights: Floats


class Triangles(NamedTuple):
    """The entries below and above the diagonal, by strip and then by row.

    With one vector as both `x` and `total`, `lower` is a forward substitution, since each row has had all its steps
    before any step reads it. For that, a row's last step multiplies it by its star, unless that is 1.
    """

    lower: Steps
    upper: Steps


def split(matrix: ByRows, stars: Floats, strip_bits: int) -> Triangles:
    strips, work = (len(stars) >> strip_bits) + 1, 4 * len(matrix.columns)
    counts, steps = (
        ints(2 * strips, 0),
        Steps(ints(len(matrix.columns)), ints(len(matrix.columns)), np.empty(len(matrix.columns))),
    )
    _deal(work, matrix, stars, strip_bits, counts, steps, False)
    ends = counts.cumsum(dtype=np.int32)
    _deal(work, matrix, stars, strip_bits, ends - counts, steps, True)
    middle, end = ends[strips - 1], ends[-1]
    return Triangles(Steps._make(x[:middle] for x in steps), Steps._make(x[middle:end] for x in steps))


@Kernel
def _deal(matrix: ByRows, stars: Floats, strip_bits: int, places: Ints, steps: Steps, is_filling: bool) -> None:
    """One pass of a counting sort. `places` has an entry for each strip of the lower triangle, and then the upper."""
    starts, columns, weights = matrix
    for row in range(len(stars)):
        for entry in range(starts[row], starts[row + 1]):
            column = columns[entry]
            if column != row:
                pile = (column >> strip_bits) + (column > row) * (len(places) // 2)
                _put(places, pile, steps, row, column, weights[entry], is_filling)
        if stars[row] != 1:
            _put(places, row >> strip_bits, steps, row, row, stars[row] - 1, is_filling)


def _put(places: Ints, pile: int, steps: Steps, row: int, column: int, weight: float, is_filling: bool) -> None:
    place = places[pile]
    places[pile] = place + 1
    if is_filling:
        steps.rows[place], steps.columns[place], steps.weights[place] = row, column, weight


@Kernel
def run(steps: Steps, x: Floats, total: Floats, transposed: bool, has_stars: bool, saturates: bool) -> None:
    """Without `has_stars`, steps on the diagonal are passed over. If it `saturates`, nothing becomes infinite."""
    rows, columns, weights = steps
    last = len(rows) - 1
    for turn in range(len(rows)):
        step = last - turn if transposed else turn
        if transposed:
            prefetch(total, columns[max(step - ENTRIES_AHEAD, 0)])
        else:
            prefetch(x, columns[min(step + ENTRIES_AHEAD, last)])
        written, read = (columns[step], rows[step]) if transposed else (rows[step], columns[step])
        if has_stars or written != read:
            value = total[written] + weights[step] * x[read]
            total[written] = min(value, LARGEST) if saturates else value

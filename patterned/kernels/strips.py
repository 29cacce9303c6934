"""A sparse matrix cut into strips of columns, each so narrow that its part of a vector stays in cache.

A strip is a list of steps `total[row] += weight * x[column]` by rising rows. Run backwards, with rows and columns
exchanged, it gives the transpose.
"""

from typing import NamedTuple

import numpy as np

from .matrices import ENTRIES_AHEAD, LARGEST, ByRows
from .tiers import Floats, Ints, Kernel, ints, prefetch

STEP_BYTES = 12
#: A strip is cut into tiles of so few rows that a place in one takes this many bits.
PLACE_BITS = 31
#: How far ahead arrays that are read in order are prefetched. Some processors do too little of that unasked.
STREAM_AHEAD = 512


class Steps(NamedTuple):
    #: Where each tile's steps begin.
    starts: Ints
    #: The row and the column within the tile, which has 2 to these powers of each.
    places: Ints
    row_bits: int
    column_bits: int
    weights: Floats


class Strip(NamedTuple):
    """The entries of some columns, below and above the diagonal.

    With one vector as both `x` and `total`, the `lower` steps of all strips are a forward substitution, since each row
    has had all its steps before any step reads it. For that, a row's last step multiplies it by its star, if not 1.
    """

    columns: slice
    lower: Steps
    upper: Steps


def split(matrix: ByRows, stars: Floats, strip_bits: int) -> list[Strip]:
    size, entries, row_bits = len(stars), len(matrix.columns), PLACE_BITS - strip_bits
    firsts, tiles = range(0, size, 1 << strip_bits), (size >> row_bits) + 1
    starts = ints(2 * len(firsts) * tiles + 1, 0)
    steps = Steps(starts, ints(entries), row_bits, strip_bits, np.empty(entries))
    _deal(4 * entries, matrix, stars, tiles, starts[1:], steps, False)
    _deal(4 * entries, matrix, stars, tiles, starts.cumsum(out=starts).copy(), steps, True)
    parts = (steps._replace(starts=starts[tile : tile + tiles + 1]) for tile in range(0, len(starts) - 1, tiles))
    return [Strip(slice(first, min(first + firsts.step, size)), next(parts), next(parts)) for first in firsts]


@Kernel
def _deal(matrix: ByRows, stars: Floats, tiles: int, free: Ints, steps: Steps, is_filling: bool) -> None:
    """One pass of a counting sort by strip, triangle and tile."""
    starts, columns, weights = matrix
    for row in range(len(stars)):
        for entry in range(starts[row], starts[row + 1]):
            if columns[entry] != row:
                _put(tiles, free, steps, row, columns[entry], weights[entry], is_filling)
        if stars[row] != 1:
            _put(tiles, free, steps, row, row, stars[row] - 1, is_filling)


def _put(tiles: int, free: Ints, steps: Steps, row: int, column: int, weight: float, is_filling: bool) -> None:
    strip, tile = column >> steps.column_bits, row >> steps.row_bits
    pile = (2 * strip + (column > row)) * tiles + tile
    step = free[pile]
    free[pile] = step + 1
    if is_filling:
        row_in_tile, column_in_tile = row - (tile << steps.row_bits), column - (strip << steps.column_bits)
        steps.places[step], steps.weights[step] = row_in_tile << steps.column_bits | column_in_tile, weight


@Kernel
def run(
    steps: Steps, whole: Floats, part: Floats, first: int, transposed: bool, has_stars: bool, saturates: bool
) -> None:
    """Add to a `whole` vector from the strip's `part` of one, which begins at `first`, or if `transposed` the reverse.

    Without `has_stars`, steps on the diagonal are passed over. If it `saturates`, nothing becomes infinite.
    """
    starts, places, row_bits, column_bits, weights = steps
    tiles, mask, lowest, highest = len(starts) - 1, (1 << column_bits) - 1, starts[0], starts[len(starts) - 1] - 1
    onward = -STREAM_AHEAD if transposed else STREAM_AHEAD
    for tile_turn in range(tiles):
        tile = tiles - 1 - tile_turn if transposed else tile_turn
        start, stop = starts[tile], starts[tile + 1]
        for turn in range(stop - start):
            step = stop - 1 - turn if transposed else start + turn
            ahead = max(step - ENTRIES_AHEAD, lowest) if transposed else min(step + ENTRIES_AHEAD, highest)
            row, column = (tile << row_bits) + (places[step] >> column_bits), places[step] & mask
            prefetch(part, places[ahead] & mask)
            prefetch(places, step + onward)
            prefetch(weights, step + onward)
            prefetch(whole, row + onward)
            if not has_stars and row == first + column:
                continue
            if transposed:
                part[column] += weights[step] * whole[row]
            else:
                total = whole[row] + weights[step] * part[column]
                whole[row] = min(total, LARGEST) if saturates else total

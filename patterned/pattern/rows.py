"""Sorting and grouping rows of integers, held as one array per column."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


def row_keys(columns: Sequence[Indices]) -> Indices:
    """One integer per row that sorts as the rows do. Entries must not be negative."""
    keys, bound = columns[0], int(columns[0].max(initial=0)) + 1
    for column in columns[1:]:
        width = int(column.max(initial=0)) + 1
        if bound * width >= 2**63:
            keys, column = (np.unique(part, return_inverse=True)[1] for part in (keys, column))
            bound = width = len(keys)
        keys, bound = keys * width + column, bound * width
    return keys


def unique_rows(columns: Sequence[Indices]) -> tuple[list[Indices], Indices]:
    """The distinct rows in order, and the place of each given row among them."""
    keys = row_keys(columns)
    if (keys[1:] > keys[:-1]).all():
        return list(columns), np.arange(len(keys))
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return [column[first] for column in columns], inverse


def ranges(starts: Indices, counts: Indices) -> Indices:
    """The concatenation of `arange(start, start + count)` for each start and count."""
    ends = counts.cumsum()
    return np.arange(ends[-1] if len(ends) else 0) + (starts - ends + counts).repeat(counts)


def run_starts(keys: Indices) -> Indices:
    """Where each run of equal keys begins."""
    fresh = np.empty(len(keys), bool)
    fresh[:1] = True
    np.not_equal(keys[1:], keys[:-1], out=fresh[1:])
    return fresh.nonzero()[0]


def grouped(keys: Indices, rows: Indices) -> Iterator[tuple[int, Indices]]:
    """Each distinct key in rising order, with its rows in their own order."""
    order = keys.argsort(kind="stable")
    starts = run_starts(keys[order])
    return zip(keys[order[starts]].tolist(), np.split(rows[order], starts[1:]), strict=False)

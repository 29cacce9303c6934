"""Sorting and joining rows of integers, held as one array per column."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..limits import check_memory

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


def match_rows(left: Sequence[Indices], right: Sequence[Indices]) -> tuple[Indices, Indices]:
    """Every pair of row numbers at which the left and the right rows are equal."""
    keys = row_keys([np.concatenate(pair) for pair in zip(left, right, strict=True)])
    wanted, offered = keys[: len(left[0])], keys[len(left[0]) :]
    order = offered.argsort(kind="stable")
    offered = offered[order]
    starts = offered.searchsorted(wanted, "left")
    counts = offered.searchsorted(wanted, "right") - starts
    check_memory(48 * int(counts.sum()), f"listing {int(counts.sum()):,} matching pairs of cells")
    return np.arange(len(wanted)).repeat(counts), order[ranges(starts, counts)]

"""Joining rows of integers: by sorting where all rows are known, and by hashing where they arrive a few at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np

from ..limits import check_memory
from ..util import remembered
from .rows import Indices, ranges, row_keys

Row = tuple[int, ...]
#: A name for each column of a relation. Columns of one name must agree in a join.
Columns = tuple[int, ...]


class SortedRows:
    """Rows in lexical order, so that those with a given value are found by bisection."""

    def __init__(self, columns: Sequence[Indices], count: int) -> None:
        self.order = row_keys(columns).argsort(kind="stable") if columns else np.arange(count)
        self.columns = [column[self.order] for column in columns]

    def find(self, row: Sequence[int]) -> Indices:
        """The numbers of the rows that equal one row."""
        start, stop = 0, len(self.order)
        for column, value in zip(self.columns, row, strict=True):
            start, stop = (start + column[start:stop].searchsorted((value, value + 1))).tolist()
        return self.order[start:stop]


def match_rows(left: Sequence[Indices], right: Sequence[Indices]) -> tuple[Indices, Indices]:
    """Every pair of row numbers at which the left and the right rows are equal."""
    keys = row_keys([np.concatenate(pair) for pair in zip(left, right, strict=True)])
    wanted, offered = keys[: len(left[0])], SortedRows([keys[len(left[0]) :]], len(right[0]))
    starts = offered.columns[0].searchsorted(wanted, "left")
    counts = offered.columns[0].searchsorted(wanted, "right") - starts
    check_memory(48 * int(counts.sum()), f"listing {int(counts.sum()):,} matching pairs of cells")
    return np.arange(len(wanted)).repeat(counts), offered.order[ranges(starts, counts)]


@dataclass(slots=True, eq=False)
class Relation:
    """Distinct rows in their order of arrival, each with a number. While it is `growing`, more may come."""

    growing: bool = False
    rows: list[Row] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    #: The number of each row that a join has added.
    known: dict[Row, int] = field(default_factory=dict)


@dataclass(slots=True)
class _Side:
    relation: Relation
    shared_key: Callable[[Row], Any]
    #: The result's row, from this side's row followed by the other's.
    result_row: Callable[[Row], Row]
    #: Where to record (result, this side, other side) by number.
    matches: list[int]
    #: The rows that have been taken in, with their numbers, by shared key.
    index: dict[Any, list[tuple[Row, int]]] = field(default_factory=dict)
    seen: int = 0


class GrowingJoin:
    """Adds to `result` the join of two relations, projected onto its columns, by semi-naive evaluation.

    Each row meets its partners once, when it first appears. So the cost follows the number of matches, however many
    rounds a recursion takes; a round of array operations would cost more than most rounds' few rows.
    """

    __slots__ = ("_turns", "result")

    def __init__(
        self,
        relations: tuple[Relation, Relation, Relation],
        columns: tuple[Columns, Columns, Columns],
        matches: tuple[list[int], list[int]],
    ) -> None:
        """Both triples are (result, left, right).

        The numbers of a match go to the first list of `matches` in that order, or to the second with left and right
        exchanged.
        """
        self.result, left, right = relations
        left_keys, right_keys = _key_functions(*columns)
        first, second = _Side(left, *left_keys, matches[0]), _Side(right, *right_keys, matches[1])
        # The side that goes first gets indexed, so let it be the one that is complete, or the smaller.
        if (left.growing, len(left.rows)) > (right.growing, len(right.rows)):
            first, second = second, first
        self._turns = (first, second, True), (second, first, first.relation.growing)

    def advance(self, next_number: int, charge: Callable[[int], None]) -> None:
        """Take in the operands' new rows. The result's new rows are numbered from `next_number`.

        `charge` hears how many matches are about to be listed, and may refuse them by raising.
        """
        known, result_rows, result_numbers = self.result.known, self.result.rows, self.result.numbers
        for side, other, needs_index in self._turns:
            rows = side.relation.rows[side.seen :]
            if not rows:
                continue
            numbers = side.relation.numbers[side.seen :]
            side.seen += len(rows)
            keys = list(map(side.shared_key, rows))
            if other.index:
                result_row, matches = side.result_row, side.matches
                partners = list(map(other.index.get, keys))
                charge(sum(map(len, filter(None, partners))))
                for row, number, found in zip(rows, numbers, partners, strict=True):
                    for other_row, other_number in found or ():
                        joined = result_row(row + other_row)
                        result = known.setdefault(joined, next_number)
                        if result == next_number:
                            result_rows.append(joined)
                            result_numbers.append(result)
                            next_number += 1
                        matches += (result, number, other_number)
            if needs_index:
                index = side.index
                for key, entry in zip(keys, zip(rows, numbers, strict=True), strict=True):
                    index.setdefault(key, []).append(entry)


@remembered
def _key_functions(result: Columns, left: Columns, right: Columns) -> list[tuple[Any, Any]]:
    """`shared_key` and `result_row` for each side."""
    shared = [name for name in left if name in right]
    return [
        (
            itemgetter(*map(own.index, shared)) if shared else _picker(()),
            _picker([(own + other).index(name) for name in result]),
        )
        for own, other in ((left, right), (right, left))
    ]


def _picker(positions: Sequence[int]) -> Callable[[Row], Row]:
    """As `itemgetter`, but a tuple comes out for one position or none too."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))

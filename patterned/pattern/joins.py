"""Joining rows of integers: by sorting where all rows are known, and by hashing where they arrive a few at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..limits import check_memory
from .rows import Indices, ranges, row_keys

#: A name and a length for each column of a relation. Columns of one name must agree in a join.
Columns = tuple[tuple[int, int], ...]
#: How to get one packed row from another: for each distance to the left, the mask of the bits that move so far.
Moves = dict[int, int]


def _check_pairs(count: int) -> None:
    check_memory(48 * count, f"listing {count:,} matching pairs of cells")


def match_rows(
    left: Sequence[Indices], right: Sequence[Indices], *, admit: Callable[[int], None] = _check_pairs
) -> tuple[Indices, Indices]:
    """Every pair of row numbers at which the left and the right rows are equal. `admit` may refuse their count."""
    keys = row_keys([np.concatenate(pair) for pair in zip(left, right, strict=True)])
    wanted, offered = np.split(keys, [len(left[0])])
    offered = offered[order := offered.argsort(kind="stable")]
    starts = offered.searchsorted(wanted, "left")
    counts = offered.searchsorted(wanted, "right") - starts
    admit(int(counts.sum()))
    return np.arange(len(wanted)).repeat(counts), order[ranges(starts, counts)]


@dataclass(slots=True, eq=False)
class Relation:
    """Distinct rows in their order of arrival, each with a number.

    A row is packed into one Python integer, by `pack_rows`. Tuples would keep the cycle collector busy.
    """

    rows: list[int]
    numbers: list[int]
    #: The number of each row that a join has added.
    known: dict[int, int] = field(default_factory=dict)


def pack_rows(columns: Sequence[Indices], lengths: Sequence[int], count: int) -> NDArray[Any]:
    """Rows with a field of bits for each column, the first highest, so that they sort as the rows do."""
    widths = [(length - 1).bit_length() for length in lengths]
    rows: Any = np.zeros(count, np.int64 if sum(widths) < 63 else object)
    for column, width in zip(columns, widths, strict=True):
        rows = rows << width | column.astype(rows.dtype, copy=False)
    return rows


def row_bits(columns: Columns) -> int:
    return sum((length - 1).bit_length() for _, length in columns)


def unpack_rows(rows: NDArray[Any], lengths: Sequence[int]) -> list[Indices]:
    fields = list(_fields(tuple(enumerate(lengths))).values())[::-1]
    packed = rows.astype(object) if any(mask >= 2**62 for _, mask in fields) else rows
    return [((packed & mask) >> start).astype(np.int64) for start, mask in fields]


@dataclass(slots=True)
class _Side:
    relation: Relation
    #: A row's shared columns, and its part of the result's row. The two sides' parts add up to that row.
    to_key: Moves
    to_part: Moves
    #: Where to record (result, this side, other side) by number.
    matches: list[int]
    #: The part of each row that has been taken in, and by key the positions of those rows.
    parts: list[int] = field(default_factory=list)
    index: dict[int, list[int]] = field(default_factory=dict)


class GrowingJoin:
    """Adds to `result` the join of two relations, projected onto its columns, by semi-naive evaluation.

    Each row meets its partners once, when it first appears. So the cost follows the number of matches, however many
    rounds a recursion takes; a round of array operations would cost more than most rounds' few rows.
    """

    __slots__ = ("_turns", "result")

    def __init__(
        self,
        relations: tuple[Relation, Relation, Relation],
        columns: Sequence[Columns],
        matches: tuple[list[int], list[int]],
        growing: tuple[bool, bool],
    ) -> None:
        """Both triples are (result, left, right), and `growing` says whether more rows may come to the last two.

        The numbers of a match go to the first list of `matches` in that order, or to the second with left and right
        exchanged.
        """
        self.result, left, right = relations
        left_moves, right_moves = join_moves(*columns)
        first, second = _Side(left, *left_moves, matches[0]), _Side(right, *right_moves, matches[1])
        # The side that goes first gets indexed, so let it be the one that is complete, or the smaller.
        if (growing[0], len(left.rows)) > (growing[1], len(right.rows)):
            first, second = second, first
        self._turns = (first, second, True), (second, first, all(growing))

    def advance(self, next_number: int, charge: Callable[[int], None]) -> None:
        """Take in the operands' new rows. The result's new rows are numbered from `next_number`.

        `charge` hears how many matches are about to be listed, and may refuse them by raising.
        """
        known, result_rows, result_numbers = self.result.known, self.result.rows, self.result.numbers
        for side, other, needs_index in self._turns:
            seen = len(side.parts)
            if not (rows := side.relation.rows[seen:]):
                continue
            keys, parts = _moved(rows, side.to_key), _moved(rows, side.to_part)
            side.parts += parts
            if other.index:
                matches, other_parts, other_numbers = side.matches, other.parts, other.relation.numbers
                partners = list(map(other.index.get, keys))
                charge(sum(map(len, filter(None, partners))))
                for part, number, found in zip(parts, side.relation.numbers[seen:], partners, strict=True):
                    for position in found or ():
                        row = part + other_parts[position]
                        result = known.setdefault(row, next_number)
                        if result == next_number:
                            result_rows.append(row)
                            result_numbers.append(result)
                            next_number += 1
                        matches += (result, number, other_numbers[position])
            if needs_index:
                index = side.index
                for position, key in enumerate(keys, seen):
                    index.setdefault(key, []).append(position)


def _moved(rows: list[int], moves: Moves) -> list[int]:
    result = None
    for shift, mask in moves.items():
        bits = [(row & mask) << shift for row in rows] if shift >= 0 else [(row & mask) >> -shift for row in rows]
        result = bits if result is None else list(map(add, result, bits))
    return result or [0] * len(rows)


def join_moves(result: Columns, left: Columns, right: Columns) -> tuple[tuple[Moves, Moves], tuple[Moves, Moves]]:
    """`to_key` and `to_part` for each side. A key has the shared columns where the left side has them."""
    target, ours = _fields(result), _fields(left)
    shared, left_part, right_key, right_part = 0, dict[int, int](), dict[int, int](), dict[int, int]()
    for name, (start, mask) in ours.items():
        if name in target:
            _add_move(left_part, mask, target[name][0] - start)
    for name, (start, mask) in _fields(right).items():
        if name in ours:
            shared |= ours[name][1]
            _add_move(right_key, mask, ours[name][0] - start)
        elif name in target:
            _add_move(right_part, mask, target[name][0] - start)
    return ({0: shared} if shared else {}, left_part), (right_key, right_part)


def _add_move(moves: Moves, mask: int, shift: int) -> None:
    moves[shift] = moves.get(shift, 0) | mask


def _fields(columns: Columns) -> dict[int, tuple[int, int]]:
    """The lowest bit and the mask of each column, from the last to the first."""
    fields, start = {}, 0
    for name, length in reversed(columns):
        width = (length - 1).bit_length()
        fields[name] = start, (1 << width) - 1 << start
        start += width
    return fields

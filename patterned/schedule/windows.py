"""Keeping only the rows of a chart that will be read again."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

from ..analysis import Array, Piece, Program, Step, Timed, pieces_in
from ..analysis.order import Dependence, dependences
from ..rules import Affine
from .coordinates import is_band
from .schedule import Schedule


def with_windows(program: Program, schedule: Schedule) -> Program:
    """With the rows that each loop needs of each array that nothing outside it reads."""
    if not schedule.has_windows:
        return program
    reads: dict[str, list[Dependence]] = {}
    for dependence in dependences(pieces_in(program.steps)):
        reads.setdefault(dependence.writer, []).append(dependence)
    windows = {
        piece.array: tuple(_rows(piece, loops, reads.get(piece.name, [])))
        for piece, loops in _nested(program.steps, ())
    }
    arrays = {name: array._replace(window=windows.get(name, ())) for name, array in program.arrays.items()}
    for loop in (x for x in program.steps if isinstance(x, Timed) and schedule.overwrites_rows):
        for piece in loop.body:
            if isinstance(piece, Piece) and windows[piece.array] == (2,) and _has_straight_rows(arrays[piece.array]):
                arrays[piece.array] = arrays[piece.array]._replace(sweep=_sweep(piece, loop, reads[piece.name]))
    return program._replace(arrays=arrays)


def _nested(steps: Sequence[Step], loops: tuple[Timed, ...]) -> Iterator[tuple[Piece, tuple[Timed, ...]]]:
    for step in steps:
        if isinstance(step, Timed):
            yield from _nested(step.body, (*loops, step))
        else:
            yield from ((piece, loops) for piece in pieces_in([step]))


def _rows(piece: Piece, loops: Sequence[Timed], reads: Sequence[Dependence]) -> Iterator[int]:
    """An inner loop can have a window only if the outer ones need just the row at hand."""
    for loop in loops if piece.name == piece.array else ():
        if any(x.reader not in loop.times for x in reads) or not _is_coordinate(loop, piece):
            return
        if (lag := max((x.terms.maximum(x.delay(loop.times)) for x in reads), default=0)) == math.inf:
            return
        yield 1 << max(0, int(lag)).bit_length()
        if lag > 0:
            return


def _is_coordinate(loop: Timed, piece: Piece) -> bool:
    terms = loop.times[piece.name].terms
    return bool(terms) and all(isinstance(atom, int) for atom, _ in terms)


def _has_straight_rows(array: Array) -> bool:
    """Those of a band are stored from where they start."""
    return set(array.rows) <= {array.examples} and not any(is_band(array, *x) for x in combinations(array.loop_axes, 2))


def _sweep(piece: Piece, loop: Timed, reads: Sequence[Dependence]) -> tuple[int, int] | None:
    """An axis and a direction in which each cell can take the place of the one a row earlier, if there are any.

    Only the piece itself may read that row, and only at places which it has not yet passed.
    """
    earlier, time = [x for x in reads if x.terms.maximum(x.delay(loop.times)) > 0], loop.times[piece.name]
    if len(time.terms) != 1 or any(x.reader != piece.name or x.statement.summed for x in earlier):
        return None
    axes = (axis for axis in range(len(earlier[0].read.indices)) if axis != time.terms[0][0])
    steps = {
        axis: [(x.terms, x.read.indices[axis].plus(x.statement.out.indices[axis], -1)) for x in earlier]
        for axis in axes
    }
    if len(moving := [axis for axis, own in steps.items() if any(step != Affine() for _, step in own)]) != 1:
        return None
    if all(terms.minimum(step) >= 0 for terms, step in steps[moving[0]]):
        return moving[0], 1
    return (moving[0], -1) if all(terms.maximum(step) <= 0 for terms, step in steps[moving[0]]) else None

"""Keeping only the rows of a chart that will be read again."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from ..analysis import Piece, Program, Step, Timed, pieces_in
from ..analysis.order import Dependence, dependences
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

"""Reading a chart while its loop runs, so that old rows can be dropped.

`Z[b] += X[b,length[b],y]` would need every row of X after the loop. A partial product for it, which joins the loop and
is computed at the time of the row that it reads, needs only the latest.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator

from ..rules import Affine, variables_in
from .factor import partial_array, split_off
from .order import dependences
from .polyhedra import has_lookup
from .program import Piece, Program, Step, Timed, pieces_in
from .statements import Statement, at, over_axes


def with_readers_in_loops(program: Program, names: Iterator[str]) -> Program:
    steps, arrays = list(program.steps), dict(program.arrays)
    for position in range(len(steps)):
        if not isinstance(loop := steps[position], Timed):
            continue
        later = steps[position + 1 :]
        unfinished = {piece.array for piece in pieces_in(later)}
        passing = _short_lived(loop) - {
            x.array
            for step in later
            for piece in pieces_in([step])
            for statement in piece.statements
            if piece is not step or arrays[piece.array].kind == "output" or _moment(statement, loop, unfinished) is None
            for x in statement.factors
        }
        times, body = dict(loop.times), list[Step](loop.body)

        def taken(statement: Statement, loop: Timed = loop) -> Statement:
            moment = _moment(statement, loop, ())
            assert moment is not None
            if set(variables_in([moment])).intersection(statement.summed):
                statement, moment = _with_variable_for(moment, statement)
            kept = list(dict.fromkeys([*statement.out.variables, *variables_in([moment])]))
            partial, rest = split_off(statement, range(len(statement.factors)), kept, name := next(names))
            example = program.example_of(statement)
            axis = None if example is None else partial.out.indices.index(example)
            arrays[name], times[name] = partial_array(partial)._replace(examples=axis), over_axes(moment, kept)  # noqa: B023
            body.append(Piece(name, name, [partial]))  # noqa: B023
            return rest

        for number, step in enumerate(later, position + 1):
            if isinstance(step, Piece):
                own = [taken(x) if passing.intersection(y.array for y in x.factors) else x for x in step.statements]
                steps[number] = step._replace(statements=own)
        steps[position] = Timed(times, body)
    return program._replace(arrays=arrays, steps=steps)


def _short_lived(loop: Timed) -> set[str]:
    """The arrays whose cells the loop itself reads only for a bounded time."""
    pieces = pieces_in(loop.body)
    lasting = {x.writer for x in dependences(pieces) if x.terms.maximum(x.delay(loop.times)) == math.inf}
    return {piece.array for piece in pieces if not piece.region} - lasting


def _moment(statement: Statement, loop: Timed, unfinished: Collection[str]) -> Affine | None:
    """The one time at which a statement can run in a loop, if there is one and its partial product is small."""
    inside = {piece.array for piece in pieces_in(loop.body)}
    reads = [x for x in statement.factors if x.array in inside]
    if any(x.array in unfinished for x in statement.factors) or any(x.array not in loop.times for x in reads):
        return None
    if len(moments := {at(loop.times[x.array], x.indices) for x in reads}) != 1:
        return None
    if not set(variables_in(moments)).intersection(statement.summed):
        return moments.pop()
    is_small = len(statement.out.variables) + 1 < len(reads[0].indices)
    return moment if is_small and not has_lookup(moment := moments.pop()) else None


def _with_variable_for(moment: Affine, statement: Statement) -> tuple[Statement, Affine]:
    time, summed = len(statement.names), [x for x in statement.summed if x in variables_in([moment])]
    sizes = (*statement.sizes, statement.sizes[summed[0]])
    named = statement._replace(names=(*statement.names, "time"), sizes=sizes, free=tuple(summed))
    solved = named.where_zero(moment.plus(Affine.of(time), -1))
    return solved._replace(free=(*(x for x in statement.free if x not in summed), *solved.free, time)), Affine.of(time)

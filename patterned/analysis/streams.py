"""Moving work into a chart's loop, so that old rows can be dropped.

`Z[b] += X[b,length[b],y]` would need every row of X after the loop. A partial product for it, which joins the loop and
is computed at the time of the row that it reads, needs only the latest. Likewise a table of costs that only one loop
reads can be computed inside it, a row at a time.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence

from ..rules import SUM, Affine, variables_in
from .factor import partial_array, split_off
from .order import Dependence, dependences
from .polyhedra import has_lookup
from .program import Piece, Program, Timed, pieces_in
from .statements import Statement, at, over_axes


def with_writers_in_loops(program: Program) -> Program:
    """Each piece that only one loop reads, within a bounded time, is computed there just before it is first read."""
    steps = list(program.steps)
    for position, piece in reversed(list(enumerate(steps))):
        reads = [
            (number, Dependence(piece.name, reader.name, x, read, x.bounds))
            for number, step in enumerate(steps)
            for reader in pieces_in([step])
            for statement in reader.statements
            for x, read in statement.readings
            if isinstance(piece, Piece) and read.array == piece.array
        ]
        if len(places := {number for number, _ in reads}) != 1 or not isinstance(loop := steps[min(places)], Timed):
            continue
        assert isinstance(piece, Piece)
        first, array = reads[0][1], program.arrays[piece.array]
        is_batched = program.example_of(first.statement) is not None
        if piece.name != piece.array or is_batched != (array.examples is not None) or not piece.statements:
            continue
        if (time := _time_of_use([x for _, x in reads], loop)) is not None:
            steps[min(places)] = Timed({piece.name: time, **loop.times}, [piece, *loop.body])
            del steps[position]
    return program._replace(steps=steps)


def _time_of_use(reads: Sequence[Dependence], loop: Timed) -> Affine | None:
    """That of some read, as an expression of the axes that it reads, and moved so that no other is earlier."""
    for name, reader, statement, read, _ in reads:
        moment, axes = at(loop.times[reader], statement.out.indices), [x.terms for x in read.indices]
        if moment.terms and all(((atom, 1),) in axes and isinstance(atom, int) for atom, _ in moment.terms):
            time = Affine(0, tuple((axes.index(((atom, 1),)), times) for atom, times in moment.terms))
            delays = [(x.terms, x.delay({name: time, **loop.times})) for x in reads]
            ends = [end for terms, delay in delays for end in (terms.minimum(delay), terms.maximum(delay))]
            return time.plus(int(min(ends))) if all(map(math.isfinite, ends)) else None
    return None


def with_readers_in_loops(program: Program, names: Iterator[str]) -> Program:
    for position, step in enumerate(program.steps):
        if isinstance(step, Timed):
            program = _with_readers(program, position, step, names)
    return program


def _with_readers(program: Program, position: int, loop: Timed, names: Iterator[str]) -> Program:
    later, arrays, times, body = program.steps[position + 1 :], dict(program.arrays), dict(loop.times), list(loop.body)
    unfinished, passing = {piece.array for piece in pieces_in(later)}, _short_lived(loop)
    is_shared = arrays[pieces_in(body)[0].array].examples is None  # then it runs before there is any example
    for step in later:
        for piece in pieces_in([step]):
            array = arrays[piece.array]
            may_move = piece is step and array.kind != "output" and is_shared == (array.examples is None)
            staying = (x for x in piece.statements if not may_move or _moment(x, loop, unfinished) is None)
            passing -= {read.array for statement in staying for read in statement.reads}

    def taken(statement: Statement) -> Statement:
        if passing.isdisjoint(x.array for x in statement.reads) or (moment := _moment(statement, loop, ())) is None:
            return statement
        if set(variables_in([moment])).intersection(statement.summed):
            statement, moment = _with_variable_for(moment, statement)
        kept = list(dict.fromkeys([*statement.out.variables, *variables_in([moment])]))
        partial, rest = split_off(statement, range(len(statement.factors)), kept, name := next(names))
        example = program.example_of(statement)
        axis = None if example is None else partial.out.indices.index(example)
        arrays[name], times[name] = partial_array(partial)._replace(examples=axis), over_axes(moment, kept)
        body.append(Piece(name, name, [partial]))
        return rest

    later = [x._replace(statements=list(map(taken, x.statements))) if isinstance(x, Piece) else x for x in later]
    return program._replace(arrays=arrays, steps=[*program.steps[:position], Timed(times, body), *later])


def _short_lived(loop: Timed) -> set[str]:
    """The arrays whose cells the loop itself reads only for a bounded time."""
    pieces = pieces_in(loop.body)
    lasting = {x.writer for x in dependences(pieces) if x.terms.maximum(x.delay(loop.times)) == math.inf}
    return {piece.array for piece in pieces if not piece.region} - lasting


def _moment(statement: Statement, loop: Timed, unfinished: Collection[str]) -> Affine | None:
    """The one time at which a statement can run in a loop, if there is one and its partial product is small."""
    inside = {piece.array for piece in pieces_in(loop.body)}
    reads = [x for x in statement.reads if x.array in inside]
    if statement.aggregator != SUM:  # a partial product is zero where it has no term
        return None
    if any(x.array in unfinished for x in statement.reads) or any(x.array not in loop.times for x in reads):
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

"""Finding loops under which each cell is written before it is read, after Allen and Kennedy.

Statements that do not depend on each other in a cycle simply follow one another, each with loops of its own. Those
that do share a loop over a *time*: for each array an expression of its axes, which no dependence lowers. Within one
time fewer dependences are left, and the same is done again.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, islice, product
from typing import NamedTuple

from .. import thresholds
from ..errors import brief
from ..kernels.graphs import Groups, strong_components
from ..rules import Affine, variables_in
from .nest import Loop, Node, Tasks
from .polyhedra import Polyhedron, has_lookup
from .statements import Statement, at

#: For each array, an expression over its axes.
Times = Mapping[str, Affine]

# The writer's variables are moved this far, so as to differ from the reader's.
_APART = 2**20


class Unordered(Exception):
    """No loops can run some rules. The argument says why."""


class Dependence(NamedTuple):
    """The pairs of terms in which one statement writes the cell that another reads, as its factor `factor`."""

    writer: int
    reader: int
    factor: int
    pairs: Polyhedron
    written: Statement
    reading: Statement

    def delay(self, times: Times) -> Affine:
        """The reader's time less the writer's."""
        later, earlier = (at(times[x.out.array], x.out.indices) for x in (self.reading, self.written))
        return later.plus(earlier, -1)


def order(statements: Sequence[Statement], examples: Mapping[str, int], depth: int = 1) -> list[Node]:
    """A body in which each statement stands once, and no term reads a cell to which a later one adds.

    `examples` are the axes that no dependence crosses. Loops take their variables from `depth` on.
    """
    found = dependences(statements)
    body: list[Node] = []
    for members in _components(len(statements), found):
        inner = [x for x in found if x.writer in members and x.reader in members]
        own = [statements[number] for number in members]
        if not inner:
            body += own
        else:
            body.append(_recursion(dict(zip(members, own, strict=True)), inner, examples, depth))
    return body


def _recursion(
    own: Mapping[int, Statement], found: Sequence[Dependence], examples: Mapping[str, int], depth: int
) -> Node:
    """The first that can be had: a loop with a time for each array, tasks, or a time for each statement."""
    statements = list(own.values())
    if (times := best_times(statements, found, examples)) is not None:
        return Loop(-1 - depth, order([at_time(x, times, depth) for x in statements], examples, depth + 1))
    try:
        return _tasks(statements, [tuple({x.factor: None for x in found if x.reader == number}) for number in own])
    except Unordered:
        if len(own) > thresholds.STATEMENTS_TIMED_APART or (apart := _times_apart(own, found, examples)) is None:
            raise
    timed = [at_time(x, {x.out.array: apart[str(number)]}, depth) for number, x in own.items()]
    return Loop(-1 - depth, order(timed, examples, depth + 1))


def _times_apart(
    own: Mapping[int, Statement], found: Sequence[Dependence], examples: Mapping[str, int]
) -> Times | None:
    """Times by the statements' numbers. They can order a chart that grows both ways from its diagonal, say."""

    def renamed(statement: Statement, number: int) -> Statement:
        return statement._replace(out=statement.out._replace(array=str(number)))

    found = [x._replace(written=renamed(x.written, x.writer), reading=renamed(x.reading, x.reader)) for x in found]
    axes = {str(number): examples[x.out.array] for number, x in own.items() if x.out.array in examples}
    return best_times([renamed(x, number) for number, x in own.items()], found, axes)


def dependences(statements: Sequence[Statement]) -> list[Dependence]:
    """Those within one value of each enclosing loop."""
    found = []
    for writer, statement in enumerate(statements):
        written = statement.changed(lambda x: Affine.of(x + _APART if isinstance(x, int) and x >= 0 else x))
        for reader, reading in enumerate(statements):
            for factor, (array, indices) in enumerate(reading.factors):
                if array == written.out.array:
                    gaps = [ours.plus(theirs, -1) for ours, theirs in zip(indices, written.out.indices, strict=True)]
                    same_cell = [*gaps, *(Affine().plus(gap, -1) for gap in gaps)]
                    pairs = Polyhedron.of([*written.bounds, *reading.bounds, *same_cell])
                    if not pairs.is_empty:
                        found.append(Dependence(writer, reader, factor, pairs, written, reading))
    return found


def at_time(statement: Statement, times: Times, depth: int) -> Statement:
    """The terms whose left side has the time that the loop at some depth has reached."""
    return statement.where_zero(at(times[statement.out.array], statement.out.indices).plus(Affine.of(-1 - depth), -1))


def best_times(
    statements: Sequence[Statement], found: Sequence[Dependence], examples: Mapping[str, int]
) -> Times | None:
    """Times that part some dependence. Those that leave the fewest statements in cycles are best."""

    def still_cyclic(times: Times) -> int:
        left = [x for x in found if x.pairs.minimum(x.delay(times)) == 0]
        count = 1 + max(max(x.reader, x.writer) for x in found)
        return sum(
            any(x.writer in own and x.reader in own for x in left) * len(own) for own in _components(count, left)
        )

    axes = {x.out.array: _open_axes(x.out.array, statements, examples) for x in statements}
    for skewed in False, True:
        candidates = {array: _candidates(own, skewed) for array, own in axes.items()}
        valid = filter(None, (_shifted(times, found) for times in _bounded(candidates, found, {})))
        parting = (times for times in valid if any(x.pairs.maximum(x.delay(times)) > 0 for x in found))
        if some := list(islice(parting, thresholds.TIMES_COMPARED)):
            return min(some, key=still_cyclic)
    return None


def _components(count: int, found: Sequence[Dependence]) -> list[list[int]]:
    needs = [[x.writer for x in found if x.reader == reader] for reader in range(count)]
    return list(map(sorted, strong_components(Groups.of(needs), range(count)).tolist()))


def _open_axes(array: str, statements: Sequence[Statement], examples: Mapping[str, int]) -> list[int]:
    """The axes that the enclosing loops do not fix, or if they fix all, any."""
    writes = [x.out.indices for x in statements if x.out.array == array]
    axes = [axis for axis in range(len(writes[0])) if axis != examples.get(array)]
    return [axis for axis in axes if any(max(variables_in([x[axis]]), default=-1) >= 0 for x in writes)] or axes


def _candidates(axes: Sequence[int], skewed: bool) -> list[Affine]:
    single = [Affine(0, ((axis, sign),)) for axis in axes for sign in (1, -1)]
    pairs = product(combinations(axes, 2) if skewed else (), product((1, -1), repeat=2))
    return single + [Affine(0, tuple(zip(two, signs, strict=True))) for two, signs in pairs] + [Affine()] * skewed


def _bounded(
    candidates: Mapping[str, Sequence[Affine]], found: Sequence[Dependence], chosen: dict[str, Affine]
) -> Iterator[Times]:
    """The choices under which every delay has a lower bound, by backtracking along the dependences."""
    if not (rest := [array for array in candidates if array not in chosen]):
        yield chosen
        return
    ends = [{x.written.out.array, x.reading.out.array} for x in found]
    array = next((x for x in rest if any(x in own and not own.isdisjoint(chosen) for own in ends)), rest[0])
    decided = [x for x, own in zip(found, ends, strict=True) if array in own and own <= {array, *chosen}]
    for time in candidates[array]:
        times = chosen | {array: time}
        if all(x.pairs.minimum(x.delay(times)) > -math.inf for x in decided) and _shifted(times, decided) is not None:
            yield from _bounded(candidates, found, times)


def _shifted(times: Times, found: Sequence[Dependence]) -> Times | None:
    """The times, each moved as little as makes no delay negative, by Bellman and Ford. None if no moves do."""
    edges = [(x.written.out.array, x.reading.out.array, int(x.pairs.minimum(x.delay(times)))) for x in found]
    shifts = dict.fromkeys(times, 0)
    for _ in range(len(times) + 1):
        if not (late := [(w, r, least) for w, r, least in edges if least + shifts[r] < shifts[w]]):
            return {array: time.plus(shifts[array]) for array, time in times.items()}
        for writer, reader, least in late:
            shifts[reader] = max(shifts[reader], shifts[writer] - least)
    return None


def _tasks(statements: Sequence[Statement], reads: Sequence[tuple[int, ...]]) -> Tasks:
    """Leave the order to the tables. The axes of places are those with look-ups, and all that share their variables."""
    accesses = [[x.out, *(x.factors[number] for number in own)] for x, own in zip(statements, reads, strict=True)]
    indexed = [[(x.array, axis, index) for x in own for axis, index in enumerate(x.indices)] for own in accesses]
    axes = {(array, axis) for own in indexed for array, axis, index in own if has_lookup(index)}
    name = brief(statements[-1].out.array)
    if not axes:
        raise Unordered(
            f"a cell of {name} can depend on itself, or on cells on both sides of it; "
            "if none does, add a condition that says so"
        )
    while True:
        variables = [variables_in(index for array, axis, index in own if (array, axis) in axes) for own in indexed]
        pairs = zip(indexed, variables, strict=True)
        wider = axes | {
            (array, axis) for own, fixed in pairs for array, axis, x in own if set(fixed) & set(variables_in([x]))
        }
        if wider == axes:
            break
        axes = wider
    if any(variable < 0 for own in variables for variable in own):
        raise Unordered(f"the tables order the cells of {name} anew at each step of a loop")
    bound = [
        x._replace(free=tuple(v for v in x.free if v not in own)) for x, own in zip(statements, variables, strict=True)
    ]
    places = {x.out.array: tuple(sorted(axis for array, axis in axes if array == x.out.array)) for x in statements}
    return Tasks(bound, variables, reads, places)

"""Finding loops under which each cell is written before it is read, after Allen and Kennedy.

Pieces that do not depend on each other in a cycle simply follow one another. Those that do share a loop over a *time*:
for each piece an expression of its axes, which no dependence lowers. Within one time fewer dependences are left, and
the same is done again.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations, islice, product
from typing import NamedTuple

from .. import thresholds
from ..errors import brief
from ..kernels.graphs import Groups, strong_components
from ..rules import Affine, both_ways, variables_in
from .polyhedra import Polyhedron, has_lookup
from .program import Array, Piece, Step, Tabled, Timed
from .statements import Access, Statement, at

#: For each piece, an expression over its axes.
Times = Mapping[str, Affine]
#: For each piece, the axes that no enclosing loop fixes.
Axes = Mapping[str, Sequence[int]]


class Unordered(Exception):
    """No loops can run some rules. The argument says why."""


class Dependence(NamedTuple):
    """The terms in which a statement of one piece reads a cell of another, or of the same."""

    writer: str
    reader: str
    statement: Statement
    read: Access
    bounds: tuple[Affine, ...]

    @property
    def terms(self) -> Polyhedron:
        return Polyhedron.of(self.bounds)

    def delay(self, times: Times) -> Affine:
        """The reader's time less the writer's."""
        return at(times[self.reader], self.statement.out.indices).plus(at(times[self.writer], self.read.indices), -1)

    def within(self, times: Times) -> Dependence:
        """Its terms that have no delay."""
        return self._replace(bounds=(*self.bounds, *both_ways(self.delay(times))))


def dependences(pieces: Sequence[Piece]) -> list[Dependence]:
    writers: dict[str, list[Piece]] = {}
    for piece in pieces:
        writers.setdefault(piece.array, []).append(piece)
    found = (
        Dependence(
            writer.name, reader.name, x, read, (*x.bounds, *(at(bound, read.indices) for bound in writer.region))
        )
        for reader in pieces
        for statement in reader.statements
        for x, read in statement.readings
        for writer in writers.get(read.array, ())
    )
    return [dependence for dependence in found if not dependence.terms.is_empty]


def order(pieces: Sequence[Piece], arrays: Mapping[str, Array], by_wavefronts: bool) -> list[Step]:
    """Steps in which each piece stands once, and each cell comes after all that it reads.

    With `by_wavefronts`, a diagonal is the time wherever that leaves the cells of one time independent.
    """
    axes = {x.name: arrays[x.array].loop_axes for x in pieces}
    return _steps({piece.name: piece for piece in pieces}, dependences(pieces), axes, by_wavefronts)


def _steps(pieces: Mapping[str, Piece], found: Sequence[Dependence], axes: Axes, by_wavefronts: bool) -> list[Step]:
    steps: list[Step] = []
    for members, inner in _components(list(pieces), found):
        own = {name: axes[name] for name in members}
        if not inner:
            steps.append(pieces[members[0]])
        elif (times := (by_wavefronts and _wavefront(own, inner)) or _best_times(own, inner)) is None:
            steps.append(_tabled([pieces[name] for name in members], inner, own))
        else:
            left = [y for x in inner if not (y := x.within(times)).terms.is_empty]
            free = {
                name: [a for a in own[name] if a != max(variables_in([times[name]]), default=-1)] for name in members
            }
            try:
                steps.append(Timed(times, _steps({name: pieces[name] for name in members}, left, free, False)))
            except Unordered:  # the time may have taken the axis that tables order
                steps.append(_tabled([pieces[name] for name in members], inner, own))
    return steps


def _components(names: Sequence[str], found: Sequence[Dependence]) -> Iterator[tuple[list[str], list[Dependence]]]:
    """The strong components, those that are read first, each with the dependences inside it."""
    numbers, reads = {name: number for number, name in enumerate(names)}, [list[Dependence]() for _ in names]
    for dependence in found:
        reads[numbers[dependence.reader]].append(dependence)
    graph = Groups.of([[numbers[x.writer] for x in own] for own in reads])
    for members in map(set, strong_components(graph, range(len(names))).tolist()):
        inner = [x for member in sorted(members) for x in reads[member] if numbers[x.writer] in members]
        yield [names[member] for member in sorted(members)], inner


def _best_times(axes: Axes, found: Sequence[Dependence]) -> Times | None:
    """Times that part some dependence. Those that leave the fewest pieces in cycles are best."""
    for skewed in False, True:
        candidates = {name: _along(own) + (_diagonals(own) + [Affine()]) * skewed for name, own in axes.items()}
        if some := list(_parting(candidates, found)):
            return min(some, key=lambda times: _still_cyclic(times, found))
    return None


def _wavefront(axes: Axes, found: Sequence[Dependence]) -> Times | None:
    def is_position(index: Affine, statement: Statement) -> bool:
        """Rather than a state, which stands alone and is bounded alone."""
        linked = (x for bound in statement.bounds if len(own := variables_in([bound])) > 1 for x in own)
        return bool(index.offset and index.terms) or not set(linked).isdisjoint(variables_in([index]))

    some = _parting(
        {name: _diagonals(own) + _along(own) for name, own in _axes_with(is_position, axes, found).items()}, found
    )
    return next((times for times in some if not _still_cyclic(times, found)), None)


def _along(axes: Sequence[int]) -> list[Affine]:
    return [Affine(0, ((axis, sign),)) for axis in axes for sign in (1, -1)]


def _diagonals(axes: Sequence[int]) -> list[Affine]:
    pairs = product(combinations(axes, 2), product((1, -1), repeat=2))
    return [Affine(0, tuple(zip(two, signs, strict=True))) for two, signs in pairs]


def _still_cyclic(times: Times, found: Sequence[Dependence]) -> int:
    left = [x for x in found if x.terms.minimum(x.delay(times)) == 0]
    return sum(len(members) for members, inner in _components(list(times), left) if inner)


def _parting(candidates: Mapping[str, Sequence[Affine]], found: Sequence[Dependence]) -> Iterator[Times]:
    """The first few choices, each shifted so that no delay is negative, under which some delay is positive."""
    touching: dict[str, list[Dependence]] = {name: [] for name in candidates}
    for dependence in found:
        for name in {dependence.writer, dependence.reader}:
            touching[name].append(dependence)
    names = [next(iter(candidates))]
    for name in names:  # along the dependences, so that a bad choice is soon found out
        names += dict.fromkeys(other for x in touching[name] for other in (x.writer, x.reader) if other not in names)
    tries = iter(range(thresholds.TIMES_TRIED * len(names)))

    def bounded(chosen: dict[str, Affine]) -> Iterator[Times]:
        if len(chosen) == len(names):
            yield chosen
            return
        name = names[len(chosen)]
        decided = [x for x in touching[name] if {x.writer, x.reader} - {name} <= chosen.keys()]
        for time, _ in zip(candidates[name], tries, strict=False):
            times = chosen | {name: time}
            if (
                all(x.terms.minimum(x.delay(times)) > -math.inf for x in decided)
                and _shifted(times, decided) is not None
            ):
                yield from bounded(times)

    valid = filter(None, (_shifted(times, found) for times in bounded({})))
    parting = (times for times in valid if any(x.terms.maximum(x.delay(times)) > 0 for x in found))
    return islice(parting, thresholds.TIMES_COMPARED)


def _shifted(times: Times, found: Sequence[Dependence]) -> Times | None:
    """The times, each moved as little as makes no delay negative, by Bellman and Ford. None if no moves do."""
    edges = [(x.writer, x.reader, int(x.terms.minimum(x.delay(times)))) for x in found]
    shifts = Counter[str]()
    for _ in range(min(len(times), len(edges)) + 1):
        if not (late := [(w, r, least) for w, r, least in edges if least + shifts[r] < shifts[w]]):
            return {**times, **{name: times[name].plus(shift) for name, shift in shifts.items()}}
        for writer, reader, least in late:
            shifts[reader] = max(shifts[reader], shifts[writer] - least)
    return None


def _tabled(pieces: Sequence[Piece], found: Sequence[Dependence], free: Axes) -> Tabled:
    """Leave the order to the tables."""
    places = _axes_with(lambda index, _: has_lookup(index), free, found)
    if not any(places.values()) or any(piece.region for piece in pieces):
        raise Unordered(
            f"a cell of {brief(pieces[-1].array)} can depend on itself, or on cells on both sides of it; "
            "if none does, add a condition that says so"
        )
    return Tabled(places, pieces, [(x.statement, x.read) for x in found])


def _axes_with(
    holds: Callable[[Affine, Statement], bool], free: Axes, found: Sequence[Dependence]
) -> dict[str, tuple[int, ...]]:
    """The axes that have an index of some kind in a dependence, and all that share variables with those."""
    sides = [[(x.reader, x.statement.out), (x.writer, x.read)] for x in found]
    indexed = [[(name, axis, x.indices[axis]) for name, x in own for axis in free[name]] for own in sides]
    axes = {
        (name, axis)
        for x, own in zip(found, indexed, strict=True)
        for name, axis, index in own
        if holds(index, x.statement)
    }
    while True:
        variables = [set(variables_in(x for name, axis, x in own if (name, axis) in axes)) for own in indexed]
        pairs = zip(indexed, variables, strict=True)
        sharing = {
            (name, axis) for own, fixed in pairs for name, axis, x in own if fixed.intersection(variables_in([x]))
        }
        if sharing <= axes:
            return {name: tuple(axis for axis in own if (name, axis) in axes) for name, own in free.items()}
        axes |= sharing

"""The dimensions of an array's memory, which follow the order in which its cells are computed, and its bounds."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from ..analysis import Array, Band, Coordinate, Polyhedron, has_lookup, is_within
from ..rules import Affine, Lookup, both_ways, coefficient, looked_up_with, lookups_in, variables_in
from .nest import EXAMPLE

# The variable that stands for a coordinate's position while its bounds are sought.
_POSITION = 2**10


def coordinates(
    array: Array, times: Sequence[Affine], free: Sequence[int], bands: Sequence[Band]
) -> tuple[Coordinate, ...]:
    """Those of an array whose cells are computed at some `times`, and within each in the order of the `free` axes."""
    positions = [*map(_rising, times), *map(Affine.of, free)]
    along = [axes[0] for position in positions if len(axes := variables_in([position])) == 1]

    def coordinate(position: Affine, facts: Sequence[Affine] = ()) -> Coordinate:
        own = range_over_example(position, [*array.domain, *facts], array.examples, bool(facts))
        return Coordinate(position, own or both_ways(Affine.of(0)))  # an array with no cells has no bounds

    found = []
    for position in positions:
        *others, axis = variables_in([position])
        if others:  # a triangle's diagonals start at one corner, so they waste nothing
            cells = Polyhedron.of(bound for bound in array.domain if not has_lookup(bound))
            is_triangle = (
                sum(n for _, n in position.terms) == 0
                and min(cells.maximum(position), -cells.minimum(position)) < math.inf
            )
            found.append(coordinate(position)._replace(wraps_as=None if is_triangle else coordinate(Affine.of(axis))))
        elif array.sweep is not None and axis == array.sweep[0]:
            found.append(coordinate(Affine(0, (array.sweep,))))
        else:
            earlier = along[: along.index(axis)]
            straight = (position.plus(Affine.of(other), -1) for other in earlier if is_band(array, axis, other))
            own = next(_in_bands(array, axis, earlier, bands), None)
            found.append(coordinate(*own) if own else coordinate(next(straight, position)))
    return tuple(found)


def for_any_example(coordinate: Coordinate) -> Coordinate:
    """With just its bounds over sizes, so that memory can be laid out without a look at the tables."""
    position, bounds, other = coordinate
    return Coordinate(position, tuple(x for x in bounds if not has_lookup(x)), other and for_any_example(other))


def range_over_example(
    position: Affine, bounds: Sequence[Affine], example: int | None, needs_tables: bool = False
) -> tuple[Affine, ...]:
    """Bounds on an expression as variable 0, over sizes and an example's lengths. Those over sizes hold it alone."""
    ties, lengths = both_ways(position.plus(Affine.of(_POSITION), -1)), [] if example is None else [example]
    plain = [x for x in bounds if needs_tables or not has_lookup(x)]
    found = Polyhedron.of([*plain, *ties]).projected(lambda atom: isinstance(atom, str) or atom == _POSITION)
    if any(is_within(x, lengths) for x in lookups_in(bounds)):
        more = Polyhedron.of([*bounds, *ties]).projected(
            lambda x: x == _POSITION or (x != example and is_within(x, lengths))
        )
        found += filter(has_lookup, more)
    renamed: dict[int | str, int | str] = {_POSITION: 0} if example is None else {_POSITION: 0, example: EXAMPLE}
    own = (x for x in found if coefficient(x, _POSITION))
    return tuple(x.substituted(lambda atom: Affine.of(renamed.get(atom, atom))) for x in own)


def _in_bands(
    array: Array, axis: int, earlier: Sequence[int], bands: Sequence[Band]
) -> Iterator[tuple[Affine, list[Affine]]]:
    """The distance from the first cell of a band's row, if `earlier` axes tell which row, and what limits that."""
    for bound in (x for x in array.domain if coefficient(x, axis) == 1 and axis not in looked_up_with([x])):
        others = set(variables_in([bound])) - {axis, array.examples}
        firsts = ((band, x) for band in bands for x, _ in bound.terms if isinstance(x, Lookup))
        for band, lookup in firsts if others and others.issubset(earlier) else ():
            first, last = band.ends(lookup.indices)
            fact = first.plus(Affine.of(band.name("widest"))).plus(last, -1).plus(-1)
            room = Affine.of(band.name("widest")).plus(bound, -1)
            if lookup.table == band.name("first") and Polyhedron.of([*array.domain, fact]).minimum(room) > -math.inf:
                yield bound, [fact]


def is_band(array: Array, axis: int, other: int) -> bool:
    """Whether the domain bounds the difference of two axes from both sides."""
    pairs = {
        (coefficient(x, axis), coefficient(x, other))
        for x in array.domain
        if len(variables_in([x])) == 2 and not has_lookup(x)
    }
    return pairs >= {(1, -1), (-1, 1)}


def _rising(time: Affine) -> Affine:
    terms = sorted((atom, times) for atom, times in time.terms if isinstance(atom, int))
    return Affine().plus(Affine(0, tuple(terms)), terms[-1][1])

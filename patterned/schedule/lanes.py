"""Which axis of an array fills the lanes, and the order of its memory that follows."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from ..analysis import Array, Coordinate, Piece, Polyhedron, Statement, both_ways, has_lookup
from ..analysis.statements import over_axes
from ..rules import Affine, coefficient, looked_up_with, variables_in

# The variable that stands for a coordinate's position while its bounds are sought.
_POSITION = 2**10


def gathers(statement: Statement, axes: Collection[int]) -> int:
    """How many factors would be fetched lane by lane, if the lanes moved along some axes of the left side."""
    indices = [statement.out.indices[axis] for axis in axes]
    moving = {atom for index in indices for atom, _ in index.terms if isinstance(atom, int)}
    others = variables_in(x for axis, x in enumerate(statement.out.indices) if axis not in axes)
    if not moving and not set(others).issuperset(looked_up_with(indices)):  # each lane has its own list of terms
        return len(statement.factors) + 1
    return sum(not moving.isdisjoint(looked_up_with(factor.indices)) for factor in statement.factors)


def lane_axis(piece: Piece, array: Array, free: Sequence[int], short: Collection[str]) -> int | None:
    """Of the axes that no loop fixes, the last among those that need the fewest gathers and are not `short`."""

    def cost(axis: int) -> tuple[int, bool]:
        return sum(gathers(x, [axis]) << 3 * len(x.summed) for x in piece.statements), array.sizes[axis] in short

    return min(reversed(free), key=cost, default=None)


def coordinates(array: Array, times: Sequence[Affine], free: Sequence[int]) -> tuple[Coordinate, ...]:
    """Those of an array whose cells are computed at some `times`, and within each in the order of the `free` axes."""
    domain = [bound for bound in array.domain if not has_lookup(bound)]
    positions = [*map(_rising, times), *map(Affine.of, free)]
    along = [axes[0] for position in positions if len(axes := variables_in([position])) == 1]
    found = []
    for position in positions:
        *others, axis = variables_in([position])
        if others:  # a triangle's diagonals start at one corner, so they waste nothing
            cells = Polyhedron.of(domain)
            is_triangle = (
                sum(n for _, n in position.terms) == 0
                and min(cells.maximum(position), -cells.minimum(position)) < math.inf
            )
            found.append(
                _coordinate(position, domain)._replace(
                    wraps_as=None if is_triangle else _coordinate(Affine.of(axis), domain)
                )
            )
        else:
            earlier = along[: along.index(axis)]
            bands = (position.plus(Affine.of(other), -1) for other in earlier if is_band(array, axis, other))
            found.append(_coordinate(next(bands, position), domain))
    return tuple(found)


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


def _coordinate(position: Affine, domain: Sequence[Affine]) -> Coordinate:
    points = Polyhedron.of([*domain, *both_ways(position.plus(Affine.of(_POSITION), -1))])
    bounds = points.projected(lambda atom: isinstance(atom, str) or atom == _POSITION)
    own = [over_axes(bound, [_POSITION]) for bound in bounds if coefficient(bound, _POSITION)]
    return Coordinate(position, own or both_ways(Affine.of(0)))  # an array with no cells has no bounds

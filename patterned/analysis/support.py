"""The bounds that each nonterminal's non-zero cells obey, such as i ≤ j or a band."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations, permutations

from .. import thresholds
from ..rules import Affine, variables_in
from .polyhedra import Polyhedron, has_lookup
from .statements import Statement, at

#: For each direction, an expression over an array's axes, its least value on any non-zero cell.
_Least = dict[Affine, float]
#: Expressions over an array's axes that are at least 0 on all its non-zero cells. None if it has no such cell.
Supports = Mapping[str, Sequence[Affine] | None]

# A least value that has fallen this often is taken to fall for ever. The rounds that follow win back a true limit.
_FALLS_BEFORE_WIDENING, _NARROWING_ROUNDS = 3, 2


def find_supports(statements: Sequence[Statement], arrays: Mapping[str, int]) -> Supports:
    """Bounds for some arrays, given by name with their numbers of axes, by abstract interpretation.

    The directions are each axis, each difference of two, and the conditions that the rules put on their left sides.
    """
    return _least_along(statements, {name: _directions(name, axes, statements) for name, axes in arrays.items()})


def with_total_sizes(statements: Sequence[Statement], supports: Supports) -> Supports:
    """The same with bounds on sums of their directions, where those say more than each direction alone.

    A cell of a parser of two sentences spans j − i words of one and v − u of the other. Either can be 0, but not
    both, and only that keeps a cell from depending on itself.
    """
    known = {name: [Affine(0, bound.terms) for bound in bounds or ()] for name, bounds in supports.items()}
    totals = {name: _totals(own) for name, own in known.items()}
    if not any(totals.values()):
        return supports
    found = _least_along(statements, {name: [Affine(), *known[name], *totals[name]] for name in supports})
    tighter = dict(supports)
    for name, bounds in supports.items():
        if bounds is not None:
            cells = Polyhedron.of(bounds)
            tighter[name] = [*bounds, *(bound for bound in found[name] or () if cells.minimum(bound) < 0)]
    return tighter


def _totals(directions: Sequence[Affine]) -> list[Affine]:
    """The sums of two or three directions that have no axis in common, and are all axes or all differences."""
    found = []
    for width in 1, 2:
        alike = [x for x in directions if len(x.terms) == len(variables_in([x])) == width]
        for parts in *combinations(alike, 2), *combinations(alike, 3):
            if len(variables_in(parts)) == width * len(parts):
                found.append(reduce(Affine.plus, parts))
    return found[: thresholds.TOTALS_TRIED]


def _least_along(statements: Sequence[Statement], directions: Mapping[str, Sequence[Affine]]) -> Supports:
    least = {name: dict.fromkeys(own, math.inf) for name, own in directions.items()}
    falls: Counter[tuple[str, Affine]] = Counter()
    while True:
        image = _image(statements, least)
        lowered = [(name, x) for name, own in image.items() for x, value in own.items() if value < least[name][x]]
        if not lowered:
            break
        falls.update(lowered)
        for name, x in lowered:
            least[name][x] = image[name][x] if falls[name, x] <= _FALLS_BEFORE_WIDENING else -math.inf
    for _ in range(_NARROWING_ROUNDS):
        least = _image(statements, least)
    return {name: _bounds(own) for name, own in least.items()}


def within_supports(statement: Statement, supports: Supports) -> Statement | None:
    """The statement on just those terms that touch only cells of the supports, or None if there are none."""
    for array, indices in statement.out, *statement.factors:
        if (bounds := supports.get(array, ())) is None:
            return None
        statement = statement.bounded(at(bound, indices) for bound in bounds)
    return None if Polyhedron.of(statement.bounds).is_empty else statement


def _image(statements: Sequence[Statement], least: Mapping[str, _Least]) -> dict[str, _Least]:
    """The least values after one application of the rules."""
    supports = {name: _bounds(own) for name, own in least.items()}
    image = {name: dict.fromkeys(own, math.inf) for name, own in least.items()}
    for statement in statements:
        reads = [(supports.get(array, ()), indices) for array, indices in statement.factors]
        if all(bounds is not None for bounds, _ in reads):
            terms = Polyhedron.of(
                [*statement.bounds, *(at(x, indices) for bounds, indices in reads for x in bounds or ())]
            )
            own = image[statement.out.array]
            for direction, value in own.items():
                if value > -math.inf:
                    own[direction] = min(value, terms.minimum(at(direction, statement.out.indices)))
    return image


def _bounds(least: _Least) -> list[Affine] | None:
    if least[Affine()] == math.inf:
        return None
    return [x.plus(-int(value)) for x, value in least.items() if math.isfinite(value) and x.terms]


def _directions(array: str, axes: int, statements: Sequence[Statement]) -> list[Affine]:
    found = [Affine(), *map(Affine.of, range(axes))]  # the first tells only whether there is any cell
    found += [Affine(0, ((a, 1), (b, -1))) for a, b in permutations(range(axes), 2)]
    for statement in statements:
        if statement.out.array == array:
            axis_of = {x.terms[0][0]: axis for axis, x in enumerate(statement.out.indices) if _is_shift(x)}
            for bound in statement.bounds:
                variables = variables_in([bound])
                if len(variables) > 1 and axis_of.keys() >= set(variables) and not has_lookup(bound):
                    terms = [(axis_of[atom] if isinstance(atom, int) else atom, times) for atom, times in bound.terms]
                    found.append(Affine(0, tuple(terms)))
    return list({frozenset(direction.terms): direction for direction in found}.values())


def _is_shift(index: Affine) -> bool:
    return len(index.terms) == 1 and isinstance(index.terms[0][0], int) and index.terms[0][1] == 1

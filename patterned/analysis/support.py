"""The bounds that each nonterminal's non-zero cells obey, such as i ≤ j or a band."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations, permutations

from .. import thresholds
from ..rules import Affine, both_ways, looked_up_with, variables_in
from .polyhedra import Polyhedron
from .statements import Statement, at, canonical

#: For each direction, an expression over an array's axes, its least value on any non-zero cell.
_Least = dict[Affine, float]
#: Expressions over an array's axes that are at least 0 on all its non-zero cells. None if it has no such cell.
Supports = Mapping[str, Sequence[Affine] | None]

# A least value that has fallen this often is taken to fall for ever. The rounds that follow win back a true limit.
_FALLS_BEFORE_WIDENING, _NARROWING_ROUNDS = 3, 2


def find_supports(statements: Sequence[Statement], arrays: Mapping[str, int]) -> Supports:
    """Bounds for some arrays, given by name with their numbers of axes, by abstract interpretation.

    The directions are each axis, each difference of two, the slants, and the conditions on the rules' left sides.
    """
    slants = slants_of(statements)
    return least_along(statements, {x: _directions(x, axes, statements, slants) for x, axes in arrays.items()})


def slants_of(statements: Sequence[Statement]) -> list[Affine]:
    """The directions that some step along two axes leaves unchanged, as 2t − s is from (t − 1, s − 2) to (t, s)."""
    found: list[Affine] = []
    for ours, theirs in ((x.out.indices, read.indices) for x in statements for read in x.reads):
        steps = [(axis, a.plus(b, -1)) for axis, (a, b) in enumerate(zip(ours, theirs, strict=False))]
        if len(moves := [(axis, x.offset) for axis, x in steps if x.offset and not x.terms]) == 2:
            ((a, along_a), (b, along_b)), unit = moves, math.gcd(moves[0][1], moves[1][1])
            found += both_ways(Affine(0, ((a, along_b // unit), (b, -along_a // unit))))
    return list(dict.fromkeys(found))[: thresholds.SLANTS_TRIED]


def with_total_sizes(statements: Sequence[Statement], supports: Supports) -> Supports:
    """The same with bounds on sums of their directions, where those say more than each direction alone.

    A cell of a parser of two sentences spans j − i words of one and v − u of the other. Either can be 0, but not
    both, and only that keeps a cell from depending on itself.
    """
    known = {name: [Affine(0, bound.terms) for bound in bounds or ()] for name, bounds in supports.items()}
    totals = {name: _totals(own) for name, own in known.items()}
    if not any(totals.values()):
        return supports
    found = least_along(statements, {name: [Affine(), *known[name], *totals[name]] for name in supports})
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


def least_along(statements: Sequence[Statement], directions: Mapping[str, Sequence[Affine]]) -> Supports:
    """The least fixed point, as bounds in some directions. The first of each array must be zero."""
    least = {name: dict.fromkeys(own, math.inf) for name, own in directions.items()}
    falls: Counter[tuple[str, Affine]] = Counter()
    readers: dict[str, list[int]] = {}
    for number, statement in enumerate(statements):
        for read in statement.needs:
            readers.setdefault(read.array, []).append(number)
    waiting = list(range(len(statements)))
    while waiting:
        image = _image([statements[number] for number in waiting], least)
        lowered = [(name, x) for name, own in image.items() for x, value in own.items() if value < least[name][x]]
        waiting = sorted({number for name in dict(lowered) for number in readers.get(name, ())})
        falls.update(lowered)
        for name, x in lowered:
            least[name][x] = image[name][x] if falls[name, x] <= _FALLS_BEFORE_WIDENING else -math.inf
    for _ in range(_NARROWING_ROUNDS * (max(falls.values(), default=0) > _FALLS_BEFORE_WIDENING)):
        least |= _image(statements, least)
    return {name: _bounds(own) for name, own in least.items()}


def within_supports(statement: Statement, supports: Supports) -> Statement | None:
    """The statement on just those terms that touch only cells of the supports, or None if there are none."""
    for array, indices in statement.out, *statement.needs:
        if (bounds := supports.get(array, ())) is None:
            return None
        statement = statement.bounded(at(bound, indices) for bound in bounds)
    return None if Polyhedron.of(statement.bounds).is_empty else statement


def _image(statements: Sequence[Statement], least: Mapping[str, _Least]) -> dict[str, _Least]:
    """The least values on the left sides of some statements, after one application of them."""
    read = {x.array for statement in statements for x in statement.needs}.intersection(least)
    supports = {name: _bounds(least[name]) for name in read}
    image = {x.out.array: dict.fromkeys(least[x.out.array], math.inf) for x in statements}
    for statement in statements:
        reads = [(supports.get(array, ()), indices) for array, indices in statement.needs]
        if all(bounds is not None for bounds, _ in reads):
            terms = Polyhedron.of(
                [*statement.bounds, *(at(x, indices) for bounds, indices in reads for x in bounds or ())]
            )
            own = image[statement.out.array]
            for direction, value in own.items():
                if value > -math.inf:
                    own[direction] = min(value, terms.margin(at(direction, statement.out.indices)))
    return image


def _bounds(least: _Least) -> list[Affine] | None:
    if least[Affine()] == math.inf:
        return None
    return [x.plus(-int(value)) for x, value in least.items() if math.isfinite(value) and x.terms]


def _directions(array: str, axes: int, statements: Sequence[Statement], slants: Sequence[Affine]) -> list[Affine]:
    found = [Affine(), *map(Affine.of, range(axes))]  # the first tells only whether there is any cell
    found += [Affine(0, ((a, 1), (b, -1))) for a, b in permutations(range(axes), 2)]
    found += [slant for slant in slants if max(variables_in([slant])) < axes]
    for statement in statements:
        if statement.out.array == array:
            axis_of = {x.terms[0][0]: axis for axis, x in enumerate(statement.out.indices) if _is_shift(x)}
            # A look-up at the first axis alone is likely an example's length. Any other is left to `with_bands`.
            first = [atom for index in statement.out.indices[:1] for atom, _ in index.terms if not index.offset]
            for bound in statement.bounds:
                variables, hidden = variables_in([bound]), list(looked_up_with([bound]))
                if len(variables) > 1 and axis_of.keys() >= set(variables) and hidden in ([], first):
                    own = bound.substituted(lambda x: Affine.of(axis_of.get(x, x)))  # noqa: B023 (it is used at once)
                    found.append(Affine(0, own.terms))
    return list(dict.fromkeys(map(canonical, found)))


def _is_shift(index: Affine) -> bool:
    return len(index.terms) == 1 and isinstance(index.terms[0][0], int) and index.terms[0][1] == 1

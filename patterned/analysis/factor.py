"""Keeping partial products where that lowers the order of a rule's cost, or makes a matrix product of it.

The code serves all lengths, so this is variable elimination by the number of variables, not by their sizes.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ..rules import SUM, Affine, Braces, lookups_in, variables_in
from .polyhedra import Polyhedron, has_lookup
from .program import Array
from .statements import Access, Factor, Statement, canonical, is_within, over_axes

#: What the name of each partial product begins with.
PARTIAL_MARK = "<"


class _Elimination(NamedTuple):
    """The factors, by number, that have some summed variables, and the other variables that the sum depends on."""

    factors: list[int]
    summed: list[int]
    kept: list[int]


def factor(statement: Statement, names: Iterator[str], for_matrices: bool) -> list[Statement]:
    """Statements with the same sum, the last of which has the original's left side.

    Each other one fills a partial product named from `names`, on all the cells that its one reader reads.
    """
    if statement.aggregator != SUM:
        return [statement]
    found: list[Statement] = []
    while True:
        # Among sums of one order, that over a position comes first. It leaves a block that is read only once.
        choices = [_elimination(statement, variable) for variable in statement.summed]
        choices.sort(key=lambda x: (len(x.summed) + len(x.kept), all(_is_block(statement, v) for v in x.summed)))
        worthwhile = (x for x in choices if _lowers_order(statement, x) or (for_matrices and _is_matrix(statement, x)))
        if (chosen := next(worthwhile, None)) is None:
            return [*found, statement]
        is_whole = (len(chosen.factors), len(chosen.summed)) == (len(statement.factors), len(statement.summed))
        if is_whole and statement.out.array.startswith(PARTIAL_MARK):  # it has an array to itself already
            blocks = (tuple(v for v in x.variables if _is_block(statement, v)) for x in statement.factors)
            return [*found, statement._replace(blocks=tuple(blocks))]
        partial, statement = split_off(statement, chosen.factors, chosen.kept, next(names), chosen.summed)
        found += factor(partial, names, for_matrices)


def partial_array(statement: Statement) -> Array:
    """That of a statement whose left side has its variables alone. It has the cells on which there can be a term."""
    kept = statement.out.variables
    plain = [bound for bound in statement.bounds if not has_lookup(bound)]  # memory must not rest on a look-up
    shadows = (Polyhedron.of(own).projected(lambda atom: is_within(atom, kept)) for own in (plain, statement.bounds))
    domain = dict.fromkeys(canonical(bound) for own in shadows for bound in own)
    return Array("chart", tuple(statement.sizes[x] for x in kept), tuple(over_axes(bound, kept) for bound in domain))


def _elimination(statement: Statement, variable: int) -> _Elimination:
    factors = [number for number, access in enumerate(statement.factors) if variable in access.variables]
    scopes = [variables_in([constraint]) for constraint in statement.constraints]
    reach = {variable}.union(*(statement.factors[n].variables for n in factors), *(x for x in scopes if variable in x))
    outside = set(statement.out.variables).union(
        *(access.variables for number, access in enumerate(statement.factors) if number not in factors),
        *(scope for scope in scopes if not reach.issuperset(scope)),
    )
    in_order = [x for x in dict.fromkeys([*statement.out.variables, *statement.free]) if x in reach]
    return _Elimination(factors, [x for x in in_order if x not in outside], [x for x in in_order if x in outside])


def _lowers_order(statement: Statement, choice: _Elimination) -> bool:
    return len(choice.summed) + len(choice.kept) < len(statement.free)


def _is_matrix(statement: Statement, choice: _Elimination) -> bool:
    """Whether the sum is of two factors, one of which is a block that the other lacks an axis of."""
    if len(choice.factors) != 2 or any(isinstance(statement.factors[x], Braces) for x in choice.factors):
        return False
    left, right = (statement.factors[number].variables for number in choice.factors)
    columns = [x for x in choice.kept if (x in left) != (x in right)]
    return all(x in left and x in right for x in choice.summed) and any(_is_block(statement, x) for x in columns)


def _is_block(statement: Statement, variable: int) -> bool:
    """Whether a variable runs over a range that no other affects, and stands only alone."""
    alone = all(variables_in([x]) == (variable,) for x in statement.constraints if variable in variables_in([x]))
    indices = [index for access in (statement.out, *statement.factors) for index in access.indices]
    return alone and all(x == Affine.of(variable) for x in indices if variable in variables_in([x]))


def split_off(
    statement: Statement, factors: Collection[int], kept: Sequence[int], name: str, summed: Sequence[int] | None = None
) -> tuple[Statement, Statement]:
    """The partial product of some factors over `kept` variables, and what is left. By default it sums all others."""
    choice = _Elimination(
        list(factors), [x for x in statement.free if x not in kept] if summed is None else list(summed), list(kept)
    )

    def restricted(free: list[int], out: Access, factors: tuple[Factor, ...]) -> Statement:
        return statement.within(free)._replace(out=out, factors=factors)

    cell = Access(name, tuple(map(Affine.of, choice.kept)))
    inside = tuple(statement.factors[number] for number in choice.factors)
    others = tuple(access for number, access in enumerate(statement.factors) if number not in choice.factors)
    partial = _without_idle_lookups(restricted(choice.kept + choice.summed, cell, inside))
    rest = restricted([x for x in statement.free if x not in choice.summed], statement.out, (*others, cell))
    shadow = Polyhedron.of(partial.bounds).projected(lambda atom: is_within(atom, choice.kept))
    return partial.bounded(shadow), rest.bounded(shadow)


def _without_idle_lookups(partial: Statement) -> Statement:
    """Without the bounds on other factors' look-ups, which the reader checks, and which would rule out matrices.

    One that holds a variable, as a band does, stays.
    """
    if any(access.array.startswith(PARTIAL_MARK) for access in partial.reads):  # it is set only within such bounds
        return partial
    own = set(lookups_in(index for access in partial.factors for index in access.indices))
    summed = set(partial.summed)

    def is_needed(bound: Affine) -> bool:
        return bound.has_variable or own.issuperset(lookups_in([bound])) or not summed.isdisjoint(variables_in([bound]))

    return partial._replace(bounds=tuple(filter(is_needed, partial.bounds)))

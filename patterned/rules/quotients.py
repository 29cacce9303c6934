"""What can be said of an index with quotients without dividing, and how large its arithmetic gets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from ..limits import MAX_COEFFICIENT, MAX_INDEX_DIGITS, MAX_TABLE_ENTRY
from .indices import Affine, Atom, Lookup, Quotient, as_affine


def definition(quotient: Quotient) -> tuple[Affine, Affine]:
    """Two expressions that are at least 0 for its value, and for no other."""
    return quotient.remainder, Affine(quotient.divisor - 1).plus(quotient.remainder, -1)


def undivided(bound: Affine) -> Affine:
    """An expression that is at least 0 wherever a bound is. If one quotient stands there once, nowhere else.

    >>> undivided(Affine(4, ((Quotient.of(Affine.of(0), 3), -1),)))  # i//3 <= 4 is i <= 14
    Affine(offset=14, terms=((0, -1),))
    """
    for atom, times in bound.terms:
        if isinstance(atom, Quotient):
            nearest = atom.dividend.plus(1 - atom.divisor if times < 0 else 0)
            return undivided(Affine().plus(bound.without(atom), atom.divisor).plus(nearest, times))
    return bound


def implied_bounds(bounds: Iterable[Affine]) -> Iterator[Affine]:
    """Those without quotients that follow from some with them. Unlike those, they can end a loop."""
    for bound in bounds:
        if (plain := undivided(bound)) is not bound and plain.terms and is_bearable(plain):
            yield plain


def with_variable_for(lookup: Lookup, variable: int, expression: Affine) -> Affine:
    total = Affine(expression.offset)
    for atom, times in expression.terms:
        if isinstance(atom, Lookup):
            inside = tuple(with_variable_for(lookup, variable, as_affine(index)) for index in atom.indices)
            atom = variable if atom == lookup else atom._replace(indices=inside)
        total = total.plus(Affine.of(atom), times)
    return total


def reach(expression: Affine, magnitude: Callable[[Atom], int]) -> int:
    """The most that an expression, or a part of it, can be in size, given that of each atom but the quotients."""
    total = abs(expression.offset)
    for atom, times in expression.terms:
        own = reach(atom.dividend, magnitude) // atom.divisor + 1 if isinstance(atom, Quotient) else magnitude(atom)
        total += abs(times) * own
    return total


def is_bearable(expression: Affine) -> bool:
    """Whether the difference of two such fits int64, while no size and no entry is beyond `MAX_TABLE_ENTRY`."""
    fixed = reach(expression, lambda _: 0)
    moving = reach(expression, lambda _: MAX_TABLE_ENTRY) - fixed
    return fixed < 10**MAX_INDEX_DIGITS and moving <= MAX_COEFFICIENT * MAX_TABLE_ENTRY

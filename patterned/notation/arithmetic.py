"""A written index as an `Affine`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ..limits import MAX_COEFFICIENT, MAX_INDEX_DIGITS
from ..rules import Affine, Lookup, Quotient, is_bearable
from .tree import Atom, Mention, Name, Operation, Sum


class Arithmetic(NamedTuple):
    #: The number of each variable. Any other name is a size.
    variables: Mapping[str, int]
    #: The sizes that may multiply or divide. One that is None is yet to be given, so the result is only an outline.
    scales: Mapping[str, int | None]
    look_up: Callable[[Mention, Arithmetic], Lookup]
    #: For each `abs`, the sign of what is inside it.
    signs: Mapping[Operation, int]

    def value(self, index: Sum) -> Affine:
        total = Affine(index.offset)
        for atom, times in index.terms:
            total = total.plus(self._atom(atom), times)
        if not is_bearable(total):
            raise index.place.error(
                f"an index can have multipliers up to {MAX_COEFFICIENT:,} in all, "
                f"and add up to {MAX_INDEX_DIGITS} digits"
            )
        return total

    def _atom(self, atom: Atom) -> Affine:
        if isinstance(atom, Name):
            return Affine.of(self.variables.get(atom.name, atom.name))
        if isinstance(atom, Mention):
            return Affine.of(self.look_up(atom, self))
        operands = list(map(self.value, atom.indices))
        if atom.operator == "abs":
            return Affine().plus(operands[0], self.signs[atom])
        return self._product(atom, *operands) if atom.operator == "*" else self._divided(atom, *operands)

    def _product(self, written: Operation, left: Affine, right: Affine) -> Affine:
        for factor, other in (left, right), (right, left):
            if (times := self._number(factor)) is not None:
                return Affine().plus(other, times)
        raise written.place.error(
            "an index can be multiplied only by a whole number, or an int that is given by name; "
            "look any other product up in a table"
        )

    def _divided(self, written: Operation, dividend: Affine, by: Affine) -> Affine:
        place = written.indices[1].place
        if (divisor := self._number(by)) is None:
            raise place.error(
                "an index can be divided only by a whole number, or an int that is given by name; "
                "look anything else up in a table, as in next[i] for (i+1) % n"
            )
        if not 0 < divisor <= MAX_COEFFICIENT:
            raise place.error(f"a divisor must be from 1 to {MAX_COEFFICIENT:,}, not {divisor}")
        quotient = Affine.of(Quotient.of(dividend, divisor)) if dividend.terms else Affine(dividend.offset // divisor)
        return quotient if written.operator == "//" else dividend.plus(quotient, -divisor)

    def _number(self, expression: Affine) -> int | None:
        total = expression.offset
        values = [(self.scales[x], n) for x, n in expression.terms if isinstance(x, str) and x in self.scales]
        if len(values) < len(expression.terms):
            return None
        for value, times in values:
            if value is None:
                return 1
            total += times * value
        return total

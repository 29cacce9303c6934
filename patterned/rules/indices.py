"""Index expressions, and conditions on them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias


class Lookup(NamedTuple):
    """An entry of an integer table. A term in which one of the `indices` leaves its axis is zero."""

    table: str
    indices: tuple[Index, ...]


class Quotient(Lookup):
    """An index divided by a whole number and rounded down. It counts as a look-up in a table that has no ends."""

    __slots__ = ()

    @staticmethod
    def of(dividend: Affine, divisor: int) -> Quotient:
        return Quotient(f"//{divisor}", (dividend,))

    @property
    def dividend(self) -> Affine:
        return as_affine(self.indices[0])

    @property
    def divisor(self) -> int:
        return int(self.table[2:])

    @property
    def remainder(self) -> Affine:
        return self.dividend.plus(Affine.of(self), -self.divisor)


#: A variable of the rule by its number, a size by its name, or a look-up.
Atom: TypeAlias = "int | str | Lookup"


class Affine(NamedTuple):
    """offset + Σ coefficient · atom. A term whose index leaves its axis is zero.

    >>> show_index(Affine(1, ((0, -1), ("n", 2))), ["i"])
    '-i+2*n+1'
    """

    offset: int = 0
    terms: tuple[tuple[Atom, int], ...] = ()

    @property
    def has_variable(self) -> bool:
        """Outside its look-ups."""
        return any(isinstance(atom, int) for atom, _ in self.terms)

    @staticmethod
    def of(atom: Atom) -> Affine:
        return Affine(0, ((atom, 1),))

    def plus(self, other: Affine | int, times: int = 1) -> Affine:
        """self + times · other. Atoms that cancel go, but for look-ups, which can still leave their tables."""
        if isinstance(other, int):
            return Affine(self.offset + times * other, self.terms)
        coefficients = dict(self.terms)
        for atom, coefficient in other.terms:
            coefficients[atom] = coefficients.get(atom, 0) + times * coefficient
        terms = tuple([term for term in coefficients.items() if term[1] or isinstance(term[0], Lookup)])
        return Affine(self.offset + times * other.offset, terms)

    def without(self, atom: Atom) -> Affine:
        return Affine(self.offset, tuple(term for term in self.terms if term[0] != atom))

    def replacing(self, variable: int, value: Affine) -> Affine:
        return self.substituted(lambda atom: value if atom == variable else Affine.of(atom))

    def substituted(self, replace: Callable[[int | str], Index]) -> Affine:
        """The expression with each variable and size replaced, inside look-ups too."""

        def inside(index: Index) -> Index:
            return replace(index) if isinstance(index, int) else index.substituted(replace)

        total = Affine(self.offset)
        for atom, coefficient in self.terms:
            if isinstance(atom, Lookup):
                total = total.plus(Affine.of(atom._replace(indices=tuple(map(inside, atom.indices)))), coefficient)
            else:
                total = total.plus(as_affine(replace(atom)), coefficient)
        return total


#: A bare number is a variable that has the very size of its axis, and so never leaves it.
Index: TypeAlias = "int | Affine"


class Condition(NamedTuple):
    """`difference` compared with 0. It does not hold where one of its look-ups leaves its table."""

    difference: Affine
    relation: Literal[">=", "==", "!="]

    @property
    def opposite(self) -> Condition:
        if self.relation == ">=":
            return Condition(Affine(-1).plus(self.difference, -1), ">=")
        return Condition(self.difference, "!=" if self.relation == "==" else "==")

    @property
    def bounds(self) -> tuple[Affine, ...]:
        """Expressions that are at least 0 wherever it holds."""
        return {">=": (self.difference,), "==": both_ways(self.difference), "!=": ()}[self.relation]

    def show(self, names: Sequence[str]) -> str:
        """With the negative terms moved to the right, so that j − k − 1 ≥ 0 reads `j >= k+1`."""
        offset, terms = self.difference
        left = Affine(max(offset, 0), tuple(term for term in terms if term[1] >= 0))
        right = Affine(max(-offset, 0), tuple((atom, -times) for atom, times in terms if times < 0))
        return f"{show_index(left, names)} {self.relation} {show_index(right, names)}"


def as_affine(index: Index) -> Affine:
    return Affine.of(index) if isinstance(index, int) else index


def both_ways(difference: Affine) -> tuple[Affine, Affine]:
    """The bounds that make an expression 0."""
    return difference, Affine().plus(difference, -1)


def on_axis(index: Index, size: str) -> tuple[Affine, Affine]:
    """Two expressions that are at least 0 just where an index lies on an axis of some size."""
    position = as_affine(index)
    return position, Affine.of(size).plus(position, -1).plus(-1)


def within_axes(indices: Iterable[Index], sizes: Iterable[str]) -> list[Condition]:
    """Conditions that hold just where each index lies on the axis of its size."""
    return [Condition(x, ">=") for index, size in zip(indices, sizes, strict=True) for x in on_axis(index, size)]


def lookups_in(indices: Iterable[Index]) -> Iterator[Lookup]:
    """Every look-up, quotients too, each after those inside it."""
    for index in indices:
        for atom, _ in () if isinstance(index, int) else index.terms:
            if isinstance(atom, Lookup):
                yield from lookups_in(atom.indices)
                yield atom


def entries_in(indices: Iterable[Index]) -> Iterator[Lookup]:
    """The look-ups that read a table."""
    return (lookup for lookup in lookups_in(indices) if not isinstance(lookup, Quotient))


def quotients_in(indices: Iterable[Index]) -> Iterator[Quotient]:
    return (lookup for lookup in lookups_in(indices) if isinstance(lookup, Quotient))


def sizes_in(indices: Sequence[Index]) -> set[str]:
    inner = (index for lookup in lookups_in(indices) for index in lookup.indices)
    return {atom for index in (*indices, *inner) for atom, _ in as_affine(index).terms if isinstance(atom, str)}


def variables_in(indices: Iterable[Index]) -> tuple[int, ...]:
    """The distinct variables, inside look-ups too, in order of appearance."""
    found: list[int] = []
    for index in indices:
        for atom, _ in as_affine(index).terms:
            found += variables_in(atom.indices) if isinstance(atom, Lookup) else [atom] if isinstance(atom, int) else []
    return tuple(dict.fromkeys(found))


def show_index(index: Index, names: Sequence[str]) -> str:
    """An index in the notation, given the names of the rule's variables."""
    offset, terms = as_affine(index)
    text = ""
    for atom, coefficient in terms:
        if isinstance(atom, Quotient):
            word = show_index(atom.dividend, names)
            word = (word if word.isidentifier() else f"({word})") + atom.table
            word = word if coefficient == 1 else f"({word})"
        elif isinstance(atom, Lookup):
            word = f"{atom.table}[{','.join(show_index(inner, names) for inner in atom.indices)}]"
        else:
            word = names[atom] if isinstance(atom, int) else atom
        text += ("-" if coefficient < 0 else "+") + (f"{abs(coefficient)}*" if abs(coefficient) != 1 else "") + word
    return (text + (f"{offset:+}" if offset or not terms else "")).removeprefix("+")


def solve_for(difference: Affine, variables: Sequence[int]) -> tuple[int, Affine] | None:
    """One of some variables, and its value where an expression is 0, if that needs no division."""
    hidden = looked_up_with([difference])
    for atom, times in difference.terms:
        if isinstance(atom, int) and atom in variables and abs(times) == 1 and atom not in hidden:
            return atom, Affine.of(atom).plus(difference, -times)
    return None


def looked_up_with(expressions: Iterable[Affine]) -> tuple[int, ...]:
    """The variables that stand inside look-ups."""
    return variables_in(map(Affine.of, lookups_in(expressions)))


def coefficient(expression: Affine, variable: int) -> int:
    return dict(expression.terms).get(variable, 0)

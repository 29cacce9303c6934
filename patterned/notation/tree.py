"""A text as it is written. Each part remembers where it stood, and no name has a meaning yet."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from ..calculation import Calculation
from ..rules import Aggregator
from .tokens import Place


class Name(NamedTuple):
    """A variable or a size."""

    name: str
    place: Place


class Mention(NamedTuple):
    """A tensor with its indices. A number is a tensor whose name is its text."""

    name: str
    indices: tuple[Sum, ...]
    place: Place

    @property
    def is_number(self) -> bool:
        return self.name[0] in "-." or self.name[0].isdecimal()


class Operation(NamedTuple):
    """`abs` of one index, or `*`, `//` or `%` of two."""

    operator: str
    indices: tuple[Sum, ...]
    place: Place


Atom: TypeAlias = "Name | Mention | Operation"


class Sum(NamedTuple):
    """An index: a whole number, plus names, look-ups and operations, each times a whole number."""

    offset: int
    terms: tuple[tuple[Atom, int], ...]
    place: Place
    #: Whether it is a number alone, which counts from the end if it is negative.
    is_literal: bool = False

    @staticmethod
    def of(atom: Atom, place: Place | None = None) -> Sum:
        return Sum(0, ((atom, 1),), place or atom.place)

    @property
    def shifted(self) -> str | None:
        """The name that stands here alone, or shifted by a number."""
        if len(self.terms) == 1 and isinstance(self.terms[0][0], Name) and self.terms[0][1] == 1:
            return self.terms[0][0].name
        return None

    @property
    def is_look_up(self) -> bool:
        """Whether a look-up stands here alone, or shifted by a number."""
        return len(self.terms) == 1 and isinstance(self.terms[0][0], Mention) and self.terms[0][1] == 1

    def scaled(self, times: int) -> Sum:
        return self._replace(offset=self.offset * times, terms=tuple((x, own * times) for x, own in self.terms))


class Comparison(NamedTuple):
    left: Sum
    operator: str
    right: Sum


class Junction(NamedTuple):
    word: Literal["and", "or"]
    clauses: tuple[Clause, ...]


#: A condition. Each `not` has gone into the comparisons under it.
Clause: TypeAlias = "Comparison | Junction"
ALWAYS = Junction("and", ())


class Group(NamedTuple):
    """A sum of products."""

    products: tuple[tuple[Part, ...], ...]
    place: Place


class Calculated(NamedTuple):
    """What stands in braces. A bare name is yet to become a tensor without axes, or else an index."""

    calculation: Calculation
    operands: tuple[Name | Mention | Sum, ...]
    place: Place


Factor: TypeAlias = "Mention | Calculated"
Part: TypeAlias = "Factor | Group"


class Line(NamedTuple):
    lhs: Mention
    aggregator: Aggregator
    body: Group
    condition: Clause


class Text(NamedTuple):
    lines: list[Line]
    #: What the `shape` lines declare.
    shapes: list[Mention]


def atoms_in(sums: Iterable[Sum]) -> Iterator[Atom]:
    """Each comes before what is inside it."""
    for index in sums:
        for atom, _ in index.terms:
            yield atom
            if not isinstance(atom, Name):
                yield from atoms_in(atom.indices)


def leaves_in(parts: Iterable[Part]) -> Iterator[Name | Mention | Sum]:
    """Every factor, however deep in parentheses, and for braces their operands."""
    for part in parts:
        if isinstance(part, Group):
            yield from leaves_in(inner for product in part.products for inner in product)
        else:
            yield from [part] if isinstance(part, Mention) else part.operands


def mentions_in(parts: Iterable[Part]) -> Iterator[Mention]:
    return (leaf for leaf in leaves_in(parts) if isinstance(leaf, Mention))


def indices_in(parts: Iterable[Part]) -> list[Sum]:
    """Those of the mentions, and those that stand in braces as numbers."""
    leaves = (leaf for leaf in leaves_in(parts) if not isinstance(leaf, Name))
    return [index for leaf in leaves for index in ([leaf] if isinstance(leaf, Sum) else leaf.indices)]


def comparisons_in(clause: Clause) -> list[Comparison]:
    return [clause] if isinstance(clause, Comparison) else [x for own in clause.clauses for x in comparisons_in(own)]


def compared(clause: Clause) -> list[Sum]:
    return [side for left, _, right in comparisons_in(clause) for side in (left, right)]


def counted_indices(indices: Sequence[Sum]) -> str:
    return "1 index" if len(indices) == 1 else f"{len(indices)} indices"

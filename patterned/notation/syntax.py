"""Reading the notation into lines that remember where each part stood. No name has a meaning yet."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from ..errors import FormatError
from ..limits import MAX_BRACKETS, MAX_COEFFICIENT
from .tokens import Place, Tokens

_COMPARISONS = "<", "<=", ">", ">=", "==", "!="
_MOST_DIGITS = 18
#: What someone who wrote a word in the wrong place probably wants.
_MENDS = {
    "=": "a rule adds with '+=', and a condition compares with '=='",
    "*=": "a rule can only add to its left side",
    "-=": "a rule can only add to its left side",
    "-": "a semiring has no subtraction; work the difference out beforehand, and give it as a tensor",
    "/": "a semiring has no division; give a tensor of reciprocals instead",
    "%": "an index has only sums and multiples; look anything else up in a table, as in rest[i]",
    "^": "an index has only sums and multiples; look anything else up in a table, as in flipped[s,j]",
    "(": "indices go in square brackets, and factors are joined by '*'",
    ":": "there are no slices; an index that is not on the left is summed over",
    "or": "write a line for each case, with conditions that exclude each other",
    "not": "compare instead, as in 'if mask[i] == 0'",
    "&": "join conditions with 'and'",
    "for": "each variable runs over its axes by itself; restrict it with 'if'",
    "where": "a condition starts with 'if'",
    "else": "write a second line with the opposite condition",
}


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


class Sum(NamedTuple):
    """An index: a whole number, plus names and look-ups, each times a whole number."""

    offset: int
    terms: tuple[tuple[Name | Mention, int], ...]
    place: Place
    #: Whether it is a number alone, which counts from the end if it is negative.
    is_literal: bool = False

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


class Comparison(NamedTuple):
    left: Sum
    operator: str
    right: Sum


class Group(NamedTuple):
    """A sum of products."""

    products: tuple[tuple[Part, ...], ...]
    place: Place


Part: TypeAlias = "Mention | Group"


class Line(NamedTuple):
    lhs: Mention
    body: Group
    conditions: tuple[Comparison, ...]


class Text(NamedTuple):
    lines: list[Line]
    #: What the `shape` lines declare.
    shapes: list[Mention]


def read(text: str) -> Text:
    tokens, parsed = Tokens(text), Text([], [])
    while tokens.peek().kind != "stop":
        if tokens.peek().word == "shape" and tokens.peek(1).kind == "name":
            tokens.accept("name")
            parsed.shapes.append(_mention(tokens))
            while tokens.accept(","):
                parsed.shapes.append(_mention(tokens))
            _expect(tokens, "end", "',' or the end of the line")
        else:
            parsed.lines.append(_line(tokens))
    if not parsed.lines:
        raise parsed.shapes[0].place.error("the grammar has no rules; add one, such as X[i] += move[i,j] * X[j]")
    return parsed


def atoms_in(sums: Iterable[Sum]) -> Iterator[Name | Mention]:
    """Every name and look-up, each look-up before what is inside it."""
    for index in sums:
        for atom, _ in index.terms:
            yield atom
            if isinstance(atom, Mention):
                yield from atoms_in(atom.indices)


def mentions_in(parts: Iterable[Part]) -> Iterator[Mention]:
    """Every factor, however deep in parentheses."""
    for part in parts:
        if isinstance(part, Mention):
            yield part
        else:
            yield from mentions_in(inner for product in part.products for inner in product)


def counted_indices(indices: Sequence[Sum]) -> str:
    return "1 index" if len(indices) == 1 else f"{len(indices)} indices"


def compared(conditions: Iterable[Comparison]) -> list[Sum]:
    return [side for left, _, right in conditions for side in (left, right)]


def _line(tokens: Tokens) -> Line:
    lhs = _mention(tokens)
    _expect(tokens, "+=", "'+='")
    body, conditions = _group(tokens), list[Comparison]()
    if not tokens.accept_word("if"):
        _expect(tokens, "end", "'*', '+', 'if' or the end of the line")
        return Line(lhs, body, ())
    conditions += _chain(tokens)
    while tokens.accept_word("and"):
        tokens.continue_line()
        conditions += _chain(tokens)
    _expect(tokens, "end", "a comparison, 'and' or the end of the line")
    return Line(lhs, body, tuple(conditions))


def _group(tokens: Tokens) -> Group:
    place, products = tokens.peek().place, [[_part(tokens)]]
    while sign := tokens.accept("+", "*"):
        if sign.kind == "+":
            products.append([])
        products[-1].append(_part(tokens))
    return Group(tuple(map(tuple, products)), place)


def _part(tokens: Tokens) -> Part:
    place = tokens.peek().place
    if _opens(tokens, "("):
        group = _group(tokens)
        _expect(tokens, ")", "'*', '+' or ')'")
        return group._replace(place=place)
    minus = tokens.peek(1).kind == "number" and tokens.accept("-")
    if number := tokens.accept("number"):
        return Mention("-" * bool(minus) + number.word, (), place)
    return _mention(tokens)


def _mention(tokens: Tokens) -> Mention:
    place = tokens.peek().place
    name, indices = _expect(tokens, "name", "the name of a tensor"), []
    if _opens(tokens, "[") and not tokens.accept("]"):
        indices.append(_sum(tokens))
        while tokens.accept(","):
            indices.append(_sum(tokens))
        _expect(tokens, "]", "',' or ']'")
    return Mention(name, tuple(indices), place)


def _chain(tokens: Tokens) -> list[Comparison]:
    """`a < b <= c` as two comparisons, or a look-up alone as a comparison with 0."""
    if tokens.peek().word == "not" and tokens.peek(1).kind == "name":
        raise _unexpected(tokens, "an index")
    left, comparisons = _sum(tokens), []
    while operator := tokens.accept(*_COMPARISONS):
        comparisons.append(Comparison(left, operator.kind, left := _sum(tokens)))
    if comparisons:
        return comparisons
    if left.offset or len(left.terms) != 1 or not isinstance(left.terms[0][0], Mention):
        raise _unexpected(tokens, "a comparison such as '<' or '=='")
    return [Comparison(left, "!=", Sum(0, (), left.place))]


def _sum(tokens: Tokens) -> Sum:
    place, sign = tokens.peek().place, tokens.accept("+", "-")
    is_literal = tokens.peek().kind == "number"
    offset, terms = 0, list[tuple[Name | Mention, int]]()
    while True:
        term = _scaled(_term(tokens), -1 if sign and sign.kind == "-" else 1)
        offset, terms = offset + term.offset, [*terms, *term.terms]
        is_literal &= term.is_literal
        if not (sign := tokens.accept("+", "-")):
            return _scaled(Sum(offset, tuple(terms), place, is_literal), 1)
        is_literal = False


def _term(tokens: Tokens) -> Sum:
    term = _index_atom(tokens)
    while times := tokens.accept("*"):
        other = _index_atom(tokens)
        if term.terms and other.terms:
            raise times.place.error("an index can be multiplied only by a whole number; look the product up in a table")
        term = (_scaled(other, term.offset) if other.terms else _scaled(term, other.offset))._replace(is_literal=False)
    return term


def _index_atom(tokens: Tokens) -> Sum:
    kind, word, place = tokens.peek()
    if _opens(tokens, "("):
        inner = _sum(tokens)
        _expect(tokens, ")", "'+', '-' or ')'")
        return inner._replace(is_literal=False)
    if kind == "name" and tokens.peek(1).kind == "[":
        return Sum(0, ((_mention(tokens), 1),), place)
    if tokens.accept("name"):
        return Sum(0, ((Name(word, place), 1),), place)
    _expect(tokens, "number", "an index such as i, i+1, word[i], 0 or -1")
    if not word.isdecimal() or len(word) > _MOST_DIGITS:
        raise place.error(f"an index must be a whole number of at most {_MOST_DIGITS} digits, not {word[:30]}")
    return Sum(int(word), (), place, is_literal=True)


def _scaled(index: Sum, times: int) -> Sum:
    """A multiple of an index, which must stay within what int64 arithmetic can bear."""
    offset, terms = index.offset * times, tuple((atom, coefficient * times) for atom, coefficient in index.terms)
    if abs(offset) >= 10**_MOST_DIGITS or sum(abs(coefficient) for _, coefficient in terms) > MAX_COEFFICIENT:
        raise index.place.error(
            f"an index can have multipliers up to {MAX_COEFFICIENT:,} in all, and add up to {_MOST_DIGITS} digits"
        )
    return index._replace(offset=offset, terms=terms)


def _opens(tokens: Tokens, bracket: str) -> bool:
    opening = tokens.accept(bracket)
    if opening and tokens.depth > MAX_BRACKETS:
        raise opening.place.error(f"brackets nest more than {MAX_BRACKETS} deep; give the inner part a rule of its own")
    return opening is not None


def _expect(tokens: Tokens, kind: str, description: str) -> str:
    if (token := tokens.accept(kind)) is None:
        raise _unexpected(tokens, description)
    return token.word


def _unexpected(tokens: Tokens, description: str) -> FormatError:
    return tokens.unexpected(description, _MENDS.get(tokens.peek().word, ""))

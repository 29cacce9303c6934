"""Reading the short notation, `X[i] += move[i,j] * X[j]`, into rules that remember where they stood."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..errors import FormatError

_TOKEN = re.compile(r"\s*(?:(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|(?P<name>[^\W\d]\w*'*)|(?P<sign>\+=|\S))")


class Place(NamedTuple):
    line: int
    column: int
    text: str

    def error(self, message: str) -> FormatError:
        margin = re.sub(r"\S", " ", self.text[: self.column])
        return FormatError(f"line {self.line}, column {self.column + 1}: {message}\n{self.text}\n{margin}^")


class Index(NamedTuple):
    """A variable plus an offset, or without a variable a fixed position."""

    variable: str | None
    offset: int
    place: Place


class Reference(NamedTuple):
    """A tensor with its indices. A number is a tensor whose name is its text."""

    name: str
    indices: tuple[Index, ...]
    place: Place

    @property
    def is_number(self) -> bool:
        return self.name[0] in "0123456789."


class WrittenRule(NamedTuple):
    lhs: Reference
    factors: list[Reference]


def parse_rules(text: str) -> list[WrittenRule]:
    """One rule for each product on each line. A # starts a comment."""
    rules = []
    for number, line in enumerate(text.lstrip("\ufeff").splitlines(), 1):
        if line.partition("#")[0].strip():
            rules += _Line(number, line).rules()
    if not rules:
        raise FormatError("the grammar has no rules; write one per line, such as X[i] += move[i,j] * X[j]")
    return rules


class _Line:
    def __init__(self, number: int, text: str) -> None:
        code = text.partition("#")[0].rstrip()
        found = [(m.lastgroup, m[m.lastindex or 0], m.start(m.lastindex or 0)) for m in _TOKEN.finditer(code)]
        self._tokens = [(kind, word, Place(number, at, text)) for kind, word, at in [*found, ("end", "", len(code))]]
        self._tokens.reverse()

    def rules(self) -> list[WrittenRule]:
        lhs = self._reference("name")
        self._expect("+=", "'+='")
        rules = [WrittenRule(lhs, self._product())]
        while self._accept("+"):
            rules.append(WrittenRule(lhs, self._product()))
        self._expect("end", "'*', '+' or the end of the line")
        return rules

    def _product(self) -> list[Reference]:
        factors = [self._reference("name", "number")]
        while self._accept("*"):
            factors.append(self._reference("name", "number"))
        return factors

    def _reference(self, *kinds: str) -> Reference:
        kind, _, place = self._tokens[-1]
        name, indices = self._expect(kind if kind in kinds else "name", "the name of a tensor"), []
        if kind == "name" and self._accept("[") and not self._accept("]"):
            indices.append(self._index())
            while self._accept(","):
                indices.append(self._index())
            self._expect("]", "',' or ']'")
        return Reference(name, tuple(indices), place)

    def _index(self) -> Index:
        place, variable = self._tokens[-1][2], self._accept("name")
        sign = self._accept("-") or self._accept("+")
        if variable and not sign:
            return Index(variable, 0, place)
        digits_place, digits = self._tokens[-1][2], self._expect("number", "an index such as i, i+1, 0 or -1")
        if not digits.isdecimal() or len(digits) > 18:
            raise digits_place.error(f"an index must be a whole number of at most 18 digits, not {digits[:30]}")
        return Index(variable, int((sign or "") + digits), place)

    def _accept(self, wanted: str) -> str | None:
        kind, word, _ = self._tokens[-1]
        return self._tokens.pop()[1] if wanted == (word if kind == "sign" else kind) else None

    def _expect(self, wanted: str | None, description: str) -> str:
        _, found, place = self._tokens[-1]
        if (word := self._accept(wanted or "")) is None:
            raise place.error(f"expected {description}, but found {repr(found) if found else 'the end of the line'}")
        return word

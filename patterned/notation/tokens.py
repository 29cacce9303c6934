"""The words of a text, each with its place."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..errors import FormatError
from ..limits import MAX_BRACKETS

_TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|(?P<name>[^\W\d]\w*'*)"
    r"|(?P<sign>[-+*<>=!]=|//|\*\*|\S))"
)
_OPENING = {"]": "[", ")": "(", "}": "{"}


class Place(NamedTuple):
    line: int
    column: int
    text: str

    def describe(self, message: str) -> str:
        margin = re.sub(r"\S", " ", self.text[: self.column])
        return f"line {self.line}, column {self.column + 1}: {message}\n{self.text}\n{margin}^"

    def error(self, message: str) -> FormatError:
        return FormatError(self.describe(message))


class Token(NamedTuple):
    #: "name", "number", "end" (of a line), "stop" (of the text), or a sign itself.
    kind: str
    word: str
    place: Place


class Tokens:
    """A text to take tokens from. Inside brackets, the end of a line is only white space."""

    def __init__(self, text: str) -> None:
        self._tokens: list[Token] = []
        for number, line in enumerate(text.lstrip("\ufeff").splitlines(), 1):
            if code := line.partition("#")[0].rstrip():
                for match in _TOKEN.finditer(code):
                    group = str(match.lastgroup)
                    kind = match[group] if group == "sign" else group
                    self._tokens.append(Token(kind, match[group], Place(number, match.start(group), line)))
                self._tokens.append(Token("end", "", Place(number, len(code), line)))
        if not self._tokens:
            raise FormatError("the grammar has no rules; write one per line, such as X[i] += move[i,j] * X[j]")
        self._tokens.append(self._tokens[-1]._replace(kind="stop"))
        self._position = 0
        self._open: list[Token] = []

    def peek(self, ahead: int = 0) -> Token:
        if self._open:
            self.continue_line()
        return self._tokens[min(self._position + ahead, len(self._tokens) - 1)]

    def continue_line(self) -> None:
        if self._tokens[self._position].kind == "end":
            self._position += 1

    def accept(self, *kinds: str) -> Token | None:
        """Take the next token if it is of one of some kinds."""
        if (token := self.peek()).kind not in kinds:
            return None
        self._position += 1
        if token.kind in _OPENING.values():
            self._open.append(token)
        elif token.kind in _OPENING:
            self._open.pop()
        elif token.kind in ("+", "*", ",", "+=", "*=", "="):
            self.continue_line()
        return token

    def opens(self, bracket: str) -> bool:
        """Take the next token if it is that bracket."""
        opening = self.accept(bracket)
        if opening and len(self._open) > MAX_BRACKETS:
            raise opening.place.error(
                f"brackets nest more than {MAX_BRACKETS} deep; give the inner part a rule of its own"
            )
        return opening is not None

    def accept_word(self, word: str) -> Token | None:
        return self.accept("name") if self.peek().word == word else None

    def enclosed(self) -> Iterator[Token]:
        """What stands within the bracket that comes next."""
        depth = 0
        for token in map(self._tokens.__getitem__, range(self._position, len(self._tokens))):
            if not (depth := depth + (token.kind in _OPENING.values()) - (token.kind in _OPENING)):
                return
            yield token

    def unexpected(self, description: str, mend: str = "") -> FormatError:
        _, word, place = self.peek()
        if self._open and (opening := self._open[-1]).place.line < place.line:
            mend = f"the {opening.word!r} on line {opening.place.line} is still open"
        found = repr(word) if word else "the end of the line"
        return place.error(f"expected {description}, but found {found}{'; ' if mend else ''}{mend}")

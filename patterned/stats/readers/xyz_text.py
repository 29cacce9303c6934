"""The syntax of an extended XYZ frame: its line of key=value pairs, and the columns of its atoms."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...errors import brief
from ...util import remembered
from ..elements import ATOMIC_NUMBERS, SYMBOLS

PROPERTIES = "Properties"

_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_BRACKETED = r"\{[^{}]*\}|\[(?:[^\[\]]|\[(?:[^\[\]]|\[[^\[\]]*\])*\])*\]"
# After "key= ", a word that has its own = is the next key, and the value is empty.
_PAIR = re.compile(rf"({_QUOTED}|[^\s=]+)(?:\s*(=)(?:\s+(?![^\s=\"']+=))?({_QUOTED}|{_BRACKETED}|\S*))?")
_PLAIN_VALUE = rb"""(?:"[^"\\]*"|[^\s"'\\=\[{]+)"""
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_FLAGS = {"T": True, "F": False, "True": True, "False": False, "true": True, "false": False}
_FLAGS |= {"TRUE": True, "FALSE": False}
_FORTRAN = str.maketrans("dD", "ee")


class Column(NamedTuple):
    name: str
    kind: str
    start: int
    width: int


class Layout(NamedTuple):
    columns: tuple[Column, ...]
    #: The column that says which element an atom is.
    species: Column
    #: The words on an atom's line. More may follow if the frame did not declare its columns.
    width: int
    declared: bool


def split_pairs(line: bytes) -> dict[str, str]:
    """Each key's value as it is written. A key without one is a flag, and the last of a repeated key wins."""
    pairs = _PAIR.findall(line.decode(errors="replace"))
    return {unquoted(key): value if equals else "T" for key, equals, value in pairs}


def plain_line(keys: Sequence[str]) -> re.Pattern[bytes]:
    """Matches lines of nothing but ordinary pairs, several times as fast as `split_pairs`, and captures the keys."""
    names = [re.escape(key.encode()) for key in keys]
    wanted = b"|".join(b"%s=(%s)" % (name, _PLAIN_VALUE) for name in names)
    other = rb"""(?!(?:%s)=)[^\s="']+=%s""" % (b"|".join(names), _PLAIN_VALUE)
    return re.compile(rb"\s*(?:(?:%s|%s)(?:\s+|\Z))*" % (other, wanted))


def unquoted(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        return re.sub(r"\\(.)", r"\1", text[1:-1]) if "\\" in text else text[1:-1]
    return text


def parse_value(written: str) -> np.ndarray:
    """Integers, reals or flags if all of the words are such, and otherwise the text."""
    text = unquoted(written)
    if text.startswith(("_JSON ", "[[")):
        with suppress(ValueError, RecursionError):
            if (array := np.array(json.loads(text.removeprefix("_JSON ")))).dtype.kind in "biuf":
                return array
    inner = text[1:-1] if text[:1] + text[-1:] in ("[]", "{}") else text
    # A bare 1,5 is more likely a decimal comma than two numbers.
    words = (inner if inner == written and inner.count(",") == 1 else inner.replace(",", " ")).split()
    for kind in "IRL" if words else "":
        with suppress(ValueError):
            array = parse_words(words, kind)
            return array.reshape(()) if len(words) == 1 else array
    return np.array(text)


def parse_words(words: Sequence[str], kind: str) -> np.ndarray:
    """Words as one of the kinds that `Properties` names: real, integer, logical or string."""
    if kind == "S":
        return np.array(words, str)
    if kind == "R":
        if "_" in "".join(words):  # which Python would read as a separator of digits
            raise ValueError("expected numbers without underscores")
        try:
            return np.array(list(map(float, words)))
        except ValueError:
            return np.array([_fortran_real(word) for word in words])
    for word in words:
        if not (_INTEGER.fullmatch(word) if kind == "I" else word in _FLAGS):
            raise ValueError(f"expected {'an integer' if kind == 'I' else 'T or F'}, not {brief(word)}")
    return np.array(list(map(int, words)), np.int64) if kind == "I" else np.array([_FLAGS[x] for x in words], bool)


def _fortran_real(word: str) -> float:
    try:
        return float(word.translate(_FORTRAN))
    except ValueError:
        raise ValueError(f"expected a number, not {brief(word)}") from None


@remembered
def parse_layout(written: str | None) -> Layout:
    parts = unquoted(written or "species:S:1:pos:R:3").split(":")
    kinds, widths = parts[1::3], parts[2::3]
    if len(parts) % 3 or not set(kinds) <= set("RILS") or not all(x.isdecimal() and int(x) for x in widths):
        raise ValueError(f"{PROPERTIES} must list name:kind:width with kinds R, I, L or S, not {brief(written)}")
    columns, start = {}, 0
    for name, kind, width in zip(parts[::3], kinds, map(int, widths), strict=True):
        if name in columns:
            raise ValueError(f"{PROPERTIES} lists {name} twice")
        columns[name] = Column(name, kind, start, width)
        start += width
    species = next((columns[name] for name in ("Z", "numbers", "species", "symbols") if name in columns), None)
    if species is None:
        raise ValueError(f"{PROPERTIES} has neither a species nor a Z column: {brief(written)}")
    return Layout(tuple(columns.values()), species, start, bool(written))


@remembered
def species_name(word: str) -> str:
    """An element's symbol, from its number or in any case. Other names stay as they are."""
    if _INTEGER.fullmatch(word):
        if not 0 <= int(word) <= len(SYMBOLS):
            raise ValueError(f"no element has the atomic number {word}")
        return SYMBOLS[int(word) - 1] if int(word) else "X"
    if not (name := unquoted(word))[:1].isalpha():
        raise ValueError(f"expected an element, not {brief(word)}")
    return name.capitalize() if name.capitalize() in ATOMIC_NUMBERS else name

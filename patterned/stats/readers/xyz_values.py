"""The values of extended XYZ: numbers, flags, arrays of them, and text, which keeps every character."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce

import numpy as np

from ...errors import brief

_DEEPEST_BRACKETS = 8
_NESTED = reduce(lambda inner, _: rf"\[(?:[^\[\]]|{inner})*\]", range(_DEEPEST_BRACKETS - 1), r"\[[^\[\]]*\]")
QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
BRACKETED = rf"(?:\{{[^{{}}]*\}}|{_NESTED})"

_INTEGER = re.compile(r"[+-]?[0-9]+")
_PADDED_INTEGER = re.compile(r"[+-]?0[0-9]+")
_DECIMAL = re.compile(r"-?[0-9]+|[+-]?[0-9]*\.[0-9]*([dDeE][+-]?[0-9]+)?")
_FLAGS = {"T": True, "F": False, "True": True, "False": False, "true": True, "false": False}
_FLAGS |= {"TRUE": True, "FALSE": False}
_FORTRAN = str.maketrans("dD", "ee")
_BRACKETED_WORD = re.compile(r"[^\s,\[\]]+")
# Under such keys, F is fluorine and NaN is sodium nitride.
_CHEMICAL_KEY = re.compile(r"(?:^|[_.-])(?:formula|smiles|name|element|symbol|species)s?(?:$|[_.-])", re.IGNORECASE)


def quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def unquoted(text: str) -> str:
    if not is_quoted(text):
        return text
    return re.sub(r"\\(.)", lambda escape: "\n" if escape[1] == "n" else escape[1], text[1:-1])


def is_quoted(text: str) -> bool:
    return len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"


def parse_value(written: str, key: str = "") -> np.ndarray:
    """Integers, reals or flags if all of the words are such, and otherwise the text.

    The format lets quotes hold a list of numbers or flags, or one plain number. Anything else in quotes is text.
    """
    text = unquoted(written)
    with suppress(ValueError, RecursionError):
        if text.startswith("_JSON "):
            value = _from_json(text.removeprefix("_JSON "))
        elif written.startswith("["):
            value = _from_brackets(written)
        else:
            value = _from_words(_words(written))
        if not (_CHEMICAL_KEY.search(key) and (value.dtype == bool or not np.isfinite(value).all())):
            return value
    return np.array(text)


def parse_label(written: str) -> np.ndarray:
    """A value that is wanted as numbers, so that even quotes round a list, as in "[1.0, 2.0]", do not make it text."""
    value = parse_value(written)
    return parse_value(value.item()) if value.dtype.kind == "U" else value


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
    return _integers(words) if kind == "I" else np.array([_FLAGS[x] for x in words], bool)


def _words(written: str) -> list[str]:
    text, has_quotes = unquoted(written), is_quoted(written)
    if written[:1] + written[-1:] == "{}":
        return text[1:-1].replace(",", " ").split()
    # 1,5 is more likely a decimal comma than two numbers.
    words = [text] if text.count(",") == 1 and " " not in text else text.replace(",", " ").split()
    is_one_other_word = len(words) == 1 and not _DECIMAL.fullmatch(words[0])
    if has_quotes and (is_one_other_word or any(map(_PADDED_INTEGER.fullmatch, words))):
        raise ValueError("the quotes mark it as text, as in '007', '12e4' or 'T'")
    return words


def _from_words(words: Sequence[str]) -> np.ndarray:
    """The first kind that takes all of the words. One word is a scalar."""
    for kind in "IRL" if words else "":
        try:
            array = parse_words(words, kind)
        except ValueError:
            continue
        if array.dtype.kind != "U":
            return array.reshape(()) if len(words) == 1 else array
        break
    raise ValueError("these words are text")


def _from_brackets(written: str) -> np.ndarray:
    """The shape comes from JSON, once every word is a 0, since the words may be T or 1.5D0."""
    skeleton = re.sub(r"(?<=[0\]])\s+(?=[0\[])", ",", _BRACKETED_WORD.sub("0", written))
    shape, values = np.shape(json.loads(skeleton)), _from_words(_BRACKETED_WORD.findall(written))
    return values if len(shape) == 1 else values.reshape(shape)


def _from_json(text: str) -> np.ndarray:
    array = np.array(json.loads(text))
    if array.dtype.kind not in "biuf":
        raise ValueError("it is not an array of numbers")
    return array


def _integers(words: Sequence[str]) -> np.ndarray:
    """Integers that no dtype holds stay text, since a float would lose digits."""
    for dtype in np.int64, np.uint64:
        with suppress(OverflowError):
            return np.array(list(map(int, words)), dtype)
    return np.array(words, str)


def _fortran_real(word: str) -> float:
    try:
        return float(word.translate(_FORTRAN))
    except ValueError:
        raise ValueError(f"expected a number, not {brief(word)}") from None

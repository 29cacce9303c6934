"""The syntax of an extended XYZ frame: its line of key=value pairs, and the columns of its atoms."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import brief
from ...util import remembered
from ..elements import ATOMIC_NUMBERS, element_of, is_number
from .xyz_comments import comment_pairs
from .xyz_values import BRACKETED, QUOTED, unquoted

PROPERTIES = "Properties"

# Brackets that more text follows, as in [Na+].[Cl-], are part of a bare word.
# After "key= ", a word that has its own = is the next key, and the value is empty.
_PAIR = re.compile(rf"({QUOTED}|[^\s=]+)(?:\s*(=)(?:\s+(?![^\s=\"']+=))?({QUOTED}|{BRACKETED}(?!\S)|\S*))?")
_PLAIN_VALUE = rb"""(?:"[^"\\]*"|[^\s"'\\=\[{,;]+)"""
_FLAG = re.compile(rf"{QUOTED}|[^\W\d][\w.-]*")
# Commas or semicolons that part one pair from the next, as in "i = 1, E = -17.1".
_PARTED = re.compile(r"""(?!["'\[{]).*[,;](?:$|[^\s=]+=)""")
# In another letter case, the key may be the user's own, so its value must begin like a list of columns.
_OTHER_PROPERTIES = r"""(?!Properties)(?i:properties)(?==["']?[^\s:]+:[A-Za-z]:[0-9])"""
_NUMBER_COLUMNS, _NAME_COLUMNS = ("Z", "numbers"), ("species", "symbols")


class Column(NamedTuple):
    name: str
    kind: str
    start: int
    width: int

    @property
    def holds_atomic_numbers(self) -> bool:
        return self.name in _NUMBER_COLUMNS


class Layout(NamedTuple):
    columns: tuple[Column, ...]
    #: The column that says which element an atom is.
    species: Column
    #: The words on an atom's line. More may follow if the frame did not declare its columns.
    width: int
    declared: bool


def split_pairs(line: bytes) -> dict[str, str]:
    """Each key's value as it is written. A key without one is a flag, and the last of a repeated key wins.

    `Properties` may have any letter case. If it also occurs as spelled here, which is what ASE writes, that wins.
    A line that neither has it nor keeps to this syntax is a comment.
    """
    text = line.decode(errors="replace")
    parts = _PAIR.findall(text)
    pairs = {unquoted(key): x if equals else "T" for key, equals, x in parts}
    if PROPERTIES not in pairs:
        for key in [key for key, value in pairs.items() if re.match(_OTHER_PROPERTIES, f"{key}={value}")]:
            pairs[PROPERTIES] = pairs.pop(key)
    return pairs if PROPERTIES in pairs or not parts or _are_pairs(parts) else comment_pairs(text)


def _are_pairs(parts: Sequence[tuple[str, str, str]]) -> bool:
    """Whether there is a key=value, and the words without an = could be flags."""
    sound = all(not _PARTED.match(value) if equals else _FLAG.fullmatch(key) for key, equals, value in parts)
    return sound and any(equals for _, equals, _ in parts)


def plain_line(keys: Sequence[str]) -> re.Pattern[bytes]:
    """Matches lines of nothing but ordinary pairs, several times as fast as `split_pairs`.

    It captures the value of each key, and last that of `Properties` in another letter case.
    """
    names = [*(re.escape(key.encode()) for key in keys), _OTHER_PROPERTIES.encode()]
    wanted = b"|".join(b"%s=(%s)" % (name, _PLAIN_VALUE) for name in names)
    other = rb"""(?!(?:%s)=)[^\s="']+=%s""" % (b"|".join(names), _PLAIN_VALUE)
    return re.compile(rb"\s*(?:(?:%s|%s)(?:\s+|\Z))*" % (other, wanted))


@remembered
def parse_layout(written: str | None) -> Layout:
    parts = unquoted(written or "species:S:1:pos:R:3").split(":")
    kinds, widths = [kind.upper() for kind in parts[1::3]], parts[2::3]
    if len(parts) % 3 or not set(kinds) <= set("RILS") or not all(x.isdecimal() and int(x) for x in widths):
        raise ValueError(f"{PROPERTIES} must list name:kind:width with kinds R, I, L or S, not {brief(written)}")
    columns, start = {}, 0
    for name, kind, width in zip(parts[::3], kinds, map(int, widths), strict=True):
        name = "species" if name.lower() == "species" and "species" not in parts[::3] else name
        if name in columns:
            raise ValueError(f"{PROPERTIES} lists {name} twice")
        columns[name] = Column(name, kind, start, width)
        start += width
    species = next((columns[name] for name in (*_NUMBER_COLUMNS, *_NAME_COLUMNS) if name in columns), None)
    if species is None:
        raise ValueError(f"{PROPERTIES} has neither a species nor a Z column: {brief(written)}")
    return Layout(tuple(columns.values()), species, start, bool(written))


@remembered
def species_name(word: str, is_atomic_number: bool) -> str:
    """An element's symbol, from any letter case. Other names stay as they are, and so do the numbers of types."""
    name = unquoted(word)
    if is_number(name.removeprefix("+")):
        return element_of(int(name)) if is_atomic_number else str(int(name))
    if not name[:1].isalpha():
        raise ValueError(f"expected an element, not {brief(word)}")
    return name.capitalize() if name.capitalize() in ATOMIC_NUMBERS else name

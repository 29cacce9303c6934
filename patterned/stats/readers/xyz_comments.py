"""The comment line of a plain XYZ file, in which programs write their numbers among other words.

>>> comment_pairs("Coordinates from ORCA-job water E -76.1")
{'E': '-76.1', 'comment': '"Coordinates from ORCA-job water E -76.1"'}
"""

from __future__ import annotations

import re

from .xyz_values import BRACKETED, QUOTED, quoted, unquoted

COMMENT = "comment"

_NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[dDeE][+-]?[0-9]+)?"
_KEY = r"[^\W\d][^\s=:,;]*"
# A comma ends a value only if a space or another key follows: 1,5 is neither 1 nor 5.
_END = rf"(?=\s|$|[,;](?:\s|$|{_KEY}\s*[=:]))"
_NUMBERS = rf"{_NUMBER}{_END}(?:,?\s+{_NUMBER}{_END})*"
_VALUE = rf"{QUOTED}|{BRACKETED}{_END}|{_NUMBERS}|\S+?{_END}"
_PAIR = re.compile(
    rf"""(?P<key>{_KEY}|{QUOTED}) (?:\s+\([^()]*\)(?=\s*[=:]))?       # a unit, as in Energy (eV): -3
    (?: \s*=\s*(?!{_KEY}\s*=)(?P<equated>{_VALUE})                    # i = 1, time=0.5
      | \s*:(?:\s+|(?=[-+.0-9]))(?!{_KEY}\s*[=:])(?P<colon>{_VALUE})  # energy: -1.5
      | \s+(?P<spaced>{_NUMBERS})                                     # E -76.1
    ) | {QUOTED} | [^\s,;#]+""",
    re.VERBOSE,
)
# CREST writes the energy alone, or before a weight and a remark.
_ENERGY_ALONE = re.compile(rf"(?=[+-]?[0-9]*\.)({_NUMBER})(?:(?:\s+{_NUMBER})?\s*!.*)?")


def comment_pairs(line: str) -> dict[str, str]:
    """The values that follow a key and an =, a : or a space, as extended XYZ would write them; and the whole line."""
    line, found = line.strip(), dict[str, list[str]]()
    if alone := _ENERGY_ALONE.fullmatch(line):
        return {"energy": alone[1], COMMENT: quoted(line)}
    for pair in _PAIR.finditer(line):
        if pair["key"]:
            value = pair["equated"] or pair["colon"] or pair["spaced"]
            is_list = len(value.split()) > 1 and re.fullmatch(_NUMBERS, value)
            found.setdefault(unquoted(pair["key"]), []).append(f"{{{value}}}" if is_list else value)
    # In "total energy: -5 kinetic energy: 1", neither number is the energy. Text is refused as a label.
    pairs = {key: x[0] if len(set(x)) == 1 else quoted(" or ".join(x)) for key, x in found.items()}
    return pairs | {COMMENT: quoted(line)}

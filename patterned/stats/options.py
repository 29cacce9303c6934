"""The options of a scan, checked and in one form."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, asdict, dataclass, fields
from typing import Any

from ..errors import PatternedError, brief
from .readers.xyz_values import parse_value
from .tags import tag_text

#: The key that names a frame's level of theory in multi-head training.
HEAD = "head"
#: The keys that tell whether a frame of one atom is an isolated atom.
CONFIG_TYPE, PBC, NOPBC = "config_type", "pbc", "nopbc"


@dataclass(frozen=True)
class Options:
    """What the sums depend on, besides the data. New fields need defaults, for older caches."""

    label: str
    minus: str | None
    type_map: list[str] | None
    exclude: list[str]
    intensive: bool
    type_blind: bool
    per_atom: bool
    #: The name of each type number, if the user said how the data numbers its types.
    numbering: dict[str, str] | None = None
    #: For each key, the texts of which a frame must have one.
    where: dict[str, list[str]] | None = None
    group_by: str | None = None
    skip_invalid: bool = False
    isolated_atoms: bool = False

    def __post_init__(self) -> None:
        if self.per_atom and self.type_blind:
            raise PatternedError("a fit cannot be both per-atom and type-blind")
        if self.isolated_atoms and (self.per_atom or self.type_blind):
            kind = "per-atom" if self.per_atom else "type-blind"
            raise PatternedError(f"a {kind} fit cannot take references from isolated atoms")

    @property
    def keys(self) -> list[str]:
        return [self.label] if self.minus is None else [self.label, self.minus]

    @property
    def deciding_tags(self) -> list[str]:
        """The keys whose values decide which fit a frame goes into."""
        grouping = [] if self.group_by is None else [self.group_by]
        return [*(self.where or ()), *grouping, *([CONFIG_TYPE, PBC, NOPBC] if self.isolated_atoms else [])]

    @property
    def tags(self) -> list[str]:
        return list(dict.fromkeys([HEAD, *self.deciding_tags]))

    def to_json(self) -> dict[str, Any]:
        """Fields at their defaults are left out, so that a cache from before they existed still matches."""
        defaults = {field.name: field.default for field in fields(self)}
        return {name: value for name, value in asdict(self).items() if value != defaults.get(name, MISSING)}


def read_type_map(type_map: Iterable[str] | Mapping[int, str] | None) -> tuple[list[str] | None, dict[str, str] | None]:
    """The names in order, and `Options.numbering`. Several numbers may have one name."""
    if isinstance(type_map, Mapping) and all(hasattr(number, "__index__") for number in type_map):
        return list(dict.fromkeys(type_map.values())), {str(number): name for number, name in type_map.items()}
    return None if type_map is None else list(type_map), None  # type: ignore[arg-type]


def read_where(where: Mapping[str, Any] | None) -> dict[str, list[str]] | None:
    if where is not None and not isinstance(where, Mapping):
        raise PatternedError(f"where must map keys to values, as in {{'head': 'pbe'}}, not {brief(where)}")
    allowed = {}
    for key, given in sorted((where or {}).items()):
        several = isinstance(given, Sequence | set | frozenset) and not isinstance(given, str | bytes)
        texts = [tag_text(value) for value in (given if several else [given])]
        if not texts or None in texts:
            raise PatternedError(f"where needs a value for {key}, not {brief(given)}")
        # Text that was typed also stands for the value that it spells: +1 for 1, and T for True.
        allowed[key] = sorted({str(x) for text in texts for x in (text, tag_text(parse_value(str(text), key)))})
    return allowed or None

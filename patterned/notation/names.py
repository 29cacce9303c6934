"""Where the names of a text stand, which decides what they are."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from ..errors import PatternedError
from ..util import remembered
from .syntax import read
from .tokens import Place
from .tree import Mention, Name, Operation, Sum, Text, atoms_in, compared, leaves_in, mentions_in

# About what the tuples of one mention take.
_MENTION_BYTES = 800


class Names(NamedTuple):
    text: Text
    tensors: frozenset[str]
    #: Those in `shape` lines, and those in the rules' indices and conditions.
    in_shapes: Mapping[str, Place]
    in_rules: Mapping[str, Place]
    #: Those that stand on an axis, alone or shifted, and in no `shape` line. They can only be variables.
    standing: Mapping[str, Place]
    #: The others that may multiply or divide. The values of these are part of the rules.
    scales: Mapping[str, Place]
    #: Those that stand in braces without indices. Each may be a tensor, a variable or a size.
    bare: Mapping[str, Place]
    nbytes: int

    def sizes(self, given: Collection[str]) -> dict[str, None]:
        own = (name for name in (*self.in_rules, *self.bare) if name in given and name not in self.standing)
        return dict.fromkeys([*self.in_shapes, *own])

    def is_index(self, name: str) -> bool:
        return name in self.in_shapes or name in self.in_rules


def names_in(text: str) -> Names:
    if not isinstance(text, str):
        raise PatternedError(f"rules must be a text, not a {type(text).__name__}")
    return _names_in(text)


@remembered
def _names_in(text: str) -> Names:
    parsed = read(text)
    mentions = [mention for line in parsed.lines for mention in (line.lhs, *mentions_in([line.body]))]
    indices = [x for mention in mentions for x in mention.indices]
    indices += [x for line in parsed.lines for x in compared(line.condition)]
    lengths = [x for shape in parsed.shapes for x in shape.indices]
    mentions += [atom for atom in atoms_in(indices) if isinstance(atom, Mention)]
    in_shapes, standing = _names(lengths), dict[str, Place]()
    for index in (x for mention in mentions for x in mention.indices):
        if index.shifted is not None and index.shifted not in in_shapes:
            standing.setdefault(index.shifted, index.place)
    operations = (atom for atom in atoms_in([*lengths, *indices]) if isinstance(atom, Operation))
    operands = _names(index for x in operations for index in x.indices[x.operator != "*" :])
    scales = {name: place for name, place in operands.items() if name not in standing}
    tensors = frozenset(mention.name for mention in (*mentions, *parsed.shapes))
    bare = {x.name: x.place for x in leaves_in(line.body for line in parsed.lines) if isinstance(x, Name)}
    return Names(parsed, tensors, in_shapes, _names(indices), standing, scales, bare, _MENTION_BYTES * len(mentions))


def _names(indices: Iterable[Sum]) -> dict[str, Place]:
    return {atom.name: atom.place for atom in atoms_in(indices) if isinstance(atom, Name)}

"""What must hold of a text's tables, for code that checks them where they lie."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from .cells import Tables, cells_where
from .indices import Affine, Condition


class Ceiling(NamedTuple):
    """An index with a look-up must be less than a size, wherever some conditions hold."""

    #: The sizes of the variables.
    variables: tuple[str, ...]
    value: Affine
    conditions: tuple[Condition, ...]
    size: str

    def holds(self, sizes: Mapping[str, int], tables: Tables) -> bool:
        cells = cells_where([sizes[size] for size in self.variables], sizes, tables, self.value, self.conditions)
        return bool((cells.values < (int(self.size) if self.size.isdecimal() else sizes[self.size])).all())


class TableChecks(NamedTuple):
    shapes: tuple[tuple[str, tuple[str, ...]], ...] = ()
    ceilings: tuple[Ceiling, ...] = ()
    #: The tables whose entries are brought within `MAX_TABLE_ENTRY` as they are read, so that no index overflows.
    clipped: frozenset[str] = frozenset()

"""The sizes of a text from the shapes of its tensors, by a recipe that is worked out once. It names no mistake."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import itemgetter

import numpy as np

from ..limits import MAX_TABLE_ENTRY
from ..rules import Affine, Ceiling, Lookup, TableChecks, Tables, value_of
from .lengths import Axis
from .ranges import for_huge_entries
from .resolve import Resolved


class Ruler:
    """It has a list of *numbers*: the lengths of all given axes, then the given sizes, and then the formulas."""

    def __init__(self, resolved: Resolved, tensors: Sequence[str], given: Mapping[str, int]) -> None:
        """The text must have no free variable, and `bind` must have taken these names."""
        lengths, formulas = resolved.lengths, resolved.rules.formulas
        names = [lengths.axes[Axis(x, dim)] for x in tensors for dim in range(len(resolved.tensors[x].indices))]
        named = [(name, size) for _, name, size in resolved.givable if name in given]
        self._given = tuple(int(given[name]) for name, _ in named)
        names += [size for _, size in named]
        computed = [size for size in dict.fromkeys(lengths.axes.values()) if size in formulas]
        self._formulas = [formulas[size] for size in computed]
        self._names, self._computed = names, computed
        pairs = [(number, (names + computed).index(name)) for number, name in enumerate(names + computed)]
        pairs += [
            ((names + computed).index(size), (names + computed).index(lengths.axes[other]))
            for _, size, other, _ in lengths.ties
        ]
        self._sides = [itemgetter(*side) for side in zip(*pairs, strict=True)] if pairs else [len, len]
        #: Each is a size, a number that it must exceed, and a table whose greatest entry is added to that, if any.
        self._limits: list[tuple[str, int, str | None]] = []
        for _, axis, index, written in resolved.positions:
            lookup = None if written.is_literal else index.terms[0][0]
            least = max(written.offset, -written.offset - 1) if lookup is None else index.offset
            self._limits.append((lengths.axes[axis], least, lookup.table if isinstance(lookup, Lookup) else None))

    def sizes(self, lengths: Sequence[int], tables: Tables) -> dict[str, int] | None:
        """None if `bind` might refuse the tensors, or change a table. The caller checks those that it leaves out."""
        sizes = dict(zip(self._names, numbers := [*lengths, *self._given], strict=True))
        numbers += [max(0, value_of(formula, sizes, tables)[0]) for formula in self._formulas]
        sizes.update(zip(self._computed, numbers[len(self._names) :], strict=True))
        if self._sides[0](numbers) != self._sides[1](numbers) or max(numbers, default=0) > MAX_TABLE_ENTRY // 2:
            return None
        greatest: dict[str | None, int] = {None: 0}
        for name, table in tables.items():
            greatest[name] = int(np.maximum.reduce(table.view(np.uint64), None, initial=0))  # most have no negatives
            if greatest[name] > MAX_TABLE_ENTRY or not table.size:
                greatest[name] = int(table.max(initial=-1))
                if greatest[name] > MAX_TABLE_ENTRY or table.min(initial=0) < -MAX_TABLE_ENTRY:
                    return None
        for size, least, table_name in self._limits:
            if table_name in greatest and sizes[size] <= least + greatest[table_name]:
                return None
        return sizes


def table_checks(resolved: Resolved) -> TableChecks:
    """What `bind` does with tables, for code that can neither raise an error nor change them."""
    shapes, axes = {name: resolved.rules.shapes[name] for name in sorted(resolved.rules.tables)}, resolved.lengths.axes
    looked_up = (x for x in resolved.positions if not x.written.is_literal)
    ceilings = [Ceiling(x.rule.variables, x.value, x.conditions, axes[x.axis]) for x in looked_up]
    mends = {name: for_huge_entries(resolved, name) for name in shapes}
    for name in (x for x in shapes if mends[x] == "refuse"):
        entry = Lookup(name, tuple(range(len(shapes[name]))))
        ceilings += (Ceiling(shapes[name], Affine(0, ((entry, x),)), (), str(MAX_TABLE_ENTRY + 1)) for x in (1, -1))
    clipped = frozenset(name for name in shapes if mends[name] != "keep")
    return TableChecks(tuple(shapes.items()), tuple(dict.fromkeys(ceilings)), clipped)

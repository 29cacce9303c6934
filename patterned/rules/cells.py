"""Index expressions and conditions as sets of cells, once sizes and tables have values."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..limits import check_memory
from ..pattern import Indices, Pattern, listed
from .indices import Affine, Condition, Index, Lookup, Quotient, as_affine, coefficient, variables_in

Tables: TypeAlias = Mapping[str, Indices]

_RELATIONS = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}
# The arrays of a whole grid that are alive at once, with the columns that come of them.
_BYTES_PER_CELL = 48


class Assignments(NamedTuple):
    """Assignments of some variables: one column for each, and a row for each assignment, in lexical order."""

    variables: tuple[int, ...]
    shape: tuple[int, ...]
    columns: list[Indices]
    #: The value of an index at each assignment.
    values: Indices

    def pattern(self, axis: int | None = None) -> Pattern:
        """The cells over the variables. With an `axis` of that length, the value goes there, if it lies on it."""
        shape, columns, kept = self.shape, self.columns, np.ones(len(self.values), bool)
        if axis is not None:
            shape, columns, kept = (*shape, axis), [*columns, self.values], (self.values >= 0) & (self.values < axis)
        if not kept.any():
            return Pattern.empty(shape)
        return listed(shape, range(len(shape)), [column[kept] for column in columns])


def cells_where(
    lengths: Sequence[int],
    sizes: Mapping[str, int],
    tables: Tables,
    index: Index = Affine(),  # noqa: B008 (it is immutable)
    conditions: Sequence[Condition] = (),
) -> Assignments:
    """The assignments under which some conditions hold and an index has a value. Variable k runs over `lengths[k]`."""
    variables = variables_in([index, *(condition.difference for condition in conditions)])
    shape = tuple(lengths[variable] for variable in variables)
    check_memory(_BYTES_PER_CELL * prod(shape), f"listing the {prod(shape):,} cells of an index or a condition")
    known: dict[Any, Any] = {**sizes, **dict(zip(variables, np.indices(shape, sparse=True), strict=True))}
    values, holds = value_of(index, known, tables)
    holds = np.broadcast_to(holds & holds_where(conditions, known, tables), shape)
    return Assignments(variables, shape, list(holds.nonzero()) if shape else [], np.broadcast_to(values, shape)[holds])


def holds_where(conditions: Sequence[Condition], known: Mapping[Any, Any], tables: Tables) -> Any:
    """Whether all of some conditions hold. `known` is as for `value_of`."""
    holds: Any = True
    for difference, relation in conditions:
        value, defined = value_of(difference, known, tables)
        holds = holds & defined & _RELATIONS[relation](value, 0)
    return holds


def range_of(variable: int, bounds: Sequence[Affine], known: Mapping[Any, Any], tables: Tables) -> tuple[Any, Any]:
    """The least and the greatest value of a variable at which some expressions are all at least 0.

    It is never negative, and they must bound it from above. `known` is as for `value_of`.

    >>> range_of(0, [Affine(-3, ((0, 2),)), Affine(0, ((0, -1), ("n", 1)))], {"n": 7}, {})
    (np.int64(2), np.int64(7))
    """
    lows, highs, holds = [], [], True
    for bound in bounds:
        times = coefficient(bound, variable)
        rest, defined = value_of(bound, {**known, variable: 0}, tables)
        holds = holds & (defined if times else defined & (rest >= 0))
        lows += [-(rest // times)] if times > 0 else []
        highs += [rest // -times] if times < 0 else []
    least = reduce(np.maximum, lows, np.int64(0))
    return least, np.where(holds, reduce(np.minimum, highs or [-1]), -1)[()]


def value_of(index: Index, known: Mapping[Any, Any], tables: Tables) -> tuple[Any, Any]:
    """An index's value, and whether its look-ups all stay within their tables.

    `known` gives each size and variable a number, or an array; the arrays broadcast.

    >>> value_of(Affine(1, ((Lookup("w", (0,)), 2),)), {0: np.arange(3)}, {"w": np.array([5, 6])})[1].tolist()
    [True, True, False]
    """
    total, terms = as_affine(index)
    defined: Any = True
    for atom, times in terms:
        if isinstance(atom, Quotient):
            dividend, exists = value_of(atom.dividend, known, tables)
            value, defined = dividend // atom.divisor, defined & exists
        elif isinstance(atom, Lookup):
            table, positions = tables[atom.table], []
            for inner, length in zip(atom.indices, table.shape, strict=True):
                position, exists = value_of(inner, known, tables)
                if not 0 <= np.min(position, initial=0) <= np.max(position, initial=0) < length:
                    exists, position = exists & (position >= 0) & (position < length), np.clip(position, 0, length - 1)
                defined = defined & exists
                positions.append(position)
            value = table[tuple(positions)] if table.size else 0
        else:
            value = known[atom]
        value = value if times == 1 else times * value
        total = value if isinstance(total, int) and not total else total + value
    return total, defined

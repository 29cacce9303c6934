"""The order of places, from the tables of one call."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from ..kernels.graphs import graph_of, strong_components
from ..limits import check_memory
from ..pattern import Indices
from ..rules import Affine, Condition, Tables, cells_where, value_of, variables_in
from .order import Unordered
from .program import Array, Tabled
from .statements import Access


def order_tasks(loop: Tabled, arrays: Mapping[str, Array], sizes: Mapping[str, int], tables: Tables) -> Indices:
    """A row for each place, after all that it reads: the number of its piece, and then its positions.

    One order serves all examples and all turns of the enclosing loops.
    """
    shapes = {name: [sizes[arrays[name].sizes[axis]] for axis in axes] for name, axes in loop.axes.items()}
    *starts, count = np.cumsum([0, *map(prod, shapes.values())], dtype=object).tolist()
    width, first_place = 1 + max(map(len, shapes.values())), dict(zip(shapes, starts, strict=True))
    check_memory((32 + 16 * width) * count, f"ordering {count:,} places")

    def places(access: Access, known: Mapping[Any, Any], rows: int) -> Indices:
        place = np.zeros(rows, np.int64)
        for axis, length in zip(loop.axes[access.array], shapes[access.array], strict=True):
            place = place * length + value_of(access.indices[axis], known, tables)[0]
        return place + first_place[access.array]

    readers, read = [], []
    for statement, factor in loop.needs:
        variables = set(variables_in(x.indices[axis] for x in (statement.out, factor) for axis in loop.axes[x.array]))
        conditions = [*(Condition(bound, ">=") for bound in statement.bounds), *statement.tests]
        own = [x for x in conditions if variables.issuperset(variables_in([x.difference]))]
        cells = cells_where([sizes[size] for size in statement.sizes], sizes, tables, Affine(), own)
        known: dict[Any, Any] = {**sizes, **dict(zip(cells.variables, cells.columns, strict=True))}
        readers.append(places(statement.out, known, len(cells.values)))
        read.append(places(factor, known, len(cells.values)))
    rows = np.zeros((count, width), np.int64)
    for number, (start, shape) in enumerate(zip(starts, shapes.values(), strict=True)):
        own_rows = rows[start : start + prod(shape)]
        own_rows[:, 0], own_rows[:, 1 : 1 + len(shape)] = number, np.indices(shape).reshape(len(shape), len(own_rows)).T
    return rows[_sorted(count, np.concatenate(readers), np.concatenate(read))]


def _sorted(count: int, readers: Indices, read: Indices) -> Indices:
    """The places, each after those that it reads. Most tables are sorted one way already."""
    if (is_rising := (readers > read).all()) or (readers < read).all():
        return np.arange(count)[:: 1 if is_rising else -1]
    components = strong_components(graph_of(count, readers, read), np.arange(count))
    if len(components.starts) <= count or (readers == read).any():
        raise Unordered("the tables lead round in a cycle")
    return components.members

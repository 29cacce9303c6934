"""The order of tasks, from the tables of one call."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from ..kernels.graphs import graph_of, strong_components
from ..limits import check_memory
from ..pattern import Indices
from ..rules import Affine, Condition, Tables, cells_where, value_of, variables_in
from .nest import Array, Tasks
from .order import Unordered
from .statements import Access


def order_tasks(tasks: Tasks, arrays: Mapping[str, Array], sizes: Mapping[str, int], tables: Tables) -> Indices:
    """A row for each task, after all that write what it reads: its statement's number, and then its variables."""
    shapes = {name: [sizes[arrays[name].sizes[axis]] for axis in axes] for name, axes in tasks.axes.items()}
    *starts, count = np.cumsum([0, *map(prod, shapes.values())], dtype=object).tolist()
    check_memory(32 * count, f"ordering {count:,} places")
    first_place = dict(zip(shapes, starts, strict=True))

    def places(access: Access, known: Mapping[Any, Any], rows: int) -> Indices:
        place = np.zeros(rows, np.int64)
        for axis, length in zip(tasks.axes[access.array], shapes[access.array], strict=True):
            place = place * length + value_of(access.indices[axis], known, tables)[0]
        return place + first_place[access.array]

    blocks, written, readers, read = [], [], [], []
    for number, (statement, variables) in enumerate(zip(tasks.statements, tasks.variables, strict=True)):
        conditions = [*(Condition(bound, ">=") for bound in statement.bounds), *statement.tests]
        own = [x for x in conditions if set(variables).issuperset(variables_in([x.difference]))]
        cells = cells_where([sizes[size] for size in statement.sizes], sizes, tables, Affine(), own)
        known: dict[Any, Any] = {**sizes, **dict(zip(cells.variables, cells.columns, strict=True))}
        blocks.append(np.full((len(cells.values), 1 + max(map(len, tasks.variables))), number))
        for column, variable in enumerate(variables, 1):
            blocks[-1][:, column] = known[variable]
        written.append(places(statement.out, known, len(cells.values)))
        for factor in tasks.reads[number]:
            readers.append(written[-1])
            read.append(places(statement.factors[factor], known, len(cells.values)))
    rank = _ranks(count, np.concatenate(readers), np.concatenate(read))
    return np.concatenate(blocks)[rank[np.concatenate(written)].argsort(kind="stable")]


def _ranks(count: int, readers: Indices, read: Indices) -> Indices:
    """A number for each place that is higher than those of all it reads. Most tables are sorted one way already."""
    for rank in np.arange(count), -np.arange(count):
        if (rank[readers] > rank[read]).all():
            return rank
    components = strong_components(graph_of(count, readers, read), np.arange(count))
    rank = np.empty(count, np.int64)
    rank[components.members] = components.numbers()
    if not (rank[readers] > rank[read]).all():
        raise Unordered("the tables lead round in a cycle")
    return rank

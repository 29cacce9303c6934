"""The order of places, from the tables of one call."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from itertools import accumulate
from math import prod

import numpy as np

from .. import thresholds
from ..analysis import Array, Tabled, Unordered
from ..kernels.graphs import graph_of, strong_components
from ..kernels.tiers import foresee
from ..limits import check_memory
from ..pattern import Indices
from ..rules import Tables
from ..targets.machine import Library
from .arguments import address_of


def order_tasks(
    loop: Tabled, needs: Library, arrays: Mapping[str, Array], sizes: Mapping[str, int], tables: Tables
) -> Indices:
    """A row for each place, after all that it reads: the number of its piece, and then its positions.

    One order serves all examples and all turns of the enclosing loops.
    """
    shapes = [[sizes[arrays[name].sizes[axis]] for axis in axes] for name, axes in loop.axes.items()]
    *starts, count = accumulate(map(prod, shapes), initial=0)
    width = 1 + max(map(len, shapes))
    check_memory((96 + 16 * width) * count, f"ordering {count:,} places")
    arguments: dict[Hashable, int] = {("size", name): size for name, size in sizes.items()}
    arguments |= {("values", name): address_of(table) for name, table in tables.items()}
    pairs, room = np.empty((0, 2), np.int64), 4 * count
    while room > len(pairs):
        check_memory(32 * room, f"ordering {count:,} places")
        pairs = np.empty((room, 2), np.int64)
        room = needs.call("list", arguments | {"pairs": address_of(pairs), "room": room})["room"]
    rows = np.zeros((count, width), np.int64)
    for number, (start, shape) in enumerate(zip(starts, shapes, strict=True)):
        own = rows[start : start + prod(shape)]
        own[:, 0], own[:, 1 : 1 + len(shape)] = number, np.indices(shape).reshape(len(shape), len(own)).T
    return rows[_sorted(count, *pairs[:room].T)]


def _sorted(count: int, readers: Indices, read: Indices) -> Indices:
    """The places, each after those that it reads. Most tables are sorted one way already."""
    if (is_rising := (readers > read).all()) or (readers < read).all():
        return np.arange(count)[:: 1 if is_rising else -1]
    foresee(thresholds.STEPS_TO_LOAD)  # LLVM is loaded
    components = strong_components(graph_of(count, readers, read), np.arange(count))
    if len(components.starts) <= count or (readers == read).any():
        raise Unordered("the tables lead round in a cycle")
    return components.members

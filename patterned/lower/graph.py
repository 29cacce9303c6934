"""Simplifying a circuit and ordering its cells."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..engine.memory import Array
from ..engine.scalars import Monomials, run_starts
from ..pattern import Indices
from ..util import strong_components, successor_lists
from .circuit import ONE


def fuse(products: Indices, pinned: Array) -> Monomials:
    """Multiply out each cell that is one product and is used once, unless it is `pinned`.

    A chain of such cells becomes a single monomial, which takes one level instead of many.
    """
    count, outs, operands = len(pinned), products[:, 0], products[:, 1:].ravel()
    passing = (np.bincount(outs, minlength=count) == 1) & (np.bincount(operands, minlength=count) == 1) & ~pinned
    user = np.empty(count, np.int64)
    user[operands] = np.arange(len(operands)) // 2
    root = np.where(passing[outs], user[outs], np.arange(len(outs)))
    while not np.array_equal(further := root[root], root):
        root = further
    kept = np.flatnonzero(~passing[outs])
    kept = kept[outs[kept].argsort(kind="stable")]
    number = np.empty(len(outs), np.int64)
    number[kept] = np.arange(len(kept))
    entries = np.flatnonzero(~passing[operands] & (operands != ONE))
    owners, factors = number[root[entries // 2]], operands[entries]
    degrees = np.bincount(owners, minlength=len(kept))
    bare = np.flatnonzero(degrees == 0)
    order = np.concatenate([owners, bare]).argsort(kind="stable")
    return Monomials(outs[kept], degrees.clip(1), np.concatenate([factors, np.full(len(bare), ONE)])[order])


class Layers(NamedTuple):
    """For each cell, its strong component, whether that has a cycle, and the longest path below it."""

    component: Indices
    cyclic: Array
    level: Indices


def layers(computed: Array, sources: Indices, targets: Indices) -> Layers:
    """Order the computed cells, given the edges from each to what it reads. Other cells get level 0."""
    cells = np.flatnonzero(computed)
    number = computed.cumsum() - 1
    inner = computed[targets]
    edges = np.sort(number[sources[inner]] * len(cells) + number[targets[inner]])
    heads, tails = np.divmod(edges[run_starts(edges)], max(1, len(cells)))
    successors = successor_lists(len(cells), heads, tails)
    level, component = [0] * len(cells), [0] * len(cells)
    level_of = level.__getitem__
    for index, members in enumerate(strong_components(successors, range(len(cells)))):
        height = 1 + max([max(map(level_of, successors[member]), default=0) for member in members])
        for member in members:
            level[member], component[member] = height, index
    result = Layers(np.full(len(computed), -1), np.zeros(len(computed), bool), np.zeros(len(computed), np.int64))
    result.component[cells], result.level[cells] = component, level
    within = result.component[cells[heads]] == result.component[cells[tails]]
    result.cyclic[cells[heads[within]]] = True
    return result

"""Sparse elimination, whose cost is known before any of it is done."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .. import thresholds
from ..errors import LimitError
from ..kernels import multifrontal
from ..kernels.graphs import graph_of, group_by
from ..kernels.multifrontal import Entries, Factors, Room
from ..kernels.ordering import Fronts, order_fronts
from ..kernels.tiers import ints
from ..kernels.wide_arrays import mantissas
from ..limits import MEMORY_VARIABLE, check_memory, format_bytes, memory_limit
from ..pattern import Indices, run_starts
from .matrix import Array, Matrix, Solver, Sparsity, failure_at, for_kernels

# What the search for an order holds for each entry and each unknown, before any fill.
_ENTRY_BYTES, _UNKNOWN_BYTES = 64, 120


class TooCostly(Exception):
    """An elimination would take more operations than it was allowed, or more memory than there is."""


class EliminationPlan(NamedTuple):
    fronts: Fronts
    entries: Entries
    #: For each front, where its factors and its left-overs begin, and the operations up to its end.
    factor_starts: Indices
    stack_starts: Indices
    operations: Array
    stack_height: int
    widest: int

    @property
    def nbytes(self) -> int:
        return 8 * (int(self.factor_starts[-1]) + self.stack_height + self.widest**2)


class _Refusal(NamedTuple):
    """The limits under which no plan was found."""

    operations: float
    nbytes: float


@dataclass(frozen=True)
class Elimination(Solver):
    """That of a matrix of wide numbers takes and gives wide vectors."""

    plan: EliminationPlan
    factors: Factors

    kind = "sparse"

    @property
    def pivots(self) -> Array:
        return self.factors.pivots[self.plan.fronts.places]

    def solve(self, b: Array, transposed: bool = False) -> Array:
        if b.ndim > 1:
            return np.column_stack([self.solve(column, transposed) for column in b.T])
        fronts, y = self.plan.fronts, np.empty(len(b), self.factors.values.dtype)
        y[fronts.places] = b
        room = np.empty(self.plan.widest, y.dtype)
        multifrontal.solve(len(self.factors.values), fronts, self.factors, y, room, transposed)
        return y[fronts.places]


def plan_elimination(sparsity: Sparsity, most_operations: float) -> EliminationPlan:
    """Raises `TooCostly`, or if any number of operations is allowed, a `LimitError`."""
    known, limit = sparsity.elimination, memory_limit()
    if known is None or (isinstance(known, _Refusal) and (most_operations > known.operations or limit > known.nbytes)):
        known = sparsity.elimination = _plan(sparsity, most_operations, limit) or _Refusal(most_operations, limit)
    if isinstance(known, EliminationPlan) and known.operations[-1] <= most_operations and known.nbytes <= limit:
        return known
    if most_operations < math.inf:
        raise TooCostly
    raise LimitError(
        f"a system of {sparsity.size:,} unknowns is too ill-conditioned to iterate, and eliminating it needs more "
        f"memory than the limit of {format_bytes(limit)} (set {MEMORY_VARIABLE} to change it)"
    )


def _plan(sparsity: Sparsity, most_operations: float, limit: float) -> EliminationPlan | None:
    size, rows, columns = sparsity.size, sparsity.rows.astype(np.int32), sparsity.columns.astype(np.int32)
    if _ENTRY_BYTES * len(rows) + _UNKNOWN_BYTES * size > limit:
        return None
    neighbours = graph_of(size, np.concatenate([rows, columns]), np.concatenate([columns, rows]))
    if (fronts := order_fronts(neighbours, most_operations, int(min(limit / 8, 2**62)))) is None:
        return None
    counts, borders = (np.diff(starts).astype(np.int64) for starts in (fronts.pivot_starts, fronts.border_starts))
    rows, columns = fronts.places[rows], fronts.places[columns]
    front_of_place = np.arange(len(counts), dtype=np.int32).repeat(counts)
    entries = Entries(group_by(front_of_place[np.minimum(rows, columns)], len(counts)), rows, columns)
    factor_starts = np.append(0, (counts * (counts + 2 * borders)).cumsum())
    operations = (counts * (borders * (borders + counts) + counts**2 / 3)).cumsum()
    stack_starts = np.empty(len(counts), np.int64)
    height = multifrontal.plan_stack(len(counts), fronts, ints(len(counts)), stack_starts)
    return EliminationPlan(
        fronts, entries, factor_starts, stack_starts, operations, height, int((counts + borders).max())
    )


def eliminate(matrix: Matrix, plan: EliminationPlan, leaks: Array | None = None) -> Solver | None:
    """It can fail, as `failure_at` says. Given each row's leak, nothing is subtracted and it cannot."""
    size, fronts, weights = matrix.sparsity.size, plan.fronts, for_kernels(matrix.values)
    check_memory(plan.nbytes * weights.itemsize // 8, f"eliminating {size:,} unknowns")
    numbers = partial(np.empty, dtype=weights.dtype)
    factors, by_place = Factors(plan.factor_starts, numbers(plan.factor_starts[-1]), numbers(size)), numbers(size)
    waiting, stack = ints(len(fronts.parents) + 1, 0), numbers(plan.stack_height)
    room = Room(numbers(plan.widest**2), numbers(plan.widest), ints(size), waiting, plan.stack_starts, stack)
    if has_leaks := leaks is not None:
        by_place[fronts.places] = leaks
    bounds = [*run_starts(plan.operations // thresholds.OPERATIONS_PER_CALL).tolist(), len(fronts.parents)]
    steps = int(plan.operations[-1]) + len(factors.values)
    for run in pairwise(bounds):
        if not multifrontal.factor(steps, fronts, *run, plan.entries, weights, by_place, factors, room, has_leaks):
            pivots = mantissas(factors.pivots)
            return failure_at(pivots[(pivots > 0).argmin()])
    return Elimination(plan, factors)

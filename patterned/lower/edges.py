"""Listing rules without joins, where each term is one edge of a graph that a table or a sparse factor gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from .. import thresholds
from ..engine import Label, ScalarLayout, ScalarOutput
from ..kernels.sums import Sums, count_terms, place_terms
from ..kernels.tiers import Ints, ints
from ..pattern import Indices, Pattern
from ..rules import Affine, Index, Reference, Rule, holds_where, value_of, variables_in
from .joiners import check_products
from .scalars import Scalars, place_inputs
from .ways import Segment

# What listing and running hold at the peak for each two factors or cells.
_PRODUCT_BYTES = 48


class _Terms(NamedTuple):
    targets: Ints
    #: A row for each factor.
    factors: Ints


class _StoredCells(NamedTuple):
    """A pattern's cells in the flattened tensor, in rising order, and the place of each in storage."""

    keys: Indices
    places: Indices

    @staticmethod
    def of(pattern: Pattern) -> _StoredCells:
        keys = np.ravel_multi_index(tuple(pattern.locate()), pattern.shape)
        return _StoredCells(keys[places := keys.argsort()], places)


def is_edge_list(segment: Segment) -> bool:
    """Whether a large recursion has hardly more assignments of its variables than joins would have to start from."""
    job, charts = segment.job, _charts(segment)
    if segment.way == "blocks" or len(job.rules.rules) > thresholds.LOOP_RULES:
        return False
    rules = [rule for lhs in charts for rule in job.rules.of(lhs)]
    terms = sum(prod(_grid(rule, segment)[1]) for rule in rules)
    if terms < thresholds.EDGE_LIST_TERMS:
        return False
    recursive = [
        rule
        for component in segment.components
        for lhs in component
        for rule in job.rules.of(lhs)
        if any(name in component for name, _ in rule.factors)
    ]
    if all(job.has_matrices and _block(rule, segment) >= thresholds.MATRIX_AXIS for rule in recursive):
        return False
    patterns = _inputs(segment).values()
    given = sum(pattern.count for pattern in patterns) + sum(
        prod(job.sizes[rule.variables[variable]] for variable in variables_in([index]))
        for rule in rules
        for index in rule.indices
        if isinstance(index, Affine)
    )
    fits = all(not pattern.has_runtime_table and prod(pattern.shape) < 2**62 for pattern in patterns)
    return fits and max(terms, sum(map(prod, charts.values()))) <= thresholds.EDGE_LIST_GROWTH * given


def list_edges(segment: Segment) -> Scalars:
    """One term for each assignment under which a rule's indices lie on stored cells. Nonterminals are dense."""
    job, charts = segment.job, _charts(segment)
    rules = [rule for lhs in charts for rule in job.rules.of(lhs)]
    counts = list(map(prod, charts.values()))
    inputs, firsts, size = place_inputs(_inputs(segment), computed := sum(counts))
    firsts |= zip(charts, np.cumsum([0, *counts]).tolist(), strict=False)
    most = size + sum(prod(_grid(rule, segment)[1]) * max(1, len(rule.factors)) for rule in rules)
    check_products(most // 2, _PRODUCT_BYTES)
    live = [rule for rule in rules if all(name in firsts for name, _ in rule.factors)]
    sums = _by_cell([_terms(rule, segment, firsts, computed) for rule in live], computed)
    outputs = {
        name: ScalarOutput(np.arange(prod(charts[name]), dtype=np.int32) + firsts[name], Pattern.dense(charts[name]))
        for name in segment.outputs
    }
    owners = np.arange(len(charts), dtype=np.int32).repeat(counts)
    return Scalars(sums, ScalarLayout(size, owners, list(charts), inputs, {}, outputs))


def _charts(segment: Segment) -> dict[str, tuple[int, ...]]:
    shapes, sizes = segment.job.rules.shapes, segment.job.sizes
    return {name: tuple([sizes[size] for size in shapes[name]]) for own in segment.components for name in own}


def _inputs(segment: Segment) -> dict[Label, Pattern]:
    read = (name for own in segment.components for lhs in own for name in segment.job.rules.reads(lhs))
    return {name: segment.patterns[name] for name in read if name in segment.patterns}


def _is_sparse(factor: Reference, segment: Segment) -> bool:
    return factor.name in segment.patterns and not segment.patterns[factor.name].is_dense


def _grid(rule: Rule, segment: Segment) -> tuple[Reference | None, list[int]]:
    """The sparse factor whose stored cells give its variables their values, if any, and the shape of all assignments.

    That shape has an axis for those cells, and then one for each variable, of length 1 if the factor gives it.
    """
    lengths = [segment.job.sizes[size] for size in rule.variables]
    grids: list[tuple[Reference | None, list[int]]] = [(None, [1, *lengths])]
    for factor in rule.factors:
        bare_variables = {index for index in factor.indices if isinstance(index, int)}
        if _is_sparse(factor, segment) and len(bare_variables) == len(factor.indices):
            others = [1 if variable in factor.indices else length for variable, length in enumerate(lengths)]
            grids.append((factor, [segment.patterns[factor.name].count, *others]))
    return min(grids[::-1], key=lambda grid: prod(grid[1]))


def _block(rule: Rule, segment: Segment) -> int:
    """The number of terms on the variables that have no structure, which would make one product of blocks."""
    structured: list[Index] = [index for index in rule.indices if isinstance(index, Affine)]
    for name, indices in rule.factors:
        if name in segment.patterns:
            structured += [x for dim, x in enumerate(indices) if dim not in segment.patterns[name].plain_dims]
    plain = set(range(len(rule.variables))).difference(variables_in(structured))
    return prod(segment.job.sizes[rule.variables[variable]] for variable in plain)


def _terms(rule: Rule, segment: Segment, firsts: Mapping[Label, int], one: int) -> _Terms:
    job, (leader, shape) = segment.job, _grid(rule, segment)
    columns = {} if leader is None else dict(zip(leader.indices, segment.patterns[leader.name].locate(), strict=True))
    stored_cells = cache(lambda name: _StoredCells.of(segment.patterns[name]))
    table, found = np.empty((1 + max(1, len(rule.factors)), prod(shape)), np.int32), 0
    for stored, *positions in _slabs(shape):
        known: dict[Any, Any] = {**job.sizes, **dict(enumerate(positions))}
        known |= {variable: own[stored] for variable, own in columns.items()}
        cells = np.full((len(table), *np.broadcast(stored, *positions).shape), one, np.int32)
        holds = holds_where(rule.conditions, known, job.tables)
        for row, reference in enumerate((rule.lhs, *rule.factors)):
            is_leader = reference is leader and row
            place, exists = (stored, True) if is_leader else _place(reference, segment, known, stored_cells)
            np.add(place, firsts[reference.name], out=cells[row, ...], casting="unsafe")
            holds = holds & exists
        kept = cells.reshape(len(table), -1)
        if not np.all(holds):
            kept = kept.compress(np.broadcast_to(holds, cells.shape[1:]).ravel(), axis=1)
        table[:, found : found + kept.shape[1]] = kept
        found += kept.shape[1]
    return _Terms(table[0, :found], np.ascontiguousarray(table[1:, :found]))


def _slabs(shape: Sequence[int]) -> Iterator[tuple[Indices, ...]]:
    """A grid's positions in order, as open meshes so small that the arithmetic on each stays in cache."""
    axis = next((axis for axis, length in enumerate(shape) if length > 1), 0)
    step = max(1, thresholds.LISTED_AT_ONCE // max(1, prod(shape[axis + 1 :])))
    for start in range(0, shape[axis], step):
        own = np.arange(start, min(start + step, shape[axis]))
        yield np.ix_(*(own if k == axis else np.arange(length) for k, length in enumerate(shape)))


def _place(
    reference: Reference, segment: Segment, known: Mapping[Any, Any], stored_cells: Callable[[str], _StoredCells]
) -> tuple[Any, Any]:
    """Where in its tensor's storage a reference points, and whether that cell is stored."""
    job, exists = segment.job, True
    place: Any = None
    for index, size in zip(reference.indices, job.rules.shapes[reference.name], strict=True):
        position, defined = value_of(index, known, job.tables)
        length = job.sizes[size]
        if isinstance(index, Affine) and not 0 <= np.min(position, initial=0) <= np.max(position, initial=0) < length:
            defined = defined & (position >= 0) & (position < length)
        place = position if place is None else place * length + position
        exists = exists & defined
    if not _is_sparse(reference, segment):
        return 0 if place is None else place, exists
    keys, places = stored_cells(reference.name)
    found = keys.searchsorted(place).clip(max=len(keys) - 1)
    return places[found], exists & (keys[found] == place)


def _by_cell(groups: Sequence[_Terms], count: int) -> Sums:
    free = ints(2 * (count + 1), 0)
    for targets, own in groups:
        count_terms(len(targets), targets, len(own), free[2:])
    terms, factors = (column.cumsum(out=column) for column in (free[::2], free[1::2]))
    sums = Sums(terms.copy(), ints(terms[-1] + 1), ints(factors[-1]))
    sums.starts[-1] = len(sums.factors)
    for targets, own in groups:
        place_terms(2 * own.size, targets, own.ravel(), len(own), free, sums)
    return sums

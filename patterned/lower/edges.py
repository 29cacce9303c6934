"""Listing rules without joins, where each term is one edge of a graph that a table or a sparse factor gives."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from .. import thresholds
from ..engine import Label, ScalarLayout, ScalarOutput
from ..pattern import Pattern
from ..rules import Affine, Index, Rule, variables_in
from .grids import PRODUCT_BYTES, Grid, Terms, by_cell, charts_of, inputs_of
from .joiners import check_products
from .scalars import Scalars, place_inputs
from .ways import Segment


def is_edge_list(segment: Segment) -> bool:
    """Whether a large recursion has hardly more assignments of its variables than joins would have to start from."""
    job, charts = segment.job, charts_of(segment)
    if segment.way == "blocks" or segment.is_mixed or len(job.rules.rules) > thresholds.LOOP_RULES:
        return False
    rules = [rule for lhs in charts for rule in job.rules.of(lhs)]
    terms = sum(Grid.of(rule, segment).size for rule in rules)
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
    patterns = inputs_of(segment).values()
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
    job, charts = segment.job, charts_of(segment)
    rules = [rule for lhs in charts for rule in job.rules.of(lhs)]
    counts = list(map(prod, charts.values()))
    given: Any = inputs_of(segment)
    inputs, firsts, size = place_inputs(given, computed := sum(counts))
    firsts |= zip(charts, np.cumsum([0, *counts]).tolist(), strict=False)
    most = size + sum(Grid.of(rule, segment).size * max(1, len(rule.factors)) for rule in rules)
    check_products(most // 2, PRODUCT_BYTES)
    live = [rule for rule in rules if all(name in firsts for name, _ in rule.factors)]
    sums = by_cell([_terms(rule, segment, firsts, computed) for rule in live], computed)
    outputs = {
        name: ScalarOutput(np.arange(prod(charts[name]), dtype=np.int32) + firsts[name], Pattern.dense(charts[name]))
        for name in segment.outputs
    }
    owners = np.arange(len(charts), dtype=np.int32).repeat(counts)
    return Scalars(sums, ScalarLayout(size, owners, list(charts), inputs, {}, outputs))


def _block(rule: Rule, segment: Segment) -> int:
    """The number of terms on the variables that have no structure, which would make one product of blocks."""
    structured: list[Index] = [index for index in rule.indices if isinstance(index, Affine)]
    for name, indices in rule.factors:
        if name in segment.patterns:
            structured += [x for dim, x in enumerate(indices) if dim not in segment.patterns[name].plain_dims]
    plain = set(range(len(rule.variables))).difference(variables_in(structured))
    return prod(segment.job.sizes[rule.variables[variable]] for variable in plain)


def _terms(rule: Rule, segment: Segment, firsts: Mapping[Label, int], one: int) -> Terms:
    grid = Grid.of(rule, segment)
    table, found = np.empty((1 + max(1, len(rule.factors)), grid.size), np.int32), 0
    for slab in grid.slabs(segment):
        cells, holds = np.full((len(table), *slab.shape), one, np.int32), slab.holds(rule)
        for row, reference in enumerate((rule.lhs, *rule.factors)):
            position, is_on_axes, is_stored = slab.place(reference)
            np.add(position, firsts[reference.name], out=cells[row, ...], casting="unsafe")
            holds = holds & is_on_axes & is_stored
        kept = slab.kept(cells, holds)
        table[:, found : found + kept.shape[1]] = kept
        found += kept.shape[1]
    return Terms(table[0, :found], np.ascontiguousarray(table[1:, :found]))

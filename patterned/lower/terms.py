"""Listing the terms of rules with braces or other aggregators."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..engine import Kind
from ..kernels.tiers import Ints, ints
from ..pattern import Indices, Pattern
from ..rules import SUM, Affine, Braces, Reference, Rule, value_of
from .grids import PRODUCT_BYTES, Grid, Slab, Terms, charts_of, inputs_of
from .joiners import check_products
from .ways import Segment

# While the computed cells are being counted, the given ones count down from −1.
_ONE, _ZERO = -1, -2


class Span(NamedTuple):
    """Consecutive cells of one kind: a nonterminal's, or one for each of some terms, which have some `owners`."""

    first: int
    kind: Kind
    name: str
    shape: tuple[int, ...]
    owners: Ints | None = None


class MixedTerms(NamedTuple):
    """Each braces, and each sum of addends, is a cell of its own. Cells are numbered as in `engine.Mixed`."""

    spans: Sequence[Span]
    groups: Sequence[Terms]
    numbers: Indices
    inputs: Mapping[str, Pattern]
    outputs: Sequence[str]

    def __str__(self) -> str:
        terms = (row for targets, factors in self.groups for row in zip(targets, *factors, strict=True))
        return "\n".join(f"{name_of(self.spans, cell)}: {' '.join(map(str, factors))}" for cell, *factors in terms)

    @property
    def computed(self) -> int:
        return self.spans[-1].first + prod(self.spans[-1].shape)

    def check(self) -> None:
        """Assert that terms are for computed cells, and read only cells that exist."""
        size = self.computed + 2 + sum(x.count for x in self.inputs.values()) + len(self.numbers)
        for targets, factors in self.groups:
            assert ((targets >= 0) & (targets < self.computed)).all() and ((factors >= 0) & (factors < size)).all()


def name_of(spans: Sequence[Span], cell: int) -> str:
    first, _, name, shape, owners = spans[bisect_right(spans, cell, key=lambda span: span.first) - 1]
    if owners is not None:
        return f"{name} of {name_of(spans, owners[cell - first])}"
    return name + f"[{','.join(map(str, np.unravel_index(cell - first, shape)))}]" * bool(shape)


def list_terms(segment: Segment) -> MixedTerms:
    lister = _Lister(segment)
    rules = [rule for lhs in charts_of(segment) for rule in segment.job.rules.of(lhs)]
    widths = (
        sum(2 + len(x.factors) + sum(2 + len(y.operands) for y in x.braces) for x in rule.parts) for rule in rules
    )
    most = sum(Grid.of(rule, segment).size * width for rule, width in zip(rules, widths, strict=True))
    check_products((lister.computed + lister.given + most) // 2, PRODUCT_BYTES)
    for rule in rules:
        lister.add(rule)
    groups = [
        Terms(np.ascontiguousarray(targets), np.where(factors < 0, lister.computed - 1 - factors, factors))
        for targets, factors in lister.groups
    ]
    return MixedTerms(lister.spans, groups, np.concatenate(lister.numbers), inputs_of(segment), segment.outputs)


class _Lister:
    def __init__(self, segment: Segment) -> None:
        self._segment, self.spans, self.groups, self.computed = segment, list[Span](), list[Terms](), 0
        self._charts = {
            name: self._new_span(segment.job.rules.aggregator(name), name, shape)
            for name, shape in charts_of(segment).items()
        }
        *firsts, self.given = accumulate((x.count for x in inputs_of(segment).values()), initial=2)
        self._inputs, self.numbers = dict(zip(inputs_of(segment), firsts, strict=True)), [np.zeros(0, np.int64)]

    def add(self, rule: Rule) -> None:
        """Its table has a row for the left side, and then for each product one that says if it exists and its own."""
        parts, found = rule.addends or [rule._replace(conditions=())], []
        for slab in Grid.of(rule, self._segment).slabs(self._segment):
            (lhs, holds), products = self._cell(rule.lhs, slab, True), [self._product(x, rule, slab) for x in parts]
            rows = np.stack(
                np.broadcast_arrays(np.empty(slab.shape, np.int64), lhs, *(x for own in products for x in own))[1:]
            )
            exists = np.logical_or.reduce(np.broadcast_arrays(*(own[0] for own in products)))
            found.append(slab.kept(rows, holds & slab.holds(rule) & exists))
        if not found:
            return
        rest = iter(np.concatenate(found, 1))
        targets = owners = next(rest).astype(np.int32)
        if rule.addends:
            targets = self._new_cells(SUM, "a term", owners)
            self.groups.append(Terms(owners, targets[None]))
        for part in parts:
            kept = next(rest).astype(bool) if rule.addends else slice(len(next(rest)))
            factors = [next(rest)[kept] for _ in part.factors]
            for braces in part.braces:
                operands = [next(rest)[kept] for _ in braces.operands]
                factors.append(self._calculated(braces, part, operands, owners[kept]))
            self._add_group(targets[kept], factors)

    def _product(self, part: Rule, rule: Rule, slab: Slab) -> list[Any]:
        found = [self._cell(factor, slab, rule.aggregator != SUM) for factor in part.factors]
        for x in (operand for braces in part.braces for operand in braces.operands):
            found.append(
                value_of(x, slab.known, self._segment.job.tables)
                if isinstance(x, Affine)
                else self._cell(x, slab, True)
            )
        exists = slab.holds(part)
        for _, own in found:
            exists = exists & own
        return [exists, *(row for row, _ in found)]

    def _cell(self, reference: Reference, slab: Slab, is_whole: bool) -> tuple[Any, Any]:
        """With whether it exists. One that is not stored does, as zero, if its tensor is read whole."""
        position, is_on_axes, is_stored = slab.place(reference)
        if reference.name in self._charts:
            return self._charts[reference.name] + position, is_on_axes
        cell = -1 - self._inputs[reference.name] - position
        return (np.where(is_stored, cell, _ZERO), is_on_axes) if is_whole else (cell, is_on_axes & is_stored)

    def _calculated(self, braces: Braces[Reference], rule: Rule, operands: Sequence[Indices], owners: Ints) -> Ints:
        cells = self._new_cells(braces.calculation, rule.show_braces(braces), owners)
        pairs = zip(braces.operands, operands, strict=True)
        self._add_group(cells, [self._as_cells(row) if isinstance(x, Affine) else row for x, row in pairs])
        return cells

    def _as_cells(self, numbers: Indices) -> Indices:
        self.numbers.append(numbers)
        self.given += len(numbers)
        return len(numbers) - self.given - 1 - np.arange(len(numbers))

    def _add_group(self, targets: Ints, factors: Sequence[Indices]) -> None:
        self.groups.append(Terms(targets, np.array(factors or [ints(len(targets), _ONE)], np.int32)))

    def _new_cells(self, kind: Kind, name: str, owners: Ints) -> Ints:
        return np.arange(len(owners), dtype=np.int32) + self._new_span(kind, name, owners.shape, owners)

    def _new_span(self, kind: Kind, name: str, shape: tuple[int, ...], owners: Ints | None = None) -> int:
        self.spans.append(Span(self.computed, kind, name, shape, owners))
        self.computed += prod(shape)
        return self.spans[-1].first

"""What the runs of a `Schedule` share: all that follows from its structure, and the reports on its small cycles."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .. import thresholds
from ..kernels.readers import Readers, find_readers
from ..kernels.sums import Cycles, Sums
from ..pattern import Indices, grouped, ranges
from ..solve import Array, Monomials, Report
from .scalars import ScalarLayout
from .stage import ComponentSize


@dataclass(frozen=True)
class Ordered:
    sums: Sums
    cycles: Cycles
    layout: ScalarLayout
    #: By its number, the structure of each cycle that has gone to the general solver.
    structures: dict[int, Any] = field(default_factory=dict)

    @cached_property
    def sizes(self) -> Indices:
        return (self.cycles.stops - self.cycles.starts).astype(np.int64)

    @cached_property
    def largest_swept(self) -> int:
        """The most cells in a cycle that a sweep solves itself. A few of middling size are left to LAPACK."""
        small = self.sizes[self.sizes <= thresholds.SWEPT_CYCLE]
        if np.count_nonzero(small > thresholds.TINY_CYCLE) < thresholds.MANY_CYCLES:
            small = small[small <= thresholds.TINY_CYCLE]
        return int(small.max(initial=0))

    @cached_property
    def most_factors(self) -> int:
        """In any one cell. It bounds those of a term, and takes far less memory to find."""
        return int(np.diff(self.sums.graph.starts).max(initial=0))

    @cached_property
    def steps(self) -> int:
        """About how many a sweep takes."""
        swept = self.sizes[self.sizes <= self.largest_swept]
        return 3 * len(self.sums.factors) + int((50 + 10 * swept**2).sum())

    @cached_property
    def readers(self) -> Readers:
        return find_readers(self.sums, self.cycles)

    @cached_property
    def groups(self) -> list[Indices]:
        """The cycles that are reported together: the small ones of one kind and nonterminal, or a single other."""
        numbers = np.arange(len(self.sizes))
        if len(numbers) < 2:
            return [numbers] * len(numbers)
        kinds = 2 * self.layout.owners[self.cycles.starts] + self.cycles.linear
        keys = np.where(self.sizes <= thresholds.SWEPT_CYCLE, kinds, -1 - numbers)
        return sorted((own for _, own in grouped(keys, numbers)), key=lambda own: own[0])

    @cached_property
    def components(self) -> tuple[ComponentSize, ...]:
        starts, _, entries, linear = self.cycles
        return tuple(
            ComponentSize(
                self.layout.name(starts[own[0]]),
                int(self.sizes[own].sum()),
                bool(linear[own[0]]),
                int(entries[own].sum()),
            )
            for own in self.groups
        )

    def cells(self, cycles: Indices) -> Indices:
        return ranges(self.cycles.starts[cycles].astype(np.int64), self.sizes[cycles])

    def report(self, cycles: Indices, values: Array, semiring: Any, method: str, steps: int, critical: bool) -> Report:
        cells = self.cells(cycles)
        with np.errstate(all="ignore"):
            after = terms_of(self.sums, cells).sums(values, semiring)
        return Report.of(values[cells], after, semiring, lambda k: self.layout.name(cells[k]), method, steps, critical)


def terms_of(sums: Sums, cells: Indices) -> Monomials:
    """Those of some cells. Their targets count those cells from 0."""
    terms, starts, factors = sums
    counts = (terms[cells + 1] - terms[cells]).astype(np.int64)
    own = ranges(terms[cells], counts)
    degrees = (starts[own + 1] - starts[own]).astype(np.int64)
    return Monomials(np.arange(len(cells)).repeat(counts), degrees, factors[ranges(starts[own], degrees)])


class Swept(NamedTuple):
    """Some cycles that a sweep has solved."""

    calls_for_warning: bool
    report: Callable[[], Report]

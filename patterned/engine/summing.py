"""One run of a `Schedule` in the real or the log semiring. The cycles that a sweep declines go to `solve`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from .. import thresholds, tolerances
from ..kernels import cycles as kernels
from ..kernels.graphs import Groups
from ..kernels.sums import Linear, as_linear
from ..kernels.tiers import Ints, ints
from ..pattern import Indices
from ..solve import (
    AffineSystem,
    Array,
    Compressed,
    Doubt,
    Matrix,
    Polynomials,
    Report,
    Solution,
    System,
    Terms,
    solve,
    widest_band,
)
from .ordered import Ordered, Swept
from .rounding import effect_of_rounding
from .stage import Run

_NO_ADJOINT = np.zeros(0)


@dataclass(frozen=True)
class Summing:
    ordered: Ordered
    run: Run
    sweep: kernels.Pass
    #: By the number of its cycle.
    solutions: dict[int, Solution] = field(default_factory=dict)

    @staticmethod
    def of(ordered: Ordered, values: Array, run: Run) -> Summing:
        count, band = len(ordered.sizes), tolerances.CRITICAL_ULPS * run.rounding.unit
        steps = min(int(run.options.kmax), tolerances.MOST_SWEPT_STEPS) if count >= thresholds.MANY_CYCLES else 0
        limits = kernels.Limits(ordered.largest_swept, steps, band, widest_band(band))
        room = kernels.Room.of(ordered.largest_swept, ordered.most_factors)
        structure = ordered.sums, ordered.cycles, ordered.layout.owners
        self = Summing(ordered, run, kernels.Pass(*structure, values, ints(count), ints(count), limits, room))
        cycle, work = -1, ordered.steps
        while (cycle := kernels.forward(work, self.sweep, cycle + 1, run.native.logarithmic)) < count:
            self._solve(cycle)
            work = 0
        return self

    def read(self, cells: Ints) -> Array:
        return self.sweep.values[cells]

    def backward(self, gradients: Array) -> None:
        self._pass_down(len(self.ordered.sizes), _NO_ADJOINT, gradients)

    def solved(self) -> Iterator[Any]:
        sweep, closed = self.sweep, self.sweep.verdicts == kernels.CLOSED
        if has_closed := closed.any():
            closed &= sweep.values[sweep.cycles.starts] == np.inf
        for cycles in self.ordered.groups:
            if len(swept := cycles[sweep.verdicts[cycles] != kernels.DECLINED] if self.solutions else cycles):
                critical = bool(has_closed and closed[swept].any())
                yield Swept(critical, partial(self._report, swept, critical))
        yield from self.solutions.values()

    def _report(self, cycles: Indices, critical: bool) -> Report:
        sweep = self.sweep
        method, steps = "linear" if sweep.cycles.linear[cycles[0]] else "newton", int(sweep.steps[cycles].max())
        return self.ordered.report(cycles, sweep.values, self.run.native, f"{method} (dense)", steps, critical)

    def _pass_down(self, cycle: int, adjoint: Array, gradients: Array) -> None:
        """From the adjoint of one cycle's equations, or from the end, down to the inputs."""
        work, logs = 2 * self.ordered.steps, self.run.native.logarithmic
        sweep = self.sweep._replace(room=kernels.Room.of(self.ordered.largest_swept, self.ordered.most_factors))
        while (cycle := kernels.backward(work, sweep, cycle, adjoint, gradients, logs)) >= 0:
            seeds, work = gradients[self._span(cycle)], 0
            adjoint = np.ascontiguousarray(self.solutions[cycle].propagate(seeds, True)) if seeds.any() else _NO_ADJOINT

    def _solve(self, cycle: int) -> None:
        system, gains = self._system(cycle), dict[int, float]()
        while (solution := solve(system, self.run.options, self.run.rounding, gains)).outcome.doubts:
            gains |= {doubt.part: self._gain(cycle, doubt) for doubt in solution.outcome.doubts}
        self.solutions[cycle], self.sweep.values[self._span(cycle)] = solution, solution.outcome.x

    def _gain(self, cycle: int, doubt: Doubt) -> float:
        values, gradients = self.sweep.values, np.zeros(len(self.sweep.values))
        values[self._span(cycle)] = doubt.point
        self._pass_down(cycle, np.ascontiguousarray(doubt.seed, np.float64), gradients)
        given = slice(self.ordered.layout.one, None)
        return effect_of_rounding(values[given], gradients[given], self.run.native)

    def _span(self, cycle: int) -> slice:
        return slice(int(self.sweep.cycles.starts[cycle]), int(self.sweep.cycles.stops[cycle]))

    def _system(self, cycle: int) -> System:
        ordered, semiring, values, span = self.ordered, self.run.native, self.sweep.values, self._span(cycle)
        size, known = span.stop - span.start, ordered.structures

        def name(unknown: int) -> str:
            return ordered.layout.name(span.start + unknown)

        if not ordered.cycles.linear[cycle]:
            terms, coefficients = known.get(cycle) or known.setdefault(cycle, _terms(ordered, span))
            return Polynomials(terms, values[coefficients], semiring, name)
        entries = int(ordered.cycles.entries[cycle])
        linear = Linear(ints(size + 1), ints(entries), np.empty(entries), np.empty(size), np.empty(size))
        is_computed = as_linear(
            6 * entries, ordered.sums, span.start, ordered.layout.owners, values, linear, semiring.logarithmic
        )
        sparsity = known.get(cycle) or known.setdefault(cycle, Compressed(Groups(linear.starts, linear.columns)))
        system = AffineSystem(Matrix(sparsity, linear.weights), linear.constant, semiring, name)
        system.ways_out, system.has_given_weights, system.is_irreducible = linear.ways_out, not is_computed, True
        return system


def _terms(ordered: Ordered, span: slice) -> tuple[Terms, Indices]:
    """A cycle's polynomials, and the cells of their coefficients."""
    monomials = ordered.monomials(np.arange(span.start, span.stop))
    factors = monomials.factors.astype(np.int64)
    unknowns = np.where((factors >= span.start) & (factors < span.stop), factors - span.start, -1)
    return Terms.of(span.stop - span.start, monomials.targets, monomials.degrees, unknowns), factors[unknowns < 0]

"""One run of a `Schedule` in the real or the log semiring. The cycles that a sweep declines go to `solve`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from .. import thresholds, tolerances
from ..kernels import cycles as kernels
from ..kernels.graphs import Groups
from ..kernels.sums import Linear, add_up, as_linear
from ..kernels.tiers import Ints, ints
from ..kernels.wide_arrays import mantissas
from ..pattern import Indices
from ..semiring import BuiltinSemiring, least_size
from ..solve import (
    AffineSystem,
    Array,
    Compressed,
    Doubt,
    Matrix,
    Polynomials,
    Report,
    Solution,
    Terms,
    has_negative,
    solve,
    widest_band,
)
from ..targets.exceptions import watched
from .ordered import Ordered, Swept, terms_of
from .rounding import effect_of_rounding
from .stage import Run


@dataclass(frozen=True)
class Summing:
    ordered: Ordered
    run: Run
    sweep: kernels.Pass
    #: By the number of its cycle.
    solutions: dict[int, Solution] = field(default_factory=dict)

    @classmethod
    def of(cls, ordered: Ordered, values: Array, run: Run) -> Self:
        count, band = len(ordered.sizes), tolerances.CRITICAL_ULPS * run.rounding.unit
        steps = min(run.options.most_steps(), tolerances.MOST_SWEPT_STEPS) if count >= thresholds.MANY_CYCLES else 0
        limits = kernels.Limits(ordered.largest_swept, steps, band, widest_band(band))
        room = kernels.Room.of(ordered.largest_swept, ordered.most_factors, values)
        structure = ordered.sums, ordered.cycles, ordered.layout.owners
        self = cls(ordered, run, kernels.Pass(*structure, values, ints(count), ints(count), limits, room))
        cycle, work = -1, ordered.steps
        while (cycle := _watched(run, kernels.forward, work, self.sweep, cycle + 1, run.native.logarithmic)) < count:
            self._solve(cycle)
            work = 0
        return self

    def read(self, cells: Ints) -> Array:
        return self.sweep.values[cells]

    def backward(self, gradients: Array, run: Run) -> None:
        self._pass_down(len(self.ordered.sizes), gradients[:0], gradients, run)

    def solved(self) -> Iterator[Any]:
        sweep, closed = self.sweep, self.sweep.verdicts == kernels.CLOSED
        if has_closed := closed.any():
            closed &= mantissas(sweep.values)[sweep.cycles.starts] == np.inf
        for cycles in self.ordered.groups:
            if len(swept := cycles[sweep.verdicts[cycles] != kernels.DECLINED] if self.solutions else cycles):
                critical = bool(has_closed and closed[swept].any())
                yield Swept(critical, partial(self._report, swept, critical))
        yield from self.solutions.values()

    def _report(self, cycles: Indices, critical: bool) -> Report:
        sweep = self.sweep
        method, steps = "linear" if sweep.cycles.linear[cycles[0]] else "newton", int(sweep.steps[cycles].max())
        return self.ordered.report(cycles, *self._as_reported(), f"{method} (dense)", steps, critical)

    def _as_reported(self) -> tuple[Array, BuiltinSemiring]:
        return self.sweep.values, self.run.native

    def _pass_down(self, cycle: int, adjoint: Array, gradients: Array, run: Run) -> None:
        """From the adjoint of one cycle's equations, or from the end, down to the inputs."""
        ordered, work, logs = self.ordered, 2 * self.ordered.steps, self.run.native.logarithmic
        sweep = self.sweep._replace(room=kernels.Room.of(ordered.largest_swept, ordered.most_factors, gradients))
        while (cycle := _watched(run, kernels.backward, work, sweep, cycle, adjoint, gradients, logs)) >= 0:
            seeds, work = gradients[self._span(cycle)], 0
            run.trip_if(run.watch is not None and logs and self.solutions[cycle].magnifies_lost_shares)
            adjoint = self._adjoint(cycle, seeds, run) if mantissas(seeds).any() else seeds[:0]

    def _adjoint(self, cycle: int, seeds: Array, run: Run) -> Array:
        solution = self.solutions[cycle]
        adjoint = np.ascontiguousarray(solution.propagate(seeds, True))
        run.trip_if(solution.has_overflowed(seeds, adjoint))
        if run.semiring.is_real:  # the kernel skips the products that only flow back into the cycle
            system = solution.system
            weights = system.matrix.values if isinstance(system, AffineSystem) else solution.outcome.x
            self._watch_products(weights, adjoint, run)
        return adjoint

    def _solve(self, cycle: int) -> None:
        run, span, gains = self.run, self._span(cycle), dict[int, float]()
        system = self._affine(cycle) if self.ordered.cycles.linear[cycle] else self._polynomials(cycle)
        while (solution := solve(system, run.options, run.rounding, gains)).outcome.doubts:
            gains |= {doubt.part: self._gain(cycle, doubt) for doubt in solution.outcome.doubts}
        self.solutions[cycle], self.sweep.values[span] = solution, (x := solution.outcome.x)
        if not run.semiring.is_real:
            return
        # The steps may have left the range of floats, so long as the equations at the solution do not.
        run.trip_if(solution.outcome.overflowed)
        if isinstance(system, AffineSystem):
            self._watch_products(system.matrix.values, x, run)
        else:
            steps = 2 * int(self.ordered.cycles.entries[cycle])
            _watched(run, add_up, steps, self.ordered.sums, span.start, self.sweep.values, np.empty_like(x))

    @staticmethod
    def _watch_products(weights: Array, vector: Array, run: Run) -> None:
        sizes = [least_size(torch.from_numpy(x)) for x in (weights, vector)]
        run.trip_if(min(sizes[0], 1) * sizes[1] < tolerances.LEAST_NORMAL)

    def _gain(self, cycle: int, doubt: Doubt) -> float:
        values, gradients = self.sweep.values, np.zeros(len(self.sweep.values))
        values[self._span(cycle)] = doubt.point
        self._pass_down(cycle, np.ascontiguousarray(doubt.seed, np.float64), gradients, self.run)
        given = slice(self.ordered.layout.one, None)
        return effect_of_rounding(values[given], gradients[given], self.run.native)

    def _span(self, cycle: int) -> slice:
        return slice(int(self.sweep.cycles.starts[cycle]), int(self.sweep.cycles.stops[cycle]))

    def _namer(self, cycle: int) -> Callable[[int], str]:
        layout, first = self.ordered.layout, self._span(cycle).start
        return lambda unknown: layout.name(first + unknown)

    def _terms(self, cycle: int) -> tuple[Terms, Array]:
        """A cycle's polynomials, and their coefficients."""
        known = self.ordered.structures
        terms, cells = known.get(cycle) or known.setdefault(cycle, _terms(self.ordered, self._span(cycle)))
        return terms, self.sweep.values[cells]

    def _polynomials(self, cycle: int) -> Polynomials:
        terms, coefficients = self._terms(cycle)
        system = Polynomials(terms, coefficients, self.run.native, self._namer(cycle))
        system.is_signed = has_negative(self.run.native, coefficients)
        return system

    def _affine(self, cycle: int) -> AffineSystem:
        ordered, semiring, values, span = self.ordered, self.run.native, self.sweep.values, self._span(cycle)
        size, entries, known = span.stop - span.start, int(ordered.cycles.entries[cycle]), ordered.structures
        linear = Linear(ints(size + 1), ints(entries), *(np.empty(n, values.dtype) for n in (entries, size, size)))
        arguments = ordered.sums, span.start, ordered.layout.owners, values, linear, semiring.logarithmic
        is_computed = _watched(self.run, as_linear, 6 * entries, *arguments)
        sparsity = known.get(cycle) or known.setdefault(cycle, Compressed(Groups(linear.starts, linear.columns)))
        system = AffineSystem(Matrix(sparsity, linear.weights), linear.constant, semiring, self._namer(cycle))
        system.ways_out, system.has_given_weights, system.is_irreducible = linear.ways_out, not is_computed, True
        system.is_signed = has_negative(semiring, linear.weights, linear.constant)
        return system


def _watched(run: Run, kernel: Callable[..., Any], *arguments: Any) -> Any:
    """A kernel's result. Underflow is the daily business of a sum of logarithms, so only real ones are watched."""
    result, has_left_range = watched(kernel, *arguments)
    run.trip_if(has_left_range and run.semiring.is_real)
    return result


def _terms(ordered: Ordered, span: slice) -> tuple[Terms, Indices]:
    """A cycle's polynomials, and the cells of their coefficients."""
    monomials = terms_of(ordered.sums, np.arange(span.start, span.stop))
    factors = monomials.factors.astype(np.int64)
    unknowns = np.where((factors >= span.start) & (factors < span.stop), factors - span.start, -1)
    return Terms.of(span.stop - span.start, monomials.targets, monomials.degrees, unknowns), factors[unknowns < 0]

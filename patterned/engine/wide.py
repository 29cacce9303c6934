"""A `Schedule` run in wide numbers, which have the range that floats lack.

Only the numbers at its two ends depend on the semiring, which is the real or the log one. In between, all are real.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import torch

from .. import tolerances
from ..errors import PatternedError, brief
from ..kernels import wide_arrays
from ..kernels.wide_arrays import from_logs, mantissas, narrowed, product, quotient, to_logs, widened
from ..semiring import BuiltinSemiring, LogSemiring, RealSemiring
from ..solve import AffineSystem, Array, Doubt, Solved, WideAffine, WidePolynomials, WideSolution, solve, solve_widely
from .rounding import effect_of_rounding
from .schedule import Schedule
from .stage import Run
from .summing import Summing
from .tensors import Tensors

_REAL, _LOG = RealSemiring(), LogSemiring()


@dataclass(frozen=True)
class WideRun:
    stage: Schedule
    #: Its run is in the real semiring, whatever the weights are in.
    summing: Summing
    logs: bool

    @staticmethod
    def of(stage: Schedule, tensors: Tensors, run: Run) -> WideRun:
        logs = run.native.logarithmic
        values = (from_logs if logs else widened)(stage.load(tensors, run))
        for constant, cells in stage.layout.constant_cells():
            values[cells] = wide_arrays.from_integer(constant.times)
        return WideRun(stage, _WideSumming.of(stage.ordered, values, run._replace(semiring=_REAL)), logs)

    def results(self) -> Tensors:
        """The storage of the stage's results, in float64."""
        read = to_logs if self.logs else narrowed
        return Tensors(
            (name, torch.from_numpy(read(self.summing.read(cells)).reshape(pattern.physical_shape)))
            for name, (cells, pattern) in self.stage.layout.outputs.items()
        )

    def backward(self, values: Tensors, gradients: Tensors, run: Run) -> None:
        """As a stage's."""
        seeds, cells = self.stage.seeded(gradients)[0], self.summing.sweep.values
        adjoints = quotient(np.where(mantissas(cells) == 0, 0, seeds), cells) if self.logs else widened(seeds)
        self.summing.backward(adjoints, run._replace(semiring=_REAL))
        found = narrowed(product(adjoints, cells) if self.logs else adjoints)
        self.stage.hand_over(found, None, values, gradients, run)

    def solved(self) -> Iterable[Solved]:
        return self.stage.solved(self.summing)


@dataclass(frozen=True)
class _WideSumming(Summing):
    #: By the number of its cycle. `solutions` has the same in logarithms.
    wide_solutions: dict[int, WideSolution] = field(default_factory=dict)

    def _solve(self, cycle: int) -> None:
        affine, gains = self._affine(cycle) if self.ordered.cycles.linear[cycle] else None, dict[int, float]()
        if affine is not None and affine.is_signed:
            self._solve_signed(cycle, affine)
            return
        system = WideAffine(affine) if affine else WidePolynomials(*self._terms(cycle), self._namer(cycle))
        while (solution := solve_widely(system, self.run.options, self.run.rounding, gains)).in_logs.outcome.doubts:
            gains |= {doubt.part: self._gain(cycle, doubt) for doubt in solution.in_logs.outcome.doubts}
        self.wide_solutions[cycle], self.solutions[cycle] = solution, solution.in_logs
        self.sweep.values[self._span(cycle)] = solution.x

    def _adjoint(self, cycle: int, seeds: Array, run: Run) -> Array:
        if cycle in self.wide_solutions:
            return self.wide_solutions[cycle].adjoint(seeds)
        return widened(self.solutions[cycle].propagate(self._within_range(cycle, seeds), True))

    def _solve_signed(self, cycle: int, wide: AffineSystem) -> None:
        """Its solvers have only floats."""
        weights, constant = (self._within_range(cycle, x) for x in (wide.matrix.values, wide.constant))
        system = AffineSystem(wide.matrix._replace(values=weights), constant, _REAL, wide.name)
        system.is_signed = True
        self.solutions[cycle] = solve(system, self.run.options, self.run.rounding)
        self.sweep.values[self._span(cycle)] = widened(self.solutions[cycle].outcome.x)

    def _within_range(self, cycle: int, wide: Array) -> Array:
        """A number may be lost only if it is far below the greatest."""
        plain, sizes = narrowed(wide), np.abs(mantissas(wide))
        is_lost = (np.abs(plain) < tolerances.LEAST_NORMAL) & (sizes > 0) & (np.abs(plain).max() < tolerances.FAINT)
        if (is_lost | (np.isinf(plain) & (sizes < np.inf))).any():
            raise PatternedError(
                f"the recursion of {brief(self._namer(cycle)(0))} has negative weights, and numbers beyond the range "
                "of float64; scale them"
            )
        return plain

    def _gain(self, cycle: int, doubt: Doubt) -> float:
        values, given = self.sweep.values, slice(self.ordered.layout.one, None)
        values[self._span(cycle)], gradients = from_logs(doubt.point), wide_arrays.zeros(len(values))
        adjoint = quotient(np.array(doubt.seed, np.float64), values[self._span(cycle)])
        self._pass_down(cycle, adjoint, gradients, self.run)
        counts = narrowed(product(gradients[given], values[given]))
        return effect_of_rounding(to_logs(values[given]), counts, _LOG)

    def _as_reported(self) -> tuple[Array, BuiltinSemiring]:
        return to_logs(self.sweep.values), _LOG

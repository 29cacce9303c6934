"""Solving the cycles of one level, and differentiating the solution."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ..lower.circuit import SCALARS
from ..semiring import BuiltinSemiring, RealSemiring
from ..solve.equations import Equations, Upstream
from ..solve.iterate import Round, best_values, fixed_point
from ..solve.least import Outcome, least_solution
from ..solve.linear import Matrix, Solver, Sparsity
from ..solve.options import Options, Report
from .memory import Array, Memory
from .scalars import Monomials, times
from .system import System, Unknowns


def solve_component(
    system: System, memory: Memory, semiring: BuiltinSemiring, options: Options, upstream: Upstream
) -> Solution:
    """Leave the least solution in memory."""
    equations = Equations.of(system, memory, semiring, None if semiring.selective else upstream)
    if semiring.selective:
        return BestSolution(equations, options, *best_values(equations, options))
    solve = fixed_point if options.method == "fixed-point" else least_solution
    outcome = solve(equations, options)
    equations.upstream = None  # it refers to this solution, and the cycle would keep the run's memory alive
    return Solution(equations, options, outcome)


class Solution:
    """A solved component. Its gradient is that of the solution, whatever steps led there."""

    def __init__(self, equations: Equations, options: Options, outcome: Outcome) -> None:
        self.equations, self.system, self.options, self.outcome = (
            equations,
            equations.system,
            options,
            outcome,
        )
        self._memos = self.system.run(equations.memory, equations.semiring)

    @property
    def noteworthy(self) -> bool:
        return bool(self.outcome.unconverged or self.outcome.critical)

    def report(self) -> Report:
        outcome, semiring = self.outcome, self.equations.semiring
        x, after = (self.system.get(self.equations.memory, twins) for twins in (False, True))
        with np.errstate(all="ignore"):
            changes = np.where(x == after, 0, np.abs(after - x) / (np.abs(after) if semiring.zero == 0 else 1))
        residual, worst = outcome.unconverged or (float(changes.max()), int(changes.argmax()))
        method = "fixed-point"
        if not semiring.selective and self.options.method != method:
            method = f"{'linear' if self.system.linear else 'newton'} ({outcome.kind})"
        return Report(
            self.system.name(outcome.critical[0] if outcome.critical and not outcome.unconverged else worst),
            self.system.size, method, outcome.steps, residual,
            converged=outcome.unconverged is None,
            critical=bool(outcome.critical),
            infinite=int((np.isinf(x) & (x != semiring.zero)).sum()),
        )  # fmt: skip

    def backward(self, gradients: Memory) -> None:
        adjoint = self.propagate(self.system.get(gradients), transposed=True)
        self.system.pull_back(self.equations.memory, gradients, self.equations.semiring, self._memos, adjoint)

    def propagate(self, vector: Array, transposed: bool) -> Array:
        """(I − J)⁻¹ or its transpose times a vector, where J is taken between the numbers as stored."""
        solver, units = self._solver, self.equations.sensitivities()
        if units is not None:
            inverse = np.where(units > 0, 1 / units, 0)
            vector, units = times(vector, inverse if transposed else units), units if transposed else inverse
        result = None if solver is None else solver.solve(vector, transposed)
        if result is None or not math.isfinite(result.sum()):
            result = self._series(vector.clip(0), transposed) - self._series((-vector).clip(0), transposed)
        return result if units is None else times(result, units)

    @cached_property
    def _solver(self) -> Solver | None:
        if self.outcome.solver is not None:
            return self.outcome.solver
        finite = math.isfinite(self.equations.current().sum())
        return self.equations.solver() if finite and not self.outcome.critical else None

    def _series(self, vector: Array, transposed: bool) -> Array:
        """Σ Jᵏ·vector for a non-negative vector; it is infinite wherever a critical part is reached."""
        if not vector.any():
            return vector
        sparsity, values = self.equations.jacobian()
        critical = np.array(self.outcome.critical, np.int64)
        rows, columns = (np.concatenate([cells, critical]) for cells in (sparsity.rows, sparsity.columns))
        values = np.concatenate([values, np.full(len(critical), math.inf)])
        cells = (columns, rows) if transposed else (rows, columns)
        equations = _linear_equations(Matrix(Sparsity(len(vector), *cells), values), vector)
        least_solution(equations, Options(epsilon=self.options.epsilon))
        return equations.current()


class BestSolution(Solution):
    """A solution in which each sum picked one term. Its gradient follows the picks in the order they were
    made, so it cannot circle for ever where a cycle ties with the way out of it."""

    def __init__(self, equations: Equations, options: Options, outcome: Outcome, rounds: list[Round]) -> None:
        super().__init__(equations, options, outcome)
        self.rounds = rounds

    def backward(self, gradients: Memory) -> None:
        system, memory, semiring = self.system, self.equations.memory, self.equations.semiring
        solution, grad = system.get(memory), system.get(gradients)
        x = solution.copy()
        if len(self.rounds) > system.size:  # a cycle gains, so the best derivation uses it without end
            grad = times(grad, np.where(np.isinf(solution), math.inf, 1))
        for improved, before in reversed(self.rounds):
            x[improved] = before
            if grad[improved].any():
                seed = np.zeros_like(grad)
                seed[improved], grad[improved] = grad[improved], 0
                system.put(memory, x)
                system.put(gradients, grad)
                system.pull_back(memory, gradients, semiring, system.run(memory, semiring), seed)
                grad = system.get(gradients)
        system.put(memory, solution)


def _linear_equations(matrix: Matrix, constant: Array) -> Equations:
    """y = constant + matrix·y, in a memory of its own."""
    size, rows, columns = matrix.sparsity.size, matrix.sparsity.rows, matrix.sparsity.columns
    own = np.arange(size)
    unknowns, twins, coefficients = 1 + own, 1 + size + own, 1 + 2 * size + np.arange(size + len(rows))
    values: Any = np.concatenate([[1.0], np.zeros(2 * size), constant, matrix.values])
    order = np.concatenate([own, rows]).argsort(kind="stable")
    factors = np.column_stack([coefficients, np.concatenate([np.zeros_like(own), unknowns[columns]])])
    monomials = Monomials(np.concatenate([twins, twins[rows]])[order], np.full(len(order), 2), factors[order].ravel())
    system = System([Unknowns(SCALARS, unknowns, twins, np.zeros_like(own))], monomials, [], [], True, [""])
    return Equations(system, Memory([values.shape], values, torch.device("cpu"), zeroed=False), RealSemiring())

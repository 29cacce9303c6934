"""Cells that depend on themselves, where rules have other aggregators than the sum."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..errors import PatternedError
from ..kernels.matrices import ByRows
from ..kernels.policies import Choices
from ..pattern import Indices
from ..rules import SUM
from ..semiring import is_native
from ..solve import (
    Array,
    Iterated,
    Monomials,
    Polynomials,
    Process,
    Solution,
    Solved,
    Terms,
    best_policy,
    has_negative,
    solve,
)
from .aggregation import Aggregation
from .implicit import iterated_solution, traced_solution
from .stage import Run


class Settled(NamedTuple):
    """With its choices made, a knot is sums. The solution is that of the `core`, which the other cells only read."""

    values: Array
    solution: Solution
    core: Indices
    #: A mask of the terms that count.
    taken: Array


@dataclass(frozen=True)
class Knot:
    """Its terms count its own cells from 0, and then those that it `reads`. A product of terms has become one term."""

    cells: Indices
    reads: Indices
    terms: Monomials
    #: For each cell, 1 if it is the greatest of its terms, −1 if it is the least, and 0 if it is their sum.
    signs: Indices
    name: Callable[[int], str]

    @cached_property
    def polynomials(self) -> Terms:
        terms, size = self.terms, len(self.cells)
        return Terms.of(size, terms.targets, terms.degrees, np.where(terms.factors < size, terms.factors, -1))

    def solve(self, operands: Tensor, run: Run) -> tuple[Tensor, Settled]:
        size, factors = len(self.cells), self.terms.factors
        coefficients = operands.detach().double().numpy()[factors[factors >= size] - size]
        system = Polynomials(self.polynomials, coefficients, run.native, self.name)
        with np.errstate(all="ignore"):
            settled = self._decided(system, run) if self.signs.any() else self._summed(system, coefficients, run)
        return torch.from_numpy(settled.values).to(operands.dtype), settled

    def trace(self, operands: Tensor, run: Run, memo: Settled | Iterated | None) -> tuple[Tensor, Settled | Iterated]:
        size, zero = len(self.cells), run.semiring.zero
        if not is_native(run.semiring):
            self._check_is_polynomial("a semiring of your own")
            apply = self._step(np.ones(len(self.terms), bool), operands, run)
            return iterated_solution(apply, operands.new_full((size,), zero), self.name, run)
        settled = memo if isinstance(memo, Settled) else self.solve(operands, run)[1]
        apply, core = self._step(settled.taken, operands, run), torch.from_numpy(settled.core)

        def from_core(x: Tensor) -> Tensor:
            return apply(x.new_full((size,), zero).index_put((core,), x))

        x = traced_solution(
            lambda x: from_core(x)[core], operands.new_full(core.shape, zero), settled.solution, run.order
        )
        return x if len(core) == size else from_core(x).index_put((core,), x), settled

    @staticmethod
    def solved(memo: Settled | Iterated) -> Solved:
        return memo.solution if isinstance(memo, Settled) else memo

    def _step(self, taken: Array, operands: Tensor, run: Run) -> Callable[[Tensor], Tensor]:
        sums = Aggregation.of(SUM, self.cells, self.terms.select(np.flatnonzero(taken)))
        return lambda x: sums.trace(torch.cat([x, operands])[sums.reads], run, None)[0]

    def _summed(self, system: Polynomials, coefficients: Array, run: Run) -> Settled:
        system.is_signed = has_negative(run.semiring, coefficients)
        solution = solve(system, run.options, run.rounding._replace(has_other_cycles=False))
        return Settled(solution.outcome.x, solution, np.arange(system.size), np.ones(len(self.terms), bool))

    def _decided(self, system: Polynomials, run: Run) -> Settled:
        """Each term of a cell that chooses is an option, and so are all the terms of a sum together."""
        semiring, targets, polynomials = run.native, self.terms.targets, self.polynomials
        if semiring.selective:
            self._check_is_polynomial(f"{type(semiring).__name__}, whose own sum goes the other way")
        point = system.at(system.zeros())
        weights, rewards = point.jacobian().values, system.products(system.zeros())
        if has_negative(semiring, weights):
            cell = polynomials.sparsity.rows[weights.argmin()]
            raise PatternedError(f"the decision process through {self.name(cell)} weighs a cell by a negative number")
        is_first = np.append(True, targets[1:] != targets[:-1]) | (self.signs[targets] != 0)
        options, firsts = is_first.cumsum() - 1, np.flatnonzero(is_first)
        entries = options[polynomials.recursive_monomials].searchsorted(np.arange(len(firsts) + 1)).astype(np.int32)
        choices = Choices(
            targets[firsts].searchsorted(np.arange(system.size + 1)).astype(np.int32),
            self.signs.astype(np.int32),
            semiring.plus.reduceat(rewards, firsts),
            ByRows(entries, polynomials.sparsity.columns.astype(np.int32), np.ascontiguousarray(weights)),
        )
        policy = best_policy(Process(choices, semiring, self.name, run.options, run.rounding))
        return Settled(policy.values, policy.solution, policy.core, policy.taken[targets] == options)

    def _check_is_polynomial(self, semiring: str) -> None:
        if self.signs.any():
            cell = self.name(int(np.abs(self.signs).argmax()))
            raise PatternedError(f"{cell} depends on itself through max= or min=, which cannot be solved in {semiring}")

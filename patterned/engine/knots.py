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
from ..pattern import Indices, run_starts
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
    """With its choices made, a knot is sums."""

    solution: Solution
    #: The terms that count.
    taken: Monomials


@dataclass(frozen=True)
class Knot:
    """Its terms count its own cells from 0, and then those that it `reads`. A product of terms has become one term."""

    cells: Indices
    reads: Indices
    terms: Monomials
    #: For each cell, 1 if it is the greatest of its terms, −1 if it is the least, and 0 if it is their sum.
    signs: Indices
    #: For each term, the number of the option that it adds to. A cell takes one of its options, and a sum has only one.
    options: Indices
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
        return torch.from_numpy(settled.solution.outcome.x).to(operands.dtype), settled

    def trace(self, operands: Tensor, run: Run, memo: Settled | Iterated | None) -> tuple[Tensor, Settled | Iterated]:
        zeros = operands.new_full(self.cells.shape, run.semiring.zero)
        if not is_native(run.semiring):
            self._check_is_polynomial("a semiring of your own")
            return iterated_solution(self._step(self.terms, operands, run), zeros, self.name, run)
        settled = memo if isinstance(memo, Settled) else self.solve(operands, run)[1]
        return traced_solution(self._step(settled.taken, operands, run), zeros, settled.solution, run.order), settled

    @staticmethod
    def solved(memo: Settled | Iterated) -> Solved:
        return memo.solution if isinstance(memo, Settled) else memo

    def _step(self, terms: Monomials, operands: Tensor, run: Run) -> Callable[[Tensor], Tensor]:
        sums = Aggregation.of(SUM, self.cells, terms)
        return lambda x: sums.trace(torch.cat([x, operands])[sums.reads], run, None)[0]

    def _summed(self, system: Polynomials, coefficients: Array, run: Run) -> Settled:
        system.is_signed = has_negative(run.semiring, coefficients)
        solution = solve(system, run.options, run.rounding._replace(has_other_cycles=False))
        return Settled(solution, self.terms)

    def _decided(self, system: Polynomials, run: Run) -> Settled:
        semiring, targets, polynomials = run.native, self.terms.targets, self.polynomials
        if semiring.selective:
            self._check_is_polynomial(f"{type(semiring).__name__}, whose own sum goes the other way")
        point = system.at(system.zeros())
        weights, rewards = point.jacobian().values, system.products(system.zeros())
        if has_negative(semiring, weights):
            cell = polynomials.sparsity.rows[weights.argmin()]
            raise PatternedError(f"the decision process through {self.name(cell)} weighs a cell by a negative number")
        options, firsts = self.options, run_starts(self.options)
        entries = options[polynomials.recursive_monomials].searchsorted(np.arange(len(firsts) + 1)).astype(np.int32)
        choices = Choices(
            targets[firsts].searchsorted(np.arange(system.size + 1)).astype(np.int32),
            self.signs.astype(np.int32),
            semiring.plus.reduceat(rewards, firsts),
            ByRows(entries, polynomials.sparsity.columns.astype(np.int32), np.ascontiguousarray(weights)),
        )
        policy = best_policy(Process(choices, semiring, self.name, run.options, run.rounding))
        return Settled(policy.solution, self.terms.select(np.flatnonzero(policy.taken[targets] == options)))

    def _check_is_polynomial(self, semiring: str) -> None:
        if self.signs.any():
            cell = self.name(int(np.abs(self.signs).argmax()))
            raise PatternedError(f"{cell} depends on itself through max= or min=, which cannot be solved in {semiring}")

"""The cycles of one level, solved together as x = F(x)."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..errors import brief
from ..pattern import Indices
from ..solve import Array, Iterated, Polynomials, Report, Solution, Solved, System, Terms, has_negative, solve, times
from . import driver
from .block_system import BlockJacobian, BlockSystem
from .blocks import BlockProducts
from .implicit import iterated_solution, traced_solution
from .memory import SCALARS, Cell, CellStage, Memory
from .stage import ComponentSize, Cost, Run
from .unknowns import Unknowns

# The solvers hold about this many vectors of unknowns.
_VECTORS = 12
# What a cycle's Python objects take, and its index arrays for each unknown, factor and entry of the Jacobian.
_CYCLE_BYTES, _UNKNOWN_BYTES, _FACTOR_BYTES, _ENTRY_BYTES = 4000, 48, 48, 24


class _Memo(NamedTuple):
    solution: Solution
    #: Those of the cycle's own stages, at the solution.
    memos: list[Any]
    #: F at the solution.
    after: Array

    @property
    def calls_for_warning(self) -> bool:
        return self.solution.calls_for_warning

    def report(self) -> Report:
        return self.solution.report(self.after)


@dataclass(frozen=True)
class Cycle(CellStage):
    """Its gradient is that of the solution, whatever steps led there."""

    unknowns: Unknowns
    #: From the unknowns to their twins, and whether each reads anything that the cycle computes.
    stages: Sequence[CellStage]
    recursive: Sequence[bool]
    #: The monomials among them as polynomials, and the slots of their coefficients.
    terms: Terms
    coefficients: Indices
    #: None if there are only monomials.
    blocks: BlockJacobian | None
    linear: bool

    def __str__(self) -> str:
        heading = f"cycle: {len(self.unknowns.x)} unknowns of {brief(self.unknowns.name(0))}"
        return "\n  ".join([f"{heading}, {'linear' if self.linear else 'nonlinear'}", *map(str, self.stages)])

    @property
    def cost(self) -> Cost:
        size = len(self.unknowns.x)
        entries = len(self.terms.unknown_entries) if self.blocks is None else self.blocks.entries
        indices = _UNKNOWN_BYTES * size + _FACTOR_BYTES * len(self.terms.monomials.factors) + _ENTRY_BYTES * entries
        component = ComponentSize(self.unknowns.name(0), size, self.linear, entries)
        own = Cost(elements=_VECTORS * size, nbytes=_CYCLE_BYTES + indices, components=(component,))
        return Cost.total([own, *(stage.cost for stage in self.stages)])

    def reads(self) -> set[Cell]:
        return set().union(*(stage.reads() for stage in self.stages))

    def writes(self) -> set[Cell]:
        return set().union(*(rows.cells() for rows in self.unknowns.rows), *(stage.writes() for stage in self.stages))

    def forward(self, values: Memory, run: Run) -> _Memo:
        return self.solve(values, run, {})

    def solve(self, memory: Memory, run: Run, gains: Mapping[int, float]) -> _Memo:
        """Leave the least solution in memory."""
        # The steps may leave the range of floats, so long as the equations at the solution do not.
        solution = solve(self._system(memory, run._replace(watch=None)), run.options, run.rounding, gains)
        run.trip_if(run.semiring.is_real and solution.outcome.overflowed)
        memos = self.evaluate(memory, run, solution.outcome.x)
        return _Memo(solution, memos, self.unknowns.twins.get(memory))

    def evaluate(self, memory: Memory, run: Run, x: Array) -> list[Any]:
        """Leave x and F(x) in memory, and return the memos for `pull_back`."""
        self.unknowns.x.put(memory, x)
        return driver.forward(self.stages, memory, run)

    def pull_back(self, memory: Memory, gradients: Memory, run: Run, memos: Sequence[Any], seed: Array) -> None:
        """Add to `gradients` the vector-Jacobian product of one evaluation with `seed`."""
        for stage in self.stages:  # partial products still hold what an earlier pull left
            if isinstance(stage, BlockProducts):
                gradients.write(stage.out, gradients.read(stage.out).zero_())
        self.unknowns.twins.put(gradients, seed)
        driver.backward(self.stages, memory, gradients, run, memos)

    def backward(self, values: Memory, gradients: Memory, run: Run, memo: _Memo) -> None:
        if run.native.selective:
            self._follow_picks(values, gradients, run, memo.solution)
        else:
            adjoint = memo.solution.propagate(seeds := self.unknowns.x.get(gradients), transposed=True)
            run.trip_if(memo.solution.has_overflowed(seeds, adjoint) or memo.solution.magnifies_lost_shares)
            self.pull_back(values, gradients, run, memo.memos, adjoint)

    def trace(self, values: Memory, run: Run, memo: _Memo | Iterated | None) -> Any:
        apply = partial(self._traced_step, values, run)
        zeros = values.bank(SCALARS).new_full((len(self.unknowns.x),), run.semiring.zero)
        if isinstance(memo, _Memo):
            x = traced_solution(apply, zeros, memo.solution, run.order)
        else:
            x, memo = iterated_solution(apply, zeros, self.unknowns.name, run)
        self.unknowns.x.put_traced(values, x)
        return memo

    def solved(self, memo: Solved) -> Iterable[Solved]:
        return [memo]

    def _system(self, memory: Memory, run: Run) -> System:
        scalars = Polynomials(self.terms, memory.scalars[self.coefficients], run.native, self.unknowns.name)
        system: System = scalars
        if self.blocks is not None:
            system = BlockSystem(self.stages, self.recursive, self.blocks, scalars, self.linear, memory, run)
        system.is_signed = memory.has_negative and self._is_signed(memory, run)
        return system

    def _is_signed(self, memory: Memory, run: Run) -> bool:
        self.evaluate(memory, run, np.zeros(len(self.unknowns.x)))
        blocks = (memory.read(x) for stage in self.stages if isinstance(stage, BlockProducts) for x in stage.operands)
        return has_negative(run.semiring, memory.scalars[self.coefficients]) or any(x.amin() < 0 for x in blocks)

    def _follow_picks(self, memory: Memory, gradients: Memory, run: Run, solution: Solution) -> None:
        """Undo the rounds of improvement one by one, so as never to circle where a cycle ties with its way out."""
        outcome, grad = solution.outcome, self.unknowns.x.get(gradients)
        x = outcome.x.copy()
        if outcome.is_unbounded:
            grad = times(grad, np.where(np.isinf(x), math.inf, 1))
        for improved, before in reversed(outcome.rounds):
            x[improved] = before
            if grad[improved].any():
                seed = np.zeros_like(grad)
                seed[improved], grad[improved] = grad[improved], 0
                self.unknowns.x.put(gradients, grad)
                self.pull_back(memory, gradients, run, self.evaluate(memory, run, x), seed)
                grad = self.unknowns.x.get(gradients)
        self.unknowns.x.put(memory, outcome.x)

    def _traced_step(self, memory: Memory, run: Run, x: Tensor) -> Tensor:
        self.unknowns.x.put_traced(memory, x)
        driver.trace(self.stages, memory, run, None)
        return self.unknowns.twins.get_traced(memory)

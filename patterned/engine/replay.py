"""A schedule run in plain torch operations under autograd.

This is the slow, general path. It gives second derivatives, and runs semirings that users define.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..lower.circuit import SCALARS
from ..lower.schedule import Schedule
from ..semiring import Semiring
from ..solve.options import Options, Report
from .component import BestSolution, Solution
from .memory import Memory
from .scalars import ScalarSweep
from .system import System

# Each step from the solution, with the Jacobian held fixed, makes one more order of derivative exact.
_EXACT_ORDERS = 2


def replay(
    schedule: Schedule, memory: Memory, semiring: Semiring, options: Options, memos: Sequence[Any] | None
) -> None:
    """Compute every cell from the inputs in `memory`, reusing the solutions of an earlier run if given."""
    for number, stage in enumerate(schedule.stages):
        if not isinstance(stage, System):
            _run(stage, memory, semiring)
        elif memos is None:
            _iterate(stage, memory, semiring, options)
        elif isinstance(memos[number], BestSolution):
            _repeat_picks(memos[number], memory, semiring)
        else:
            _step_from_solution(memos[number], memory, semiring)


def _run(stage: Any, memory: Memory, semiring: Semiring) -> None:
    if not isinstance(stage, ScalarSweep):
        stage.replay(memory, semiring)
        return
    values = memory.bank(SCALARS)
    for start, stop in pairwise([*stage.level_starts.tolist(), len(stage.monomials.targets)]):
        level, terms = stage.monomials.select(np.arange(start, stop)), []
        for factors in level.padded_factors:
            rows = values[torch.from_numpy(factors)]
            while len(rows) > 1:
                half = len(rows) // 2
                rows = torch.cat([semiring.mul(rows[:half], rows[half : 2 * half]), rows[2 * half :]])
            terms.append(rows[0])
        order = np.concatenate([numbers for numbers, _ in level.padded]).argsort()
        sums = level.sum_starts.searchsorted(np.arange(stop - start), "right") - 1
        total = semiring.scatter(torch.cat(terms)[order], torch.from_numpy(sums), len(level.outs))
        values[torch.from_numpy(level.outs)] = total


def _put(system: System, memory: Memory, x: Tensor) -> None:
    for group, span in zip(system.groups, system.spans, strict=True):
        bank = memory.bank(group.bank)
        bank.view(-1)[torch.from_numpy(group.addresses)] = x[span].to(bank)


def _apply(system: System, memory: Memory, semiring: Semiring, x: Tensor) -> Tensor:
    _put(system, memory, x)
    for stage in system.stages:
        _run(stage, memory, semiring)
    return torch.cat([memory.bank(group.bank).view(-1)[torch.from_numpy(group.twins)].cpu() for group in system.groups])


def _zeros(system: System, memory: Memory, semiring: Semiring) -> Tensor:
    return memory.bank(SCALARS).new_full((system.size,), semiring.zero)


def _iterate(system: System, memory: Memory, semiring: Semiring, options: Options) -> None:
    x = _zeros(system, memory, semiring)
    for step in range(options.kmax + 1):
        after = _apply(system, memory, semiring, x)
        old, new = x.detach().double(), after.detach().double()
        changes = torch.where(old == new, 0, ((new - old) / new).abs().nan_to_num(1, 1))
        if changes.max() <= (options.tol or 0):
            return
        if step == options.kmax:
            name = system.name(int(changes.argmax()))
            Report(name, system.size, "plain", step, float(changes.max()), converged=False).warn()
        x = torch.where(changes > 0, after, x)


def _repeat_picks(solution: BestSolution, memory: Memory, semiring: Semiring) -> None:
    system = solution.system
    x = _zeros(system, memory, semiring)
    for improved, _ in solution.rounds:
        x = x.index_put((torch.from_numpy(improved),), _apply(system, memory, semiring, x)[improved])
    _put(system, memory, x)


def _step_from_solution(solution: Solution, memory: Memory, semiring: Semiring) -> None:
    system = solution.system
    x = torch.from_numpy(system.get(solution.equations.memory))
    for _ in range(_EXACT_ORDERS):
        x = x + _Propagate.apply(
            solution, False, _without_value(_apply(system, memory, semiring, x)) - _without_value(x)
        )
    _put(system, memory, x)


def _without_value(x: Tensor) -> Tensor:
    """Zero, with the derivatives of x."""
    return torch.where(x.isfinite(), x - x.detach(), 0)


class _Propagate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, solution: Solution, transposed: bool, vector: Tensor) -> Tensor:
        ctx.solution, ctx.transposed = solution, transposed
        with np.errstate(all="ignore"):
            return torch.from_numpy(solution.propagate(vector.detach().numpy(), transposed))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, _Propagate.apply(ctx.solution, not ctx.transposed, grads[0])

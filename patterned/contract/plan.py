"""A whole einsum as a list of steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from torch import Tensor

from ..pattern import Pattern, nothing_of
from ..semiring import Semiring
from ..util import remembered, uncompiled
from ..util.transforms import in_func_transform, is_transformed
from .equation import Equation
from .order import Estimate, Problem
from .split import pair_up, private_sums
from .step import Multiply, Reduce, Term

# What the Python objects of one step take, besides its tables.
_STEP_BYTES = 4096


@dataclass(frozen=True)
class Plan:
    """The steps of an einsum, made from patterns alone."""

    #: The operands, and then the result of each step.
    terms: list[Term]
    #: Each step, with the numbers of its operands in `terms`.
    steps: list[tuple[Reduce | Multiply, tuple[int, ...]]]
    #: The result's pattern, and how the last term's storage is permuted to fit it.
    pattern: Pattern
    permutation: list[int] | None

    @property
    def operations(self) -> int:
        return sum(step.operations for step, _ in self.steps)

    @property
    def nbytes(self) -> int:
        """What the plan itself holds."""
        operands = self.terms[: len(self.terms) - len(self.steps)]
        return sum(x.pattern.nbytes for x in operands) + sum(_STEP_BYTES + step.nbytes for step, _ in self.steps)

    def run(self, storage: Sequence[Tensor], semiring: Semiring, segments: int = 1) -> Tensor:
        """The result's storage, from the operands'.

        With several `segments`, autograd keeps only what passes between them, and runs each again when it must.
        """
        if not self.pattern.count:
            return sum(map(nothing_of, storage[1:]), nothing_of(storage[0]))
        live = dict(enumerate(storage))
        if segments == 1 or not can_checkpoint(storage):
            live = self._advance(live, semiring, 0, len(self.steps))
        else:
            from torch.utils.checkpoint import checkpoint

            sizes = np.cumsum([float(step.result.pattern.count) for step, _ in self.steps])
            cuts = sizes.searchsorted(sizes[-1] * np.arange(1, segments) / segments).tolist()
            for start, stop in pairwise([0, *cuts, len(self.steps)]):
                live = checkpoint(uncompiled(self._advance), live, semiring, start, stop, use_reentrant=False)
        (result,) = live.values()
        return result if self.permutation is None else result.permute(self.permutation)

    def _advance(self, before: dict[int, Tensor], semiring: Semiring, start: int, stop: int) -> dict[int, Tensor]:
        live, given = before.copy(), len(self.terms) - len(self.steps)
        for number, (step, operands) in enumerate(self.steps[start:stop], given + start):
            live[number] = step(semiring, *map(live.pop, operands))
        return live

    @cached_property
    def peak(self) -> int:
        """The most elements held at once, besides the operands and what autograd saves."""
        given = len(self.terms) - len(self.steps)
        held = peak = 0
        for step, operands in self.steps:
            held += step.result.pattern.count
            peak = max(peak, held + step.workspace)
            held -= sum(self.terms[number].pattern.count for number in operands if number >= given)
        return peak


def can_checkpoint(storage: Sequence[Tensor]) -> bool:
    """Whether a backward pass could compute with these tensors again. By then, a transform may have ended."""
    return not (in_func_transform() or is_transformed(*storage))


@remembered
def plan_einsum(equation: Equation, patterns: tuple[Pattern, ...]) -> Plan:
    """The plan for a structure, made once and then cached."""
    terms = list(map(Term, patterns, equation.inputs))
    steps: list[tuple[Reduce | Multiply, tuple[int, ...]]] = []

    def add(step: Reduce | Multiply, *operands: int) -> int:
        steps.append((step, operands))
        terms.append(step.result)
        return len(terms) - 1

    live = list(range(len(terms)))
    for number, kept in private_sums(equation.inputs, equation.output).items():
        live[number] = add(Reduce(terms[number], kept), number)
    sizes = {x: n for pattern, letters in terms for x, n in zip(letters, pattern.shape, strict=True)}
    estimates = [Estimate(frozenset(terms[number].letters), terms[number].pattern.density) for number in live]
    for left, right, needed in pair_up(Problem(estimates, frozenset(equation.output), sizes)):
        live.append(add(Multiply(terms[live[left]], terms[live[right]], needed), live[left], live[right]))

    pattern, letters = terms[live[-1]]
    pattern = pattern.select(map(letters.index, equation.output))
    order = pattern.standard_order()
    result = pattern.over(order) if pattern.count else Pattern.empty(pattern.shape)
    return Plan(terms, steps, result, None if order == sorted(order) else order)

"""A whole einsum as a list of steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from math import prod

import numpy as np
from torch import Tensor

from ..pattern import Pattern, nothing_of
from ..semiring import Semiring
from ..util import remembered
from .equation import Equation
from .order import Operand, Problem, best_order
from .step import Multiply, Reduce, Term

# What the Python objects of one step take, besides its tables.
_STEP_BYTES = 4096


class Plan:
    """The steps of an einsum, made from patterns alone. `pattern` is the result's."""

    def __init__(self, equation: Equation, patterns: Sequence[Pattern]) -> None:
        self.terms = list(map(Term, patterns, equation.inputs))
        #: Each step with the numbers of its operands in `terms`; its result is the next term.
        self.steps: list[tuple[Reduce | Multiply, tuple[int, ...]]] = []
        self._users = Counter(x for letters in (*equation.inputs, equation.output) for x in set(letters))
        sizes = {x: n for pattern, letters in self.terms for x, n in zip(letters, pattern.shape, strict=True)}

        live = [self._reduced(number) for number in range(len(patterns))]
        operands = [Operand(frozenset(self.terms[n].letters), _density(self.terms[n].pattern)) for n in live]
        for i, j in best_order(Problem(operands, frozenset(equation.output), sizes)):
            left, right = self.terms[live[i]], self.terms[live[j]]
            self._users.subtract(left.letters + right.letters)
            step = Multiply(left, right, {x for x in left.letters + right.letters if self._users[x]})
            self._users.update(step.result.letters)
            live.append(self._append(step, live[i], live[j]))

        pattern, letters = self.terms[live[-1]]
        pattern = pattern.select(map(letters.index, equation.output))
        order = pattern.standard_order()
        self._order = None if order == sorted(order) else order
        self.pattern = pattern.over(order) if pattern.count else Pattern.empty(pattern.shape)
        self.operations = sum(step.operations for step, _ in self.steps)
        self.peak = self._peak()
        self.nbytes = sum(pattern.nbytes for pattern in patterns) + sum(
            _STEP_BYTES + step.nbytes for step, _ in self.steps
        )

    def run(self, storage: Sequence[Tensor], semiring: Semiring, segments: int = 1) -> Tensor:
        """The result's storage, from the operands'.

        With several `segments`, autograd keeps only what passes between them, and runs each again when it must.
        """
        if not self.pattern.count:
            return sum(map(nothing_of, storage[1:]), nothing_of(storage[0]))
        live = dict(enumerate(storage))
        if segments == 1:
            live = self._advance(live, semiring, 0, len(self.steps))
        else:
            from torch.utils.checkpoint import checkpoint

            sizes = np.cumsum([float(step.result.pattern.count) for step, _ in self.steps])
            cuts = sizes.searchsorted(sizes[-1] * np.arange(1, segments) / segments).tolist()
            for start, stop in pairwise([0, *cuts, len(self.steps)]):
                live = checkpoint(self._advance, live, semiring, start, stop, use_reentrant=False)
        (result,) = live.values()
        return result if self._order is None else result.permute(self._order)

    def _advance(self, before: dict[int, Tensor], semiring: Semiring, start: int, stop: int) -> dict[int, Tensor]:
        live, given = before.copy(), len(self.terms) - len(self.steps)
        for number, (step, operands) in enumerate(self.steps[start:stop], given + start):
            live[number] = step(semiring, *map(live.pop, operands))
        return live

    def _reduced(self, number: int) -> int:
        letters = self.terms[number].letters
        needed = {letter for letter in letters if self._users[letter] > 1}
        return number if len(needed) == len(letters) else self._append(Reduce(self.terms[number], needed), number)

    def _append(self, step: Reduce | Multiply, *operands: int) -> int:
        self.steps.append((step, operands))
        self.terms.append(step.result)
        return len(self.terms) - 1

    def _peak(self) -> int:
        """The most elements held at once, besides the operands and what autograd saves."""
        given = len(self.terms) - len(self.steps)
        held = peak = 0
        for step, operands in self.steps:
            held += step.result.pattern.count
            peak = max(peak, held + step.workspace)
            held -= sum(self.terms[number].pattern.count for number in operands if number >= given)
        return peak


def _density(pattern: Pattern) -> float:
    return 1.0 if pattern.is_full else pattern.count / prod(pattern.shape)


@remembered
def plan_einsum(equation: Equation, patterns: tuple[Pattern, ...]) -> Plan:
    """The plan for a structure, made once and then cached."""
    return Plan(equation, patterns)

"""Where the best term of each entry of an einsum stands."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..contract import Equation, contract
from ..errors import PatternedError
from ..pattern import Pattern, check_cells
from ..semiring import Semiring, ViterbiSemiring, checked, is_native
from ..util import uncompiled, without_autocast
from ..util.transforms import needs_gradient, on_plain_batches
from .einsum import einsum, read_arguments
from .tensor import PatternedTensor


@uncompiled
@without_autocast
def einsum_argmax(
    *arguments: Any, semiring: Semiring | None = None
) -> tuple[PatternedTensor, dict[Hashable, PatternedTensor]]:
    """The Viterbi (or min-plus) `einsum`, and for each summed index its value in every entry's best term.

    The values of different indices belong to one term. They are −1 where an entry has no term at all.
    """
    semiring = checked(semiring) or ViterbiSemiring()
    if not (is_native(semiring) and semiring.selective and semiring.logarithmic):
        raise PatternedError(f"a sum in {type(semiring).__name__} has no best term; use Viterbi or min-plus")
    equation, patterns, storage = read_arguments(arguments, semiring)
    check_cells(sum(pattern.count for pattern in patterns), 8, "finding the best terms of an einsum")
    search = _Search(equation, patterns, semiring)
    best, *found = (x[0] for x in on_plain_batches(search.each, *(x[None] for x in storage)))
    positions = {name: PatternedTensor.of(x, search.pattern, -1) for name, x in zip(search.names, found, strict=True)}
    if best.dtype != storage[0].dtype or any(map(needs_gradient, storage)):
        return einsum(*arguments, semiring=semiring), positions
    return PatternedTensor.of(best, search.pattern, semiring.zero), positions


class _Search:
    """Finds the best terms by autograd, which works only on plain tensors and outside inference mode."""

    #: The pattern of the results, and the summed indices in their order. A search sets them.
    pattern: Pattern
    names: list[Hashable]

    def __init__(self, equation: Equation, patterns: Sequence[Pattern], semiring: Semiring) -> None:
        self._equation, self._patterns, self._semiring = equation, patterns, semiring

    def each(self, *batches: Tensor) -> list[Tensor]:
        """The storage of the best terms and of each index's positions, for a batch of operands' storage."""
        with torch.inference_mode(False), torch.enable_grad():
            results = [self._one(storage) for storage in zip(*batches, strict=True)]
        return [torch.stack(parts) if len(parts) > 1 else parts[0][None] for parts in zip(*results, strict=True)]

    def _one(self, storage: Sequence[Tensor]) -> list[Tensor]:
        equation, patterns, semiring = self._equation, self._patterns, self._semiring
        # Positions travel as floating-point derivatives, so the dtype must hold them exactly.
        longest = max((size for pattern in patterns for size in pattern.shape), default=1)
        dtype = storage[0].dtype if longest * torch.finfo(storage[0].dtype).eps <= 1 else torch.float64
        leaves, seen = [x.to(dtype, copy=x.is_inference()).detach() for x in storage], set(equation.output)
        for leaf, letters in zip(leaves, equation.inputs, strict=True):
            leaf.requires_grad_(not seen.issuperset(letters))
            seen.update(letters)
        best, self.pattern = contract(equation, patterns, leaves, semiring)
        # The gradient sends each entry's seed to its best term; differentiating that sends positions back.
        seeds = torch.ones_like(best, requires_grad=True)
        positions = {}
        for leaf, operand, letters in zip(leaves, patterns, equation.inputs, strict=True):
            mark = None
            for coordinate, letter in zip(operand.axes, letters, strict=True):
                if letter in equation.output or letter >= len(equation.names) or equation.names[letter] in positions:
                    continue
                found = best.detach()
                if self.pattern.count:
                    if mark is None:
                        (mark,) = torch.autograd.grad((best * seeds).sum(), leaf, create_graph=True)
                    grid = torch.from_numpy(coordinate.grid(operand.physical_shape)).to(mark)
                    (found,) = torch.autograd.grad((mark * grid).sum(), seeds, retain_graph=True)
                positions[equation.names[letter]] = found.long().masked_fill_(best == semiring.zero, -1)
        self.names = list(positions)
        return [best.detach(), *positions.values()]

"""Where the best term of each entry of an einsum stands."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import torch

from ..contract import contract
from ..errors import PatternedError
from ..pattern import check_cells
from ..semiring import Semiring, ViterbiSemiring, is_native
from .einsum import einsum, read_arguments
from .tensor import PatternedTensor


def einsum_argmax(
    *arguments: Any, semiring: Semiring | None = None
) -> tuple[PatternedTensor, dict[Hashable, PatternedTensor]]:
    """The Viterbi (or min-plus) `einsum`, and for each summed index its value in every entry's best term.

    The values of different indices belong to one term. They are −1 where an entry has no term at all.
    """
    semiring = semiring or ViterbiSemiring()
    if not (is_native(semiring) and semiring.selective and semiring.logarithmic):
        raise PatternedError(f"a sum in {type(semiring).__name__} has no best term; use Viterbi or min-plus")
    equation, patterns, storage = read_arguments(arguments, semiring)
    # Positions travel as floating-point derivatives, so the dtype must hold them exactly.
    longest = max((size for pattern in patterns for size in pattern.shape), default=1)
    dtype = storage[0].dtype if longest * torch.finfo(storage[0].dtype).eps <= 1 else torch.float64
    check_cells(sum(pattern.count for pattern in patterns), dtype.itemsize, "finding the best terms of an einsum")
    with torch.enable_grad():
        leaves, seen = [x.detach().to(dtype) for x in storage], set(equation.output)
        for leaf, letters in zip(leaves, equation.inputs, strict=True):
            leaf.requires_grad_(not seen.issuperset(letters))
            seen.update(letters)
        best, pattern = contract(equation, patterns, leaves, semiring)
        # The gradient sends each entry's seed to its best term; differentiating that sends positions back.
        seeds = torch.ones_like(best, requires_grad=True)
        positions = {}
        for leaf, operand, letters in zip(leaves, patterns, equation.inputs, strict=True):
            mark = None
            for coordinate, letter in zip(operand.axes, letters, strict=True):
                if letter in equation.output or letter >= len(equation.names) or equation.names[letter] in positions:
                    continue
                found = best.detach()
                if pattern.count:
                    if mark is None:
                        (mark,) = torch.autograd.grad((best * seeds).sum(), leaf, create_graph=True)
                    grid = torch.from_numpy(coordinate.grid(operand.physical_shape)).to(mark)
                    (found,) = torch.autograd.grad((mark * grid).sum(), seeds, retain_graph=True)
                found = found.long().masked_fill_(best == semiring.zero, -1)
                positions[equation.names[letter]] = PatternedTensor.of(found, pattern, -1)
    if dtype != storage[0].dtype or any(x.requires_grad for x in storage):
        return einsum(*arguments, semiring=semiring), positions
    return PatternedTensor.of(best.detach(), pattern, semiring.zero), positions

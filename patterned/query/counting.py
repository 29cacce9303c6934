"""Exact sums of products of integers. Floats do the work wherever they have the digits."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .. import tolerances
from ..errors import LimitError
from ..semiring import Semiring
from ..tensor import PatternedTensor
from ..util.transforms import all_examples


class Wrapping(Semiring):
    """The integers modulo 2**64. A result that fits int64 is right, whatever overflowed on the way."""

    zero, one = 0, 1

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return x + y

    def mul(self, x: Tensor, y: Tensor) -> Tensor:
        return x * y


def as_counts(
    estimates: list[PatternedTensor],
    bounds: Sequence[Tensor],
    is_cyclic: bool,
    wrapped: Callable[[], list[PatternedTensor]],
) -> list[PatternedTensor]:
    """Results in int64, unless some are infinite. `bounds` are those of the weights' absolute values."""
    if not (size := _largest([x.physical for x in estimates])) < torch.inf:
        return estimates
    if _largest(bounds) < (tolerances.SOLVED_INTEGERS if is_cyclic else 2**53):
        return [x.round().long() for x in estimates]
    if size < 2**63 * (1 - tolerances.LOST_TO_RANGE):
        exact = wrapped()
        if _largest([(x.double() - y).physical for x, y in zip(exact, estimates, strict=True)]) < 2**62:
            return exact
    raise LimitError(f"an integer result of about {size:.3g} does not fit in int64; use float64 weights")


def _largest(tensors: Sequence[Tensor]) -> float:
    return max((float(all_examples(x).abs().max()) for x in tensors if x.numel()), default=0)

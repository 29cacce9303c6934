"""Masks such as −1e9 that derivations cannot avoid, as where all the scores of a padded position are masked.

A total of −1e9 has few digits left for the other scores, and one of −1e30 has none. But only derivations with the
fewest masks count, so any mask that is large enough to rule out the others gives the same distribution. We solve with
a small one, and put the difference back into the totals.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import tolerances
from ..util.transforms import all_examples


class Masks(NamedTuple):
    """Each masked weight is a whole multiple of `size`, plus a score. `gap` stands in for that size."""

    size: float
    gap: float
    #: For each tensor of weights, those multiples.
    multiples: list[Tensor]
    #: For each total, the multiple in every derivation that counts.
    forced: Tensor

    def shrunk(self, weights: Sequence[Tensor]) -> list[Tensor]:
        """The weights with small masks, in float64. It is differentiable."""
        return [_scores(x, own, self.size) + self.gap * own for x, own in zip(weights, self.multiples, strict=True)]

    @property
    def saving(self) -> float:
        return self.size - self.gap


def largest(x: Tensor) -> float:
    """The greatest size of a finite element."""
    size = magnitude(x)
    return size if math.isfinite(size) else magnitude(x.detach().nan_to_num(0, 0, 0))


def magnitude(x: Tensor) -> float:
    """The greatest size of any element, or NaN if one is. It copies nothing."""
    return max(map(abs, extremes(x)))


def extremes(x: Tensor) -> tuple[float, float]:
    """The least and the greatest element. Both are NaN if any is, and 0 if there is none."""
    if not x.numel():
        return 0.0, 0.0
    least, greatest = torch.aminmax(all_examples(x).detach())
    return least.item(), greatest.item()


def find_masks(weights: Sequence[Tensor], totals: Tensor, solve: Callable[[list[Tensor]], Tensor]) -> Masks | None:
    """`solve` gives the totals of other weights. None if the totals are large for another reason than one mask."""
    weights, totals = [x.detach().double() for x in weights], totals.detach().double()
    # A weight far beyond every total is avoided by all derivations, and can stay as it is.
    are_masks = [(x.abs() > tolerances.LEAST_MASK) & (x.abs() / 2 <= largest(totals)) for x in weights]
    masked = [all_examples(x.abs().masked_fill(~own, torch.inf)) for x, own in zip(weights, are_masks, strict=True)]
    if (size := min((float(x.min()) for x in masked if x.numel()), default=torch.inf)) == torch.inf:
        return None
    multiples = [torch.where(own, (x / size).round(), 0) for x, own in zip(weights, are_masks, strict=True)]
    scores = [_scores(x, own, size) for x, own in zip(weights, multiples, strict=True)]
    spread = max(largest(x.masked_fill(~own & (x.abs() > size), 0)) for x, own in zip(scores, are_masks, strict=True))
    if max(map(largest, multiples)) > tolerances.MASKS_IN_ONE_WEIGHT:
        return None
    gap = tolerances.MASK_GAP * max(spread, tolerances.MASK_GAP)
    while 2 * gap < size:
        near, far = (
            solve([x + times * gap * own for x, own in zip(scores, multiples, strict=True)]) for times in (1, 2)
        )
        slopes = ((far - near) / gap).nan_to_num(0, 0, 0)
        forced = slopes.round()
        misfit = (totals - near - forced * (size - gap)).nan_to_num(0, 0, 0) / size
        if max(largest(slopes - forced), largest(misfit)) < tolerances.WHOLE_MASKS * max(1, largest(forced)):
            return Masks(size, gap, multiples, forced) if largest(forced) else None
        gap *= tolerances.MASK_GAP
    return None


def _scores(weights: Tensor, multiples: Tensor, size: float) -> Tensor:
    return weights.double() - size * multiples

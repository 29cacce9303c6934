"""Grids, a row at a time. What a row takes from its own earlier cells is one scan, which saves going by diagonals."""

import math

import torch
from torch.nn.functional import pad

from ...recurrences.knapsack import CAPACITY


def shifted(row, fill, by=1):
    """Entry j holds entry j - by of the last axis."""
    return pad(row, (by, -by), value=fill)


def transducer(blank, label, last_frame, last_label):
    """A row has all the frames of one label, since labels are fewer. It omits the blanks `waited` under that label."""
    waited = shifted(blank.mT, 0).cumsum(2)
    advances = label.mT[:, :-1] + waited[:, :-1] - waited[:, 1:]
    rows = [torch.zeros_like(waited[:, 0])]
    for advance in advances.unbind(1):
        rows.append((rows[-1] + advance).logcumsumexp(1))
    ends = last_label * blank.shape[1] + last_frame
    return (torch.stack(rows, 1) + waited).flatten(1).gather(1, ends[:, None])[:, 0]


def align(x, y, match, indel):
    """Every letter is charged for a gap at the end, so gaps are free in the grid and a match refunds two."""
    scores = (match - 2 * indel).index_select(0, x).index_select(1, y)
    row = match.new_zeros(len(y) + 1)
    for score in pad(scores, (1, 0)).unbind():
        row = torch.logaddexp(row, shifted(row, -math.inf) + score).logcumsumexp(0)
    return row[-1] + (len(x) + len(y)) * indel


def warp(distance):
    """A path that enters a row at k and leaves it at j pays `through[j] - before[k]`."""
    through = distance.cumsum(1)
    (row, *throughs), (_, *befores) = through.unbind(), shifted(through, 0).unbind()
    for through, before in zip(throughs, befores, strict=True):
        entering = torch.minimum(row, shifted(row, math.inf))
        row = (entering - before).cummin(0).values + through
    return row[-1]


def knapsack(worth, bulk):
    best = worth.new_zeros(CAPACITY + 1)
    for gain, size in zip(worth.unbind(), bulk.clamp(max=CAPACITY + 1).tolist(), strict=True):
        packed = shifted(best, -math.inf, size) + gain
        best = torch.where(packed > best, packed, best)
    return best[-1]

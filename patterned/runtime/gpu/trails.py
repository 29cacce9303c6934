"""The cells on best derivations, from a GPU's backward pass. Only their list comes to the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ... import thresholds
from ...emit import cell_width
from ...emit.gpu import status
from ...limits import check_memory
from ...pattern import Indices
from ..passes import Pass
from ..shares import Share


def trails(solved: Pass, start: Callable[[Sequence[Tensor], Sequence[Tensor]], Pass]) -> list[tuple[Share, Indices]]:
    """`start` runs the pass from its seeds and results. One that lacks room for its rows is run again."""
    seeds, count, room = [torch.ones_like(x) for x in solved.results], thresholds.GPU_TRAIL_ROWS, 0
    while count > room:
        trail = seeds[0].new_zeros((room := count, 2, cell_width(solved.shares[0].kernel.nest)), dtype=torch.int64)
        count = int((found := start(seeds, [trail])).blocks[-1][status.TRAIL_ROWS])
        check_memory(4 * count * trail[0].nbytes, "a best derivation")
    return [(found.shares[0], trail[:count].numpy(force=True))] if count else []

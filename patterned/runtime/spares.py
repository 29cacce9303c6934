"""Memory for charts. A fresh page costs about as much as the loops that fill it, so blocks are used again."""

from __future__ import annotations

from collections import deque
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from .. import thresholds
from ..limits import cache_limit
from ..solve import Array
from ..util import remembered

# The elements in a line of the cache.
_LINE = 8


class _Spares:
    """The blocks that no tensor uses. Any thread may return one at any time, so each step is one atomic operation."""

    def __init__(self) -> None:
        self.nbytes = min(thresholds.SPARE_BYTES, cache_limit() // 4)
        self._blocks: deque[Array] = deque()

    def take(self, elements: int) -> Array:
        with suppress(IndexError):
            for _ in range(len(self._blocks)):
                if elements <= len(block := self._blocks.popleft()) <= 4 * elements:
                    return block
                self._blocks.append(block)
        return np.empty(elements + elements // 2)  # the next batch may be larger, and untouched pages cost nothing

    def give_back(self, block: Array) -> None:
        if block.nbytes <= self.nbytes:
            self._blocks.append(block)
        with suppress(IndexError):
            while sum(x.nbytes for x in self._blocks.copy()) > self.nbytes:
                self._blocks.popleft()


class _Lease:
    """What the tensors in a block keep alive."""

    def __init__(self, spares: _Spares, block: Array, elements: int) -> None:
        self._spares, self._block = spares, block
        start = -(-block.__array_interface__["data"][0] // (8 * _LINE)) * 8 * _LINE
        self.__array_interface__ = {"data": (start, False), "shape": (elements,), "typestr": "f8", "version": 3}

    def __del__(self) -> None:
        self._spares.give_back(self._block)


@remembered
def _spares() -> _Spares:
    return _Spares()


def borrow(nbytes: int) -> Tensor:
    """A block that starts at a line of the cache, and has some to spare. It is used again once it is freed."""
    elements = nbytes // 8 + 2 * _LINE
    if nbytes < thresholds.LEAST_SPARE_BYTES:
        return torch.empty(elements, dtype=torch.float64, device="cpu")
    return torch.from_numpy(np.asarray(_Lease(spares := _spares(), spares.take(elements + _LINE), elements)))

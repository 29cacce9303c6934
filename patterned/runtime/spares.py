"""Memory for charts. A fresh page costs about as much as the loops that fill it, so blocks are used again."""

from __future__ import annotations

from collections import deque
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from .. import thresholds
from ..limits import cache_limit
from ..pattern import Indices
from ..solve import Array
from ..util import remembered
from ..util.devices import HOST

# The bytes in a line of the cache.
_LINE = 64


class _Spares:
    """The blocks that no tensor uses. Any thread may return one at any time, so each step is one atomic operation."""

    def __init__(self) -> None:
        self.nbytes = min(thresholds.SPARE_BYTES, cache_limit() // 4)
        self._blocks: deque[Array] = deque()

    def take(self, nbytes: int) -> Array:
        with suppress(IndexError):
            for _ in range(len(self._blocks)):
                if nbytes <= len(block := self._blocks.popleft()) <= 4 * nbytes:
                    return block
                self._blocks.append(block)
        return np.empty(
            nbytes + nbytes // 2, np.uint8
        )  # the next batch may be larger, and untouched pages cost nothing

    def give_back(self, block: Array) -> None:
        if block.nbytes <= self.nbytes:
            self._blocks.append(block)
        with suppress(IndexError):
            while sum(x.nbytes for x in self._blocks.copy()) > self.nbytes:
                self._blocks.popleft()


class _Lease:
    """What the tensors in a block keep alive."""

    def __init__(self, spares: _Spares, block: Array, nbytes: int) -> None:
        self._spares, self._block = spares, block
        start = -(-block.__array_interface__["data"][0] // _LINE) * _LINE
        self.__array_interface__ = {"data": (start, False), "shape": (nbytes,), "typestr": "u1", "version": 3}

    def __del__(self) -> None:
        self._spares.give_back(self._block)


@remembered
def _spares() -> _Spares:
    return _Spares()


def borrow(nbytes: int) -> Tensor:
    """Bytes that start at a line of the cache, with some to spare. They are used again once they are freed."""
    if (nbytes := nbytes + 2 * _LINE) < thresholds.LEAST_SPARE_BYTES:
        return torch.empty(nbytes, dtype=torch.uint8, device=HOST)
    return torch.from_numpy(np.asarray(_Lease(spares := _spares(), spares.take(nbytes + _LINE), nbytes)))


def own_copy(table: Array) -> Indices:
    """In C order and int64."""
    if 8 * table.size < thresholds.LEAST_SPARE_BYTES:
        return table.astype(np.int64, "C")
    copy = borrow(8 * table.size).numpy().view(np.int64)[: table.size].reshape(table.shape)
    copy[...] = table
    return copy

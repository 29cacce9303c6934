"""Memory for charts and walks. A fresh page costs about as much as the loops that fill it, so blocks are used again."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import thresholds
from ..limits import cache_limit
from .cache import remembered
from .devices import HOST

# The bytes in a line of the cache.
_LINE = 64


class _Block(NamedTuple):
    memory: NDArray[np.uint8]
    #: Where its first whole line of the cache starts, and the bytes from there on.
    address: int
    nbytes: int


class _Spares:
    """The blocks that no tensor uses. Any thread may return one at any time, so each step is one atomic operation."""

    def __init__(self) -> None:
        self.nbytes = min(thresholds.SPARE_BYTES, cache_limit() // 4)
        self._blocks: deque[_Block] = deque()

    def take(self, nbytes: int) -> _Block:
        with suppress(IndexError):
            for _ in range(len(self._blocks)):
                if nbytes <= (block := self._blocks.pop()).nbytes <= 4 * nbytes:  # the latest may still be cached
                    return block
                self._blocks.appendleft(block)
        nbytes += nbytes // 2  # the next batch may be larger, and untouched pages cost nothing
        memory = np.empty(nbytes + _LINE, np.uint8)
        return _Block(memory, -(-memory.ctypes.data // _LINE) * _LINE, nbytes)

    def give_back(self, block: _Block) -> None:
        if block.nbytes <= self.nbytes:
            self._blocks.append(block)
        with suppress(IndexError):
            while sum([x.nbytes for x in self._blocks.copy()]) > self.nbytes:
                self._blocks.popleft()


class _Lease:
    """What the tensors in a block keep alive."""

    def __init__(self, spares: _Spares, nbytes: int) -> None:
        self._spares, self._block = spares, spares.take(nbytes)
        self.__array_interface__ = {"data": (self._block.address, False), "shape": (nbytes,), "typestr": "u1"}

    def __del__(self) -> None:
        if hasattr(self, "_block"):  # there may have been no memory for it
            self._spares.give_back(self._block)


@remembered
def _spares() -> _Spares:
    return _Spares()


def borrow(nbytes: int) -> Tensor:
    """Bytes that start at a line of the cache, with some to spare. They are used again once they are freed."""
    if (nbytes := nbytes + 2 * _LINE) < thresholds.LEAST_SPARE_BYTES:
        return torch.empty(nbytes, dtype=torch.uint8, device=HOST)
    return torch.from_numpy(np.asarray(_Lease(_spares(), nbytes)))


def spare_array(shape: Sequence[int], dtype: str) -> NDArray[Any]:
    """Like `np.empty`."""
    if (nbytes := prod(shape) * np.dtype(dtype).itemsize) < thresholds.LEAST_SPARE_BYTES:
        return np.empty(shape, dtype)
    return np.asarray(_Lease(_spares(), nbytes)).view(dtype).reshape(shape)


def own_copy(table: NDArray[Any]) -> NDArray[np.int64]:
    """In C order and int64."""
    copy = spare_array(table.shape, "i8")
    copy[...] = table
    return copy

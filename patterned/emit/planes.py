"""Setting memory aside. Each part of a number has a *plane* of its own, and planes lie in *pools*.

The caller allocates the pools after it has run the function `measure`. A backward pass only reads those of the forward
pass, so it can be run again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import reduce

from ..ir import ADDRESS, BYTE, FLOAT64, Buffer, Code, Type, Value
from .layout import rounded_up
from .scope import FAR, Scope

#: A pass has one pool that starts as zeros, and one that starts as anything. The forward pass also has one for each
#: group of examples. They follow one another in this order, in one block for each thread.
FORWARD_POOLS = CLEARED, THREAD, GROUP = "cleared", "thread", "group"
BACKWARD_POOLS = GRADIENTS, SCRATCH = "gradients", "scratch"
#: Gives some numbers whose product is that of a plane's elements.
Extents = Callable[[Scope], Sequence[Value]]

LINE_BYTES = 64


class Planes:
    def __init__(self, root: Scope) -> None:
        self._root, self.found = root, dict[Hashable, tuple[str, str, Extents]]()
        #: How far the pool of the group at hand lies from that of the first.
        self.group_offset = root.code.constant(0)

    def get(self, key: Hashable, scalar: str, pool: str, extents: Extents) -> Buffer:
        code, self.found[key] = self._root.code, (pool, scalar, extents)
        block = Buffer(code.argument(("block", pool in BACKWARD_POOLS), ADDRESS), BYTE)
        start = code.argument(("start", key)) + (self.group_offset if pool == GROUP else 0)
        return Buffer(block.moved(start).address, scalar, key)

    def clear(self, pool: str) -> None:
        """A block's first pool."""
        code, lanes = self._root.code, LINE_BYTES // 8
        block = Buffer(code.argument(("block", pool in BACKWARD_POOLS), ADDRESS), FLOAT64)
        with code.count(0, code.argument(("bytes", pool)) / block.itemsize - 1, lanes) as place:
            block.store(place, code.constant(0, FLOAT64, lanes))

    def write_measure(self, pools: Sequence[str]) -> None:
        """It answers where each plane starts, and the bytes of each pool. Floats tell if those have overflowed."""
        scope = replace(self._root, code=(code := Code(self._root.code.module, "measure")))
        end = code.constant(0)
        for pool in pools:
            start, estimate = end, code.constant(0, FLOAT64)
            for key, (_, scalar, extents) in (item for item in self.found.items() if item[1][0] == pool):
                code.answer(("start", key), end)
                factors = [code.constant(Type(scalar).itemsize), *extents(scope)]
                # One line more keeps planes of like size from meeting in the cache.
                end += rounded_up(reduce(Value.__mul__, factors), LINE_BYTES) + LINE_BYTES
                estimate += reduce(Value.__mul__, [x.to(FLOAT64) for x in factors])
            code.answer(("bytes", pool), (end - start).where(estimate < FAR, FAR))

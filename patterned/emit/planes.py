"""Setting memory aside. Each part of a number has a *plane* of its own, and planes lie in *pools*.

The caller allocates the pools after it has run the function `measure`. A backward pass only reads those of the forward
pass, so it can be run again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

from ..ir import ADDRESS, BYTE, FLOAT64, Buffer, Value
from .scope import Scope

#: Each pass has a pool that starts as zeros. The forward pass also has one that lasts for the whole call, one that each
#: group of examples uses in turn, and one for each group. They follow in this order, in one block for each thread.
FORWARD_POOLS = CLEARED, CALL, THREAD, GROUP = "cleared", "call", "thread", "group"
BACKWARD_POOLS = GRADIENTS, SCRATCH = "gradients", "scratch"
#: Gives some numbers whose product is that of a plane's elements.
Extents = Callable[[Scope], Sequence[Value]]
#: The pool, the type and the extents of each plane, by its key.
Found: TypeAlias = dict[Hashable, tuple[str, str, Extents]]

LINE_BYTES = 64


class Planes:
    def __init__(self, root: Scope, found: Found) -> None:
        self._root, self.found = root, found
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

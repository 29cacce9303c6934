"""The functions that say where planes lie: for all the examples of a thread, and for each group of them.

In a ragged nest each group has a layout of its own. The planes that all groups use in turn have room for any of them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce

from ..ir import ADDRESS, FLOAT64, INT, Code, Type, Value
from ..rules import looked_up_with
from ..schedule import EXAMPLE
from .layout import group_size, rounded_up
from .memory import Memory
from .planes import BACKWARD_POOLS, FORWARD_POOLS, GROUP, LINE_BYTES
from .positions import Position
from .scope import FAR, Scope

_OF_A_GROUP = Type(ADDRESS), Type(INT), Type(INT)


class Pools:
    def __init__(self, memory: Memory) -> None:
        self._memory, module = memory, memory.code.module
        #: They are written last, when all planes are known.
        self._ends, self._enter = (Code(module, name, _OF_A_GROUP) for name in ("measure_ends", "measure_group"))

    @contextmanager
    def groups(self, scope: Scope) -> Iterator[tuple[Scope, Value, Value, Value]]:
        """Each group's first and last example, and how far its pool lies from that of the first group."""
        code, size = scope.code, group_size(scope)
        start, stop, offset = code.argument("first"), code.argument("stop"), code.local(code.constant(0))
        with scope.count(code.constant(0), (stop - start + size - 1) / size - 1) as (inner, number):
            first = start + number * size
            last = first if size.known == 1 else (first + size).at_most(stop) - 1
            if self._memory.nest.is_ragged:
                self._call(code, self._ends, first, last)
                self._call(code, self._enter, first, last)
            yield inner, first, last, (own := offset.get())
            offset.set((own + code.answered("bytes of a group")).at_most(FAR // 4))
        code.answer(("bytes", GROUP), offset.get())

    def write(self) -> None:
        """`measure` answers the bytes of each pool, and where each plane starts."""
        memory, module = self._memory, self._ends.module
        self._write_ends(self._ends)
        self._enter.answer("bytes of a group", self._place(GROUP, self._enter.argument("start of groups"), self._enter))
        self._write_thread(thread := Code(module, "measure_thread", _OF_A_GROUP))
        code = Code(module, "measure")
        for callee in self._ends, thread, *[self._enter] * (not memory.is_backward):
            self._call(code, callee, code.argument("first"), code.argument("stop") - 1)
        if not memory.is_backward:
            with self.groups(self._root(code)):  # which adds up their bytes
                pass
            if memory.nest.extents:
                self._write_weigh(Code(module, "measure_examples"))

    def _write_ends(self, code: Code) -> None:
        """It answers the ends of each ragged coordinate, over some examples."""
        _, first, last = code.function.parameters
        scope = replace(self._root(code), group=(first, last))
        ranges = dict.fromkeys(x.bounds for array in self._memory.nest.arrays.values() for x in array.ranges)
        for bounds in (x for x in ranges if EXAMPLE in looked_up_with(x)):
            for side, end in enumerate(scope.hull(bounds, 0)):
                code.answer(("end", side, bounds), end)

    def _write_thread(self, code: Code) -> None:
        end = code.constant(0)
        for pool in BACKWARD_POOLS if self._memory.is_backward else FORWARD_POOLS[:-1]:
            code.answer(("bytes", pool), nbytes := self._place(pool, end, code))
            end += nbytes
        if not self._memory.is_backward:
            code.answer("start of groups", end)

    def _write_weigh(self, code: Code) -> None:
        """It writes to "weights" a number for each example, which is in proportion to its work."""
        root = replace(self._root(code), order=None)
        with code.count(0, root.size(self._memory.nest.examples or "") - 1) as example:
            scope = root.bound(EXAMPLE, Position.of(example))
            ends = (scope.limits(bounds, 0) for bounds in self._memory.nest.extents)
            counts = [(last - first + 1).at_least(1).to(FLOAT64) for first, last in ends]
            code.buffer("weights", INT).store(example, reduce(Value.__mul__, counts).at_most(2.0**52).to(INT))

    def _place(self, pool: str, start: Value, code: Code) -> Value:
        """Answer where a pool's planes start. Returns its bytes. Floats tell if those have overflowed."""
        scope, end, estimate = self._root(code), start, code.constant(0, FLOAT64)
        for key, (_, scalar, extents) in (item for item in self._memory.planes.found.items() if item[1][0] == pool):
            code.answer(("start", key), end)
            factors: Sequence[Value] = [code.constant(Type(scalar).itemsize), *extents(scope)]
            # One line more keeps planes of like size from meeting in the cache.
            end += rounded_up(reduce(Value.__mul__, factors), LINE_BYTES) + LINE_BYTES
            estimate += reduce(Value.__mul__, [x.to(FLOAT64) for x in factors])
        return (end - start).where(estimate < FAR / 4, FAR // 4)

    def _root(self, code: Code) -> Scope:
        return self._memory.moved_to(code).root

    @staticmethod
    def _call(code: Code, callee: Code, first: Value, last: Value) -> None:
        code.call(callee.function, code.function.parameters[0], first, last)

"""A nest's arrays and their gradients, as the threads of a GPU share them.

A pool has one copy, or one for each team or each example. The planes that a team has to itself lie on chip instead, up
to some *rank*, which is the number of their extents that depend on sizes. That is 1 for the last rows of a table.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import reduce

from ...analysis import Access
from ...ir import ADDRESS, BYTE, FLAG, FLOAT64, INT, Buffer, Code, Type, Value
from ...limits import MAX_TABLE_ENTRY
from ...rules import Lookup
from ...schedule import Nest, spread_arrays
from ..given import Given
from ..gradients import Gradients
from ..layout import layout_of
from ..memory import Memory, Plane
from ..numbers import Number, Numbers
from ..planes import BACKWARD_POOLS, GRADIENTS, GROUP, SCRATCH, THREAD, Extents, Found, Planes
from ..scope import Scope
from . import status
from .rows import HeldRows
from .team import Team, TeamScope, lanes_in

#: The pool of a backward pass that has one copy.
CALL_GRADIENTS = "gradients of the call"
OF_A_TEAM = THREAD, GRADIENTS, SCRATCH
#: The argument that gives the highest rank on chip, or −1. It is compiled in, so that each access knows its memory.
CHIP_RANK = "rank on chip"

# A spread gradient has up to this many copies, with about this many elements in all.
_MOST_COPIES, _SPREAD_ELEMENTS = 32, 2**15


class TeamPlanes(Planes):
    def __init__(self, root: Scope, found: Found, team: Team, has_chip: bool) -> None:
        super().__init__(root, found)
        self._team, self._has_chip, self.example = team, has_chip, root.code.constant(0)

    def get(self, key: Hashable, scalar: str, pool: str, extents: Extents) -> Buffer:
        code, self.found[key] = self._root.code, (pool, scalar, extents)
        block = Buffer(code.argument(("block", pool in (*BACKWARD_POOLS, CALL_GRADIENTS)), ADDRESS), BYTE)
        start = code.argument(("start", key))
        if pool not in (*OF_A_TEAM, GROUP):
            return Buffer(block.moved(start).address, scalar, key)
        copy = self.example if pool == GROUP else self._team.number
        address = block.moved(start + copy * _pitch(code, pool)).address
        if pool != GROUP and self._has_chip:
            address = self._on_chip(start).where(code.argument(CHIP_RANK) >= rank_of(extents, self._root), address)
        return Buffer(address, scalar, key)

    def clear_chip(self) -> None:
        if self._has_chip:
            code = self._root.code
            with self._team.each(_pitch(code, "chip") >> 3) as place:
                Buffer(self._on_chip(code.constant(0)), FLOAT64).store(place, code.constant(0, FLOAT64))
            self._team.wait()

    def _on_chip(self, start: Value) -> Value:
        return start.code.compute("on_chip", Type(ADDRESS), start + self._team.in_block * _pitch(start.code, "chip"))


def rank_of(extents: Extents, scope: Scope) -> int:
    return sum(x.known is None for x in extents(scope))


def _pitch(code: Code, pool: str) -> Value:
    """The bytes from one copy to the next."""
    return code.argument(("pitch", pool))


class TeamMemory(Memory):
    planes: TeamPlanes

    def __init__(
        self,
        team: Team,
        nest: Nest,
        numbers: Numbers,
        given: Mapping[str, Given],
        found: Found,
        clipped: frozenset[str] = frozenset(),
        has_chip: bool = False,
    ) -> None:
        super().__init__(code := team.size.code, nest, numbers, given, found)
        self.team, self.root, self._clipped = team, TeamScope(code, nest.schedule, self._look_up), clipped
        self.planes, self._has_nan = (
            TeamPlanes(self.root, found, team, has_chip),
            code.local(code.constant(False, FLAG)),
        )
        self.rows = HeldRows(team, nest, numbers)
        code.module.unchanging.update(("values", x) for x, own in nest.arrays.items() if own.kind in ("input", "table"))

    def load(self, plane: Plane, access: Access, scope: Scope) -> Value:
        key = plane.buffer.region
        return self.rows.load(key, access, scope) if key in self.rows else super().load(plane, access, scope)

    def store(self, plane: Plane, cell: Access, value: Value, scope: Scope) -> None:
        if plane.buffer.region in self.rows:
            self.rows.store(plane.buffer.region, cell, value, scope)
            return
        lanes = lanes_in(scope)
        with self.code.when(self.code.constant(True, FLAG) if lanes is None else lanes.is_first):
            super().store(plane, cell, value, scope)

    def copy(self, source: Buffer, target: Buffer, count: Value, scope: Scope) -> None:
        with self.team.each(count) as place:
            target.store(place, source.load(place))
        self.team.wait()

    def report(self) -> None:
        """A result that is larger than the argument "trusted" is doubtful too."""
        code, (is_doubtful, largest) = self.code, self._findings()
        status.flag(status.IS_DOUBTFUL, is_doubtful | (largest > code.argument("trusted").bits()))
        status.flag(status.HAS_NAN, self._has_nan.get())
        with code.when(largest > 0):
            status.status(code).atomically("max", status.LARGEST, largest.bits())

    def number(self, weight: Value, scope: Scope, numbers: Numbers) -> Number:
        if not self.is_backward:
            self._has_nan.set(self._has_nan.get() | weight.ne(weight))
        return super().number(weight, scope, numbers)

    def _look_up(self, lookup: Lookup, scope: Scope) -> Value:
        entry = super()._look_up(lookup, scope)
        return entry.at_least(-MAX_TABLE_ENTRY).at_most(MAX_TABLE_ENTRY) if lookup.table in self._clipped else entry


class TeamGradients(Gradients):
    """Threads add atomically. A spread gradient is in float64, and has copies so that warps seldom queue for it."""

    def __init__(self, memory: TeamMemory) -> None:
        super().__init__(memory)
        self._team, self._rows, spread = memory.team, memory.rows, spread_arrays(memory.nest.schedule)
        self._spread = {x for x, own in self._arrays.items() if x in spread and own.kind == "chart"}

    def plane(self, name: str) -> Plane:
        array, memory = self._arrays[name], self._memory
        if array.kind != "chart":
            return super().plane(name)

        def extents(scope: Scope) -> list[Value]:
            return [self._copies_of(name, scope), *layout_of(array, array.window, scope).extents]

        pool = CALL_GRADIENTS if memory.nest.is_common(array) else GRADIENTS
        scalar = FLOAT64 if name in self._spread else memory.numbers.scalar
        return Plane(memory.planes.get(("gradient", name), scalar, pool, extents), memory.layout(name, array.window))

    def read(self, cell: Access, scope: Scope) -> Value:
        """Only the first lane reads what it will clear."""
        code, lanes, scalar = self._code, lanes_in(scope), self._memory.numbers.scalar
        total = code.local(code.constant(-0.0, FLOAT64 if cell.array in self._spread else scalar))
        with code.when(code.constant(True, FLAG) if lanes is None else lanes.is_first):
            if cell.array in self._spread:
                with code.count(0, self._copies_of(cell.array, scope) - 1) as copy:
                    total.set(total.get() + self._memory.load(self._copy(cell.array, copy), cell, scope))
            else:
                total.set(super().read(cell, scope))
        return total.get().to(scalar) if lanes is None else lanes.of_first(total.get().to(scalar))

    def clear(self, cell: Access, scope: Scope) -> None:
        if cell.array not in self._spread:
            super().clear(cell, scope)
            return
        with self._code.count(0, self._copies_of(cell.array, scope) - 1) as copy:
            self._memory.store(self._copy(cell.array, copy), cell, self._code.constant(0, FLOAT64), scope)

    def add(self, access: Access, flow: Value, scope: Scope) -> None:
        """A flow of 0 may be for a cell that no term orders, and that another thread is at."""
        plane = self.plane(access.array)
        if plane.buffer.region in self._rows:
            self._rows.add(plane.buffer.region, access, flow)
            return
        if access.array in self._spread:
            plane = self._copy(access.array, self._team.warp & (self._copies_of(access.array, scope) - 1))
        with self._code.when(flow.apply("nonzero")):
            plane.buffer.atomically("add", plane.position(access, scope).start, flow.to(plane.buffer.scalar))

    def _copy(self, name: str, number: Value) -> Plane:
        buffer, layout = self.plane(name)
        return Plane(buffer.moved(number * layout.elements), layout)

    def _copies_of(self, name: str, scope: Scope) -> Value:
        """A power of two."""
        code, array = scope.code, self._arrays[name]
        if name not in self._spread:
            return code.constant(1)
        with code.at_entry():
            elements = layout_of(array, array.window, scope).elements
            counts = [_MOST_COPIES >> bits for bits in range(_MOST_COPIES.bit_length() - 1)]
            return reduce(
                lambda fewer, n: code.constant(n).where(elements <= _SPREAD_ELEMENTS // n, fewer),
                reversed(counts),
                code.constant(1, INT),
            )

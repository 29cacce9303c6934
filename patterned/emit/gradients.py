"""Reading and adding to the gradients of a nest's arrays.

A best derivation reaches few cells. So in a selective semiring each row of a chart has a *mark*: how many flows have
reached it, and the sum of their positions. A row with none is passed over, and one with one is read only there.
"""

from __future__ import annotations

from collections import Counter

from ..analysis import Access
from ..ir import FLOAT64, INT, Buffer, Type, Value
from ..schedule import Define, defines_in
from .layout import layout_of, quotient
from .memory import CellNotes, Memory, Plane
from .numbers import Scores
from .planes import GRADIENTS, LINE_BYTES
from .positions import Position
from .scope import FAR, Scope


class Gradients:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._code, self._arrays = memory, memory.code, memory.nest.arrays
        #: How many gradients a cell has if lanes have their own. They fill one line of the cache.
        self._copies = min(memory.nest.schedule.width, LINE_BYTES // Type(memory.numbers.scalar).itemsize)
        defines = defines_in(memory.nest.body) if isinstance(memory.numbers, Scores) else []
        pieces = Counter(x.cell.array for x in defines)
        whole = (
            (x.cell.array, self._arrays[x.cell.array]) for x in defines if x.interior and pieces[x.cell.array] == 1
        )
        #: Not those whose diagonals wrap round, since two of them share a row.
        self.marked = {name for name, x in whole if not any(own.wraps_as for own in x.coordinates[len(x.window) :])}

    def plane(self, name: str) -> Plane:
        array, key, scalar = self._arrays[name], ("gradient", name), self._memory.scalar(name, of_gradient=True)
        if array.kind != "chart":
            return self._memory.callers_plane(*key, scalar, is_given=array.kind == "output")
        lanes = self._copies if array.has_lane_gradients else 1

        def extents(scope: Scope) -> list[Value]:
            return [scope.code.constant(lanes), *layout_of(array, array.window, scope).extents]

        return Plane(self._memory.planes.get(key, scalar, GRADIENTS, extents), self._memory.layout(name, array.window))

    def read(self, cell: Access, scope: Scope) -> Value:
        memory, array, plane = self._memory, self._arrays[cell.array], self.plane(cell.array)
        if array.has_lane_gradients:
            start = plane.position(cell, scope).start * self._copies
            return plane.buffer.load(start, self._copies).folded(Value.__add__)
        gradient = memory.load(plane, cell, scope)
        if array.kind != "output":
            return gradient
        return memory.numbers.seeded(gradient.to(memory.numbers.scalar), CellNotes(memory, cell, cell.array, scope))

    def clear(self, cell: Access, scope: Scope) -> None:
        """For the row, the piece or the group that next has its place."""
        array, plane = self._arrays[cell.array], self.plane(cell.array)
        if array.kind == "chart" and not array.has_lane_gradients:
            self._memory.store(plane, cell, self._code.constant(0, plane.buffer.scalar), scope)

    def add(self, access: Access, flow: Value, scope: Scope) -> None:
        memory, plane = self._memory, self.plane(access.array)
        mask = memory.mask(access, position := plane.position(access, scope), scope)
        flow = scope.only(flow, 0) if scope.mask is not None or scope.has_junk else flow
        flow = flow.widened(scope.lanes).to(plane.buffer.scalar)
        if self._arrays[access.array].has_lane_gradients:
            if position.is_uniform:
                flow, mask = flow.folded(Value.__add__, self._copies), None
                copy = Position.of(self._code.constant(0), int(flow.lanes > 1))
            else:
                copy = Position.of(self._code.ramp(scope.lanes) & (self._copies - 1))
            position = copy.plus(position, self._copies)
        memory.fetch_ahead(plane.buffer, access, position, scope)
        position.add(plane.buffer, flow, mask)
        if access.array in self.marked:
            with self._code.when((reaches := flow.apply("nonzero")).any()):
                rows, counts = Position.of(self._row(access.array, position.spelled(scope.lanes))), reaches.to(FLOAT64)
                rows.add(self._marks(access.array), counts, reaches)
                rows.add(
                    self._marks(access.array).moved(1), counts * position.spelled(scope.lanes).to(FLOAT64), reaches
                )

    def reached(self, define: Define, scope: Scope) -> tuple[Value, Value]:
        """The least and the greatest value of a marked array's last loop at which there can be a gradient."""
        name, loop, code = define.cell.array, define.loops[-1], self._code
        first, last = scope.limits(loop.bounds, loop.variable)
        start = self.plane(name).position(define.cell, scope.bound(loop.variable, Position.of(first)))
        ends = code.local(code.constant(FAR)), code.local(-code.constant(FAR))
        with code.when(first <= last):
            mark = self._marks(name).moved(self._row(name, start.start))
            count, only = mark.load(0), first + mark.load(1).to(INT) - start.start
            mark.store(0, code.constant(0, FLOAT64, 2))
            ends[0].set(first.where(count > 1, only))
            ends[1].set(last.where(count > 1, only.where(count > 0, -FAR)))
        return ends[0].get(), ends[1].get()

    def _row(self, name: str, position: Value) -> Value:
        """Where its mark lies."""
        return quotient(position, self.plane(name).layout.extents[-1]) * 2

    def _marks(self, name: str) -> Buffer:
        def extents(scope: Scope) -> list[Value]:
            array = self._arrays[name]
            return [scope.code.constant(2), *layout_of(array, array.window, scope).extents[:-1]]

        return self._memory.planes.get(("marks", name), FLOAT64, GRADIENTS, extents)

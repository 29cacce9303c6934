"""Reading and writing the arrays of a nest, and setting room aside for those that are ours.

Each part of a number has a *plane* of its own. Planes lie in *pools*, which the caller allocates after it has run the
function `measure`. A backward pass only reads what the forward pass left, so it can be run again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce

from ..analysis import Access
from ..ir import ADDRESS, BYTE, FLAG, FLOAT64, INT, Buffer, Code, Module, Type, Value
from ..rules import Lookup
from ..schedule import Nest, turned
from .layout import Layout, layout_of, rounded_up
from .numbers import Number, Numbers
from .positions import Position
from .scope import FAR, Scope

#: The pools of the forward pass: one for each thread, another that starts as zeros, and one for each group of
#: examples. The one pool of the backward pass starts as zeros.
THREAD, CLEARED, GROUP, BACKWARD = "thread", "cleared", "group", "backward"
#: Gives some numbers whose product is that of a plane's elements.
Extents = Callable[[Scope], Sequence[Value]]

_LINE_BYTES = 64


class Memory:
    def __init__(self, code: Code, nest: Nest, numbers: Numbers, scalars: Mapping[str, str]) -> None:
        """`scalars` has the type of each input."""
        self.code, self.nest, self.numbers, self._scalars = code, nest, numbers, scalars
        self.root = Scope(code, nest.schedule, self._look_up)
        #: Where the pool of the group at hand starts.
        self.group_pool: Value | None = None
        self._planes: dict[Hashable, tuple[str, str, Extents]] = {}
        self._trust = {n: code.local(code.constant(True, FLAG, n)) for n in (1, nest.schedule.width)}
        self._largest = {n: code.local(code.constant(0, FLOAT64, n)) for n in self._trust}
        self.layout = cache(self._layout)

    def read(self, access: Access, scope: Scope) -> Number:
        array = self.nest.arrays[access.array]
        parts = tuple(self._load(plane, access, array.is_kept, scope) for plane in self.planes(access.array))
        if array.holds != "weights":
            return parts
        self._require(self.numbers.is_sound(parts[0]), scope)
        return self.numbers.read(parts[0])

    def write(self, cell: Access, number: Number, scope: Scope) -> None:
        """The number must be tidy."""
        array = self.nest.arrays[cell.array]
        if array.kind == "output":
            number = (weight := self.numbers.written(number),)
            self._require(weight.eq(weight), scope)
            size, largest = weight.apply("abs").widened(scope.lanes), self._largest[scope.lanes]
            counts = size < float("inf") if scope.active is None else (size < float("inf")) & scope.active
            largest.set(size.where(counts, 0).at_least(largest.get()))
        elif array.holds == "numbers":
            self._require(self.numbers.is_exact(number), scope)
        for plane, part in zip(self.planes(cell.array), number, strict=True):
            self._store(plane, cell, array.is_kept, part, scope)

    def read_gradient(self, cell: Access, scope: Scope) -> Value:
        array, plane = self.nest.arrays[cell.array], self.gradient(cell.array)
        if array.kind == "output":
            return self.numbers.seeded(*(self._load(x, cell, True, scope) for x in (plane, *self.planes(cell.array))))
        if array.has_lane_gradients:
            start = self.position(cell, False, scope).start * self.nest.schedule.width
            return plane.load(start, self.nest.schedule.width).folded(Value.__add__)
        return self._load(plane, cell, False, scope)

    def clear_gradient(self, cell: Access, scope: Scope) -> None:
        """For the row, the piece or the group that next has its place."""
        array, plane = self.nest.arrays[cell.array], self.gradient(cell.array)
        if array.kind == "chart" and not array.has_lane_gradients:
            self._store(plane, cell, False, self.code.constant(0, plane.scalar), scope)

    def add_gradient(self, access: Access, flow: Value, scope: Scope) -> None:
        plane, position = self.gradient(access.array), self.position(access, False, scope)
        flow = (flow if scope.mask is None else flow.where(scope.mask, 0)).widened(scope.lanes).to(plane.scalar)
        if self.nest.arrays[access.array].has_lane_gradients:
            position = Position.of(self.code.constant(0), int(scope.lanes > 1)).plus(position, self.nest.schedule.width)
        position.add(
            plane,
            flow,
            None
            if position.run == 1 and self.nest.arrays[access.array].has_lane_gradients
            else self._mask(access, scope),
        )

    def position(self, access: Access, is_whole: bool, scope: Scope) -> Position:
        return self.layout(access.array, is_whole).position(access.indices, scope)

    def planes(self, name: str) -> list[Buffer]:
        array = self.nest.arrays[name]
        scalars = (
            [self.numbers.scalar] * len(self.numbers.units[0]) if array.holds == "numbers" else [self._scalar(name)]
        )
        if array.kind != "chart":
            return [self.code.buffer(("values", name), scalars[0])]
        return [self._like(name, ("values", name, n), x, array.is_kept) for n, x in enumerate(scalars)]

    def gradient(self, name: str) -> Buffer:
        array, key = self.nest.arrays[name], ("gradient", name)
        if array.kind != "chart":
            return self.code.buffer(key, self._scalar(name))
        lanes = self.nest.schedule.width if array.has_lane_gradients else 1
        return self.plane(
            key, self._scalar(name), BACKWARD, lambda x: [x.code.constant(lanes), *self._extents(name, False, x)]
        )

    def plane(self, key: Hashable, scalar: str, pool: str, extents: Extents) -> Buffer:
        self._planes[key] = pool, scalar, extents
        start = self.group_pool if pool == GROUP else self.code.argument(("pool", pool), ADDRESS)
        assert start is not None
        return Buffer(Buffer(start, BYTE).moved(self.code.argument(("start", key))).address, scalar, key)

    def report(self) -> None:
        """Answer whether every weight and number could be trusted, and the greatest size of a finite result."""
        self.code.answer("is_doubtful", reduce(Value.__or__, [(~x.get()).any() for x in self._trust.values()]).to(INT))
        largest = reduce(Value.at_least, [x.get().folded(Value.at_least) for x in self._largest.values()])
        self.code.answer("largest", largest.at_most(FAR).apply("fixed").to(INT))

    def write_measure(self, module: Module, pools: Sequence[str]) -> None:
        """It answers where each plane starts, and the bytes of each pool. Floats tell if those have overflowed."""
        scope = replace(self.root, code=(code := Code(module, "measure")))
        for pool in pools:
            start, estimate = code.constant(0), code.constant(0, FLOAT64)
            for key, (_, scalar, extents) in (item for item in self._planes.items() if item[1][0] == pool):
                code.answer(("start", key), start)
                factors = [code.constant(Type(scalar).itemsize), *extents(scope)]
                # One line more keeps planes of like size from meeting in the cache.
                start += rounded_up(reduce(Value.__mul__, factors), _LINE_BYTES) + _LINE_BYTES
                estimate += reduce(Value.__mul__, [x.to(FLOAT64) for x in factors])
            code.answer(("bytes", pool), start.where(estimate < FAR, FAR))

    def _scalar(self, name: str) -> str:
        array = self.nest.arrays[name]
        if array.holds == "weights":
            return FLOAT64 if array.kind == "output" else self._scalars[array.source or name]
        return INT if array.holds == "integers" else self.numbers.scalar

    def _layout(self, name: str, is_whole: bool) -> Layout:
        return layout_of(self.nest.arrays[name], is_whole, self.root)

    def _extents(self, name: str, is_whole: bool, scope: Scope) -> list[Value]:
        return [x.extent for x in layout_of(self.nest.arrays[name], is_whole, scope).dimensions]

    def _like(self, name: str, key: Hashable, scalar: str, is_kept: bool) -> Buffer:
        pool = GROUP if is_kept and self.nest.arrays[name].examples is not None else THREAD
        return self.plane(key, scalar, pool, lambda scope: self._extents(name, is_kept, scope))

    def _mask(self, access: Access, scope: Scope) -> Value | None:
        array = self.nest.arrays[access.array]
        return scope.mask if array.kind == "chart" and array.examples is not None else scope.active

    def _load(self, plane: Buffer, access: Access, is_whole: bool, scope: Scope) -> Value:
        return self.position(access, is_whole, scope).load(plane, scope.lanes, self._mask(access, scope))

    def _store(self, plane: Buffer, cell: Access, is_whole: bool, value: Value, scope: Scope) -> None:
        self.position(cell, is_whole, scope).store(plane, value.widened(scope.lanes), self._mask(cell, scope))

    def _require(self, flags: Value | None, scope: Scope) -> None:
        if flags is not None and self.nest.flowing is None:
            flags = flags | ~scope.active if flags.lanes > 1 and scope.active is not None else flags
            self._trust[flags.lanes].set(self._trust[flags.lanes].get() & flags)

    def _look_up(self, lookup: Lookup, scope: Scope) -> Value:
        """It stays inside the table's memory whatever its indices are, so it may be read before their guards."""
        name = turned(lookup.table) if turned(lookup.table) in self.nest.arrays else lookup.table
        table, layout = self.planes(name)[0]._replace(is_constant=True), self.layout(name, True)
        position = layout.position(Access.of(lookup).indices, scope)
        is_inside = (index := position.spelled(scope.lanes)).apply("below", layout.elements)
        if position.is_uniform:
            return table.load(index.where(is_inside, 0))
        if name != lookup.table and position.run == 1:  # all lanes are inside, or none
            return table.load(position.start.where(position.start.apply("below", layout.elements), 0), scope.lanes)
        return position.load(table, scope.lanes, is_inside)


@dataclass(frozen=True)
class CellNotes:
    """Those of one sum in the tree of a cell. They are dropped if no backward pass can follow."""

    memory: Memory
    cell: Access
    key: int
    scope: Scope

    def store(self, slot: int, value: Value) -> None:
        if self.memory.nest.keeps_notes:
            self.memory._store(self._plane(slot, value.type.scalar), self.cell, True, value, self.scope)

    def load(self, slot: int, scalar: str) -> Value:
        return self.memory._load(self._plane(slot, scalar), self.cell, True, self.scope)

    def _plane(self, slot: int, scalar: str) -> Buffer:
        return self.memory._like(self.cell.array, ("notes", self.key, slot), scalar, True)

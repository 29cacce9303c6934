"""A place in the code being written: the values that variables have there, and the cells that they address."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..rules import Affine, Atom, Condition, Lookup, as_affine, coefficient, lookups_in, variables_in
from .code import BYTE, INT, LANES, Buffer, Function, Value, Variable
from .nest import Nest
from .ranges import Range, step_along
from .statements import Access

_RELATIONS = {">=": "ge", "==": "eq", "!=": "ne"}
#: Flags are read this many at a time, and so up to this many past the last.
FLAGS_AT_ONCE = 32


class Scope:
    """The values of variables, and of the look-ups that have been read."""

    def __init__(self, code: Function, nest: Nest, values: dict[Atom, Value] | None = None) -> None:
        self.code, self.nest, self._values = code, nest, values or {}

    def has(self, variable: int) -> bool:
        return variable in self._values

    def binding(self, variable: int, value: Value) -> Scope:
        return Scope(self.code, self.nest, self._values | {variable: value})

    def reading(self, expressions: Iterable[Affine]) -> Scope:
        """With every look-up that can be read by now, so that no inner loop reads it again."""
        scope = Scope(self.code, self.nest, dict(self._values))
        for lookup in lookups_in(expressions):
            if lookup not in scope._values and all(map(self.has, variables_in([Affine.of(lookup)]))):
                scope._values[lookup] = scope._look_up(lookup)
        return scope

    def value(self, expression: Affine) -> Value:
        total = self.code.constant(expression.offset, INT)
        for atom, times in expression.terms:
            value = self.code.argument(("size", atom)) if isinstance(atom, str) else self._values[atom]
            total = total + value * times
        return total

    def holds(self, guards: Iterable[Condition]) -> Value:
        return self.code.all([self.value(x.difference).compare(_RELATIONS[x.relation], 0) for x in guards])

    def limits(self, variable: int, bounds: Sequence[Affine]) -> tuple[Value, Value]:
        """The least and the greatest value that some bounds leave a variable."""
        lows, highs = list[Value](), list[Value]()
        for bound in bounds:
            times = coefficient(bound, variable)
            room = self.value(bound.plus(Affine.of(variable), -times))
            if abs(times) > 1:  # sdiv rounds towards 0
                room = room.where(room >= 0, room - (abs(times) - 1)).binary("sdiv", abs(times))
            (lows if times > 0 else highs).append(room * -1 if times > 0 else room)
        for others, tighter in (lows, Value.at_least), (highs, Value.at_most):
            while len(others) > 1:
                others.append(tighter(others.pop(), others.pop()))
        return lows[0], highs[0]

    def cell(self, access: Access, planes: Sequence[Buffer]) -> list[Buffer]:
        """Each plane, moved to a cell. The last axis is a step of its own, so that LLVM sees which cells adjoin."""
        array, row, position = self.nest.arrays[access.array], self.code.constant(0, INT), self.code.constant(0, INT)
        for axis in array.order:
            position = self.value(access.indices[axis])
            if array.window is not None and array.window.axis == axis:
                position = position & array.window.rows - 1
            if axis != array.order[-1]:
                row = row + position * self.code.argument(("stride", access.array, axis))
        return [plane.moved(row).moved(position) for plane in planes]

    def flags(self, access: Access) -> Buffer:
        return self.code.buffer(("flags", access.array), BYTE)

    def skip_unflagged(self, cell: Access, variable: int, counter: Variable, last: Value) -> None:
        """Move a loop's counter past whole runs of cells that have no flag set."""
        with self.code.repeat() as stop:
            value = counter.get()
            self.code.leave_unless(value <= last, stop)
            (run,) = self.binding(variable, value).cell(cell, [self.flags(cell)])
            self.code.leave_unless(run.load(0, FLAGS_AT_ONCE).compare("ne", 0).any().compare("eq", 0), stop)
            counter.set(value + FLAGS_AT_ONCE)

    def _look_up(self, lookup: Lookup) -> Value:
        """It never leaves its table, whatever the indices. Bounds then drop the terms in which they were off."""
        place = self.code.constant(0, INT)
        for index, size in zip(lookup.indices, self.nest.tables[lookup.table], strict=True):
            place = place * self.code.argument(("size", size)) + self.value(as_affine(index))
        place = place.where(place.compare("ult", self.code.argument(("entries", lookup.table))), 0)
        return self.code.buffer(("table", lookup.table), INT).load(place)


class Lanes(NamedTuple):
    """One scope, or one for each of some consecutive values of `variable`."""

    scopes: Sequence[Scope]
    variable: int = 0

    @property
    def width(self) -> int:
        return len(self.scopes)

    def step(self, access: Access) -> int | None:
        return 0 if self.width == 1 else step_along(access, self.variable, self.scopes[0].nest.arrays[access.array])

    def load(self, access: Access, planes: Sequence[Buffer]) -> tuple[Value, ...]:
        """A single lane comes back where all have one cell."""
        if (step := self.step(access)) is not None:
            return tuple(cell.load(0, self.width if step else 1) for cell in self.scopes[0].cell(access, planes))
        by_plane = zip(*(scope.cell(access, planes) for scope in self.scopes), strict=True)
        return tuple(self.scopes[0].code.vector([cell.load(0) for cell in cells]) for cells in by_plane)

    def update(
        self,
        access: Access,
        planes: Sequence[Buffer],
        values: Sequence[Value],
        combine: Callable[[tuple[Value, ...], tuple[Value, ...]], Sequence[Value]],
    ) -> None:
        """Store combine(old, values). Lanes that are not side by side go in turn, since they may share a cell."""
        if self.width > 1 and self.step(access) != 1:
            for number, scope in enumerate(self.scopes):
                Lanes([scope]).update(access, planes, [value.lane(number) for value in values], combine)
            return
        cells = self.scopes[0].cell(access, planes)
        new = combine(tuple(cell.load(0, self.width) for cell in cells), tuple(values))
        for cell, value in zip(cells, new, strict=True):
            cell.store(0, value.widened(self.width))

    def loop(
        self, ranges: Sequence[Range], expressions: Sequence[Affine], body: Callable[[Lanes], None], polls: int = 0
    ) -> None:
        """Write `body` inside some loops. The first `polls` of them can be interrupted.

        `expressions` are those that the body will need.
        """
        if not ranges:
            body(self)
            return
        (variable, bounds, guards, is_vector, flagged), code = ranges[0], self.scopes[0].code
        first, last = self.scopes[0].limits(variable, bounds)

        def at(values: Sequence[Value]) -> tuple[Lanes, Value]:
            scopes = [scope.binding(variable, value).reading(expressions) for scope in self.scopes for value in values]
            passes = code.all([scope.holds(guards) for scope in scopes])
            return Lanes(scopes, variable if len(values) > 1 else self.variable), passes

        def one(value: Value) -> None:
            lanes, passes = at([value])
            with code.when(passes):
                lanes.loop(ranges[1:], expressions, body, polls - 1)

        if not is_vector and flagged is None:
            with code.count(first, last) as value:
                if polls > 0:
                    code.leave_if_interrupted()
                one(value)
            return
        # Whole vectors for as long as all their lanes pass, then one value alone, and so on.
        counter, width = Variable(first), LANES if is_vector else 1
        with code.repeat() as finished:
            with code.repeat() as stopped:
                if polls > 0:
                    code.leave_if_interrupted()
                if flagged is not None:
                    self.scopes[0].skip_unflagged(flagged, variable, counter, last)
                value = counter.get()
                code.leave_unless(value <= last - (width - 1), stopped)
                lanes, passes = at([value + number for number in range(width)])
                code.leave_unless(passes, stopped)
                lanes.loop(ranges[1:], expressions, body, polls - 1)
                counter.set(value + width)
            value = counter.get()
            code.leave_unless(value <= last, finished)
            one(value)
            counter.set(value + 1)

"""Rows in registers. A thread holds one place of each row, and gets its neighbours' by an exchange.

All threads must take part in that. So a cell's operands are fetched before any guard, and its flows handed on after.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from functools import reduce
from typing import Any

from ...analysis import Access, at
from ...ir import Local, Value
from ...rules import Condition
from ...schedule import EXAMPLE, Define, Nest, held_rows, row_variables
from ..layout import layout_of
from ..numbers import Numbers
from ..positions import Position
from ..scope import Scope
from .team import Team


class HeldRows:
    def __init__(self, team: Team, nest: Nest, numbers: Numbers) -> None:
        self._team, self._nest, self._code, self._names = team, nest, team.size.code, held_rows(nest)
        self._zero, parts = self._code.constant(0, numbers.scalar), range(len(numbers.units[0]))
        keys: list[tuple[Any, ...]]
        arrays = {name: nest.arrays[name] for name in sorted(self._names)}
        if nest.flowing is None:
            keys = [("values", name, part) for name, array in arrays.items() if not array.is_kept for part in parts]
        else:
            keys = [("gradient", name) for name in arrays]
        #: For the key of each plane that they take the place of, a register for each row.
        self._rows: dict[Any, list[Local]] = {
            key: [self._code.local(self._zero) for _ in range(arrays[key[1]].window[0])] for key in keys
        }
        #: The operands of the cell at hand, or the flows to them.
        self._passing: dict[tuple[Hashable, Access], Local] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._rows

    def serves(self, define: Define) -> bool:
        return not self._names.isdisjoint(x.array for x in (define.cell, *define.value.all_reads))

    @contextmanager
    def cell(self, define: Define, outside: Scope) -> Iterator[Scope]:
        """The one that this thread has, in place of the loops over them."""
        code, rank, scope = self._code, self._team.rank, outside
        guards = [guard for loop in define.loops for guard in loop.guards]
        for variable in row_variables(define):
            start = self._place(define.cell, outside.bound(variable, Position.of(code.constant(0))))[1]
            scope = outside.bound(variable, Position.of(rank - start))
        guards += [Condition(bound, ">=") for loop in define.loops if loop.variable != EXAMPLE for bound in loop.bounds]
        reads = [(key, x) for x in dict.fromkeys(define.value.all_reads) for key in self._rows if key[1] == x.array]
        self._passing = {(key, x): code.local(self._fetched(key, x, scope)) for key, x in reads}
        is_alone = not row_variables(define)
        with code.when(rank.eq(0)) if is_alone else nullcontext(), scope.where(guards) as inner:
            yield inner
        for key, read in reads if self._nest.flowing is not None else ():
            (row, place), flow = self._place(read, scope), self._passing[key, read].get()
            if is_alone:
                arrived = self._team.exchanged(flow, code.constant(0)).where(rank.eq(place), 0)
            else:  # if that thread is beyond the team, the one that answers has no flow
                arrived = self._team.exchanged(flow, rank * 2 - place)
            self._set(key, row, self._get(key, row) + arrived)

    def load(self, key: Hashable, access: Access, scope: Scope) -> Value:
        """An operand's value, or the cell's own gradient."""
        if self._nest.flowing is None:
            return self._passing[key, access].get()
        return self._get(key, self._place(access, scope)[0])

    def store(self, key: Hashable, cell: Access, value: Value, scope: Scope) -> None:
        self._set(key, self._place(cell, scope)[0], value)

    def add(self, key: Hashable, read: Access, flow: Value) -> None:
        self._passing[key, read].set(self._passing[key, read].get() + flow)

    def _fetched(self, key: Hashable, read: Access, scope: Scope) -> Value:
        if self._nest.flowing is not None:
            return self._zero
        row, place = self._place(read, scope)
        return self._team.exchanged(self._get(key, row), place)

    def _place(self, access: Access, scope: Scope) -> tuple[Value, Value]:
        """The number of its row, and the thread that holds it."""
        array = self._nest.arrays[access.array]
        row, place = (scope.value(at(x.position, access.indices)).start for x in array.coordinates)
        return row & (array.window[0] - 1), place - layout_of(array, array.window, scope).dimensions[-1].least

    def _get(self, key: Hashable, row: Value) -> Value:
        first, *others = (x.get() for x in self._rows[key])
        return reduce(lambda found, own: own[1].where(row.eq(own[0]), found), enumerate(others, 1), first)

    def _set(self, key: Hashable, row: Value, value: Value) -> None:
        for number, register in enumerate(self._rows[key]):
            register.set(value.where(row.eq(number), register.get()))


def widest_row(nest: Nest, scope: Scope) -> Value:
    """A team must have at least this many threads."""
    arrays = (nest.arrays[name] for name in sorted(held_rows(nest)))
    return reduce(Value.at_least, [layout_of(x, x.window, scope).extents[-1] for x in arrays], scope.code.constant(0))

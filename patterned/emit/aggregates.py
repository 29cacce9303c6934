"""The code for a cell that is the product of its terms, or the greatest or the least of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

from ..ir import FLAG, Value
from ..schedule import Branch
from .cells import Cell
from .folds import Fold, fold_for
from .numbers import Notes, Number, counter
from .scope import Scope


class _Place(NamedTuple):
    """Where one term is taken in."""

    term: Branch
    scope: Scope
    #: In which lanes it exists, and a number that no other term of the cell has.
    exists: Value
    turn: Value
    is_looped: bool


class AggregateCell(Cell):
    """A fold takes in the terms one by one. Each is a sum of products, like a cell of its own that is never stored."""

    def pull(self, gradient: Value, scope: Scope) -> None:
        flow_into = self._fold(scope).flows(gradient)
        for term, inner, exists, turn, is_looped in self._places(scope):
            own = _Term(self.define, self.memory, self.gradients)
            flow = flow_into(partial(own.value, term, inner), exists, turn)
            flow = flow if is_looped else self._once(flow, inner)
            with self._code.when(inner.only(flow.apply("nonzero").widened(inner.lanes), False).any()):
                own.hand_down(term, flow, inner)

    def _result(self, scope: Scope) -> Number:
        fold = self._fold(scope)
        for term, inner, exists, turn, is_looped in self._places(scope):
            value = _Term(self.define, self.memory, self.gradients).value(term, inner)
            self.memory.require(value[-1].eq(value[-1]), inner)
            fold.take(value, exists if is_looped else exists & fold.own.turns[0].eq(0), turn)
        return self._numbers.tidy(fold.result())

    def _fold(self, scope: Scope) -> Fold:
        return fold_for(self.define.aggregator, self._numbers, self._long_sum(self.define.value, scope))

    def _places(self, outside: Scope) -> Iterator[_Place]:
        """Code that is written meanwhile lies within the term's guards and loops."""
        branches, own = self.define.value.inner or (), self._long_sum(self.define.value, outside)
        for number, branch in enumerate(branches):
            loops = [x.loop for x in branch.walk() if x.loop is not None]
            term = next(x for x in branch.walk() if x.is_term)
            next_turn: Callable[[], Value] = counter(own) if loops else partial(self._code.constant, 0)
            with ExitStack() as stack:
                scope = stack.enter_context(outside.where(branch.guards))
                for loop in loops:
                    scope = stack.enter_context(scope.loop(loop, is_sum=True))
                exists = reduce(or_, [scope.holds(x.guards) for x in term.inner or [term]])
                exists &= self._code.constant(True, FLAG) if scope.mask is None else scope.mask
                yield _Place(term, scope, exists, next_turn() * len(branches) + number, bool(loops))


class _PassingNotes(dict[int, Value]):
    def store(self, slot: int, value: Value) -> None:
        self[slot] = value

    def load(self, slot: int, scalar: str) -> Value:
        return self[slot]


class _Term(Cell):
    """Its sum is computed again for its notes."""

    _notes: Notes

    def value(self, term: Branch, scope: Scope) -> Number:
        self._notes = _PassingNotes()
        return self._product(term, scope, 1)

    def hand_down(self, term: Branch, flow: Value, scope: Scope) -> None:
        if term.inner is not None:
            self.value(term, scope)
        self._pull(term, scope, flow, [], None)

    def notes(self, branch: Branch, scope: Scope) -> Notes:
        return self._notes

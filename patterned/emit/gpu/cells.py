"""The code for one cell, in the lanes that it has. Each lane pulls its own terms' gradients, so none are exchanged."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...analysis import Access
from ...ir import Value
from ...schedule import Branch
from ..aggregates import AggregateCell
from ..cells import Cell
from ..numbers import LongSum, Number
from ..scope import Scope
from ..trail import write_row
from .status import TRAIL_ROWS, status
from .team import Lanes, lanes_in


@dataclass(frozen=True)
class _SharedSum(LongSum):
    threads: Lanes

    @property
    def is_split(self) -> bool:
        return True

    @property
    def turns(self) -> tuple[Value, Value]:
        return self.threads.share

    def folded(self, parts: Value, combine: Callable[[Value, Value], Value]) -> Value:
        return self.threads.folded(parts, combine)


class TeamCell(Cell):
    """A cell that may not be computed yet is not read either, since another thread may be writing it."""

    def _product(self, branch: Branch, scope: Scope, level: int) -> Number:
        if branch.inner is None or not any(map(self._may_be_early, branch.reads)):
            return super()._product(branch, scope, level)
        factors = [None if self._may_be_early(x) else self._read(x, scope) for x in branch.reads]
        total, parts = self._sum(branch, scope, level), list(map(self._code.local, self._numbers.zero(self._code)))
        with self._code.when(self._numbers.is_some(total)):
            known = [own or self._read(x, scope) for own, x in zip(factors, branch.reads, strict=True)]
            for part, own in zip(parts, self._times([*known, total]), strict=True):
                part.set(own)
        return tuple(part.get() for part in parts)

    def _terms(
        self, branch: Branch, scope: Scope, top: Scope, outer: Sequence[Number], take: Callable[[Number], None]
    ) -> None:
        if branch.inner is not None:
            (inner,), late = branch.inner, list(filter(self._may_be_early, branch.reads))
            early = [x for x in branch.reads if x not in late]
            branch = branch._replace(reads=early, inner=[inner._replace(reads=[*late, *inner.reads])])
        super()._terms(branch, scope, top, outer, take)

    def _long_sum(self, branch: Branch, scope: Scope) -> LongSum:
        own, lanes = (self._code, 1, 1, self.notes(branch, scope)), lanes_in(scope)
        return LongSum(*own) if lanes is None else _SharedSum(*own, lanes)

    def _once(self, flow: Value, scope: Scope) -> Value:
        return flow if (lanes := lanes_in(scope)) is None else flow.where(lanes.is_first, 0)

    def _add_to_trail(self, read: Access, flow: Value, scope: Scope) -> None:
        code = self._code
        with code.when(flow.ne(0)):
            row = status(code).atomically("add", TRAIL_ROWS, code.constant(1))
            with code.when(row < code.argument("room")):
                write_row(self.memory.nest, self.define.cell, read, row, None, scope)


class TeamAggregateCell(AggregateCell, TeamCell):
    pass

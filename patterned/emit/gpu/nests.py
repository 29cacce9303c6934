"""The nodes of a nest as one team runs them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...rules import SUM
from ...schedule import Again, Define, Loop, Node, Tasks, row_variables, side_by_side
from ..nests import Writer
from ..scope import Scope
from .cells import TeamAggregateCell, TeamCell
from .matrices import TorchProduct
from .memory import TeamMemory


@dataclass(frozen=True)
class TeamWriter(Writer):
    """Of a matrix product it writes the part `before` torch's, unless that has been done."""

    memory: TeamMemory

    def nodes(self, body: Sequence[Node], scope: Scope, is_last: bool = False) -> None:
        """The team then waits, unless nothing follows."""
        runs = list(side_by_side(body, self.memory.nest.arrays))
        for run in runs:
            for number, node in enumerate(run):
                with self.memory.team.turned(number, len(run)):
                    self.node(node, scope)
            if not isinstance(run[0], Loop | Tasks | Again) and not (is_last and run is runs[-1]):
                self.memory.team.wait()

    def after_product(self, define: Define, outside: Scope) -> None:
        with outside.where(define.guards) as scope:
            self.product(define).after(scope)
        self.memory.team.wait()

    def product(self, define: Define) -> TorchProduct:
        return TorchProduct(TeamCell(define, self.memory, self.gradients), self.memory.team)

    def _define(self, define: Define, outside: Scope) -> None:
        if define.product is not None:
            self.product(define).before(outside)
            return
        kind = TeamCell if define.aggregator == SUM else TeamAggregateCell
        cell, sizes = kind(define, self.memory, self.gradients), self.memory.nest.arrays[define.cell.array].sizes
        write = cell.differentiate if self.is_backward else cell.compute
        if self.memory.rows.serves(define):
            with self.memory.rows.cell(define, outside) as inner:
                write(inner)
            return
        lengths = {variable: sizes[variable] for variable in row_variables(define)}
        summed = [x.loop.size or "1" for x in define.value.walk() if x.loop is not None and x.loop.in_lanes]
        with self.memory.team.sharing(outside, lengths, summed) as scope, scope.loops(define.loops) as inner:
            write(inner)

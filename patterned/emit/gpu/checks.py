"""The kernel that checks tables where they lie, so that the host need not wait for them."""

from __future__ import annotations

from ...analysis import Array
from ...ir import FLOAT64, Code
from ...rules import Affine, TableChecks, entries_in, on_axis, variables_in, within_axes
from ...schedule import Nest, Range
from ..numbers import Reals
from . import status
from .memory import TeamMemory
from .team import Team


def write_checks(code: Code, nest: Nest, checks: TableChecks) -> None:
    """All the threads of its launch are one team."""
    tables = {name: Array("table", sizes, (), holds="integers") for name, sizes in checks.shapes}
    memory = TeamMemory(team := Team(code, "blocks"), nest._replace(arrays=tables, body=()), Reals(FLOAT64), {}, {})
    for sizes, index, conditions, size in checks.ceilings:
        lengths = {variable: sizes[variable] for variable in variables_in([index])}
        reads = entries_in([index, *(x.difference for x in conditions)])
        exist = [x for name, indices in reads for x in within_axes(indices, tables[name].sizes)]
        with (
            team.sharing(memory.root, lengths) as scope,
            scope.loops([Range(variable, on_axis(variable, own)) for variable, own in lengths.items()]) as cell,
            cell.where([*exist, *conditions]) as reached,
        ):
            status.flag(status.HAS_BAD_TABLE, reached.value(index).start >= reached.value(Affine.of(size)).start)

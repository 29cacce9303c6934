"""Which axis of an array fills the lanes."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..analysis import Array, Piece, Statement
from ..rules import looked_up_with, variables_in


def gathers(statement: Statement, axes: Collection[int]) -> int:
    """How many factors would be fetched lane by lane, if the lanes moved along some axes of the left side."""
    indices = [statement.out.indices[axis] for axis in axes]
    moving = {atom for index in indices for atom, _ in index.terms if isinstance(atom, int)}
    others = variables_in(x for axis, x in enumerate(statement.out.indices) if axis not in axes)
    if not moving and not set(others).issuperset(looked_up_with(indices)):  # each lane has its own list of terms
        return len(statement.reads) + 1
    return sum(not moving.isdisjoint(looked_up_with(factor.indices)) for factor in statement.reads)


def lane_axis(piece: Piece, array: Array, free: Sequence[int], short: Collection[str]) -> int | None:
    """Of the axes that no loop fixes, the last among those that need the fewest gathers and are not `short`."""

    def cost(axis: int) -> tuple[bool, int, bool]:
        gathered = sum(gathers(x, [axis]) << 3 * len(x.summed) for x in piece.statements)
        return axis in array.rows, gathered, array.sizes[axis] in short

    return min(reversed(free), key=cost, default=None)

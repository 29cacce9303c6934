"""A loop in segments. The forward pass saves its last rows before each, and the backward pass starts from those.

With about as many segments as each has turns, a loop of n turns keeps about √n rows, and computes each twice.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..analysis import at
from ..ir import Buffer, Value
from ..schedule import Define, Loop
from .layout import layout_of, segmentation
from .memory import Memory, Plane
from .planes import CALL, GROUP, SCRATCH
from .positions import Position
from .scope import Scope


@contextmanager
def segments(
    loop: Loop, first: Value, last: Value, memory: Memory, scope: Scope, is_backward: bool
) -> Iterator[tuple[Value, Value]]:
    """The first and the last turn of each segment, with the rows before it in their places."""
    assert loop.segments is not None
    code, turns = scope.code, segmentation(loop.segments, scope).turns
    final = (last - first + turns) / turns - 1
    with code.count(final, 0, -1) if is_backward else code.count(0, final) as number:
        start = first + number * turns
        if memory.is_backward or not memory.nest.recomputes_groups:
            with code.when(number > 0):
                for define in loop.saved:
                    _exchange(define, loop, number - 1, start, memory, scope, is_backward)
        yield start, (start + turns - 1).at_most(last)


def _exchange(
    define: Define, loop: Loop, checkpoint: Value, start: Value, memory: Memory, scope: Scope, restores: bool
) -> None:
    """Save the rows of an array that turns from `start` on can read, or restore them."""
    code, name = scope.code, define.cell.array
    array = memory.nest.arrays[name]
    (window,), position = array.window, at(array.coordinates[0].position, define.cell.indices)
    with code.count(1, window - 1) as back:
        row = scope.bound(loop.variable, Position.of(start - back)).value(position).start
        for part, plane in enumerate(memory.values(name)):
            count = plane.layout.strides[0]
            ours = plane.buffer.moved((row & (plane.layout.extents[0] - 1)) * count)
            saved = _saved(name, part, plane, memory).moved((checkpoint * (window - 1) + back - 1) * count)
            source, target = (saved, ours) if restores else (ours, saved)
            memory.copy(source, target, count, scope)


def _saved(name: str, part: int, plane: Plane, memory: Memory) -> Buffer:
    array = memory.nest.arrays[name]

    def extents(scope: Scope) -> list[Value]:
        assert array.segments is not None
        rows = segmentation(array.segments, scope).checkpoints * (array.window[0] - 1)
        return [rows, *layout_of(array, array.window, scope).extents[1:]]

    pool = SCRATCH if memory.nest.recomputes_groups else CALL if array.examples is None else GROUP
    return memory.planes.get(("checkpoints", name, part), plane.buffer.scalar, pool, extents)

"""The same cells under another shape."""

from math import gcd

import numpy as np

from ..errors import LimitError
from ..limits import MAX_AXIS_SIZE
from .pattern import Coordinate, Pattern, Shape
from .rows import Indices


def reshape(pattern: Pattern, shape: Shape) -> Pattern:
    """The pattern of the reshaped tensor. Its storage is the old one with some axes split in place."""
    if not pattern.count:
        return Pattern.empty(shape)
    waiting = [dim for dim, n in enumerate(pattern.shape) if n != 1]
    # One pattern holds the old axes, the unfinished remainder and the new axes, so that a split reaches all.
    work = Pattern(pattern.physical_shape, (*pattern.axes, Coordinate(1)))
    remainder = len(pattern.axes)
    for size in reversed(shape):
        merged, length = [remainder], work.axes[remainder].size
        while length % size:
            merged.insert(0, waiting.pop())
            length *= pattern.shape[merged[0]]
        if length > MAX_AXIS_SIZE:
            raise LimitError(f"reshaping {pattern.shape} to {shape} needs an axis longer than 2**62")
        axes = list(work.axes)
        axes[remainder] = work.flattened(merged)
        work = _split_physical(Pattern(work.physical_shape, tuple(axes)), remainder, size)
        digits = _divide(work.axes[remainder], size, work.physical_shape)
        work = Pattern(work.physical_shape, (*work.axes[:remainder], *digits, *work.axes[remainder + 1 :]))
    return work.select(range(remainder + 1, len(work.axes)))


def _split_physical(pattern: Pattern, dim: int, base: int) -> Pattern:
    """Split the physical axis that straddles a multiple of `base`, if one does so evenly."""
    shape = pattern.physical_shape
    for axis, stride in pattern.axes[dim].strides:
        inner = base // gcd(base, stride)
        if 1 < inner < shape[axis] and shape[axis] % inner == 0:
            finer = Pattern.identity((*shape[:axis], shape[axis] // inner, inner, *shape[axis + 1 :]))
            axes = (*finer.axes[:axis], finer.flattened([axis, axis + 1]), *finer.axes[axis + 2 :])
            return pattern.after(Pattern(finer.physical_shape, axes))
    return pattern


def _divide(coordinate: Coordinate, base: int, shape: Shape) -> tuple[Coordinate, Coordinate]:
    """The quotient and remainder of a position."""
    size, _, strides, _, _ = coordinate
    if base == 1:
        return coordinate, Coordinate(1)
    if base == size:
        return Coordinate(1), coordinate
    upper = tuple((axis, stride // base) for axis, stride in strides if stride >= base)
    lower = tuple((axis, stride % base) for axis, stride in strides if stride % base)
    quotient, remainder = np.divmod(coordinate._replace(strides=()).grid(shape), base)
    if int(remainder.max()) + sum(stride * (shape[axis] - 1) for axis, stride in lower) >= base:
        # The low digits can carry, so the strides cannot be divided one by one.
        used = sorted(coordinate.uses)
        positions = Pattern(shape, (coordinate,)).locate(axes=used)[0]
        quotient, remainder = np.divmod(positions.reshape([n if a in used else 1 for a, n in enumerate(shape)]), base)
        upper = lower = ()

    def digit(size: int, grid: Indices, strides: tuple[tuple[int, int], ...]) -> Coordinate:
        if grid.min() == grid.max():
            return Coordinate(size, int(grid.min()), strides)
        return Coordinate.looked_up(size, grid, coordinate.is_runtime)._replace(strides=strides)

    return digit(size // base, quotient, upper), digit(base, remainder, lower)

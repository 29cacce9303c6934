"""A pattern as numbers, lists and tensors, which `torch.load` accepts with `weights_only=True`."""

from collections.abc import Mapping
from operator import index
from typing import Any

import torch

from ..limits import MAX_AXIS_SIZE
from .listing import collapse
from .pattern import Coordinate, Pattern, Shape, Table


def pattern_state(pattern: Pattern) -> dict[str, Any]:
    """The pattern as it is saved."""
    axes = []
    for size, offset, strides, table, over in pattern.axes:
        axis: dict[str, Any] = {"size": int(size), "offset": int(offset)}
        axis["strides"] = [[int(number), int(stride)] for number, stride in strides]
        if table is not None:
            axis |= {"table": torch.from_numpy(table.values), "over": list(map(int, over)), "runtime": table.runtime}
        axes.append(axis)
    return {"physical_shape": list(map(int, pattern.physical_shape)), "axes": axes}


def pattern_from_state(state: Mapping[str, Any]) -> Pattern:
    """The pattern that was saved. Raises ValueError unless it gives each element a cell of its own."""
    shape = tuple(map(index, state["physical_shape"]))
    if any(n < 0 or n == 1 for n in shape):
        raise ValueError(f"{shape} cannot be a physical shape")
    pattern = Pattern(shape, tuple(_coordinate(axis, shape) for axis in state["axes"]))
    if pattern.count and (len(pattern.uses()) < len(shape) or collapse(pattern) is not None):
        raise ValueError("its pattern sends two elements to one cell")
    return pattern


def _coordinate(axis: Mapping[str, Any], shape: Shape) -> Coordinate:
    strides = tuple(sorted((index(number), index(stride)) for number, stride in dict(axis["strides"]).items()))
    coordinate = Coordinate(index(axis["size"]), index(axis["offset"]), strides)
    if "table" in axis:
        table = Table(axis["table"].cpu().numpy().astype("int64", casting="safe"), bool(axis["runtime"]))
        coordinate = coordinate._replace(table=table, over=tuple(map(index, axis["over"])))
    if not coordinate.uses <= set(range(len(shape))) or any(stride <= 0 for _, stride in strides):
        raise ValueError("a position depends on a physical axis that does not exist, or has a stride below 1")
    if coordinate.table is not None and coordinate.table.values.shape != tuple(shape[a] for a in coordinate.over):
        raise ValueError("a table does not have the shape of its physical axes")
    if not 0 <= coordinate.size <= MAX_AXIS_SIZE or (0 not in shape and not _in_range(coordinate, shape)):
        raise ValueError(f"a position lies outside its axis of length {coordinate.size}")
    return coordinate


def _in_range(coordinate: Coordinate, shape: Shape) -> bool:
    beside_table = tuple(term for term in coordinate.strides if term[0] in coordinate.over)
    grid = coordinate._replace(strides=beside_table).grid(shape)
    reach = sum(stride * (shape[axis] - 1) for axis, stride in coordinate.strides if axis not in coordinate.over)
    return int(grid.min()) >= 0 and int(grid.max()) + reach < coordinate.size

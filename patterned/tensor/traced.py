"""Dense patterned tensors whose lengths may be symbols, in code that `torch.compile` and `torch.export` can follow.

The usual ways hash a pattern, or look it up in the cache, and so need its lengths as numbers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ..pattern import Pattern
from ..pattern.pattern import Coordinate


def traced_whole(x: Any) -> Tensor | None:
    """The full tensor, if that is all that a patterned one stores."""
    storage, axes = x._storage, x.pattern.axes
    if not isinstance(storage, Tensor):
        return None
    shape = [axis.size for axis in axes]
    for axis, dense in zip(axes, _dense_pattern(shape).axes, strict=True):
        if axis.table is not None or axis.offset != 0 or axis.strides != dense.strides:
            return None
    if list(storage.shape) != [n for n in shape if n != 1]:
        return None
    return storage if storage.ndim == len(shape) else storage.reshape(shape)


def traced_parts(whole: Tensor) -> tuple[Tensor, Pattern]:
    """The storage and the pattern of a full tensor."""
    pattern = _dense_pattern(whole.shape)
    return whole if whole.ndim == len(pattern.physical_shape) else whole.reshape(pattern.physical_shape), pattern


def _dense_pattern(shape: Sequence[int]) -> Pattern:
    """`Pattern.dense`."""
    physical_shape: list[int] = []
    axes = []
    for n in shape:
        if n == 1:
            axes.append(Coordinate(1))
        else:
            axes.append(Coordinate(n, 0, ((len(physical_shape), 1),)))
            physical_shape.append(n)
    return Pattern(tuple(physical_shape), tuple(axes))

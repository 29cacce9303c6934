"""The axis expressions in which users write patterns, and their translation to and from normal form."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from operator import index
from typing import Any

import numpy as np
import torch

from ..errors import PatternedError
from ..limits import MAX_AXIS_SIZE
from ..util import uncompiled
from ..util.transforms import to_numpy
from .listing import collapse
from .pattern import Coordinate, Pattern, Shape, Table
from .room import as_array


class Axis(ABC):
    """An expression that gives a position on one axis of a tensor from the physical indices."""

    @abstractmethod
    def numel(self) -> int:
        """The length of the axis."""

    @abstractmethod
    def _coordinate(self, numbers: Mapping[PhysicalAxis, int], shape: Shape) -> Coordinate: ...


class PhysicalAxis(Axis):
    """An axis of the storage. Two physical axes are the same only if they are one object."""

    def __init__(self, n: int) -> None:
        self._length = _length(n, "the length of a physical axis")

    def __repr__(self) -> str:
        return f"PhysicalAxis({self._length})"

    def numel(self) -> int:
        return self._length

    def _coordinate(self, numbers: Mapping[PhysicalAxis, int], shape: Shape) -> Coordinate:
        if self._length == 1:
            return Coordinate(1)
        if self not in numbers:
            raise PatternedError(f"vaxes use a {self} that is not among the paxes")
        return Coordinate.along(numbers[self], self._length)


@dataclass(frozen=True)
class ProductAxis(Axis):
    """Several axes flattened into one, the first most significant."""

    factors: tuple[Axis, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "factors", tuple(self.factors))

    def numel(self) -> int:
        return prod(factor.numel() for factor in self.factors)

    def _coordinate(self, numbers: Mapping[PhysicalAxis, int], shape: Shape) -> Coordinate:
        parts = Pattern(shape, tuple(factor._coordinate(numbers, shape) for factor in self.factors))
        return parts.flattened(range(len(self.factors)))


@dataclass(frozen=True)
class SumAxis(Axis):
    """An axis with `before` unreached positions in front of it and `after` behind it."""

    before: int
    term: Axis
    after: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "before", _length(self.before, "'before'"))
        object.__setattr__(self, "after", _length(self.after, "'after'"))

    def numel(self) -> int:
        return self.before + self.term.numel() + self.after

    def _coordinate(self, numbers: Mapping[PhysicalAxis, int], shape: Shape) -> Coordinate:
        size, offset, *rest = self.term._coordinate(numbers, shape)
        return Coordinate._make((self.before + size + self.after, self.before + offset, *rest))


class IndexAxis(Axis):
    """An axis of length `size` whose position is `table[indices on paxes]`.

    The table is copied. With `runtime=True` it counts as data rather than structure: plans are then
    shared by all tables of its shape, as suits a batch of observations.
    """

    @uncompiled
    def __init__(self, table: Any, paxes: Iterable[PhysicalAxis], size: int, *, runtime: bool = False) -> None:
        what = "an index table"
        values = as_array(to_numpy(table, what) if isinstance(table, torch.Tensor) else table, what)
        self.paxes, self.runtime = tuple(paxes), runtime
        self._size = _length(size, "the size of an index axis")
        expected = tuple(axis.numel() for axis in self.paxes)
        if values.size and values.dtype.kind not in "iu":
            raise PatternedError(f"an index table must hold integers, not {values.dtype}")
        if values.shape != expected or len(set(self.paxes)) != len(self.paxes):
            raise PatternedError(
                f"an index table of shape {values.shape} needs distinct paxes of those lengths, not {expected}"
            )
        if values.size and not 0 <= values.min() <= values.max() < size:
            outside = values.min() if values.min() < 0 else values.max()
            raise PatternedError(f"an index table holds {outside}, which is outside an axis of size {size}")
        self._values = values.astype(np.int64, copy=False)

    def __repr__(self) -> str:
        return f"IndexAxis(<table>, {self.paxes}, {self._size})"

    @property
    def table(self) -> torch.Tensor:
        """A copy of the table."""
        return torch.from_numpy(self._values.copy())

    def numel(self) -> int:
        return self._size

    def _coordinate(self, numbers: Mapping[PhysicalAxis, int], shape: Shape) -> Coordinate:
        over = tuple(number for axis in self.paxes for number in axis._coordinate(numbers, shape).uses)
        if not over:
            return Coordinate(self._size, int(self._values.item()))
        return Coordinate(self._size, 0, (), Table(self._values.squeeze(), self.runtime), over)


unitAxis = ProductAxis(())


def productAxis(axes: Iterable[Axis]) -> Axis:
    """The product of axes, with nested products flattened; a single axis is returned as it is."""
    factors = [f for axis in axes for f in (axis.factors if isinstance(axis, ProductAxis) else (axis,))]
    return factors[0] if len(factors) == 1 else ProductAxis(tuple(factors))


def pattern_of(paxes: Sequence[PhysicalAxis], vaxes: Sequence[Axis]) -> Pattern:
    """The checked normal form of a pattern, without its physical axes of length 1."""
    if not all(isinstance(axis, PhysicalAxis) for axis in paxes) or len(set(paxes)) != len(paxes):
        raise PatternedError(f"paxes must be distinct PhysicalAxis objects, not {list(paxes)}")
    if not all(isinstance(axis, Axis) for axis in vaxes):
        raise PatternedError(f"vaxes must be Axis objects, not {list(vaxes)}")
    numbers = {axis: number for number, axis in enumerate(a for a in paxes if a.numel() != 1)}
    shape = tuple(axis.numel() for axis in numbers)
    pattern = Pattern(shape, tuple(axis._coordinate(numbers, shape) for axis in vaxes))
    for size in pattern.shape:
        _length(size, "the length of an axis")
    if not pattern.count:
        return Pattern(shape, Pattern.empty(pattern.shape).axes) if not pattern.is_dense else pattern
    if len(used := pattern.uses()) < len(shape):
        unused = next(axis for axis, number in numbers.items() if number not in used)
        raise PatternedError(f"physical axis {paxes.index(unused)} (length {unused.numel()}) is not in vaxes")
    if pattern.nbytes and (repeats := collapse(pattern)) is not None:
        raise PatternedError(
            f"the index tables send {len(repeats.rows)} elements to only {repeats.cells} cells; "
            "each element needs a cell of its own"
        )
    return pattern


def axes_of(pattern: Pattern) -> tuple[tuple[PhysicalAxis, ...], tuple[Axis, ...]]:
    """Axis expressions for a pattern; tables are used only where sums and products cannot say it."""
    shape = pattern.physical_shape
    paxes = tuple(map(PhysicalAxis, shape))
    vaxes = []
    for dim, coordinate in enumerate(pattern.axes):
        digits = [(paxes[axis], stride) for axis, stride in sorted(coordinate.strides, key=lambda s: -s[1])]
        axis = _nested(coordinate.size, coordinate.offset, digits) if coordinate.table is None else None
        if axis is None:
            used = pattern.uses([dim]) if pattern.count else list(range(len(shape)))
            table = pattern.locate([dim], used)[0].reshape([shape[number] for number in used])
            axis = IndexAxis(table, [paxes[n] for n in used], coordinate.size, runtime=coordinate.is_runtime)
        vaxes.append(axis)
    return paxes, tuple(vaxes)


def _nested(size: int, offset: int, digits: list[tuple[PhysicalAxis, int]]) -> Axis | None:
    term: Axis = unitAxis
    if digits:
        (axis, stride), *rest = digits
        inner_offset = max(0, offset + axis.numel() * stride - size)
        inner = _nested(stride, inner_offset, rest)
        if inner is None:
            return None
        term, offset = productAxis([axis, inner]), offset - inner_offset
    after = size - offset - term.numel()
    if offset < 0 or after < 0:
        return None
    return SumAxis(offset, term, after) if offset or after else term


def _length(n: Any, what: str) -> int:
    if not hasattr(n, "__index__") or not 0 <= index(n) <= MAX_AXIS_SIZE:
        raise PatternedError(f"{what} must be an integer from 0 to 2**62, not {n!r}")
    return index(n)

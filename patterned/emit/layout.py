"""Where each cell of an array lies. All of it is worked out from the sizes, when a function starts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from ..analysis import Array, Coordinate, Segments, at
from ..ir import FLOAT64, INT, Value
from ..rules import Affine, looked_up_with
from ..schedule import EXAMPLE
from .positions import Position
from .scope import Scope

#: For an array's first coordinates, how many of the latest positions a plane has. None stands for those of a segment.
Window = tuple[int | None, ...]


class Dimension(NamedTuple):
    #: Over the array's axes.
    position: Affine
    least: Value
    extent: Value
    #: "plain", "examples" of the group at hand, or positions that come round again in a "window" or a "wrap".
    kind: str = "plain"


class Layout(NamedTuple):
    #: The slowest first.
    dimensions: Sequence[Dimension]
    strides: Sequence[Value]
    #: Where the cell with all positions 0 would lie.
    origin: Value
    elements: Value

    @property
    def extents(self) -> list[Value]:
        return [dimension.extent for dimension in self.dimensions]

    def position(self, indices: Sequence[Affine], scope: Scope) -> Position:
        total = Position.of(self.origin)
        for (position, least, extent, kind), stride in zip(self.dimensions, self.strides, strict=True):
            own = scope.value(at(position, indices))
            if kind == "examples" and scope.group is not None and scope.slot is not None:
                own = scope.slot.plus(Position.of(scope.group[0]), -1)
            elif kind == "window":
                own = Position.of(own.spelled(scope.lanes) & (extent - 1))
            elif kind == "wrap":
                count = own.spelled(scope.lanes) - least
                own = Position.of(count - quotient(count, extent) * extent)
            total = total.plus(own, stride)
        return total


class Segmentation(NamedTuple):
    #: The rows of a segment's window, the turns that it has itself, and the most segments that can follow the first.
    rows: Value
    turns: Value
    checkpoints: Value


def segmentation(segments: Segments, scope: Scope) -> Segmentation:
    """A window is the first power of two from √2n on, since a checkpoint takes about two rows."""
    with scope.code.at_entry():
        firsts, lasts = zip(*(scope.limits(bounds, segments.variable) for bounds in segments.spans), strict=True)
        count = (reduce(Value.at_least, lasts) - reduce(Value.at_most, firsts) + 1).at_least(1)
        bits = (count.to(FLOAT64).apply("exponent").to(INT) + 2) >> 1
        rows = (scope.code.constant(1) << bits).at_least(2 * (segments.lag + 1))
        return Segmentation(rows, turns := rows - segments.lag, (count - 1) / turns)


def group_size(scope: Scope) -> Value:
    """How many examples go through the loops together."""
    if scope.schedule.lanes == "examples" or scope.schedule.team is not None:
        return scope.code.constant(scope.schedule.width)
    return scope.code.argument("group") if scope.schedule.matrices else scope.code.constant(1)


def quotient(count: Value, divisor: Value) -> Value:
    """In floats, which are exact for any place in memory, have vectors, and can be divided ahead of a loop."""
    return ((count.to(FLOAT64) + 0.5) / divisor.at_least(1).to(FLOAT64)).to(INT)


def rounded_up(count: Value, multiple: int) -> Value:
    return (count + (multiple - 1)) & -multiple


def layout_of(array: Array, window: Window, scope: Scope) -> Layout:
    """The caller's arrays are in C order."""
    code, zero = scope.code, scope.code.constant(0)
    with code.at_entry():
        if array.kind == "chart":
            dimensions = _own_dimensions(array, window, scope)
        else:
            dimensions = [Dimension(Affine.of(axis), zero, scope.size(size)) for axis, size in enumerate(array.sizes)]
        strides, origin, elements = list[Value](), zero, code.constant(1)
        for dimension in reversed(dimensions):
            strides.insert(0, elements)
            origin -= dimension.least * elements if dimension.kind == "plain" else 0
            elements *= dimension.extent
    return Layout(dimensions, strides, origin, elements)


def _own_dimensions(array: Array, window: Window, scope: Scope) -> list[Dimension]:
    code, width = scope.code, scope.schedule.width
    in_lanes = array.examples is not None and scope.schedule.lanes == "examples"
    rows = [
        segmentation(array.segments, scope).rows if array.segments and x is None else code.constant(x) for x in window
    ]
    dimensions = [
        Dimension(x.position, code.constant(0), n, "window") for x, n in zip(array.coordinates, rows, strict=False)
    ]
    dimensions += [_dimension(x, scope) for x in array.coordinates[len(window) :]]
    if len(dimensions) > 1 and (last := dimensions[-1]).kind == "plain":
        # Rows of an odd number of vectors spread a column over the cache. Rows of whole vectors are aligned.
        padded = (
            last.extent | 1 if in_lanes else rounded_up(last.extent, width).where(last.extent > width // 2, last.extent)
        )
        dimensions[-1] = last._replace(extent=padded)
    if array.examples is not None:
        examples = Dimension(Affine.of(array.examples), code.constant(0), group_size(scope), "examples")
        dimensions.insert(
            len(dimensions) if in_lanes else int(len(dimensions) > 1 or bool(window)), examples
        )  # after the time
    return dimensions


def _dimension(coordinate: Coordinate, scope: Scope) -> Dimension:
    if EXAMPLE in looked_up_with(coordinate.bounds):  # they are found before each group starts
        least, greatest = (scope.code.argument(("end", side, coordinate.bounds)) for side in (0, 1))
    else:
        least, greatest = scope.limits(coordinate.bounds, 0)
    if coordinate.wraps_as is not None:
        return Dimension(coordinate.position, least, _dimension(coordinate.wraps_as, scope).extent, "wrap")
    return Dimension(coordinate.position, least, (greatest - least + 1).at_least(0))

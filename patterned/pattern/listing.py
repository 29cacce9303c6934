"""Patterns that list their cells on some dimensions and keep the structure of the others."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from .. import thresholds
from .intersect import intersect
from .pattern import Coordinate, Pattern, Shape
from .rows import Indices, unique_rows


def listed(shape: Shape, dims: Sequence[int], columns: Sequence[Indices], rest: Pattern | None = None) -> Pattern:
    """The pattern of storage shaped (rows, *rest.physical_shape), up to a reshape.

    The rows are distinct positions on `dims`, given by column. `rest` covers the other dimensions,
    and is dense by default.
    """
    others = [dim for dim in range(len(shape)) if dim not in dims]
    if rest is None:
        rest = Pattern.dense(tuple(shape[dim] for dim in others))
    sizes = tuple(shape[dim] for dim in dims)
    count = len(columns[0]) if dims else 1
    if not count:
        return Pattern.empty(shape)
    if not dims or (count == prod(sizes) and (np.diff(np.ravel_multi_index(tuple(columns), sizes)) > 0).all()):
        rows = Pattern.dense(sizes)
    else:
        rows = Pattern((count,), tuple(map(Coordinate.listing, sizes, columns))).squeezed()
    order = [*dims, *others]
    return rows.beside(rest).select(order.index(dim) for dim in range(len(shape)))


def support(pattern: Pattern, dims: Sequence[int]) -> list[Indices]:
    """The distinct positions on `dims` at which something is stored, in order."""
    if not dims or not pattern.count:
        return [np.zeros(0, np.int64) for _ in dims]
    return unique_rows(pattern.locate(dims, pattern.uses(dims)))[0]


def unite(*patterns: Pattern) -> Pattern:
    """A pattern that stores exactly the cells that any of the given ones does."""
    first, *others = sorted(dict.fromkeys(patterns), key=lambda pattern: -pattern.count)
    if first.is_full:
        return first
    others = [other for other in others if intersect(first, other)[0].count < other.count]
    if not others:
        return first
    dims = [dim for dim in range(len(first.axes)) if any(dim not in p.plain_dims for p in (first, *others))]
    supports = [support(pattern, dims) for pattern in (first, *others)]
    return listed(first.shape, dims, unique_rows([np.concatenate(c) for c in zip(*supports, strict=True)])[0])


class Collapse(NamedTuple):
    """How to add up the elements that a map sends to one cell.

    Move `axes` to the front and flatten them; element k then belongs to row `rows[k]` of `pattern`.
    """

    axes: list[int]
    rows: Indices
    cells: int
    pattern: Pattern


def collapse(mapping: Pattern, fill_gaps: bool = False) -> Collapse | None:
    """None if the map is one-to-one, else how to make it so. It must use every physical axis.

    With `fill_gaps`, a few rows that nothing reaches are stored too, if that makes the pattern dense.
    """
    open_axes = _undetermined(mapping)
    if not open_axes or not mapping.count:
        return None
    dims, axes = mapping.linked(open_axes)
    columns, rows = unique_rows(mapping.locate(dims, axes))
    if len(columns[0]) == len(rows):
        return None
    rest = mapping.select(dim for dim in range(len(mapping.axes)) if dim not in dims)
    sizes = tuple(mapping.shape[dim] for dim in dims)
    if fill_gaps and prod(sizes) - len(columns[0]) <= prod(sizes) // thresholds.ROWS_PER_GAP:
        rows, columns = np.ravel_multi_index(tuple(columns), sizes)[rows], Pattern.dense(sizes).locate()
    return Collapse(axes, rows, len(columns[0]), listed(mapping.shape, dims, columns, rest.over(rest.uses())))


def _undetermined(mapping: Pattern) -> set[int]:
    """The physical indices that cannot be read off a cell's position as the digits of a number can."""
    shape = mapping.physical_shape
    unknown, before = set(range(len(shape))), -1
    while unknown and len(unknown) != before:
        before = len(unknown)
        for coordinate in mapping.axes:
            if unknown.isdisjoint(coordinate.over):
                digits = sorted((stride, axis) for axis, stride in coordinate.strides if axis in unknown)
                while digits and digits[-1][0] > sum(s * (shape[axis] - 1) for s, axis in digits[:-1]):
                    unknown.remove(digits.pop()[1])
    return unknown

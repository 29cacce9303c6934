"""The memory of one call: the arrays of a nest, now that their sizes are known."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from math import prod
from typing import NamedTuple

from ..rules import value_of
from .blocks import BACKWARD_SCRATCH, SCRATCH
from .gemm import PADDING
from .matrices import MatrixProduct
from .nest import Array
from .statements import Statement


class Layout(NamedTuple):
    """A cell is at origin + Σ stride · index, among `size` elements."""

    strides: tuple[int, ...]
    origin: int
    size: int
    #: The elements of one example, or all of them if the array has no examples.
    example_size: int

    def arguments(self, name: str) -> dict[Hashable, int]:
        strides: dict[Hashable, int] = {("stride", name, axis): stride for axis, stride in enumerate(self.strides)}
        return strides | {("origin", name): self.origin, ("example size", name): self.example_size}


def lay_out(array: Array, sizes: Mapping[str, int], for_gradients: bool) -> Layout:
    lengths = [sizes[size] for size in array.sizes]
    passing = array.passing if array.is_recomputed or not for_gradients else ()
    if array.window is not None:
        lengths[array.window.axis] = array.window.rows
    band, low = array.band, 0
    if band is not None:
        low, high = min(0, value_of(band.low, sizes, {})[0]), max(0, value_of(band.high, sizes, {})[0])
        if high - low < lengths[band.axis]:
            lengths[band.axis] = high - low + 1
        else:
            band, low = None, 0
    strides, size = [0] * len(lengths), 1
    for axis in reversed(array.order):
        if axis not in passing:
            strides[axis], size = size, size * lengths[axis]
    example_size = size if array.examples is None else strides[array.examples]
    if band is None:
        return Layout(tuple(strides), 0, size, example_size)
    strides[band.along] -= strides[band.axis]  # each row starts one further along
    return Layout(tuple(strides), -low * strides[band.axis], size, example_size)


def scratch_shapes(
    statement: Statement, product: MatrixProduct, sizes: Mapping[str, int], backward: bool
) -> dict[str, tuple[int, int]]:
    """The rows and the stride of each buffer of a matrix product."""
    groups = {None: [], "rows": product.rows, "depth": product.depth, "columns": product.columns}
    most = {name: prod(sizes[statement.sizes[x]] for x in variables) for name, variables in groups.items()}
    # An odd number of half paddings spreads the rows over all sets of the cache.
    strides = {name: -(-length // PADDING) * PADDING + PADDING // 2 for name, length in most.items()}
    buffers = {**SCRATCH, **(BACKWARD_SCRATCH if backward else {})}
    return {name: (most[rows], strides[columns]) for name, (rows, columns) in buffers.items()}

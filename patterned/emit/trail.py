"""Listing the cells that best derivations read, as the backward pass comes to them.

A row of the trail is two cells, the reader first. Each is its array's number and its indices, padded with zeros.
"""

from __future__ import annotations

from ..analysis import Access
from ..ir import INT, Value
from ..schedule import Nest
from .scope import Scope


def cell_width(nest: Nest) -> int:
    return 1 + max(len(array.sizes) for array in nest.arrays.values())


def add_to_trail(nest: Nest, reader: Access, read: Access, flow: Value, scope: Scope) -> None:
    """Write to "trail" as far as there is "room", and count in "rows" either way."""
    code, lanes = scope.code, scope.lanes
    is_read = scope.only(flow.ne(0).widened(lanes), False)
    with code.when(is_read.any()):
        counts = is_read.to(INT)
        for shift in (1 << bit for bit in range(lanes.bit_length() - 1)):  # a prefix sum
            picks = (lane - shift if lane >= shift else lanes for lane in range(lanes))
            counts += counts.shuffled(picks, code.constant(0, INT, lanes))
        rows = counts + code.answered("rows")
        code.answer("rows", rows.folded(Value.at_least))
        write_row(nest, reader, read, rows - 1, is_read & (rows <= code.argument("room")), scope)


def write_row(nest: Nest, reader: Access, read: Access, row: Value, mask: Value | None, scope: Scope) -> None:
    code, width = scope.code, cell_width(nest)
    for side, (name, indices) in enumerate([reader, read]):
        positions = (scope.value(x).spelled(scope.lanes) for x in indices)
        for column, value in enumerate([code.constant(list(nest.arrays).index(name)), *positions], side * width):
            code.buffer("trail", INT).store(row * (2 * width) + column, value, mask)

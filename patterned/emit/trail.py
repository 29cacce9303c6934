"""Listing the cells that best derivations read, as the backward pass comes to them.

A row of the trail is two cells, the reader first. Each is its array's number and its indices, padded with zeros.
"""

from __future__ import annotations

from ..analysis import Access
from ..ir import INT, Buffer, Value
from ..schedule import Nest
from .scope import Scope


def cell_width(nest: Nest) -> int:
    return 1 + max(len(array.sizes) for array in nest.arrays.values())


def add_to_trail(nest: Nest, reader: Access, read: Access, flow: Value, scope: Scope) -> None:
    """Write to "trail" as far as there is "room", and count in "rows" either way."""
    code, lanes, width = scope.code, scope.lanes, cell_width(nest)
    is_read = scope.only(flow.ne(0).widened(lanes), False)
    with code.when(is_read.any()):
        counts = is_read.to(INT)
        for shift in (1 << bit for bit in range(lanes.bit_length() - 1)):  # a prefix sum
            picks = (lane - shift if lane >= shift else lanes for lane in range(lanes))
            counts += counts.shuffled(picks, code.constant(0, INT, lanes))
        rows = counts + Buffer(code.function.parameters[0], INT).load(code.module.place("rows"))
        code.answer("rows", rows.folded(Value.at_least))
        mask, start = is_read & (rows <= code.argument("room")), (rows - 1) * (2 * width)
        for side, (name, indices) in enumerate([reader, read]):
            columns = [code.constant(list(nest.arrays).index(name)), *(scope.value(x).spelled(lanes) for x in indices)]
            for column, value in enumerate(columns, side * width):
                code.buffer("trail", INT).store(start + column, value, mask)

"""The one matrix product that compiled code calls. It keeps a tile of results in vector registers."""

from __future__ import annotations

from typing import NamedTuple

from .code import FLAG, FLOAT, INT, LANES, Buffer, Function, Module, Value, Variable

#: Rows of the right operand and of the result are read and written up to a multiple of this many elements.
PADDING = 4 * LANES
_TILE_ROWS, _TILE_VECTORS = 6, 2


class Matrix(NamedTuple):
    """Its element (i, j) is at i · row + j · column. Only a left operand may have a `column` other than 1."""

    buffer: Buffer
    row: Value
    column: Value


def multiply(out: Matrix, left: Matrix, right: Matrix, shape: tuple[Value, Value, Value], adds: bool = False) -> None:
    """out = left · right, or with `adds`, out += left · right. `shape` is (rows, depth, columns)."""
    code = out.row.code
    if "gemm" not in code.module.functions:
        _write(code.module)
    strides, (c, a, b) = (out.row, left.row, left.column, right.row), (x.buffer for x in (out, left, right))
    products = [(c, a, b, adds)]
    if c.tangent and a.tangent and b.tangent:
        products += (c.tangent, a.tangent, b, adds), (c.tangent, a, b.tangent, True)
    for c, a, b, keeps in products:
        code.call("gemm", c.address, a.address, b.address, *strides, *shape, code.constant(keeps, FLAG))


def _write(module: Module) -> None:
    code = Function(module, "gemm", ["ptr"] * 3 + [INT] * 7 + [FLAG])
    out, left, right = (Buffer(address, FLOAT, "") for address in code.parameters[:3])
    out_row, left_row, left_column, right_row, rows, depth, columns, adds = code.parameters[3:]
    zero = code.constant(0, INT)

    def tile(top: Value, start: Value, height: int, vectors: int) -> None:
        places = [[(top + i) * out_row + start + LANES * j for j in range(vectors)] for i in range(height)]
        sums = [[Variable(out.load(place, LANES).where(adds, 0)) for place in row] for row in places]
        with code.count(zero, depth - 1) as k:
            across = [right.load(k * right_row + start + LANES * j, LANES) for j in range(vectors)]
            for i, row in enumerate(sums):
                entry = left.load((top + i) * left_row + k * left_column)
                for total, other in zip(row, across, strict=True):
                    total.set(entry.times_plus(other, total.get()))
        for own, row in zip(places, sums, strict=True):
            for place, total in zip(own, row, strict=True):
                out.store(place, total.get())

    # A panel of the right operand stays in the first cache while all rows pass, those that fill no tile included.
    tiled = rows - rows.binary("srem", _TILE_ROWS)
    with code.when(rows > 1), code.count(zero, columns - 1, LANES * _TILE_VECTORS) as start:
        with code.count(zero, tiled - 1, _TILE_ROWS) as top:
            tile(top, start, _TILE_ROWS, _TILE_VECTORS)
        for height in range(1, _TILE_ROWS):
            with code.when((rows - tiled).compare("eq", height)):
                tile(tiled, start, height, _TILE_VECTORS)
    with code.when(rows.compare("eq", 1)), code.count(zero, columns - 1, PADDING) as start:
        tile(zero, start, 1, PADDING // LANES)

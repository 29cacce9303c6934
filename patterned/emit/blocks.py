"""Functions on plain matrices: products and transposition. A *pitch* is the distance between rows."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import ADDRESS, FLAG, INT, Buffer, Code, Type, Value

#: A tile of a product is this many vectors wide, and pitches are multiples of that.
TILE_VECTORS = 2


def multiply(target: Buffer, a: Buffer, b: Buffer, lanes: int, sizes: Sequence[Value], adds: bool) -> None:
    """target[m, n] = Σ a[m, k] · b[k, n], or += if it `adds`.

    `sizes` are the lengths of m, k and n, the strides of `a` along m and k, and the pitch of the other two.
    """
    code = target.address.code
    if "multiply" not in code.module.functions:
        _write_multiply(
            Code(code.module, "multiply", [Type(ADDRESS)] * 3 + [Type(FLAG)] + [Type(INT)] * 6), target.scalar, lanes
        )
    code.call(
        code.module.functions["multiply"], target.address, a.address, b.address, code.constant(adds, FLAG), *sizes
    )


def transpose(
    target: Buffer,
    source: Buffer,
    lanes: int,
    sizes: Sequence[Value],
    orders: tuple[Buffer | None, Buffer | None] = (None, None),
) -> None:
    """`sizes` are the source's rows, its columns and its pitch, and then the target's columns and its pitch.

    The target may have more columns than the source has rows. Up to the end of a vector, they then repeat the last.
    For the target or else for the source, `orders` may list where the rows are.
    """
    code, are_listed = target.address.code, [x is not None for x in orders]
    addresses = [x.address for x in (target, source, *orders) if x is not None]
    if (name := "transpose_{}_{:d}{:d}".format(target.scalar, *are_listed)) not in code.module.functions:
        own = Code(code.module, name, [Type(INT)] * 5 + [Type(ADDRESS)] * len(addresses))
        _write_transpose(own, target.scalar, lanes, are_listed)
    code.call(code.module.functions[name], *sizes, *addresses)


def _write_multiply(code: Code, scalar: str, lanes: int) -> None:
    """Tiles go down the columns, and ask for the next columns as they go. Past the last row, they repeat it.

    A tile of less than half the height would be no quicker, since each sum waits for its last addition.
    """
    target, a, b = (Buffer(address, scalar) for address in code.function.parameters[:3])
    adds, rows, depth, columns, along_rows, along_depth, pitch = code.function.parameters[3:]
    tallest = 8 if lanes * Type(scalar).itemsize == 64 else 6  # only with such vectors are there 32 registers

    def tile(top: Value, height: int, starts: Sequence[Value]) -> None:
        sums = [[code.local(code.constant(-0.0, scalar, lanes)) for _ in starts] for _ in range(height)]
        own_rows = [a.moved((top + row).at_most(rows - 1) * along_rows) for row in range(height)]
        with code.count(0, depth - 1) as k:
            across = [b.load(k * pitch + start, lanes) for start in starts]
            for start in starts:
                b.prefetch(k * pitch + start + TILE_VECTORS * lanes)
            for own, totals in zip(own_rows, sums, strict=True):
                entry = own.load(k * along_depth)
                for total, other in zip(totals, across, strict=True):
                    total.set(entry.apply("fma", other, total.get()))
        with code.block() as stores:
            for row, totals in enumerate(sums):
                code.leave(stores, top + row >= rows)
                for total, cell in zip(totals, [(top + row) * pitch + start for start in starts], strict=True):
                    target.prefetch(cell + TILE_VECTORS * lanes)
                    target.store(cell, total.get() + target.load(cell, lanes).where(adds, 0))

    with code.count(0, columns - 1, TILE_VECTORS * lanes) as left, code.count(0, rows - 1, tallest) as top:
        node = code.branch(rows - top > tallest // 2)
        for body, height in (node.then, tallest), (node.otherwise, tallest // 2):
            with code.inside(body):
                tile(top, height, [left + number * lanes for number in range(TILE_VECTORS)])


def _write_transpose(code: Code, scalar: str, lanes: int, are_listed: Sequence[bool]) -> None:
    """Interleaving the two halves of a square, once for each bit of its side, transposes it."""
    (rows, columns, pitch, room, target_pitch, *addresses), half = code.function.parameters, lanes // 2
    target, source = (Buffer(address, scalar) for address in addresses[:2])
    target_row, source_row = (Buffer(addresses[-1], INT).load if x else lambda row: row for x in are_listed)
    low = [lane // 2 + lane % 2 * lanes for lane in range(lanes)]
    with code.count(0, rows - 1, lanes) as top, code.count(0, columns - 1, lanes) as left:
        mask, target_mask = code.ramp(lanes) < columns - left, code.ramp(lanes) < room - top
        starts = (source_row((top + row).at_most(rows - 1)) * pitch for row in range(lanes))
        square = [source.load(start + left, lanes, mask) for start in starts]
        for _ in range(half.bit_length()):
            pairs = zip(square[:half], square[half:], strict=True)
            square = [a.shuffled([pick + shift for pick in low], b) for a, b in pairs for shift in (0, half)]
        with code.block() as stores:
            for column, vector in enumerate(square):
                code.leave(stores, left + column >= columns)
                target.store(target_row(left + column) * target_pitch + top, vector, target_mask)

"""The charts whose last rows can stay in the registers of a warp, a cell in each thread."""

from __future__ import annotations

from ..analysis import Access, at
from ..rules import Affine, variables_in
from .copies import spread_arrays
from .nest import EXAMPLE, Define, Nest, defines_in

# Each row is picked from among this many at most.
_MOST_ROWS = 4


def held_rows(nest: Nest) -> frozenset[str]:
    """Threads exchange cells all at once, so such a chart may be read only by shifts, and in no long sum."""
    defines, spread = defines_in(nest.body), spread_arrays(nest.schedule)
    if not nest.schedule.holds_rows or any(x.product is not None for x in defines):
        return frozenset()
    held = {x.cell.array for x in defines if _has_rows(x, nest) and x.cell.array not in spread}
    while True:
        reads = ((x, read) for x in defines for read in x.value.all_reads if read.array in held)
        if not (lost := {read.array for x, read in reads if not _is_exchanged(read, x, held, nest)}):
            return frozenset(held)
        held -= lost


def row_variables(define: Define) -> list[int]:
    return [x.variable for x in define.loops if x.variable != EXAMPLE]


def _has_rows(define: Define, nest: Nest) -> bool:
    array = nest.arrays[define.cell.array]
    if len(array.coordinates) != 2 or len(array.window) != 1 or array.again or array.coordinates[1].wraps_as:
        return False
    return array.window[0] <= _MOST_ROWS and _is_short(define) and _follows(define.cell, define, nest)


def _is_exchanged(read: Access, reader: Define, held: set[str], nest: Nest) -> bool:
    if not row_variables(reader):
        return _is_short(reader)
    return reader.cell.array in held and _follows(read, reader, nest)


def _is_short(define: Define) -> bool:
    return all(x.loop is None for x in define.value.walk())


def _follows(access: Access, define: Define, nest: Nest) -> bool:
    """Whether the cells of a row touch consecutive places of one row."""
    if len(variables := row_variables(define)) != 1:
        return False
    row, place = (at(x.position, access.indices) for x in nest.arrays[access.array].coordinates)
    rest = place.plus(Affine.of(variables[0]), -1)
    return variables[0] not in variables_in([row, rest])

"""Bands that follow tables, as in `if low[i] <= j <= high[i]`.

Each rule of an array may have a band of its own, and a base case has none, so no one bound holds for all. Their hull
is worked out for each call, as two more tables: the first and the last position in each row.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..limits import check_memory
from ..pattern import Indices
from ..rules import Affine, Lookup, Tables, both_ways, coefficient, looked_up_with, lookups_in, range_of, variables_in
from .polyhedra import Polyhedron, has_lookup
from .program import Array, Program
from .statements import Statement, canonical, is_within

# What working out a band takes for each of its rows.
_ROW_BYTES = 96


class Band(NamedTuple):
    array: str
    axis: int
    #: The axes on which its ends depend, and their lengths.
    rows: tuple[int, ...]
    sizes: tuple[str, ...]
    #: It covers the cells within each of these lists of bounds.
    parts: Sequence[Sequence[Affine]]

    def name(self, part: str) -> str:
        """The tables are "first" and "last", and the sizes "width", which is the mean, and "widest"."""
        return f"{self.array}.{part}"

    def ends(self, row: Sequence[Any]) -> tuple[Affine, Affine]:
        first, last = (Affine.of(Lookup(self.name(part), tuple(row))) for part in ("first", "last"))
        return first, last

    def values(self, sizes: Mapping[str, int], tables: Tables) -> tuple[dict[str, int], dict[str, Indices]]:
        shape = [sizes[size] for size in self.sizes]
        check_memory(_ROW_BYTES * prod(shape), f"the band of {self.array}")
        known: dict[Any, Any] = {**sizes, **dict(zip(self.rows, np.indices(shape, sparse=True), strict=True))}
        first, last = np.zeros(shape, np.int64), np.full(shape, -1)
        for part in self.parts:
            low, high = range_of(self.axis, part, known, tables)
            is_new = first > last
            np.copyto(first, low, where=(low <= high) & (is_new | (low < first)))
            np.copyto(last, high, where=(low <= high) & (is_new | (high > last)))
        widths = last - first + 1
        found = {"width": -(-int(widths.sum()) // max(1, widths.size)), "widest": int(widths.max(initial=0))}
        return {self.name(x): n for x, n in found.items()}, {self.name("first"): first, self.name("last"): last}


def with_bands(program: Program) -> Program:
    """Each chart that is written only within a band, or read only within one, has just its cells."""
    while band := next(_bands(program), None):
        first, last = band.ends(list(map(Affine.of, band.rows)))
        bounds = canonical(Affine.of(band.axis).plus(first, -1)), canonical(last.plus(Affine.of(band.axis), -1))
        array, table = program.arrays[band.array], Array("table", band.sizes, program.box(band.sizes), holds="integers")
        arrays = {band.array: array._replace(domain=(*array.domain, *bounds), demand=bounds)}
        arrays |= dict.fromkeys(map(band.name, ["first", "last"]), table)
        program = program._replace(arrays={**program.arrays, **arrays}, bands=(*program.bands, band))
        program = program.changed(program.within_domains)
    return program


def with_widths(program: Program) -> Program:
    """A variable that runs across a band counts for its width, in estimates."""
    widths = {band.name("first"): band.name("width") for band in program.bands}

    def narrowed(statement: Statement) -> Statement:
        space, across = list(statement.space), dict[int, str]()
        for bound in statement.bounds:
            own = [x for x in variables_in([bound]) if x not in looked_up_with([bound])]
            across.update(zip(own, (widths[x.table] for x in lookups_in([bound]) if x.table in widths), strict=False))
        for variable, width in across.items():
            if statement.sizes[variable] in space:
                space[space.index(statement.sizes[variable])] = width
        return statement._replace(space=tuple(space))

    return program.changed(narrowed) if widths else program


def _bands(program: Program) -> Iterator[Band]:
    writes, reads = dict[str, list[Statement]](), dict[str, list[Statement]]()
    for x in program.statements:
        if not program.arrays[x.out.array].is_whole:
            writes.setdefault(x.out.array, []).append(x)
        for part, read in x.readings:
            reads.setdefault(read.array, []).append(part._replace(out=read))
    done = {band.array for band in program.bands}
    for name, own in *writes.items(), *reads.items():
        array = program.arrays[name]
        if array.kind == "chart" and name not in done and any(map(_may_follow_a_table, own)):
            parts = [list(map(canonical, x.shadow(x.out.indices, lambda _: True))) for x in own]
            yield from filter(None, (_band(name, array, axis, parts) for axis in reversed(range(len(array.sizes)))))


def _may_follow_a_table(statement: Statement) -> bool:
    return any(has_lookup(x) and x.has_variable for x in statement.bounds)


def _band(name: str, array: Array, axis: int, parts: Sequence[Sequence[Affine]]) -> Band | None:
    """Each part must be held from both sides by tables, or else be as thin as a base case."""
    # A bound with the axis's own length just keeps some index on it.
    lengths = {x for bound in array.domain if variables_in([bound]) == (axis,) for x, _ in bound.terms} - {axis}
    holding = [
        [x for x in own if coefficient(x, axis) and has_lookup(x) and axis not in looked_up_with([x])] for own in parts
    ]
    holding = [[x for x in own if lengths.isdisjoint(dict(x.terms))] for own in holding]
    rows = sorted(set(variables_in(x for own in holding for x in own)) - {axis})
    are_thin = [
        any(canonical(both_ways(x)[1]) in own and {axis, *rows}.intersection(dict(x.terms)) for x in own)
        for own in parts
    ]
    wide = [own for own, is_thin in zip(holding, are_thin, strict=True) if not is_thin]
    if not (rows and wide) or any(len({coefficient(x, axis) > 0 for x in own}) < 2 for own in wide):
        return None
    box = [x for x in array.domain if not has_lookup(x)]
    plain = Polyhedron.of(box).projected(lambda atom: is_within(atom, [axis]))
    shadows = (Polyhedron.of(own).projected(lambda atom: atom == axis or is_within(atom, rows)) for own in parts)
    return Band(name, axis, tuple(rows), tuple(array.sizes[x] for x in rows), [[*plain, *own] for own in shadows])

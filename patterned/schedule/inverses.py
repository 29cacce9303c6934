"""Turning a statement that adds to cells into the terms of one given cell.

The left side's indices are solved for the statement's variables. One that is a look-up, as in `X[head[r]] += …`, is
solved by the inverse of its table, which lists for each position the r that lead there.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..analysis import Access, Array, Polyhedron, Program, Statement, canonical, has_lookup
from ..limits import check_memory
from ..pattern import Indices
from ..rules import (
    Affine,
    Condition,
    Lookup,
    Tables,
    both_ways,
    coefficient,
    definition,
    entries_in,
    quotients_in,
    show_index,
    solve_for,
    value_of,
    variables_in,
    with_variable_for,
)


class Inverse(NamedTuple):
    """The entries of a table, sorted by their place on the axes that are not `free`, and then by their `position`.

    That is on an axis of some `size`, and its variable 0 is the entry. For each place and position, the tables "first"
    and "stop" give a run of entries. The table of each free axis gives an entry's index on it.
    """

    table: str
    free: tuple[int, ...]
    position: Affine
    size: str

    def name(self, part: object) -> str:
        position = "" if self.position == Affine.of(0) else f" at {show_index(self.position, ['#'])}"
        return f"{self.table}.{part}{'.'.join(map(str, self.free))}({self.size}{position})"

    def arrays(self, program: Program) -> dict[str, Array]:
        given = tuple(size for axis, size in enumerate(program.arrays[self.table].sizes) if axis not in self.free)
        shapes = dict.fromkeys(["first", "stop"], (*given, self.size)) | dict.fromkeys(
            map(self._axis, self.free), (self.name("entries"),)
        )
        return {
            self.name(part): Array("table", own, program.box(own), holds="integers") for part, own in shapes.items()
        }

    def values(self, sizes: Mapping[str, int], tables: Tables) -> tuple[dict[str, int], dict[str, Indices]]:
        table, length = tables[self.table], sizes[self.size]
        known: dict[Any, Any] = {**sizes, 0: table}
        positions = value_of(self.position, known, {})[0]
        indices = (np.atleast_1d(positions >= 0) & (positions < length)).nonzero()
        given = [axis for axis in range(table.ndim) if axis not in self.free]
        shape = [*(table.shape[axis] for axis in given), length]
        check_memory(24 * prod(shape), f"the inverse of the table {self.table}")
        keys = np.zeros(len(indices[0]), np.int64)
        for index, own in zip([*(indices[axis] for axis in given), positions[indices]], shape, strict=True):
            keys = keys * own + index
        order, counts = keys.argsort(kind="stable"), np.bincount(keys, minlength=prod(shape))
        parts = {"stop": (stops := counts.cumsum()), "first": stops - counts}
        parts |= {self._axis(axis): indices[axis][order] for axis in self.free}
        return {self.name("entries"): len(keys)}, {self.name(part): own for part, own in parts.items()}

    def listing(self, axis: int, entry: int) -> Affine:
        return Affine.of(Lookup(self.name(self._axis(axis)), (Affine.of(entry),)))

    @staticmethod
    def _axis(axis: int) -> str:
        return f"axis{axis}."


class _Tie(NamedTuple):
    """An index of the statement that must equal a known position on an axis of some size."""

    ours: Affine
    known: Affine
    size: str


def terms_at(
    statement: Statement, cell: Sequence[Affine], names: Sequence[str], program: Program, inverses: list[Inverse]
) -> Statement:
    """The terms of one cell, whose own variables have some `names`. All that are still free are summed over."""
    first, sizes = len(names), program.arrays[statement.out.array].sizes
    moved = statement.changed(lambda atom: Affine.of(atom + first if isinstance(atom, int) else atom))
    term = moved._replace(
        free=tuple(x + first for x in statement.free), names=(*names, *moved.names), sizes=(*sizes, *moved.sizes)
    )
    term = _undivided(term)
    ties = list(map(_Tie, term.out.indices, cell, sizes))
    while ties:
        ties.sort(key=lambda tie: len(set(term.free).intersection(variables_in([tie.ours]))))
        solutions = ((tie, solve_for(tie.ours.plus(tie.known, -1), term.free)) for tie in ties)
        tie, solved = next((pair for pair in solutions if pair[1] is not None), (ties[0], None))
        ties.remove(tie)
        if solved is not None:
            term, ties = term.fixing(*solved), [x._replace(ours=x.ours.replacing(*solved)) for x in ties]
        else:
            term, more = _inverted(term, tie, program, inverses)
            ties += more
    return program.with_domains(term._replace(out=Access(term.out.array, tuple(cell))))


def _undivided(term: Statement) -> Statement:
    """With a variable for each quotient of plain variables on the left side, so that it can be solved for."""
    plain = (x for x in quotients_in(term.out.indices) if x.dividend.has_variable and not has_lookup(x.dividend))
    if (quotient := next(plain, None)) is None:
        return term
    variable, size = len(term.names), term.sizes[variables_in(quotient.indices)[0]]
    term = term.bounded(definition(quotient)).mapped(partial(with_variable_for, quotient, variable))
    # Like any variable, it needs bounds of its own, since its loop may be the outermost.
    values = Polyhedron.of([bound for bound in term.bounds if not has_lookup(bound)])
    term = term.bounded(values.projected(lambda atom: isinstance(atom, str) or atom == variable))
    return _undivided(
        term._replace(free=(*term.free, variable), names=(*term.names, "quotient"), sizes=(*term.sizes, size))
    )


def _inverted(term: Statement, tie: _Tie, program: Program, inverses: list[Inverse]) -> tuple[Statement, list[_Tie]]:
    """With a variable that runs over the entries which satisfy a tie, or failing that with a test of each term."""
    if (found := _of_one_entry(tie.ours)) is None or set(term.free).isdisjoint(variables_in([tie.ours])):
        if has_lookup(difference := tie.ours.plus(tie.known, -1)):
            return term._replace(tests=(*term.tests, Condition(difference, "=="))), []
        return term.bounded(both_ways(difference)), []
    lookup, position = found
    indices, sizes = Access.of(lookup).indices, program.arrays[lookup.table].sizes
    free = tuple(axis for axis, index in enumerate(indices) if set(term.free).intersection(variables_in([index])))
    if (inverse := Inverse(lookup.table, free, position, tie.size)) not in inverses:
        inverses.append(inverse)
    assert isinstance(program.arrays, dict)
    program.arrays.update(inverse.arrays(program))
    entry, place = len(term.names), (*(x for axis, x in enumerate(indices) if axis not in free), tie.known)
    start, stop = (Affine.of(Lookup(inverse.name(part), place)) for part in ("first", "stop"))
    is_shift = coefficient(position, 0) == 1 and not has_lookup(position)

    def without_lookup(bound: Affine) -> Affine:
        value = tie.known.plus(position.without(0), -1)
        return canonical(bound.without(lookup).plus(value, dict(bound.terms).get(lookup, 0))) if is_shift else bound

    term = term._replace(
        free=(entry, *term.free),
        names=(*term.names, "entry"),
        sizes=(*term.sizes, inverse.name("entries")),
        bounds=tuple(map(without_lookup, term.bounds)),
    ).bounded([Affine.of(entry).plus(start, -1), stop.plus(Affine.of(entry), -1).plus(-1)])
    return term, [_Tie(indices[axis], inverse.listing(axis, entry), sizes[axis]) for axis in free]


def _of_one_entry(index: Affine) -> tuple[Lookup, Affine] | None:
    """If one entry of a table decides an index: that look-up, and the index with variable 0 for it."""
    spare = 1 + max(variables_in([index]), default=0)
    for lookup in entries_in([index]):
        position = with_variable_for(lookup, spare, index)
        if variables_in([position]) == (spare,) and not any(entries_in([position])):
            return lookup, position.replacing(spare, Affine.of(0))
    return None

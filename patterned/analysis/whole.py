"""Arrays that braces read, or rules with another aggregator than the sum. There a zero is a number like any other."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..rules import SUM, RuleSet
from .polyhedra import Polyhedron
from .program import Array, Piece, Program, pieces_in
from .statements import Access, Statement, at, reads_of
from .support import Supports


def unbounded_charts(statements: Sequence[Statement], rules: RuleSet, charts: Collection[str]) -> set[str]:
    """Those that need no support: a product without terms is one, and a support serves only a sum that reads it."""
    needed = {read.array for statement in statements for read in statement.needs}
    return {x for x in charts if rules.aggregator(x) == "*" or (x in rules.read_whole and x not in needed)}


def with_whole_copies(program: Program, supports: Supports, rules: RuleSet) -> Program:
    """Whatever can read the zeros outside a chart's support reads a copy, which has all cells."""
    arrays, copies = dict(program.arrays), dict[str, Piece]()
    program = program._replace(arrays=arrays)

    def redirected(statement: Statement) -> Statement:
        def whole(read: Access) -> Access:
            if (bounds := supports.get(read.array, ())) is not None and all(
                Polyhedron.of(part.bounds).minimum(at(bound, read.indices)) >= 0
                for part, own in statement.readings
                for bound in bounds
                if own == read
            ):
                return read
            name, sizes = f"{read.array} (whole)", rules.shapes[read.array]
            arrays[name] = Array("chart", sizes, program.box(sizes), is_whole=True)
            copy = Statement.copying(read.array, name, sizes, arrays[name].domain)
            copies[name] = Piece(name, name, [] if bounds is None else [program.with_domains(copy)])
            return read._replace(array=name)

        return statement if statement.needs == statement.reads else statement.reading(whole)

    steps = program.changed(redirected).steps
    return program._replace(steps=[*steps, *copies.values()])


def with_plain_arrays(program: Program) -> Program:
    """The inputs of braces stay plain numbers. So do products and extremes of nothing but such numbers."""
    pieces, arrays = pieces_in(program.steps), program.arrays
    plain = {x.array: x.statements for x in pieces if x.statements and arrays[x.array].aggregator != SUM}

    def stays_plain(statement: Statement) -> bool:
        charts = (x.array for x in statement.factors if isinstance(x, Access) and arrays[x.array].kind != "input")
        return not statement.addends and all(name in plain for name in charts)

    while lost := [name for name, own in plain.items() if not all(map(stays_plain, own))]:
        plain = {name: own for name, own in plain.items() if name not in lost}
    parts = [part for x in program.statements for part in x.parts]
    read = reads_of(x for part in parts for x in part.factors if part.out.array in plain or not isinstance(x, Access))
    names = {*plain, *(x.array for x in read if arrays[x.array].kind == "input")}
    return program._replace(arrays={**arrays, **{name: arrays[name]._replace(is_plain=True) for name in names}})

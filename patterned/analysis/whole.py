"""Arrays that braces read, or rules with another aggregator than the sum. There a zero is a number like any other."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..rules import SUM, RuleSet, variables_in
from .polyhedra import Polyhedron, has_lookup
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
                Polyhedron.of(part.bounds).margin(at(bound, read.indices)) >= 0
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
    """The inputs of braces stay plain numbers. So do the charts that are made of nothing else, and add nothing."""
    pieces, arrays = pieces_in(program.steps), program.arrays
    needed = {read.array for x in program.statements for read in x.needs}
    plain = {x.array: x.statements for x in pieces if x.statements and arrays[x.array].aggregator != SUM}
    plain |= {x.array: x.statements for x in pieces if x.array not in needed and _has_one_term(x, arrays[x.array])}

    def stays_plain(statement: Statement) -> bool:
        charts = (x.array for x in statement.factors if isinstance(x, Access) and arrays[x.array].kind != "input")
        return not statement.addends and all(name in plain for name in charts)

    while lost := [name for name, own in plain.items() if not all(map(stays_plain, own))]:
        plain = {name: own for name, own in plain.items() if name not in lost}
    parts = [part for x in program.statements for part in x.parts]
    read = reads_of(x for part in parts for x in part.factors if part.out.array in plain or not isinstance(x, Access))
    held = {x.array for x in read if x.array in plain or arrays[x.array].kind == "input"}
    held.update(x.array for own in program.statements if own.aggregator != SUM for x in own.reads if x.array in plain)
    changed = {x: arrays[x]._replace(computes_plainly=x in plain or x in held, is_plain=x in held) for x in arrays}
    return program._replace(arrays=changed)


def _has_one_term(piece: Piece, array: Array) -> bool:
    """Then its sum is no sum."""
    if array.kind != "chart" or len(piece.statements) != 1 or (statement := piece.statements[0]).summed:
        return False
    return all(len(variables_in([x])) <= 1 and not has_lookup(x) for x in statement.out.indices)

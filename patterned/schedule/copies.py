"""Copying inputs and tables into arrays of our own, which can be laid out for the lanes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from ..analysis import Piece, Program, Statement
from .schedule import Schedule


def turned(name: str) -> str:
    """The name of an input or a table once its examples are in lanes. Look-ups keep the old one."""
    return f"{name}ᵀ"


def copy_of(name: str) -> str:
    return f"{name}′"


def spread_arrays(schedule: Schedule) -> set[str]:
    """An input's copy is spread in its place."""
    return {*schedule.spread, *map(copy_of, schedule.spread)}


def with_copies(program: Program, schedule: Schedule) -> Program:
    """Each input that is turned or copied is read by its copy alone."""
    given = {name: array for name, array in program.arrays.items() if array.kind in ("input", "table")}
    across = [
        name for name, x in given.items() if schedule.lanes == "examples" and x.examples not in (None, len(x.sizes) - 1)
    ]
    in_lanes = {name: turned(name) for name in across if name in schedule.turned}
    converted = {
        in_lanes.get(name, name): copy_of(name)
        for name, x in given.items()
        if name in schedule.copied and x.kind == "input"
    }
    for names, converts in (in_lanes, False), (converted, True):
        arrays, pieces = dict(program.arrays), []
        for name, copy in names.items():
            source = arrays[name]
            arrays[copy] = source._replace(kind="chart", holds="numbers" if converts else source.holds, source=name)
            pieces.append(Piece(copy, copy, [Statement.copying(name, copy, source.sizes, source.domain)]))
        # A second copy comes after the first.
        firsts = len(in_lanes) * converts
        readers = program._replace(steps=program.steps[firsts:]).changed(partial(_redirected, names))
        program = program._replace(arrays=arrays, steps=[*program.steps[:firsts], *pieces, *readers.steps])
    return program


def _redirected(names: Mapping[str, str], statement: Statement) -> Statement:
    return statement.reading(lambda read: read._replace(array=names.get(read.array, read.array)))

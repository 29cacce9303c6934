"""The axis along which a whole program is a batch of examples that do not depend on each other."""

from __future__ import annotations

from collections.abc import Sequence

from ..rules import Affine, variables_in
from .program import Program
from .statements import Statement


def with_examples(program: Program, outputs: Sequence[str]) -> Program:
    """With the axis of the examples in each array that has one. All others are the same for every example.

    An input or a table has one if each example reads only its own part.
    """
    arrays, statements = dict(program.arrays), program.statements
    for first, size in enumerate(arrays[outputs[-1]].sizes):
        axes = _reached({outputs[-1]: first}, statements, program)
        same_size = all(arrays[name].sizes[axis] == size for name, axis in axes.items())
        if same_size and axes.keys() >= set(outputs) and all(_keeps_apart(x, axes) for x in statements):
            axes |= _given_axes(statements, axes, program, size)
            arrays |= {name: arrays[name]._replace(examples=axis) for name, axis in axes.items()}
            return program._replace(arrays=arrays, examples=size)
    return program


def _reached(axes: dict[str, int], statements: Sequence[Statement], program: Program) -> dict[str, int]:
    """The arrays of ours that share the examples' index with one of `axes` in some statement, and so on."""
    while True:
        count = len(axes)
        for statement in statements:
            own = [x for x in (statement.out, *statement.reads) if program.arrays[x.array].kind != "input"]
            for index in [x.indices[axes[x.array]] for x in own if x.array in axes][:1]:
                axes = {x.array: x.indices.index(index) for x in own if index in x.indices} | axes
        if len(axes) == count:
            return axes


def _keeps_apart(statement: Statement, axes: dict[str, int]) -> bool:
    indices = {x.indices[axes[x.array]] for x in (statement.out, *statement.reads) if x.array in axes}
    if statement.out.array not in axes:
        return not indices
    return [[Affine.of(variable)] for variable in variables_in(indices)] == [list(indices)]


def _given_axes(statements: Sequence[Statement], axes: dict[str, int], program: Program, size: str) -> dict[str, int]:
    found: dict[str, set[int | None]] = {}
    for statement in statements:
        example = statement.out.indices[axes[statement.out.array]] if statement.out.array in axes else None
        for array, indices in *statement.reads, *statement.entries:
            found.setdefault(array, set()).add(indices.index(example) if example in indices else None)
    given = {name: own.pop() for name, own in found.items() if len(own) == 1 and program.arrays[name].kind != "chart"}
    return {name: axis for name, axis in given.items() if axis is not None and program.arrays[name].sizes[axis] == size}

"""Listing which places of a loop that the tables order must come before which."""

from __future__ import annotations

from itertools import accumulate

from ..analysis import Access, Tabled
from ..ir import FLOAT64, INT, Code, Module, Value
from ..rules import on_axis, variables_in
from ..schedule import Nest, ranges_of
from .memory import Memory
from .numbers import Reals
from .scope import Scope


def write_needs(nest: Nest, loop: Tabled) -> Module:
    """`list` writes "pairs" of a place and one that it reads, as far as there is "room", and answers the room needed.

    Places are numbered piece after piece, in C order. Conditions on other variables than theirs are taken to hold.
    """
    code, tables = Code(Module(), "list"), {name: x for name, x in nest.arrays.items() if x.kind == "table"}
    plain = nest._replace(arrays=tables, schedule=nest.schedule._replace(constants=()))
    root = Memory(code, plain, Reals(FLOAT64), {}, {}).root
    lengths = {name: [root.size(nest.arrays[name].sizes[axis]) for axis in axes] for name, axes in loop.axes.items()}
    counts = (list(accumulate(own, Value.__mul__, initial=code.constant(1)))[-1] for own in lengths.values())
    starts = dict(zip(lengths, accumulate(counts, initial=code.constant(0)), strict=False))
    found = code.local(code.constant(0))

    def place(access: Access, scope: Scope) -> Value:
        number = code.constant(0)
        for axis, length in zip(loop.axes[access.array], lengths[access.array], strict=True):
            number = number * length + scope.value(access.indices[axis]).start
        return starts[access.array] + number

    for statement, factor in loop.needs:
        variables = variables_in(x.indices[axis] for x in (statement.out, factor) for axis in loop.axes[x.array])
        boxed = statement.bounded(bound for x in variables for bound in on_axis(x, statement.sizes[x]))
        own = boxed.within(variables)
        guards = [x for x in own.conditions if not variables_in([x.difference])]
        with root.where(guards) as outer, outer.loops(ranges_of(own, variables, ())) as scope:
            with code.when((number := found.get()) < code.argument("room")):
                for side, access in enumerate([statement.out, factor]):
                    code.buffer("pairs", INT).store(number * 2 + side, place(access, scope))
            found.set(number + 1)
    code.answer("room", found.get())
    return code.module

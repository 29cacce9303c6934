"""A nest as a module with two public functions: `measure`, which sizes its memory, and `run`."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce

from ..ir import ADDRESS, BYTE, INT, Buffer, Code, Module, Value
from ..rules import lookups_in
from ..schedule import EXAMPLE, Define, Loop, Nest, Node, Prepare, Tasks
from .blocks import transpose
from .cells import Cell
from .extended import Extended
from .layout import group_size
from .matrices import MatrixProduct
from .memory import BACKWARD, CLEARED, GROUP, THREAD, Memory
from .numbers import Numbers
from .positions import Position
from .scope import FAR, Scope


def write(nest: Nest, numbers: Numbers, scalars: Mapping[str, str], keys: Mapping[Hashable, int]) -> Module:
    """`scalars` has the type of each input. The table of arguments starts with `keys`.

    `run` serves the examples from "first" to before "stop".
    """
    code = Code(module := Module(keys=dict(keys)), "run")
    code.function.flushes = isinstance(numbers, Extended)  # nothing that small can be seen in a result
    writer = _Writer(memory := Memory(code, nest, numbers, scalars))
    with code.block() as whole:
        scope = replace(memory.root, whole=whole)
        writer.nodes(nest.shared if nest.flowing is None else (), scope)
        with writer.groups(scope) as inner:
            writer.nodes(nest.body, inner)
        writer.nodes(() if nest.flowing is None else nest.shared, scope)
    memory.report()
    memory.write_measure(module, [THREAD, CLEARED, GROUP] if nest.flowing is None else [BACKWARD])
    return module


class _Writer:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._code, self._nest = memory, memory.code, memory.nest
        self._is_backward = memory.nest.flowing is not None

    @contextmanager
    def groups(self, scope: Scope) -> Iterator[Scope]:
        code = self._code
        if self._nest.examples is None:
            yield scope
            return
        size, start, stop = group_size(scope), code.argument("first"), code.argument("stop")
        with scope.count(code.constant(0), (stop - start + size - 1) / size - 1) as (scope, number):
            pools = Buffer(code.argument(("pool", GROUP), ADDRESS), BYTE)
            self._memory.group_pool = pools.moved(number * code.argument(("bytes", GROUP))).address
            first = start + number * size
            scope = replace(scope, group=(first, first if size.known == 1 else (first + size).at_most(stop) - 1))
            if scope.schedule.lanes == "examples":
                scope = replace(scope, lanes=scope.schedule.width).bound(EXAMPLE, Position.of(first, 1))
                scope = replace(scope, present=scope.compared(Position.of(stop - first, -1), "gt"))
            yield scope

    def nodes(self, body: Sequence[Node], scope: Scope) -> None:
        for node in body:
            if isinstance(node, Loop):
                self._loop(node, scope)
            elif isinstance(node, Tasks):
                self._tasks(node, scope)
            elif isinstance(node, Prepare):
                product = MatrixProduct(node.define, self._memory)
                (product.finish if self._is_backward else product.prepare)(scope)
            else:
                self._define(node, scope)

    def _turns(self, first: Value, last: Value, scope: Scope):  # type: ignore[no-untyped-def]
        return scope.count(last, first, -1) if self._is_backward else scope.count(first, last)

    def _loop(self, loop: Loop, scope: Scope) -> None:
        spans = [scope.limits(bounds, loop.variable) for bounds in loop.spans]
        if len(spans) > 1:
            spans = [(first.where(first <= last, FAR), last.where(first <= last, -FAR)) for first, last in spans]
        firsts, lasts = zip(*spans, strict=True)
        with self._turns(reduce(Value.at_most, firsts), reduce(Value.at_least, lasts), scope) as (inner, time):
            self.nodes(loop.body, inner.bound(loop.variable, Position.of(time)))

    def _tasks(self, tasks: Tasks, scope: Scope) -> None:
        code, axes = self._code, max(map(len, self._nest.tasks[tasks.number].axes.values()))
        with self._turns(code.constant(0), code.argument(("tasks", tasks.number, "count")) - 1, scope) as (inner, turn):
            row = code.buffer(("tasks", tasks.number), INT).moved(turn * (1 + axes))
            for axis in range(axes):
                inner = inner.bound(tasks.first - axis, Position.of(row.load(1 + axis)))
            for number, define in tasks.body.items():
                with code.when(row.load(0).eq(number)):
                    self._define(define, inner)

    def _define(self, define: Define, outside: Scope) -> None:
        array = self._nest.arrays[define.cell.array]
        with outside.expecting(list(dict.fromkeys(lookups_in(define.expressions)))).where(define.guards) as scope:
            if define.product is not None:
                product = MatrixProduct(define, self._memory)
                (product.pull if self._is_backward else product.compute)(scope)
            elif array.source is not None and array.holds == "weights":
                self._turn(define, array.source, scope)
            else:
                cell = Cell(define, self._memory)
                write = cell.differentiate if self._is_backward else cell.compute
                with scope.loops(define.loops[:-1] if define.interior else define.loops) as inner:
                    inner.split(define.loops[-1], define.interior, write) if define.interior else write(inner)

    def _turn(self, define: Define, source: str, outside: Scope) -> None:
        """Move an input's examples into lanes, or their gradients back, a row at a time."""
        memory, code, width = self._memory, self._code, outside.schedule.width
        *outer, last = define.loops
        with outside.loops(outer) as scope:
            assert scope.group is not None
            first, end = scope.limits(last.bounds, last.variable)
            row, lanes = scope.bound(last.variable, Position.of(first)), code.constant(width)
            ours, theirs = (
                memory.position(define.cell._replace(array=name), True, row) for name in (define.cell.array, source)
            )
            examples, cells = scope.group[1] - scope.group[0] + 1, end - first + 1
            if self._is_backward:
                own = memory.gradient(define.cell.array).moved(ours.start)
                transpose(
                    memory.gradient(source).moved(theirs.start),
                    own,
                    width,
                    [cells, examples, lanes, cells, theirs.step],
                )
                with code.count(0, cells - 1) as cell:
                    own.store(cell * width, code.constant(0, own.scalar, width))
            else:
                own, given = memory.planes(define.cell.array)[0], memory.planes(source)[0]
                transpose(
                    own.moved(ours.start),
                    given.moved(theirs.start),
                    width,
                    [examples, cells, theirs.step, lanes, lanes],
                )

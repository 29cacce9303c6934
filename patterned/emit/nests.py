"""A nest as a module. `run` does the work, and the functions whose names begin with `measure` size its memory."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, chain, groupby
from operator import itemgetter

from .. import thresholds
from ..ir import INT, Code, Module, Value
from ..rules import SUM, entries_in, variables_in
from ..schedule import EXAMPLE, Again, Define, Loop, Nest, Node, Prepare, Tasks, defines_in
from .aggregates import AggregateCell
from .blocks import transpose
from .cells import Cell
from .checkpoints import segments
from .extended import Extended
from .given import Given
from .gradients import Gradients
from .matrices import MatrixProduct
from .memory import Memory
from .numbers import Numbers
from .planes import BACKWARD_POOLS, FORWARD_POOLS, Found
from .pools import Pools
from .positions import Position
from .scope import FAR, Scope


def write(
    nest: Nest, numbers: Numbers, given: Mapping[str, Given], keys: Mapping[Hashable, int], planes: Found
) -> Module:
    """`given` describes each input and output. The table of arguments starts with `keys`.

    `run` serves the slots from "first" to before "stop". A backward pass is given the forward pass's `planes`.
    """
    code = Code(module := Module(keys=dict(keys)), "run")
    code.function.flushes = isinstance(numbers, Extended)  # nothing that small can be seen in a result
    memory = Memory(code, nest, numbers, given, planes)
    writer, pools = Writer(memory, Gradients(memory), memory.is_backward), Pools(memory)
    memory.planes.clear((BACKWARD_POOLS if memory.is_backward else FORWARD_POOLS)[0])
    with code.block() as whole:
        scope = replace(memory.root, whole=whole)
        writer.nodes(() if memory.is_backward else nest.shared, scope)
        if nest.examples is None:
            writer.nodes(nest.body, scope)
        else:
            with pools.groups(scope) as (inner, first, last, memory.planes.group_offset):
                if nest.is_ragged:  # a function works out its layouts when it starts
                    writer.apart(nest.body, replace(inner, group=(first, last)))
                else:
                    writer.nodes(nest.body, _in_group(inner, first, last, nest))
            memory.planes.group_offset = code.constant(0)
        writer.nodes(nest.shared if memory.is_backward else (), scope)
    memory.report()
    pools.write()
    for function in module.functions.values():
        function.contracts = True
    return module


def ends_of(loop: Loop, scope: Scope) -> tuple[Value, Value]:
    spans = [scope.hull(bounds, loop.variable) for bounds in loop.spans]
    if len(spans) > 1:
        spans = [(first.where(first <= last, FAR), last.where(first <= last, -FAR)) for first, last in spans]
    firsts, lasts = zip(*spans, strict=True)
    return reduce(Value.at_most, firsts), reduce(Value.at_least, lasts)


def _in_group(scope: Scope, first: Value, last: Value, nest: Nest) -> Scope:
    scope = replace(scope, group=(first, last))
    if scope.schedule.lanes != "examples":
        return scope
    scope = scope.up_to(last, first).bound(EXAMPLE, Position.of(first, 1))
    lengths = (x for x in entries_in(chain(*nest.extents)) if variables_in(x.indices) == (EXAMPLE,))
    return replace(scope, present=scope.mask, mask=None).expecting(list(lengths))


@dataclass(frozen=True)
class Writer:
    memory: Memory
    gradients: Gradients
    is_backward: bool

    def nodes(self, body: Sequence[Node], scope: Scope) -> None:
        reads = [sum(len(x.value.all_reads) for x in defines_in([node])) for node in body]
        if sum(reads) > 2 * thresholds.FUNCTION_READS and len(body) > 1:
            parts = zip(body, (total // thresholds.FUNCTION_READS for total in accumulate(reads)), strict=True)
            if len(runs := [[node for node, _ in run] for _, run in groupby(parts, itemgetter(1))]) > 1:
                for run in runs:
                    self.apart(run, scope)
                return
        for node in body:
            self.node(node, scope)

    def node(self, node: Node, scope: Scope) -> None:
        if isinstance(node, Loop):
            self._loop(node, scope)
        elif isinstance(node, Tasks):
            self._tasks(node, scope)
        elif isinstance(node, Again):
            replace(self, is_backward=False).nodes(node.body, scope)
        elif isinstance(node, Prepare):
            product = self.product(node.define)
            (product.finish if self.is_backward else product.prepare)(scope)
        else:
            with scope.expecting(list(dict.fromkeys(entries_in(node.expressions)))).where(node.guards) as inner:
                self._define(node, inner)

    def apart(self, body: Sequence[Node], outside: Scope) -> None:
        """In a function of its own."""
        outer, times = self.memory, {x: position.start for x, position in outside.variables.items() if x != EXAMPLE}
        given = [outer.code.function.parameters[0], outer.planes.group_offset, *times.values(), *(outside.group or ())]
        code = Code(outer.code.module, f"part{len(outer.code.module.functions)}", [x.type for x in given])
        memory = outer.moved_to(code)
        _, memory.planes.group_offset, *rest = code.function.parameters
        with code.block() as whole:
            scope = replace(memory.root, whole=whole, depth=outside.depth)
            scope = scope if outside.group is None else _in_group(scope, rest[-2], rest[-1], memory.nest)
            for variable, time in zip(times, rest, strict=False):
                scope = scope.bound(variable, Position.of(time))
            Writer(memory, Gradients(memory), self.is_backward).nodes(body, scope)
        memory.report()
        outer.code.call(code.function, *given)

    def _turns(self, first: Value, last: Value, scope: Scope) -> AbstractContextManager[tuple[Scope, Value]]:
        return scope.count(last, first, -1) if self.is_backward else scope.count(first, last)

    def _loop(self, loop: Loop, scope: Scope) -> None:
        first, last = ends_of(loop, scope)
        if loop.segments is None:
            self._through(loop.variable, first, last, loop.body, scope)
            return
        with scope.code.when(first <= last), segments(loop, first, last, self.memory, scope, self.is_backward) as ends:
            if self.is_backward:
                replace(self, is_backward=False)._through(loop.variable, *ends, loop.again, scope)
            self._through(loop.variable, *ends, loop.body, scope)

    def _through(self, variable: int, first: Value, last: Value, body: Sequence[Node], scope: Scope) -> None:
        with self._turns(first, last, scope) as (inner, time):
            self.nodes(body, inner.bound(variable, Position.of(time)))

    def _tasks(self, tasks: Tasks, scope: Scope) -> None:
        code, axes = scope.code, max(map(len, self.memory.nest.tasks[tasks.number].axes.values()))
        with self._turns(code.constant(0), code.argument(("size", tasks.name)) - 1, scope) as (inner, turn):
            row = code.buffer(("values", tasks.name), INT).moved(turn * (1 + axes))
            for axis in range(axes):
                inner = inner.bound(tasks.first - axis, Position.of(row.load(1 + axis)))
            for number, define in tasks.body.items():
                with code.when(row.load(0).eq(number)):
                    self.nodes([define], inner)

    def product(self, define: Define) -> MatrixProduct:
        return MatrixProduct(Cell(define, self.memory, self.gradients))

    def _define(self, define: Define, scope: Scope) -> None:
        array, kind = self.memory.nest.arrays[define.cell.array], Cell if define.aggregator == SUM else AggregateCell
        cell = kind(define, self.memory, self.gradients)
        write = cell.differentiate if self.is_backward else cell.compute
        if define.product is not None:
            (MatrixProduct.pull if self.is_backward else MatrixProduct.compute)(self.product(define), scope)
        elif array.source is not None and array.holds == "weights":
            self._turn(define, array.source, scope)
        elif not define.interior:
            with scope.loops(define.loops) as inner:
                write(inner)
        else:
            with scope.loops(define.loops[:-1]) as row:
                if self.is_backward and define.cell.array in self.gradients.marked:
                    with row.loop(define.loops[-1], ends=self.gradients.reached(define, row)) as inner:
                        write(inner)
                else:
                    row.split(define.loops[-1], define.interior, write)

    def _turn(self, define: Define, source: str, outside: Scope) -> None:
        """Move an input's examples into lanes, or their gradients back, a row at a time."""
        memory, code, width = self.memory, outside.code, outside.schedule.width
        (*outer, last), axis = define.loops, memory.nest.arrays[source].examples
        with outside.loops(outer) as scope:
            assert scope.group is not None and axis is not None
            (first, end), (slot, last_slot) = scope.hull(last.bounds, last.variable), scope.group
            examples, cells, lanes = last_slot - slot + 1, end - first + 1, code.constant(width)
            order = None if scope.order is None else scope.order().moved(slot)
            row = scope.bound(last.variable, Position.of(first))
            row = replace(row, variables={**row.variables, EXAMPLE: Position.of(code.constant(0) if order else slot)})
            planes = [
                self.gradients.plane(x) if self.is_backward else memory.values(x)[0]
                for x in (define.cell.array, source)
            ]
            ours, theirs = (plane.buffer.moved(plane.position(define.cell, row).start) for plane in planes)
            pitch = planes[1].layout.strides[axis]
            if not self.is_backward:
                transpose(ours, theirs, width, [examples, cells, pitch, lanes, lanes], (None, order))
                return
            transpose(theirs, ours, width, [cells, examples, lanes, cells, pitch], (order, None))
            with code.count(0, cells - 1) as cell:
                ours.store(cell * width, code.constant(0, ours.scalar, width))

"""From a nest to code: one function for each phase, in one direction."""

from __future__ import annotations

from collections.abc import Sequence

from ..rules import Affine, Condition, Lookup, coefficient
from .blocks import BlockCode
from .code import FLOAT, INT, LANES, Function, Module, Value, Variable
from .lanes import Scope
from .matrices import MatrixProduct, as_matrix_product
from .nest import EXAMPLE, FIRST, STOP, Clear, Loop, Nest, Node, Phase, Tasks, statements_in, walk
from .numbers import Numbers, Reals
from .polyhedra import Polyhedron, pruned
from .statements import Statement
from .terms import TermCode


def write(nest: Nest, numbers: Numbers, backward: bool, is_dual: bool = False) -> Module:
    """The function of phase n is called `phase{n}`. The backward ones must run in the opposite order."""
    module = Module(is_dual)
    for number, phase in enumerate(nest.phases):
        _Writer(Function(module, f"phase{number}"), nest, phase, numbers, backward).write()
    return module


def matrix_products(nest: Nest, phase: Phase) -> dict[Statement, MatrixProduct]:
    statements = statements_in(phase.body) if nest.uses_matrices else []
    changing = frozenset(statement.out.array for statement in statements)
    return {statement: x for statement in statements if (x := as_matrix_product(statement, changing)) is not None}


def task_lists(nest: Nest) -> list[Tasks]:
    return [node for node in nest.nodes() if isinstance(node, Tasks)]


class _Writer:
    def __init__(self, code: Function, nest: Nest, phase: Phase, numbers: Numbers, backward: bool) -> None:
        self._code, self._nest, self._phase, self._numbers, self._backward = code, nest, phase, numbers, backward
        self._products = {} if numbers == Reals(careful=True) else matrix_products(nest, phase)
        #: For each chart, the number of elements of the examples at hand that have been cleared.
        self._cleared: dict[str, Variable] = {}

    def write(self) -> None:
        scope = Scope(self._code, self._nest)
        fixed = [self._blocks(x, scope, []) for x, product in self._products.items() if product.is_fixed]
        for blocks in fixed:
            blocks.prepare(self._backward)
        self._body(self._phase.body, scope, [])
        for blocks in fixed if self._backward else ():
            blocks.finish()

    def _body(self, body: Sequence[Node], scope: Scope, context: list[Affine]) -> None:
        """`context` is what the enclosing loops make true."""
        for node in body:
            if isinstance(node, Clear) and node.row is None:
                self._cleared[node.array] = Variable(self._code.constant(0, INT))
            if self._backward and isinstance(node, Statement) and self._nest.arrays[node.out.array].is_recomputed:
                self._statement(node, scope, context).forward()
        for node in body[:: -1 if self._backward else 1]:
            if isinstance(node, Loop):
                self._loop(node, scope, context)
            elif isinstance(node, Tasks):
                self._tasks(node, scope, context)
            elif isinstance(node, Statement):
                code = self._statement(node, scope, context)
                (code.backward if self._backward else code.forward)()
            elif not self._backward:
                self._clear(node, scope)

    def _statement(self, statement: Statement, scope: Scope, context: list[Affine]) -> TermCode | BlockCode:
        if statement in self._products:
            return self._blocks(statement, scope, context)
        return TermCode(statement, scope, self._numbers, context)

    def _blocks(self, statement: Statement, scope: Scope, context: list[Affine]) -> BlockCode:
        product = self._products[statement]
        # A fixed matrix is packed outside the loops, and must have the same range there as inside them.
        known = [] if product.is_fixed else context
        return BlockCode(statement, product, list(self._products).index(statement), scope, self._numbers, known)

    def _loop(self, loop: Loop, scope: Scope, context: list[Affine]) -> None:
        code, variable = self._code, loop.variable
        if variable == EXAMPLE:
            shadows = [[Affine(0, ((variable, 1), (FIRST, -1))), Affine(-1, ((STOP, 1), (variable, -1)))]]
        else:
            shadows = [own for x in statements_in(loop.body) if (own := _shadow_of(x, variable)) is not None]
        choices = [pruned([bound for bound in own if coefficient(bound, variable)], context) for own in shadows]
        choices = list(filter(None, choices))  # a statement whose turn a look-up picks goes along with the others
        (first, last), *others = (scope.limits(variable, bounds) for bounds in choices)
        for low, high in others:
            first, last = first.at_most(low), last.at_least(high)
        # What every statement needs is tested once, outside. A value can then pass from turn to turn in a register.
        fixed = _common([[bound for bound in own if not coefficient(bound, variable)] for own in shadows])
        guards = [Condition(bound, ">=") for bound in pruned(fixed, context)]
        known = [*context, *fixed, *_common(choices)]
        turns = (last, first, -1) if self._backward else (first, last, 1)
        with code.when(scope.holds(guards)), code.count(*turns) as value:
            if any(not isinstance(node, Statement) or node.free for node in walk(loop.body)):
                code.leave_if_interrupted()
            self._body(loop.body, scope.binding(variable, value), known)

    def _tasks(self, tasks: Tasks, scope: Scope, context: list[Affine]) -> None:
        code, number = self._code, task_lists(self._nest).index(tasks)
        rows, width = code.buffer(("tasks", number), INT), 1 + max(map(len, tasks.variables))
        first, last = code.constant(0, INT), code.argument(("task count", number)) - 1
        with code.count(*((last, first, -1) if self._backward else (first, last, 1))) as row:
            code.leave_if_interrupted()
            for kind, (statement, variables) in enumerate(zip(tasks.statements, tasks.variables, strict=True)):
                with code.when(rows.load(row * width).compare("eq", kind)):
                    inner = scope
                    for column, variable in enumerate(variables, 1):
                        inner = inner.binding(variable, rows.load(row * width + column))
                    self._body([statement], inner, context)

    def _clear(self, clear: Clear, scope: Scope) -> None:
        code, array, zero = self._code, self._nest.arrays[clear.array], self._code.constant(0, INT)
        first = last = zero
        if array.examples is not None and scope.has(EXAMPLE):
            first = last = scope.value(Affine.of(EXAMPLE))
        elif array.examples is not None:
            first, last = scope.value(Affine.of(FIRST)), scope.value(Affine.of(STOP)) - 1
        begin, end = self._uncleared(clear, scope)
        origin, whole = code.argument(("origin", clear.array)), (end - begin) & -LANES
        with code.count(first, last) as example:
            start = example * code.argument(("example size", clear.array)) - origin
            for low, high, lanes in (begin, begin + whole, LANES), (begin + whole, end, 1):
                with code.count(start + low, start + high - 1, lanes) as place:
                    for plane, value in zip(self._numbers.planes(code, clear.array), self._numbers.zero, strict=True):
                        plane.store(place, code.constant(value, FLOAT, lanes))

    def _uncleared(self, clear: Clear, scope: Scope) -> tuple[Value, Value]:
        """The range of each example's elements that is to be cleared now."""
        array, cleared = self._nest.arrays[clear.array], self._cleared[clear.array]
        begin, end = cleared.get(), self._code.argument(("example size", clear.array))
        if clear.row is not None:
            row, stride = scope.value(clear.row), self._code.argument(("stride", clear.array, array.row_axis))
            if array.window is not None:
                return (begin := (row & array.window.rows - 1) * stride), begin + stride
            end = ((row + 1) * stride).at_most(end).at_least(begin)
        cleared.set(end)
        return begin, end


def _shadow_of(statement: Statement, variable: int) -> list[Affine] | None:
    """The bounds that a statement puts on the sizes, a loop's variable and those outside it. None if it never runs."""
    points = Polyhedron.of(statement.bounds)
    if points.is_empty:
        return None
    return points.projected(lambda x: isinstance(x, str) or (not isinstance(x, Lookup) and variable <= x < 0))


def _common(choices: Sequence[Sequence[Affine]]) -> list[Affine]:
    """Those of the first list of bounds that follow from each of the others."""
    return [bound for bound in choices[0] if all(Polyhedron.of(own).minimum(bound) >= 0 for own in choices[1:])]

"""The code of a statement that is a matrix product: pack both operands, multiply, and unpack.

In the log semiring, the packed matrices are plain numbers of at most 2. Each row and each column of the right one
gives up its greatest exponent, and then each row of the left one does. An entry far below those is *faint*. If there
is one, and a sum comes out so small that it could matter, the statement runs term by term instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence

from .. import tolerances
from ..rules import Affine
from .code import FLOAT, INT, LANES, Buffer, Value, Variable
from .gemm import Matrix, multiply
from .lanes import Lanes, Scope
from .matrices import MatrixProduct
from .numbers import Extended, Numbers, Scores, power
from .ranges import ranges_of
from .statements import Statement
from .terms import StatementCode, TermCode

#: Each buffer of a product, with the groups of variables on its rows and on its columns.
SCRATCH = {
    "left": ("rows", "depth"),
    "right": ("depth", "columns"),
    "out": ("rows", "columns"),
    "row scales": (None, "rows"),
    "depth scales": (None, "depth"),
    "column scales": (None, "columns"),
    "faint": (None, None),
}
BACKWARD_SCRATCH = {
    "left gradient": ("rows", "depth"),
    "right gradient": ("depth", "columns"),
    "transposed": ("columns", "depth"),
}

_GREATEST = Scores(1)


class BlockCode(StatementCode):
    def __init__(
        self,
        statement: Statement,
        product: MatrixProduct,
        key: Hashable,
        scope: Scope,
        numbers: Numbers,
        context: Sequence[Affine],
    ) -> None:
        """`key` tells this product's buffers from those of others."""
        super().__init__(statement, scope, numbers)
        self._product, self._key, self._context, self._scaled = product, key, context, isinstance(numbers, Extended)
        self._groups = {"rows": product.rows, "depth": product.depth, "columns": product.columns}
        inner = product.rows + product.depth + product.columns
        self._guards, ranges = ranges_of(statement, product.outer + inner, context)
        self._outer, self._ranges = ranges[: len(product.outer)], {x.variable: x for x in ranges}

    def prepare(self, backward: bool) -> None:
        """Before all loops, pack a right operand that is fixed."""
        self._pack_right(self.scope, backward)

    def finish(self) -> None:
        """After all loops of the backward pass, hand on a fixed right operand's gradient."""
        self._unpack_gradient(self.scope, "right", "depth", "columns")

    def forward(self) -> None:
        def cell(lanes: Lanes, place: Value, scale: Value) -> None:
            total = self._buffer("out").load(place, lanes.width)
            self.add_to_cell(lanes, (total, scale.where(total > 0, -math.inf)) if self._scaled else (total,))

        def is_too_small(lanes: Lanes, place: Value, scale: Value) -> Value:
            return (self._buffer("out").load(place, lanes.width) < tolerances.LEAST_BLOCK_SUM) & (scale > -math.inf)

        def product(scope: Scope) -> None:
            faint = self._pack(scope, backward=False)
            multiply(
                self._matrix("out"),
                self._matrix("left"),
                self._matrix("right"),
                self._shape(scope, "rows", "depth", "columns"),
            )
            self._either(scope, faint, is_too_small, lambda: self._each_out(scope, cell), TermCode.forward)

        self._each_product(product)

    def backward(self) -> None:
        def shortfall(lanes: Lanes, scale: Value) -> Value:
            return scale - self.load(lanes, self.statement.out)[1]

        def is_too_small(lanes: Lanes, place: Value, scale: Value) -> Value:
            small = shortfall(lanes, scale) > math.log(1 / tolerances.LEAST_BLOCK_SUM, 4)
            return small & self.gradient(lanes).is_nonzero()

        def cell(lanes: Lanes, place: Value, scale: Value) -> None:
            weight = self.gradient(lanes)
            if self._scaled:  # a cell that is zero has no terms, so any finite weight will do
                exponent = shortfall(lanes, scale).at_least(-math.inf).at_most(tolerances.GREATEST_BLOCK_EXPONENT)
                weight = weight / self.load(lanes, self.statement.out)[0] * power(exponent)
            self._buffer("out").store(place, weight.widened(lanes.width))
            if self.out.is_recomputed:
                self.clear_gradient(lanes, self.statement.out)

        def by_blocks(scope: Scope) -> None:
            self._each_out(scope, cell)
            weights, left, is_fixed = self._matrix("out"), self._matrix("left"), self._product.is_fixed
            multiply(
                self._matrix("left gradient"),
                weights,
                self._matrix("transposed"),
                self._shape(scope, "rows", "columns", "depth"),
            )
            self._unpack_gradient(scope, "left", "rows", "depth")
            transposed = Matrix(left.buffer, left.column, left.row)
            multiply(
                self._matrix("right gradient"),
                transposed,
                weights,
                self._shape(scope, "depth", "rows", "columns"),
                is_fixed,
            )
            if not is_fixed:
                self._unpack_gradient(scope, "right", "depth", "columns")

        def product(scope: Scope) -> None:
            faint = self._pack(scope, backward=True)
            self._either(scope, faint, is_too_small, lambda: by_blocks(scope), TermCode.backward)

        self._each_product(product)

    def _each_product(self, write: Callable[[Scope], None]) -> None:
        with self.code.when(self.scope.holds(self._guards)):
            Lanes([self.scope]).loop(self._outer, self.expressions, lambda x: write(x.scopes[0]), len(self._outer))

    def _either(
        self,
        scope: Scope,
        faint: Value,
        is_too_small: Callable[[Lanes, Value, Value], Value],
        by_blocks: Callable[[], None],
        by_terms: Callable[[TermCode], None],
    ) -> None:
        if not self._scaled:
            by_blocks()
            return
        doubts = Variable(self.code.constant(0, INT))

        def check(lanes: Lanes, place: Value, scale: Value) -> None:
            doubts.set(doubts.get() | is_too_small(lanes, place, scale).any().cast("zext", INT))

        with self.code.when(faint):
            self._each_out(scope, check)
        with self.code.when(doubts.get().compare("eq", 0)):
            by_blocks()
        with self.code.when(doubts.get().compare("ne", 0)):
            inner = tuple(x for x in self.statement.free if x not in self._product.outer)
            by_terms(TermCode(self.statement._replace(free=inner), scope, self.numbers, self._context))

    def _pack(self, scope: Scope, backward: bool) -> Value:
        """Pack what is not fixed. Returns whether either operand has a faint entry."""
        if not self._product.is_fixed:
            self._pack_right(scope, backward)
        faint = Variable(self._buffer("faint").load(0))

        def row(outer: Lanes, number: Value) -> None:
            def exponent(lanes: Lanes, column: Value) -> Value:
                return self.load(lanes, self._product.left)[1] + self._buffer("depth scales").load(column, lanes.width)

            def entry(lanes: Lanes, column: Value) -> None:
                value = self.load(lanes, self._product.left)[0]
                if self._scaled:
                    value = value * self._relative(exponent(lanes, column), scale, faint)
                self._buffer("left").store(number * self._stride("left") + column, value.widened(lanes.width))

            if self._scaled:
                self._buffer("row scales").store(number, scale := self._greatest(outer, "depth", exponent))
            self._each(outer, "depth", entry, vector=True)

        self._each(Lanes([scope]), "rows", row)
        return faint.get() > 0

    def _pack_right(self, scope: Scope, backward: bool) -> None:
        right, start, faint = self._product.right, Lanes([scope]), Variable(self.code.constant(0, FLOAT))
        depth_scales, column_scales = self._buffer("depth scales"), self._buffer("column scales")

        def exponent(lanes: Lanes, _: Value) -> Value:
            return self.load(lanes, right)[1]

        def reset(lanes: Lanes, column: Value) -> None:
            column_scales.store(column, self.code.constant(-math.inf, FLOAT, lanes.width))

        def measure(outer: Lanes, number: Value) -> None:
            def entry(lanes: Lanes, column: Value) -> None:
                column_scales.store(
                    column, (exponent(lanes, column) - scale).at_least(column_scales.load(column, lanes.width))
                )

            depth_scales.store(number, scale := self._greatest(outer, "columns", exponent))
            self._each(outer, "columns", entry, vector=True)

        def pack(outer: Lanes, number: Value) -> None:
            def entry(lanes: Lanes, column: Value) -> None:
                value = self.load(lanes, right)[0].widened(lanes.width)
                if self._scaled:
                    own = exponent(lanes, column)
                    within_row = (own - depth_scales.load(number)).where(own.compare("ne", math.inf), math.inf)
                    value = value * self._relative(within_row, column_scales.load(column, lanes.width), faint)
                self._buffer("right").store(number * self._stride("right") + column, value)
                for lane in range(lanes.width) if backward else ():
                    self._buffer("transposed").store(
                        (column + lane) * self._stride("transposed") + number, value.lane(lane)
                    )

            self._each(outer, "columns", entry, vector=True)

        if self._scaled:
            self._each(start, "columns", reset, vector=True)
            self._each(start, "depth", measure)
        self._each(start, "depth", pack)
        self._buffer("faint").store(0, faint.get())

    def _relative(self, exponent: Value, scale: Value, faint: Variable) -> Value:
        """The power of an exponent under its scale. An infinite entry counts as faint, since it comes out as 0."""
        relative = (exponent - scale).at_least(-math.inf)
        with self.code.when(((relative < tolerances.FAINT_EXPONENT) & (exponent > -math.inf)).any()):
            faint.set(self.code.constant(1, FLOAT))
        return power(relative)

    def _unpack_gradient(self, scope: Scope, name: str, rows: str, columns: str) -> None:
        access = self._product.left if name == "left" else self._product.right

        def row(outer: Lanes, number: Value) -> None:
            def entry(lanes: Lanes, column: Value) -> None:
                place = number * self._stride(name) + column
                amount = self._buffer(f"{name} gradient").load(place, lanes.width)
                self.add_gradient(
                    lanes, access, amount * self._buffer(name).load(place, lanes.width) if self._scaled else amount
                )

            self._each(outer, columns, entry, vector=True)

        self._each(Lanes([scope]), rows, row)

    def _each_out(self, scope: Scope, write: Callable[[Lanes, Value, Value], None]) -> None:
        """`write` gets the place in the buffer, and the exponent that the packed product has given up there."""

        def row(outer: Lanes, number: Value) -> None:
            def entry(lanes: Lanes, column: Value) -> None:
                row_scale = self._buffer("row scales").load(number)
                scale = row_scale + self._buffer("column scales").load(column, lanes.width)
                write(lanes, number * self._stride("out") + column, scale)

            self._each(outer, "columns", entry, vector=True)

        self._each(Lanes([scope]), "rows", row)

    def _greatest(self, outer: Lanes, group: str, exponent: Callable[[Lanes, Value], Value]) -> Value:
        best = Variable(self.code.constant(-math.inf, FLOAT, LANES))
        self._each(
            outer, group, lambda lanes, number: best.set(exponent(lanes, number).at_least(best.get())), vector=True
        )
        return _GREATEST.across((best.get(),))[0]

    def _each(self, outer: Lanes, group: str, write: Callable[[Lanes, Value], None], vector: bool = False) -> None:
        """Loop over a group of variables. `write` gets the number of their values in row-major order."""
        variables, spans = self._groups[group], self._spans(outer.scopes[0], group)

        def numbered(lanes: Lanes) -> None:
            number = self.code.constant(0, INT)
            for variable, (first, length) in zip(variables, spans, strict=True):
                number = number * length + (lanes.scopes[0].value(Affine.of(variable)) - first)
            write(lanes, number)

        outer.loop([self._ranges[x]._replace(is_vector=vector and x == variables[-1]) for x in variables], (), numbered)

    def _spans(self, scope: Scope, group: str) -> list[tuple[Value, Value]]:
        limits = [scope.limits(variable, self._ranges[variable].bounds) for variable in self._groups[group]]
        return [(first, (last - first + 1).at_least(0)) for first, last in limits]

    def _shape(self, scope: Scope, *groups: str) -> tuple[Value, Value, Value]:
        one = self.code.constant(1, INT)
        rows, depth, columns = (math.prod((length for _, length in self._spans(scope, x)), start=one) for x in groups)
        return rows, depth, columns

    def _buffer(self, name: str) -> Buffer:
        is_matrix = {**SCRATCH, **BACKWARD_SCRATCH}[name][0] is not None
        return (self.code.numbers if is_matrix else self.code.buffer)(("scratch", self._key, name))

    def _stride(self, name: str) -> Value:
        return self.code.argument(("scratch stride", self._key, name))

    def _matrix(self, name: str) -> Matrix:
        return Matrix(self._buffer(name), self._stride(name), self.code.constant(1, INT))

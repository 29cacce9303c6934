"""A sum of products as a product of plain matrices, and its gradients as two more.

In the log semiring each row, each column and each step of the depth gives up an exponent, so that no entry is above 2.
What then underflows can matter only to a very small sum. A vector with such a sum is computed again term by term.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from .. import tolerances
from ..analysis import Access, at
from ..ir import FLAG, INT, Buffer, Local, Value
from ..rules import coefficient
from ..schedule import EXAMPLE, Range
from .blocks import TILE_VECTORS, multiply, transpose
from .cells import Cell
from .extended import INVERSE, Extended
from .layout import group_size, rounded_up
from .planes import CLEARED, GRADIENTS
from .positions import Position
from .scope import Scope

ROWS, DEPTH, COLUMNS = "rows", "depth", "columns"


class Matrix(NamedTuple):
    """Its entries along `minor` are consecutive."""

    name: str
    major: str
    minor: str
    is_fixed: bool = False

    def turned(self) -> Matrix:
        return self._replace(major=self.minor, minor=self.major)


class MatrixProduct:
    def __init__(self, cell: Cell) -> None:
        define, memory, product = cell.define, cell.memory, cell.define.product
        assert product is not None
        self._cell, self._define, self._product, self._memory, self._code = cell, define, product, memory, memory.code
        self._sum = next(x for x in define.value.walk() if x.loop is not None)
        self._extended = memory.numbers if isinstance(memory.numbers, Extended) else None
        depth = sorted(product.depth, key=lambda loop: self._is_fastest(product.left, loop.variable))
        self._loops = {ROWS: product.rows, DEPTH: depth, COLUMNS: product.columns}
        self._left, self._result = self._operand("left", product.left, ROWS, DEPTH), Matrix("result", ROWS, COLUMNS)
        self._right = self._operand("right", product.right, DEPTH, COLUMNS)._replace(is_fixed=product.is_fixed)

    def prepare(self, scope: Scope) -> None:
        self._pack_right(scope)
        self._transpose(self._right, scope)

    def compute(self, outside: Scope) -> None:
        with outside.loops(self._product.outer) as scope:
            is_faint = self._pack(scope)
            self._multiply(self._result, self._left, self._right, scope)
            self._unpack(is_faint, scope)

    def pull(self, outside: Scope) -> None:
        flowing = self._memory.nest.flowing or ()
        with outside.loops(self._product.outer) as scope:
            self._pack_flows(scope)
            self._pack(scope)
            if self._product.left.array in flowing:
                self._multiply(flows_of(self._left), self._result, self._right, scope)
                self._hand_on(self._left, self._product.left, scope)
            if self._product.right.array in flowing:
                self._multiply(flows_of(self._right), self._result, self._left, scope, adds=self._right.is_fixed)
                if not self._right.is_fixed:
                    self.finish(scope)

    def finish(self, scope: Scope) -> None:
        """Hand on the gradient of the right matrix."""
        if self._product.right.array in (self._memory.nest.flowing or ()):
            self._hand_on(self._right, self._product.right, scope)

    def _hand_on(self, matrix: Matrix, access: Access, scope: Scope) -> None:
        with self._entries(matrix, scope) as (inner, places):
            planes = [self._plane(flows_of(matrix)), *[self._plane(matrix)] * (self._extended is not None)]
            parts = [self._entry(matrix, places).load(plane, inner.lanes, inner.mask) for plane in planes]
            self._cell.gradients.add(access, reduce(Value.__mul__, parts), inner)

    # Packing

    def _pack(self, scope: Scope) -> Value:
        """Returns whether some entry is so small that a product of two may underflow."""
        if not self._right.is_fixed:
            self._pack_right(scope)
        self._find_scales(self._left, self._product.left, ROWS, 1, scope)
        return self._fill(self._left, self._product.left, ROWS, 1, scope) | self._faintness().load(0).ne(0)

    def _unpack(self, is_faint: Value, scope: Scope) -> None:
        memory, code = self._memory, self._code
        with self._entries(self._result, scope) as (inner, places):
            total = self._entry(self._result, places).load(self._plane(self._result), inner.lanes, inner.mask)
            if self._extended is None:
                memory.write(self._define.cell, (total,), inner)
                return
            is_small = total < 4.0 ** tolerances.FAINT_EXPONENT[total.type.scalar]
            node = code.branch(is_faint & inner.only(is_small, False).any())
            with code.inside(node.then):
                self._cell.compute(inner)
            with code.inside(node.otherwise):
                exponent = self._scale(ROWS, places, inner) + self._scale(COLUMNS, places, inner)
                memory.write(self._define.cell, self._extended.tidy((total, exponent)), inner)
                inverse = code.constant(1, total.type.scalar) / total.where(total > 0, 1)
                # The sign tells the backward pass which way the cell was computed.
                self._cell.notes(self._sum, inner).store(INVERSE, -inverse)

    def _pack_flows(self, scope: Scope) -> None:
        with self._entries(self._result, scope) as (inner, places):
            flow = self._cell.gradients.read(self._define.cell, inner)
            self._cell.gradients.clear(self._define.cell, inner)
            if self._extended is not None:
                inverse = self._cell.notes(self._sum, inner).load(INVERSE, flow.type.scalar)
                with self._code.when((inverse > 0).any()):
                    self._cell.pull(flow, inner)
                flow *= (-inverse).at_least(0)
            self._entry(self._result, places).store(self._plane(self._result), flow, inner.mask)

    def _pack_right(self, scope: Scope) -> None:
        self._find_scales(self._right, self._product.right, DEPTH, 0, scope)
        self._find_scales(self._right, self._product.right, COLUMNS, -1, scope)
        self._faintness().store(0, self._fill(self._right, self._product.right, COLUMNS, -1, scope).to(INT))

    def _find_scales(self, matrix: Matrix, access: Access, role: str, sign: int, scope: Scope) -> None:
        """The greatest exponent for each place in a role, after the depth's has been added with some sign."""
        if self._extended is None:
            return
        floor = self._code.constant(self._extended.floor / 4, self._extended.scalar, scope.schedule.width)
        scales, other = self._scales(role), matrix.minor if role == matrix.major else matrix.major
        with self._along(role, scope, role == matrix.minor) as (middle, place):
            peak = self._code.local(floor)
            with self._along(other, middle, other == matrix.minor) as (inner, other_place):
                exponent = self._exponent(access, sign, {role: place, other: other_place}, inner)
                peak.set(inner.only(exponent, -math.inf).at_least(peak.get()))
            place.store(scales, peak.get().folded(Value.at_least, middle.lanes), middle.mask)

    def _fill(self, matrix: Matrix, access: Access, role: str, sign: int, scope: Scope) -> Value:
        is_faint = self._code.local(self._code.constant(False, FLAG, scope.schedule.width))
        with self._entries(matrix, scope) as (inner, places):
            entry = self._memory.read(access, inner)[0]
            if self._extended is not None:
                gap = self._exponent(access, sign, places, inner) - self._scale(role, places, inner)
                entry, faint = entry.apply("scale", gap), tolerances.FAINT_EXPONENT[entry.type.scalar]
                is_faint.set(is_faint.get() | inner.only((gap < faint) & (gap > -math.inf), False))
            self._entry(matrix, places).store(self._plane(matrix), entry.widened(inner.lanes), inner.mask)
        return is_faint.get().any()

    def _exponent(self, access: Access, sign: int, places: dict[str, Position], scope: Scope) -> Value:
        exponent = self._memory.read(access, scope)[1]
        return exponent.apply("add" if sign > 0 else "sub", self._scale(DEPTH, places, scope)) if sign else exponent

    def _scale(self, role: str, places: dict[str, Position], scope: Scope) -> Value:
        return places[role].load(self._scales(role), scope.lanes, scope.mask)

    # Plain matrices

    def _multiply(self, target: Matrix, x: Matrix, y: Matrix, scope: Scope, adds: bool = False) -> None:
        a, b = (x, y) if target.minor in y[1:3] else (y, x)
        if b.minor != target.minor:
            b = b.turned() if b.is_fixed else self._transpose(b, scope)
        strides = {a.major: self._pitch(a.minor, scope), a.minor: self._code.constant(1)}
        counts = [self._count(role, scope) for role in (target.major, b.major, target.minor)]
        sizes = [*counts, strides[target.major], strides[b.major], self._pitch(target.minor, scope)]
        multiply(self._plane(target), self._plane(a), self._plane(b), scope.schedule.width, sizes, adds)

    def _transpose(self, matrix: Matrix, scope: Scope) -> Matrix:
        rows, columns = self._count(matrix.major, scope), self._count(matrix.minor, scope)
        sizes = [rows, columns, self._pitch(matrix.minor, scope), rows, self._pitch(matrix.major, scope)]
        transpose(self._plane(matrix.turned()), self._plane(matrix), scope.schedule.width, sizes)
        return matrix.turned()

    def _operand(self, name: str, access: Access, *roles: str) -> Matrix:
        """It is packed in the order in which it lies."""
        lasts = ((role, x) for role in roles for x in self._loops[role][-1:] if not _is_sparse(x))
        minors = [role for role, x in lasts if self._is_fastest(access, x.variable)]
        matrix = Matrix(name, roles[0], roles[1])
        return matrix.turned() if minors == [roles[0]] else matrix

    def _is_fastest(self, access: Access, variable: int) -> bool:
        position = self._memory.layout(access.array, ()).dimensions[-1].position
        return coefficient(at(position, access.indices), variable) == 1

    @contextmanager
    def _entries(self, matrix: Matrix, scope: Scope) -> Iterator[tuple[Scope, dict[str, Position]]]:
        with (
            self._along(matrix.major, scope, False) as (middle, row),
            self._along(matrix.minor, middle, True) as (inner, column),
        ):
            yield inner, {matrix.major: row, matrix.minor: column}

    @contextmanager
    def _along(
        self, role: str, scope: Scope, in_lanes: bool, turns: Local | None = None
    ) -> Iterator[tuple[Scope, Position]]:
        """The loops of a role, with the number of each of their turns. Those that a guard stops have none."""
        code = self._code
        if not self._loops[role]:
            yield scope, Position.of(code.constant(0))
            return
        (*outer, last), turns = self._loops[role], turns or code.local(code.constant(0))
        with scope.loops(outer) as row:
            if _is_sparse(last):
                with row.loop(last._replace(in_lanes=False)) as inner:
                    yield inner, Position.of(place := turns.get())
                    turns.set(place + 1)
                return
            (first, end), start = row.limits(last.bounds, last.variable), turns.get()
            with row.loop(last._replace(in_lanes=in_lanes)) as inner:
                yield inner, Position.of(start - first).plus(inner.variables[last.variable])
            turns.set(start + (end - first + 1).at_least(0))

    def _entry(self, matrix: Matrix, places: dict[str, Position]) -> Position:
        return places[matrix.minor].plus(places[matrix.major], self._pitch(matrix.minor, self._memory.root))

    def _count(self, role: str, scope: Scope) -> Value:
        if role == ROWS and self._loops[ROWS]:
            with self._along(
                ROWS, replace(scope, whole=None), False, turns := self._code.local(self._code.constant(0))
            ):
                pass
            return turns.get()
        ends = (scope.limits(x.bounds, x.variable) for x in self._loops[role])
        return reduce(Value.__mul__, [(last - first + 1).at_least(0) for first, last in ends], self._code.constant(1))

    def _room(self, role: str, scope: Scope) -> list[Value]:
        sizes = self._product.sizes
        return [
            group_size(scope) if x.variable == EXAMPLE else scope.size(sizes[x.variable]) for x in self._loops[role]
        ]

    def _pitch(self, role: str, scope: Scope) -> Value:
        """An odd number of lines spreads a column over the cache."""
        with scope.code.at_entry():
            width, count = scope.schedule.width, reduce(Value.__mul__, self._room(role, scope), scope.code.constant(1))
            return rounded_up(count, TILE_VECTORS * width) + width

    def _plane(self, matrix: Matrix) -> Buffer:
        def extents(scope: Scope) -> Sequence[Value]:
            return [*self._room(matrix.major, scope), self._pitch(matrix.minor, scope)]

        pool, scalar = self._pool(matrix.is_fixed), self._memory.numbers.scalar
        return self._memory.planes.get(self._key(matrix), scalar, pool, extents)._replace(region=None)

    def _key(self, matrix: Matrix) -> Hashable:
        return self._sum.key, self._pool(matrix.is_fixed), matrix.name, matrix.major

    def _scales(self, role: str) -> Buffer:
        pool = self._pool(role != ROWS and self._right.is_fixed)
        return self._memory.planes.get(
            (self._sum.key, pool, role), self._memory.numbers.scalar, pool, lambda scope: self._room(role, scope)
        )

    def _faintness(self) -> Buffer:
        pool = self._pool(self._right.is_fixed)
        return self._memory.planes.get((self._sum.key, pool), INT, pool, lambda _: ())

    def _pool(self, is_fixed: bool) -> str:
        """Rows are padded, and the padding takes part in products, so it must hold numbers."""
        return GRADIENTS if self._memory.is_backward and not is_fixed else CLEARED


def flows_of(matrix: Matrix) -> Matrix:
    return Matrix(f"gradient of {matrix.name}", matrix.major, matrix.minor)


def _is_sparse(loop: Range) -> bool:
    """Whether its turns can have values that are not consecutive."""
    return bool(loop.guards) or loop.variable == EXAMPLE

"""A product with a fixed matrix, which torch multiplies between two launches.

Each cell that the loops could reach has a row, whether or not they do. The flows of the others are 0.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import NamedTuple

from ... import tolerances
from ...analysis import Access
from ...ir import Value
from ...schedule import EXAMPLE, Range
from ..matrices import COLUMNS, DEPTH, ROWS, Matrix, MatrixProduct, flows_of
from ..planes import CLEARED
from ..positions import Position
from ..scope import Scope
from . import status
from .cells import TeamCell
from .memory import CALL_GRADIENTS
from .team import Team, lanes_in


class Operand(NamedTuple):
    """A plane as a matrix of float64."""

    key: Hashable
    is_backward: bool
    #: The sizes whose products are the numbers of its rows and its columns, as it lies.
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    is_turned: bool


class Multiply(NamedTuple):
    target: Operand
    a: Operand
    b: Operand
    adds: bool = False


class TorchProduct(MatrixProduct):
    def __init__(self, cell: TeamCell, team: Team) -> None:
        super().__init__(cell)
        self._team, self._loops[ROWS] = team, [*self._product.outer, *self._product.rows]
        nest = self._memory.nest
        self._sizes = {EXAMPLE: nest.examples or "", **dict(enumerate(nest.arrays[cell.define.cell.array].sizes))}
        self._sizes |= self._product.sizes

    def prepare(self, scope: Scope) -> None:
        self._find_scales(self._right, self._product.right, DEPTH, 0, scope)
        self._pack_one(self._right, self._product.right, COLUMNS, -1, scope)

    def before(self, scope: Scope) -> None:
        if self._memory.is_backward:
            self._pack_flows(scope)
            self._watch_range(self._result, scope)
        self._pack_one(self._left, self._product.left, ROWS, 1, scope)

    def multiplications(self) -> list[Multiply]:
        flowing, left, right, result = self._memory.nest.flowing, self._left, self._right, self._result
        if flowing is None:
            return [self._multiplication(result, left, right)]
        pulls = [self._multiplication(flows_of(left), result, right)] * (self._product.left.array in flowing)
        own = self._multiplication(flows_of(right), result, left)._replace(adds=True)
        return pulls + [own] * (self._product.right.array in flowing)

    def after(self, scope: Scope) -> None:
        if not self._memory.is_backward:
            self._unpack(self._faintness().load(0).ne(0), scope)
            return
        if self._product.left.array in (self._memory.nest.flowing or ()):
            self._hand_on(self._left, self._product.left, scope)
        with self._entries(self._result, scope) as (_, places):
            zero = self._code.constant(0, self._memory.numbers.scalar)
            self._entry(self._result, places).store(self._plane(self._result), zero, None)

    def _multiplication(self, target: Matrix, x: Matrix, y: Matrix) -> Multiply:
        a, b = (x, y) if target.minor in y[1:3] else (y, x)

        def operand(matrix: Matrix, is_turned: bool) -> Operand:
            rows, columns = (tuple(self._sizes[x.variable] for x in self._loops[role]) for role in matrix[1:3])
            return Operand(self._key(matrix), self._pool(matrix.is_fixed) != CLEARED, rows, columns, is_turned)

        return Multiply(
            operand(target, False), operand(a, a.major != target.major), operand(b, b.minor != target.minor)
        )

    def _pack_one(self, matrix: Matrix, access: Access, role: str, sign: int, scope: Scope) -> None:
        """Once any entry has been faint, all later sums that are small are computed again."""
        self._find_scales(matrix, access, role, sign, scope)
        is_faint = self._fill(matrix, access, role, sign, scope)
        if not self._memory.is_backward:
            with self._code.when(is_faint):
                self._faintness().atomically("max", 0, self._code.constant(1))
        self._watch_range(matrix, scope)

    def _watch_range(self, matrix: Matrix, scope: Scope) -> None:
        """Nothing sees torch's products of real numbers, so their factors must be far from the ends of the range."""
        if self._extended is None:
            with self._entries(matrix, scope) as (_, places):
                size = self._entry(matrix, places).load(self._plane(matrix), 1, None).apply("abs")
                is_extreme = (size < tolerances.FAINT) | (size > 1 / tolerances.FAINT)
                status.flag(status.HAS_LEFT_RANGE, is_extreme & size.ne(0))

    def _find_scales(self, matrix: Matrix, access: Access, role: str, sign: int, outside: Scope) -> None:
        if self._extended is None:
            return
        code, other = self._code, matrix.minor if role == matrix.major else matrix.major
        last = self._loops[other][-1]
        with (
            self._team.sharing(outside, self._lengths(role), [self._sizes[last.variable]]) as scope,
            self._through(self._loops[role], scope) as (middle, place),
        ):
            peak, lanes = code.local(code.constant(self._extended.floor / 4, self._extended.scalar)), lanes_in(scope)
            with self._through(self._loops[other], middle, last) as (inner, other_place):
                peak.set(self._exponent(access, sign, {role: place, other: other_place}, inner).at_least(peak.get()))
            assert lanes is not None
            top = lanes.folded(peak.get(), Value.at_least)
            with code.when(lanes.is_first):
                place.store(self._scales(role), top, None)
        self._team.wait()

    @contextmanager
    def _entries(self, matrix: Matrix, outside: Scope) -> Iterator[tuple[Scope, dict[str, Position]]]:
        with (
            self._team.sharing(outside, self._lengths(matrix.major, matrix.minor)) as scope,
            self._through(self._loops[matrix.major], scope) as (middle, row),
            self._through(self._loops[matrix.minor], middle) as (inner, column),
        ):
            yield inner, {matrix.major: row, matrix.minor: column}

    @contextmanager
    def _through(
        self, loops: Sequence[Range], scope: Scope, in_lanes: Range | None = None
    ) -> Iterator[tuple[Scope, Position]]:
        """Some loops, with the number of each of their turns."""
        place = self._code.constant(0)
        with ExitStack() as stack:
            for loop in loops:
                first = 0 if loop.variable == EXAMPLE else scope.limits(loop.bounds, loop.variable)[0]
                scope = stack.enter_context(scope.loop(loop._replace(in_lanes=True), is_sum=loop is in_lanes))
                place = place * scope.size(self._sizes[loop.variable]) + (scope.variables[loop.variable].start - first)
            yield scope, Position.of(place)

    def _lengths(self, *roles: str) -> Mapping[int, str]:
        return {x.variable: self._sizes[x.variable] for own in roles for x in self._loops[own] if x.variable != EXAMPLE}

    def _room(self, role: str, scope: Scope) -> list[Value]:
        return [scope.size(self._sizes[x.variable]) for x in self._loops[role]]

    def _pitch(self, role: str, scope: Scope) -> Value:
        return reduce(Value.__mul__, self._room(role, scope), scope.code.constant(1))

    def _pool(self, is_fixed: bool) -> str:
        return CALL_GRADIENTS if self._memory.is_backward and not is_fixed else CLEARED

"""The code of one statement, term by term: its sum, and the adjoint of that sum."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..rules import Affine
from .code import BYTE, FLOAT, LANES, Buffer, Value, Variable
from .lanes import Lanes, Scope
from .numbers import Element, Extended, Numbers, Reals, power
from .ranges import Range, loop_order, ranges_of, step_along
from .statements import Access, Statement

_REALS = Reals()


class StatementCode:
    """What both ways of writing a statement need."""

    def __init__(self, statement: Statement, scope: Scope, numbers: Numbers) -> None:
        self.statement, self.numbers, self.code = statement, numbers, scope.code
        self.expressions = statement.constraints + [x for y in (statement.out, *statement.factors) for x in y.indices]
        self.scope, self.out = scope.reading(self.expressions), scope.nest.arrays[statement.out.array]

    def planes(self, access: Access) -> list[Buffer]:
        return self.numbers.planes(self.code, access.array)

    def load(self, lanes: Lanes, access: Access) -> Element:
        return lanes.load(access, self.planes(access))

    def add_to_cell(self, lanes: Lanes, value: Element) -> None:
        def combined(old: Element, new: Element) -> Element:
            return self.numbers.tidied(new if self.out.kind == "partial" else self.numbers.plus(old, new))

        lanes.update(self.statement.out, self.planes(self.statement.out), value, combined)

    def gradient(self, lanes: Lanes) -> Value:
        return lanes.load(self.statement.out, [self._gradients(self.statement.out)])[0]

    def clear_gradient(self, lanes: Lanes, access: Access) -> None:
        lanes.update(access, [self._gradients(access)], [self.code.constant(0, FLOAT)], lambda _, zero: zero)

    def add_gradient(self, lanes: Lanes, access: Access, amount: Value) -> None:
        if lanes.width > 1 and lanes.step(access) == 0:
            lanes, (amount,) = Lanes(lanes.scopes[:1]), _REALS.across((amount.widened(lanes.width),))
        lanes.update(access, [self._gradients(access)], [amount], _REALS.plus)

    def _gradients(self, access: Access) -> Buffer:
        return self.code.numbers(("gradient", access.array))


class TermCode(StatementCode):
    """Loops over the cells, and inside them over each cell's terms. Factors that all those share stay outside."""

    def __init__(self, statement: Statement, scope: Scope, numbers: Numbers, context: Sequence[Affine]) -> None:
        super().__init__(statement, scope, numbers)
        kept, summed, vector = loop_order(statement, scope.nest.arrays)
        self._guards, ranges = ranges_of(statement, kept + summed, context, vector)
        self._cells, self._terms = ranges[: len(kept)], ranges[len(kept) :]
        self._inner = [x for x in statement.factors if not summed or set(summed).intersection(x.variables)]
        self._shared = [x for x in statement.factors if x not in self._inner]

    def forward(self) -> None:
        def cell(lanes: Lanes) -> None:
            total = self._sum(lanes, self.numbers, lambda inner: self._product(inner, self._inner))
            self.add_to_cell(lanes, self._with_shared(total, self._product(lanes, self._shared)))

        self._each_cell(self._cells, cell)

    def backward(self) -> None:
        if not self.numbers.selective:
            self._each_cell(self._cells, self._share_flow if isinstance(self.numbers, Extended) else self._product_rule)
            return
        out, marked = self.statement.out, self.scope.nest.marked
        runs = [out.array in marked and step_along(out, x.variable, self.out) == 1 for x in self._cells]
        cells = [x._replace(only_flagged=out) if run else x for x, run in zip(self._cells, runs, strict=True)]
        self._each_cell(cells, self._follow_best)

    def _share_flow(self, lanes: Lanes) -> None:
        """In logarithms, each term takes its share of the cell's gradient, and each of its factors gets that."""
        total, shared = self.load(lanes, self.statement.out), self._product(lanes, self._shared)
        scale = self._taken_gradient(lanes) / total[0] * shared[0]

        def term(inner: Lanes) -> Element:
            product = self._product(inner, self._inner)
            # Rounding among huge exponents must not make a share large. Where the cell is zero it is NaN, and so 0.
            exponent = self._with_shared(product, shared)[1] - total[1]
            flow = product[0] * scale * power(exponent.where(exponent.compare("ne", exponent) | (exponent < 1), 1))
            for access in self._inner:
                self.add_gradient(inner, access, flow)
            return (flow,)

        (flow,) = self._sum(lanes, _REALS, term)
        for access in self._shared:
            self.add_gradient(lanes, access, flow)

    def _product_rule(self, lanes: Lanes) -> None:
        def pass_on(place: Lanes, accesses: Sequence[Access], weight: Element) -> Element:
            values = [self.load(place, access) for access in accesses]
            for number, access in enumerate(accesses):
                others = [weight, *values[:number], *values[number + 1 :]]
                self.add_gradient(place, access, self.numbers.product(self.code, others)[0])
            return self.numbers.product(self.code, values)

        gradient = (self._taken_gradient(lanes),)
        weight = self._with_shared(gradient, self._product(lanes, self._shared))
        total = self._sum(lanes, _REALS, lambda inner: pass_on(inner, self._inner, weight))
        pass_on(lanes, self._shared, self.numbers.times(gradient, total))

    def _follow_best(self, lanes: Lanes) -> None:
        """The first term that equals its cell takes the whole gradient. Cells without one cost only that test."""
        code, out = self.code, self.statement.out
        with code.when(self._has_gradient(lanes, out).any()):
            for cell in (Lanes([scope]) for scope in lanes.scopes):
                (total,), shared = self.load(cell, out), self._product(cell, self._shared)

                def term(inner: Lanes, cell: Lanes = cell, total: Value = total, shared: Element = shared) -> None:
                    (value,) = self._with_shared(self._product(inner, self._inner), shared)
                    with code.when(value.compare("eq", total), self._has_gradient(cell, out)):
                        self._hand_on(cell, inner)

                with code.when(self._has_gradient(cell, out), total.compare("ne", self.numbers.zero[0])):
                    cell.loop([x._replace(is_vector=False) for x in self._terms], self.expressions, term)

    def _hand_on(self, cell: Lanes, term: Lanes) -> None:
        """Move a cell's gradient to the factors of one term."""
        gradient = self.gradient(cell)
        self.clear_gradient(cell, self.statement.out)
        self._set_flag(cell, self.statement.out, False)
        for access in self.statement.factors:
            with self.code.when(self._has_gradient(term, access).compare("eq", 0)):
                self.clear_gradient(term, access)
            self._set_flag(term, access, True)
            self.add_gradient(term, access, gradient)

    def _has_gradient(self, lanes: Lanes, access: Access) -> Value:
        is_marked = access.array in self.scope.nest.marked
        (mark,) = lanes.load(access, [self.scope.flags(access) if is_marked else self._gradients(access)])
        return mark.compare("ne", 0)

    def _set_flag(self, lanes: Lanes, access: Access, value: bool) -> None:
        if access.array in self.scope.nest.marked:
            lanes.update(access, [self.scope.flags(access)], [self.code.constant(value, BYTE)], lambda _, new: new)

    def _taken_gradient(self, lanes: Lanes) -> Value:
        """The cell's gradient. A recomputed product uses the same place again at the next step."""
        gradient = self.gradient(lanes)
        if self.out.is_recomputed:
            self.clear_gradient(lanes, self.statement.out)
        return gradient

    def _each_cell(self, cells: Sequence[Range], write: Callable[[Lanes], None]) -> None:
        with self.code.when(self.scope.holds(self._guards)):
            Lanes([self.scope]).loop(cells, self.expressions, write, polls=len(cells) + len(self._terms) - 1)

    def _sum(self, lanes: Lanes, numbers: Numbers, term: Callable[[Lanes], Element]) -> Element:
        if not self._terms:
            return term(lanes)
        widths = (1, LANES) if self._terms[-1].is_vector else (lanes.width,)
        totals = {width: list(map(Variable, numbers.constant(self.code, numbers.zero, width))) for width in widths}

        def add(inner: Lanes) -> None:
            own = totals[inner.width]
            for variable, value in zip(own, numbers.plus(tuple(x.get() for x in own), term(inner)), strict=True):
                variable.set(value)

        lanes.loop(self._terms, self.expressions, add, polls=len(self._terms) - 1)
        first, *others = (tuple(x.get() for x in own) for own in totals.values())
        return numbers.plus(first, numbers.across(others[0])) if others else first

    def _product(self, lanes: Lanes, accesses: Sequence[Access]) -> Element:
        return self.numbers.product(self.code, (self.load(lanes, access) for access in accesses))

    def _with_shared(self, x: Element, shared: Element) -> Element:
        return self.numbers.times(x, shared) if self._shared else x

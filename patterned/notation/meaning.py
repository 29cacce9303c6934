"""Giving the names of one written rule their meanings. It becomes a rule for each of its cases."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from ..rules import Affine, Braces, Condition, Index, Lookup, Reference, Rule, as_affine, entries_in, variables_in
from .arithmetic import Arithmetic
from .cases import Case, Cases
from .expand import Factors, WrittenRule
from .lengths import Axis, Lengths, on_axes
from .tree import Calculated, Clause, Comparison, Mention, Name, Operation, Sum, atoms_in, indices_in

_NEVER = (Condition(Affine(-1), ">="),)


class Position(NamedTuple):
    """An index that must lie on its axis, since a term that fell off would be a mistake: a number, or a look-up
    that is perhaps shifted by one.
    """

    rule: Rule
    axis: Axis
    value: Affine
    written: Sum

    @property
    def conditions(self) -> tuple[Condition, ...]:
        """Only an entry that the rule can reach is at fault: a condition that does not use it may keep it away."""
        own = set(variables_in([self.value]))
        near = (x for x in self.rule.conditions if own.issuperset(variables_in([x.difference])))
        return tuple(x for x in near if not self.is_among(entries_in([x.difference])))

    def is_among(self, references: Iterable[Reference | Lookup]) -> bool:
        tensor, dim = self.axis
        return any(name == tensor and as_affine(indices[dim]) == self.value for name, indices in references)


class Context(NamedTuple):
    """What all the rules of a text share."""

    lengths: Lengths
    shapes: Mapping[str, tuple[str, ...]]
    formulas: Mapping[str, Affine]
    scales: Mapping[str, int | None]


class Meaning:
    def __init__(self, written: WrittenRule, number: int, context: Context) -> None:
        self._written, self._lengths = written, context.lengths
        self._variables = [variable for variable in context.lengths.variables if variable.rule == number]
        self._sizes = tuple(context.lengths.variables[variable] for variable in self._variables)
        numbers = {variable.name: position for position, variable in enumerate(self._variables)}
        self._arithmetic = Arithmetic(numbers, context.scales, lambda *x: Lookup(*self._reference(*x)), {})
        self._cases = Cases(self._sizes, context.shapes, context.formulas, written.lhs.place)

    def rules(self) -> list[Rule]:
        """There is at least one, so that the left side has rules."""
        lhs, products, condition, aggregator = self._written
        own, addends = (products[0], ()) if len(products) == 1 else ((), products)
        signed, cases = self._by_signs(indices_in([lhs, *own])), self._where(condition)
        found = [(case, arithmetic) for signs, arithmetic in signed for case in self._cases.both([signs], cases)]
        self._cases.limited(case for case, _ in found)
        rules, shorter = [], tuple(self._shorter_axes())
        for case, arithmetic in found or [(_NEVER, signed[0][1])]:
            rule = Rule(self._reference(lhs, arithmetic), (), self._sizes, (), tuple(arithmetic.variables))
            parts = [self._product(rule, x, *signs) for x in addends for signs in self._by_signs(indices_in(x))]
            rule = self._product(rule, own, case + shorter, arithmetic)
            rules.append(rule._replace(aggregator=aggregator, addends=tuple(parts)))
        return rules

    def positions(self, rules: Sequence[Rule]) -> Iterator[Position]:
        for axis, index in on_axes(self._written):
            for _, arithmetic in self._by_signs([index]) if index.is_literal or index.is_look_up else ():
                value = as_affine(self._index(index, axis, arithmetic))
                for rule in rules:
                    position = Position(rule, axis, value, index)
                    if position.is_among([rule.lhs, *rule.reads, *entries_in(rule.indices)]):
                        yield position

    def _product(self, blank: Rule, factors: Factors, case: Case, arithmetic: Arithmetic) -> Rule:
        def braces(written: Calculated) -> Braces[Reference]:
            operands = [x for x in written.operands if not isinstance(x, Name)]
            own = [arithmetic.value(x) if isinstance(x, Sum) else self._reference(x, arithmetic) for x in operands]
            return Braces(written.calculation, tuple(own)).trimmed()

        return blank._replace(
            factors=tuple(self._reference(x, arithmetic) for x in factors if isinstance(x, Mention)),
            braces=tuple(braces(x) for x in factors if isinstance(x, Calculated)),
            conditions=case,
        )

    def _reference(self, mention: Mention, arithmetic: Arithmetic) -> Reference:
        indices = (self._index(index, Axis(mention.name, dim), arithmetic) for dim, index in enumerate(mention.indices))
        return Reference(mention.name, tuple(indices))

    def _index(self, index: Sum, axis: Axis, arithmetic: Arithmetic) -> Index:
        size = self._lengths.axes[axis]
        if index.is_literal and index.offset < 0:
            return Affine.of(size).plus(index.offset)
        variable = arithmetic.variables.get(index.shifted or "")
        if variable is not None and not index.offset and self._sizes[variable] == size:
            return variable
        return arithmetic.value(index)

    def _by_signs(self, indices: Sequence[Sum]) -> list[tuple[Case, Arithmetic]]:
        """The ways in which each `abs` in some indices can be positive or negative. There is at least one."""
        found: list[tuple[Case, Arithmetic]] = [((), self._arithmetic)]
        for atom in reversed(list(filter(_is_abs, atoms_in(indices)))):
            assert isinstance(atom, Operation)
            earlier, found = found, []
            for case, arithmetic in earlier:
                positive = Condition(arithmetic.value(atom.indices[0]), ">=")
                sides = [(1, (*case, positive)), (-1, (*case, positive.opposite))]
                for sign, own in [side for side in sides if self._cases.can_hold(side[1])] or sides[:1]:
                    found.append((own, arithmetic._replace(signs={**arithmetic.signs, atom: sign})))
            self._cases.limited(case for case, _ in found)
        return found

    def _where(self, clause: Clause) -> list[Case]:
        if not isinstance(clause, Comparison):
            parts = map(self._where, clause.clauses)
            return reduce(self._cases.both, parts, [()]) if clause.word == "and" else self._cases.any_of(parts)
        signed = self._by_signs([clause.left, clause.right])
        if _is_convex(clause):
            return [tuple(_condition(clause, arithmetic) for _, arithmetic in signed)]
        return [(*signs, _condition(clause, arithmetic)) for signs, arithmetic in signed]

    def _shorter_axes(self) -> Iterator[Condition]:
        """A variable that never stands alone runs over the shortest of the axes on which it is shifted."""
        for number, variable in enumerate(self._variables):
            uses = self._lengths.uses[variable]
            has_own_axis = any(self._lengths.axes[axis] == self._sizes[number] for axis, _ in uses)
            if has_own_axis and all(index.offset for _, index in uses):
                others = {self._lengths.axes[axis]: None for axis, index in uses if index.offset < 0}
                for size in filter(self._sizes[number].__ne__, others):
                    yield Condition(Affine(-1, ((size, 1), (number, -1))), ">=")


def _condition(comparison: Comparison, arithmetic: Arithmetic) -> Condition:
    left, operator, right = comparison
    if operator[0] == "<":
        left, right = right, left
    difference = arithmetic.value(left).plus(arithmetic.value(right), -1)
    if operator in ("==", "!="):
        return Condition(difference, "==" if operator == "==" else "!=")
    return Condition(difference.plus(-1) if len(operator) == 1 else difference, ">=")


def _is_abs(atom: object) -> bool:
    return isinstance(atom, Operation) and atom.operator == "abs"


def _is_convex(comparison: Comparison) -> bool:
    """Whether each `abs` adds to the lesser side. Then it holds just if it does for all signs, and needs no cases."""
    left, operator, right = comparison
    lesser, greater = (left, right) if operator[0] == "<" else (right, left)
    adding = [atom for atom, times in (*lesser.terms, *greater.scaled(-1).terms) if times > 0]
    return operator[0] in "<>" and all(atom in adding for atom in filter(_is_abs, atoms_in([left, right])))

"""From a text to a `RuleSet`, with all that binding must check once there are tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..errors import PatternedError
from ..rules import Affine, Condition, Index, Lookup, Reference, Rule, RuleSet, as_affine, show_index, variables_in
from ..util import remembered
from .expand import WrittenRule, expand
from .lengths import Axis, Lengths, Variable, find_lengths, on_axes
from .syntax import Comparison, Mention, Name, Sum, Text, atoms_in, compared, counted_indices, mentions_in, read
from .tokens import Place
from .unread import refuse_unread

ONE = "one"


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
        """Only an entry that the rule can reach is at fault: a condition may keep it from padding."""
        own = set(variables_in([self.value]))
        return tuple(x for x in self.rule.conditions if own.issuperset(variables_in([x.difference])))


class Resolved(NamedTuple):
    rules: RuleSet
    lengths: Lengths
    #: Where each tensor, size and variable is first named, and each axis first indexed.
    tensors: Mapping[str, Mention]
    places: Mapping[str | Variable | Axis, Place]
    #: The names that are sizes, and the tensors that must be given.
    sizes: Sequence[str]
    inputs: Sequence[str]
    positions: Sequence[Position]

    @property
    def nbytes(self) -> int:
        return 4 * self.rules.nbytes


@remembered
def resolve(text: str, given_sizes: frozenset[str], one_is_given: bool, tie_all_shifts: bool) -> Resolved:
    """What a text means, given which names `sizes` has and whether a tensor is called `one`."""
    if not isinstance(text, str):
        raise PatternedError(f"rules must be a text, not a {type(text).__name__}")
    parsed = read(text)
    sizes = _size_names(parsed, given_sizes)
    written = expand(parsed.lines, sizes)
    nonterminals = {rule.lhs.name for rule in written}
    if not one_is_given and ONE not in nonterminals:
        written = [x._replace(factors=tuple(f for f in x.factors if (f.name, f.indices) != (ONE, ()))) for x in written]
    tensors = _first_mentions(written, parsed.shapes)
    tables = {lookup.name: lookup for rule in written for lookup in rule.lookups}
    for name in nonterminals.intersection(tables):
        raise tables[name].place.error(f"{name} has rules, so it holds weights; an index needs a tensor of integers")

    declared = dict(_declared_axes(parsed.shapes))
    spelt = {axis: show_index(formula, ()) for axis, formula in declared.items()}
    lengths = find_lengths(written, spelt, sizes, given_sizes.difference(sizes), tie_all_shifts)
    if not tie_all_shifts:
        refuse_unread(written, lengths, declared, sizes)
    rules = tuple(_Resolver(number, lengths).rule(rule) for number, rule in enumerate(written))
    terminals = frozenset(factor.name for rule in written for factor in rule.factors) - nonterminals
    shapes = {
        name: tuple(lengths.axes[Axis(name, dim)] for dim in range(len(mention.indices)))
        for name, mention in tensors.items()
        if name in nonterminals or name in terminals or name in tables
    }
    formulas = {spelt[axis]: formula for axis, formula in declared.items() if spelt[axis] not in sizes}
    return Resolved(
        RuleSet(written[0].lhs.name, rules, shapes, terminals, frozenset(tables), formulas),
        lengths,
        tensors,
        _places(written, parsed.shapes, sizes),
        list(sizes),
        [name for name, mention in tensors.items() if name not in nonterminals and not mention.is_number],
        [x for number, rule in enumerate(written) for x in _Resolver(number, lengths).positions(rule, rules[number])],
    )


def _size_names(text: Text, given: frozenset[str]) -> dict[str, None]:
    """The names that a `shape` line has, and those of `given` that never stand on an axis, alone or shifted."""
    mentions = [mention for line in text.lines for mention in (line.lhs, *mentions_in([line.body]))]
    indices = [index for x in mentions for index in x.indices] + [x for y in text.lines for x in compared(y.conditions)]
    atoms = list(atoms_in(indices))
    standing = {index.shifted for x in (*mentions, *atoms) if isinstance(x, Mention) for index in x.indices}
    found = {atom.name: None for atom in atoms_in(index for shape in text.shapes for index in shape.indices)}
    return found | {x.name: None for x in atoms if isinstance(x, Name) and x.name in given - standing}


def _first_mentions(rules: Sequence[WrittenRule], shapes: Sequence[Mention]) -> dict[str, Mention]:
    found: dict[str, Mention] = {}
    for mention in *(x for rule in rules for x in (rule.lhs, *rule.factors, *rule.lookups)), *shapes:
        first = found.setdefault(mention.name, mention)
        if len(first.indices) != len(mention.indices):
            here, there = counted_indices(mention.indices), len(first.indices)
            raise mention.place.error(f"{first.name} has {here} here, but {there} on line {first.place.line}")
    return found


def _declared_axes(shapes: Sequence[Mention]) -> Iterator[tuple[Axis, Affine]]:
    seen: dict[str, Mention] = {}
    for shape in shapes:
        if (first := seen.setdefault(shape.name, shape)) is not shape:
            raise shape.place.error(f"{shape.name} has a shape on line {first.place.line} already; keep one of the two")
        for dim, index in enumerate(shape.indices):
            formula = Affine(index.offset)
            for atom, coefficient in index.terms:
                if isinstance(atom, Mention):
                    raise atom.place.error(
                        "a shape is a sum of sizes and whole numbers; name a size, and give it in sizes"
                    )
                formula = formula.plus(Affine.of(atom.name), coefficient)
            if not formula.terms and formula.offset < 0:
                raise index.place.error(f"a length cannot be {formula.offset}; name a size instead")
            yield Axis(shape.name, dim), formula


def _places(
    rules: Sequence[WrittenRule], shapes: Sequence[Mention], sizes: Mapping[str, None]
) -> dict[str | Variable | Axis, Place]:
    places: dict[str | Variable | Axis, Place] = {}
    for shape in shapes:
        places |= {Axis(shape.name, dim): index.place for dim, index in enumerate(shape.indices)}
        for atom in atoms_in(shape.indices):
            places.setdefault(atom.name, atom.place)
    for number, rule in enumerate(rules):
        for axis, index in on_axes(rule):
            places.setdefault(axis, index.place)
        for atom in atoms_in(rule.indices):
            if isinstance(atom, Name):
                places.setdefault(atom.name if atom.name in sizes else Variable(number, atom.name), atom.place)
    return places


class _Resolver:
    """Gives the names of one rule their meanings."""

    def __init__(self, number: int, lengths: Lengths) -> None:
        self._lengths = lengths
        self._variables = [variable for variable in lengths.variables if variable.rule == number]
        self._numbers = {variable.name: position for position, variable in enumerate(self._variables)}
        self._sizes = tuple(lengths.variables[variable] for variable in self._variables)

    def rule(self, written: WrittenRule) -> Rule:
        conditions = (*map(self._condition, written.conditions), *self._shorter_axes())
        factors = tuple(map(self._reference, written.factors))
        return Rule(self._reference(written.lhs), factors, self._sizes, conditions, tuple(self._numbers))

    def positions(self, written: WrittenRule, rule: Rule) -> Iterator[Position]:
        for axis, index in on_axes(written):
            is_lookup = [(type(atom), times) for atom, times in index.terms] == [(Mention, 1)]
            if index.is_literal or is_lookup:
                yield Position(rule, axis, as_affine(self._index(index, axis)), index)

    def _reference(self, mention: Mention) -> Reference:
        indices = (self._index(index, Axis(mention.name, dim)) for dim, index in enumerate(mention.indices))
        return Reference(mention.name, tuple(indices))

    def _index(self, index: Sum, axis: Axis) -> Index:
        size = self._lengths.axes[axis]
        if index.is_literal and index.offset < 0:
            return Affine.of(size).plus(index.offset)
        variable = self._numbers.get(index.shifted or "")
        if variable is not None and not index.offset and self._sizes[variable] == size:
            return variable
        return self._sum(index)

    def _sum(self, index: Sum) -> Affine:
        total = Affine(index.offset)
        for atom, coefficient in index.terms:
            meaning = (
                Lookup(*self._reference(atom)) if isinstance(atom, Mention) else self._numbers.get(atom.name, atom.name)
            )
            total = total.plus(Affine.of(meaning), coefficient)
        return total

    def _condition(self, comparison: Comparison) -> Condition:
        left, operator, right = comparison
        if operator[0] == "<":
            left, right = right, left
        difference = self._sum(left).plus(self._sum(right), -1)
        if operator in ("==", "!="):
            return Condition(difference, "==" if operator == "==" else "!=")
        return Condition(difference.plus(-1) if len(operator) == 1 else difference, ">=")

    def _shorter_axes(self) -> Iterator[Condition]:
        """A variable that never stands alone runs over the shortest of the axes on which it is shifted."""
        for number, variable in enumerate(self._variables):
            uses = self._lengths.uses[variable]
            has_own_axis = any(self._lengths.axes[axis] == self._sizes[number] for axis, _ in uses)
            if has_own_axis and all(index.offset for _, index in uses):
                others = {self._lengths.axes[axis]: None for axis, index in uses if index.offset < 0}
                for size in filter(self._sizes[number].__ne__, others):
                    yield Condition(Affine(-1, ((size, 1), (number, -1))), ">=")

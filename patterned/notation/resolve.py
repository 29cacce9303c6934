"""From a text to a `RuleSet`, with all that binding must check once there are tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from ..rules import Affine, Lookup, Rule, RuleSet, show_index
from ..util import remembered
from .arithmetic import Arithmetic
from .expand import Factors, WrittenRule, expand
from .lengths import Axis, Lengths, Variable, find_lengths, on_axes
from .meaning import Context, Meaning, Position
from .names import names_in
from .tokens import Place
from .tree import Mention, Name, Operation, atoms_in, counted_indices
from .unread import refuse_unread

ONE = "one"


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
    #: For each written rule, those of its cases.
    cases: Sequence[Sequence[Rule]]

    @property
    def givable(self) -> list[tuple[str | Variable, str, str]]:
        """Each size and variable, with the name under which `sizes` can give it, and the size that this sets."""
        own = self.lengths.variables.items()
        return [*((name, name, name) for name in self.sizes), *((x, x.name, size) for x, size in own)]

    @property
    def nbytes(self) -> int:
        return 4 * self.rules.nbytes


@remembered
def resolve(
    text: str,
    given_sizes: frozenset[str],
    scales: tuple[tuple[str, int | None], ...],
    one_is_given: bool,
    tie_all_shifts: bool,
) -> Resolved:
    """What a text means, given which names `sizes` has, the values of those that multiply or divide, and whether a
    tensor is called `one`.
    """
    names = names_in(text)
    parsed, sizes = names.text, names.sizes(given_sizes)
    written = expand(parsed.lines, sizes)
    nonterminals = {rule.lhs.name for rule in written}
    if not one_is_given and ONE not in nonterminals:
        written = [rule._replace(products=list(map(_without_one, rule.products))) for rule in written]
    _check_aggregators(written)
    tensors = _first_mentions(written, parsed.shapes)
    tables = {lookup.name: lookup for rule in written for lookup in rule.lookups}
    for name in nonterminals.intersection(tables):
        raise tables[name].place.error(f"{name} has rules, so it holds weights; an index needs a tensor of integers")

    declared = dict(_declared_axes(parsed.shapes, dict(scales)))
    spelt = {axis: show_index(formula, ()) for axis, formula in declared.items()}
    lengths = find_lengths(written, spelt, sizes, given_sizes.difference(sizes), tie_all_shifts)
    if not tie_all_shifts:
        refuse_unread(written, lengths, declared, sizes)
    terminals = frozenset(factor.name for rule in written for factor in rule.reads) - nonterminals
    shapes = {
        name: tuple(lengths.axes[Axis(name, dim)] for dim in range(len(mention.indices)))
        for name, mention in tensors.items()
        if name in nonterminals or name in terminals or name in tables
    }
    formulas = {spelt[axis]: formula for axis, formula in declared.items() if spelt[axis] not in sizes}
    context = Context(lengths, shapes, formulas, dict(scales))
    meanings = [Meaning(rule, number, context) for number, rule in enumerate(written)]
    cases = [meaning.rules() for meaning in meanings]
    return Resolved(
        RuleSet(written[0].lhs.name, tuple(chain(*cases)), shapes, terminals, frozenset(tables), formulas),
        lengths,
        tensors,
        _places(written, parsed.shapes, sizes),
        list(sizes),
        [name for name, mention in tensors.items() if name not in nonterminals and not mention.is_number],
        [x for meaning, own in zip(meanings, cases, strict=True) for x in meaning.positions(own)],
        cases,
    )


def _without_one(factors: Factors) -> Factors:
    return tuple(x for x in factors if not (isinstance(x, Mention) and (x.name, x.indices) == (ONE, ())))


def _check_aggregators(rules: Sequence[WrittenRule]) -> None:
    firsts: dict[str, WrittenRule] = {}
    for rule in rules:
        if (first := firsts.setdefault(name := rule.lhs.name, rule)).aggregator != rule.aggregator:
            raise rule.lhs.place.error(
                f"{name} has '{rule.aggregator}=' here, but '{first.aggregator}=' on line {first.lhs.place.line}; "
                f"to mix aggregators, give one of them a tensor of its own, and read that in a rule for {name}"
            )


def _first_mentions(rules: Sequence[WrittenRule], shapes: Sequence[Mention]) -> dict[str, Mention]:
    found: dict[str, Mention] = {}
    for mention in *(x for rule in rules for x in (rule.lhs, *rule.reads, *rule.lookups)), *shapes:
        first = found.setdefault(mention.name, mention)
        if len(first.indices) != len(mention.indices):
            here, there = counted_indices(mention.indices), len(first.indices)
            raise mention.place.error(f"{first.name} has {here} here, but {there} on line {first.place.line}")
    return found


def _declared_axes(shapes: Sequence[Mention], scales: Mapping[str, int | None]) -> Iterator[tuple[Axis, Affine]]:
    def refuse(atom: Mention | Operation, *_: object) -> Lookup:
        raise atom.place.error("a shape is made of sizes and whole numbers; name a size, and give it in sizes")

    seen, arithmetic = dict[str, Mention](), Arithmetic({}, scales, refuse, {})
    for shape in shapes:
        if (first := seen.setdefault(shape.name, shape)) is not shape:
            raise shape.place.error(f"{shape.name} has a shape on line {first.place.line} already; keep one of the two")
        for dim, index in enumerate(shape.indices):
            for atom in atoms_in([index]):
                if isinstance(atom, Operation) and atom.operator == "abs":
                    refuse(atom)
            formula = arithmetic.value(index)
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
            if isinstance(atom, Name):
                places.setdefault(atom.name, atom.place)
    for number, rule in enumerate(rules):
        for axis, index in on_axes(rule):
            places.setdefault(axis, index.place)
        for atom in atoms_in(rule.indices):
            if isinstance(atom, Name):
                places.setdefault(atom.name if atom.name in sizes else Variable(number, atom.name), atom.place)
    return places

"""Conditions with `or`, as cases that exclude each other. Each case is a rule, so a term counts once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple, TypeAlias

from ..limits import MAX_CASES
from ..rules import Affine, Atom, Condition, Lookup, both_ways, entries_in, on_axis, variables_in, within_axes
from .tokens import Place

#: Conditions that all hold. None does where one of its look-ups leaves its table.
Case: TypeAlias = tuple[Condition, ...]


class Cases(NamedTuple):
    """The logic of one rule. Cases that plainly cannot hold are dropped; any other that is empty just has no terms."""

    #: The size of each variable.
    variables: Sequence[str]
    shapes: Mapping[str, tuple[str, ...]]
    formulas: Mapping[str, Affine]
    place: Place

    def both(self, ours: Sequence[Case], theirs: Sequence[Case]) -> list[Case]:
        joined = (a + b for a in ours for b in theirs)
        return self.limited(joined if len(ours) * len(theirs) == 1 else filter(self.can_hold, joined))

    def any_of(self, alternatives: Iterable[Sequence[Case]]) -> list[Case]:
        """Each alternative keeps what no earlier one has."""
        found, earlier = list[Case](), list[Case]()
        for whole in alternatives:
            own = whole
            for excluded in earlier:
                own = self.limited(part for case in own for part in self._outside(excluded, case))
            found, earlier = self.limited(chain(found, own)), [*earlier, *whole]
        return found

    def limited(self, cases: Iterator[Case]) -> list[Case]:
        if len(found := list(islice(cases, MAX_CASES + 1))) > MAX_CASES:
            raise self.place.error(
                f"`or` and `abs` split this rule into more than {MAX_CASES} cases; "
                "work some of its condition out beforehand, and give that as a boolean tensor"
            )
        return found

    def can_hold(self, case: Case) -> bool:
        """False if one of its conditions, or two that face each other, contradict the variables' ranges."""
        bounds = [self._spelt(bound) for condition in case for bound in condition.bounds]
        ranges = (on_axis(variable, self.variables[variable]) for variable in variables_in(bounds))
        bounds += [self._spelt(highest) for _, highest in ranges]
        differing, known = (self._spelt(x) for x, relation in case if relation == "!="), set(bounds)
        if any(x == Affine() or known.issuperset(both_ways(x)) for x in differing):
            return False
        tightest = {x.terms: x for x in sorted(bounds, key=lambda x: -x.offset)}.values()
        facing: dict[frozenset[tuple[Atom, int]], list[Affine]] = {}
        for bound in tightest:
            facing.setdefault(_direction(bound, -1), []).append(bound)
        sums = (a.plus(b) for a in tightest for b in facing.get(_direction(a, 1), ()))
        return not any(map(_is_negative, chain(tightest, sums)))

    def _outside(self, excluded: Case, case: Case) -> Iterator[Case]:
        """The parts of a case in which another does not hold, by the first thing that fails."""
        if not self.can_hold(case + excluded):
            yield case
            return
        for condition in excluded:
            read = set(entries_in(x.difference for x in case))
            unread = (entry for entry in entries_in([condition.difference]) if entry not in read)
            for step in *(x for name, indices in unread for x in within_axes(indices, self.shapes[name])), condition:
                if self.can_hold(failing := (*case, step.opposite)):
                    yield failing
                    case += (step,)

    def _spelt(self, expression: Affine) -> Affine:
        """With formulas for sizes, where those are sure not to be negative."""

        def spelt(atom: int | str) -> Affine:
            formula = self.formulas.get(atom) if isinstance(atom, str) else None
            return formula if formula and _is_negative(Affine(-1).plus(formula, -1)) else Affine.of(atom)

        is_spelt = not any(atom in self.formulas for atom, _ in expression.terms)
        return expression if is_spelt else expression.substituted(spelt)


def _direction(bound: Affine, sign: int) -> frozenset[tuple[Atom, int]]:
    return frozenset((atom, sign * times) for atom, times in bound.terms if not isinstance(atom, str))


def _is_negative(expression: Affine) -> bool:
    """Always, as no variable and no size is."""
    terms = expression.terms
    return expression.offset < 0 and all(not n or (n < 0 and not isinstance(atom, Lookup)) for atom, n in terms)

"""Exact questions about integer points, answered by isl.

A look-up counts as one more unknown integer, and a quotient as one that its definition ties down.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any

import islpy as isl

from ..rules import Affine, Atom, Lookup, Quotient, definition, entries_in, lookups_in, quotients_in
from ..util import CACHE


class Polyhedron:
    """The points at which some expressions are all at least 0. So is every size."""

    #: About what isl holds for one, with the minima that are kept.
    nbytes = 2**14

    @staticmethod
    def of(bounds: Iterable[Affine]) -> Polyhedron:
        """The search for loops, and each variant of a text, ask the same questions many times."""
        return CACHE.get((Polyhedron, key := tuple(bounds)), Polyhedron, key)

    def __init__(self, bounds: Sequence[Affine]) -> None:
        self._minima: dict[Any, float] = {}
        self._bounds, definitions = bounds, [x for own in quotients_in(bounds) for x in definition(own)]
        self._truths, bounds = set(map(_unordered, definitions)), [*bounds, *dict.fromkeys(definitions)]
        self._atoms = list(dict.fromkeys(atom for x in bounds for atom, _ in x.terms))
        self._names = {atom: f"x{number}" for number, atom in enumerate(self._atoms)}
        self._space = f"[{','.join(self._names.values())}]"
        facts = [*map(self._text, bounds), *(name for atom, name in self._names.items() if isinstance(atom, str))]
        self._set: Any = isl.BasicSet(f"{{ {self._space} : {' and '.join(f'{x} >= 0' for x in facts) or 'true'} }}")
        self.is_empty: bool = self._set.is_empty()

    def minimum(self, objective: Affine) -> float:
        """∞ if there is no point, and −∞ if there is no least value."""
        if self.is_empty:
            return math.inf
        if objective.terms not in self._minima:
            self._minima[objective.terms] = self._minimum(Affine(0, objective.terms))
        return objective.offset + self._minima[objective.terms]

    def _minimum(self, objective: Affine) -> float:
        if unnamed := [(x, 0) for x, _ in objective.terms if isinstance(x, Quotient) and x not in self._names]:
            return Polyhedron.of([*self._bounds, Affine(0, tuple(unnamed))]).minimum(objective)
        known = Affine(0, tuple(term for term in objective.terms if term[0] in self._names))
        if any(not isinstance(x, str) or times < 0 for x, times in objective.terms if x not in self._names and times):
            return -math.inf
        least = self._set.to_set().min_val(isl.Aff(f"{{ {self._space} -> [{self._text(known)}] }}"))
        return -math.inf if least.is_neginfty() else least.to_python()

    def margin(self, bound: Affine) -> float:
        """Its minimum, or −∞ if a look-up in it may fall off. It fails there, even if it is true of any entry."""
        entries = set(entries_in([bound]))
        may_fall_off = entries and not self.is_empty and not entries.issubset(entries_in(self._bounds))
        return -math.inf if may_fall_off else self.minimum(bound)

    def maximum(self, objective: Affine) -> float:
        return -self.minimum(Affine().plus(objective, -1))

    def projected(self, keep: Callable[[Atom], bool]) -> list[Affine]:
        """Bounds on some of the atoms alone that every point obeys."""
        if self.is_empty:
            return [Affine(-1)]
        shadow = self._set
        for position, atom in enumerate(self._atoms):
            if not keep(atom):
                shadow = shadow.eliminate(isl.dim_type.set, position, 1)
        found = []
        for constraint in shadow.remove_divs().remove_redundancies().get_constraints():
            factors = (constraint.get_coefficient_val(isl.dim_type.set, n).to_python() for n in range(len(self._atoms)))
            terms = tuple(term for term in zip(self._atoms, factors, strict=True) if term[1])
            found.append(Affine(constraint.get_constant_val().to_python(), terms))
            if constraint.is_equality():
                found.append(Affine().plus(found[-1], -1))
        return [bound for bound in found if _unordered(bound) not in self._truths] if self._truths else found

    def without(self, atoms: Collection[Atom]) -> list[Affine]:
        return self.projected(lambda atom: atom not in atoms)

    def _text(self, expression: Affine) -> str:
        return " + ".join([str(expression.offset), *(f"{times}*{self._names[x]}" for x, times in expression.terms)])


def _unordered(expression: Affine) -> Hashable:
    return expression.offset, frozenset(expression.terms)


def has_lookup(expression: Affine) -> bool:
    return any(isinstance(atom, Lookup) for atom, _ in expression.terms)


def pruned(bounds: Sequence[Affine], context: Sequence[Affine]) -> list[Affine]:
    """The bounds without those that follow from the others and a context.

    One follows only from bounds that have no look-up but its own, so loops keep limits that no table can move.
    """
    plain, given = [x for x in context if not has_lookup(x)], set(context)
    known = Polyhedron.of(plain)
    kept = [x for x in dict.fromkeys(bounds) if x not in given and (has_lookup(x) or known.minimum(x) < 0)]
    for bound in reversed(kept.copy()):
        own = set(lookups_in([bound]))
        others = [x for x in kept if x is not bound and own.issuperset(lookups_in([x]))]
        others += [x for x in context if has_lookup(x) and own.issuperset(lookups_in([x]))] if own else ()
        may_follow = any(_lean_alike(bound, x) for x in others) if own else others
        is_arithmetic = bool(own) and not any(entries_in([bound]))
        if (may_follow or is_arithmetic) and Polyhedron.of([*plain, *others]).minimum(bound) >= 0:
            kept.remove(bound)
    return kept


def _lean_alike(ours: Affine, theirs: Affine) -> bool:
    """Whether some look-up has the same sign in both."""
    return any(isinstance(atom, Lookup) and times * dict(theirs.terms).get(atom, 0) > 0 for atom, times in ours.terms)

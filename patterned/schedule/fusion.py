"""All the terms of a cell as one tree. A factor that several share is read once, as if it stood outside parentheses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..analysis import Factor, Polyhedron, Statement, pruned
from ..rules import Affine, Condition, looked_up_with, variables_in
from .nest import Branch, Range

# Among more branches than this, one share more hardly counts, and each pair costs a question to isl.
_MOST_COMPARED = 6


class Term(NamedTuple):
    statement: Statement
    #: The variables that it sums over, the outermost first, and whether the last is in lanes.
    summed: Sequence[int]
    in_lanes: bool
    #: The factors that have none of those, and that no enclosing branch has read.
    outer: tuple[Factor, ...]
    #: Of the others, those that are read with the last of their variables, and those that are read last of all.
    moving: tuple[Factor, ...]
    staying: tuple[Factor, ...]

    @staticmethod
    def of(statement: Statement, has_lanes: bool, may_move: Callable[[Factor], bool]) -> Term:
        """Look-ups go outside the other loops, so as to be read seldom. With `has_lanes`, the sum may have them."""
        hidden, factors = looked_up_with(statement.expressions), list(filter(may_move, statement.factors))
        summed = sorted(statement.free, key=lambda x: (x not in hidden, statement.names[x] != "entry", x))
        outer = tuple(x for x in factors if set(summed).isdisjoint(x.variables))
        moving, staying = (x for x in factors if x not in outer), (x for x in statement.factors if x not in factors)
        return Term(statement, summed, has_lanes and bool(summed), outer, tuple(moving), tuple(staying))

    @property
    def guards(self) -> list[Condition]:
        """Those that have no summed variable."""
        return [x for x in self.statement.conditions if set(self.summed).isdisjoint(variables_in([x.difference]))]


def fuse(terms: Sequence[Term], context: Sequence[Affine], keys: Iterator[int]) -> Branch:
    """`context` is what holds of the cell. Each branch takes its key from `keys`."""
    return _sum(terms, [], [], [Condition(bound, ">=") for bound in context], keys)


def listed(terms: Sequence[Term], context: Sequence[Affine], keys: Iterator[int]) -> Branch:
    """The same for another aggregator than the sum. Each branch leads to one that `is_term`."""
    known, inner = [Condition(bound, ">=") for bound in context], []
    for term in terms:
        holding = [*known, *term.statement.conditions]
        addends = [x for x in term.statement.addends if not Polyhedron.of([*_bounds(holding), *x.bounds]).is_empty]
        own = [Branch(_needed(x.conditions, holding), x.factors, key=next(keys)) for x in addends]
        if own or not term.statement.addends:
            leaf = Branch((), term.staying, own or None, key=next(keys), is_term=True)
            guards = _needed(term.guards, known)
            inner.append(_single(term._replace(staying=()), guards, [*known, *guards], keys, [leaf]))
    return Branch((), (), inner, key=next(keys))


def ranges_of(statement: Statement, variables: Sequence[int], context: Sequence[Affine]) -> list[Range]:
    """A loop for each variable, the outermost first. Each constraint goes to the last variable that it has."""

    def level(expression: Affine) -> int:
        return max((variables.index(x) for x in variables_in([expression]) if x in variables), default=-1)

    known, found = list(context), []
    for position, variable in enumerate(variables):
        known += (own := pruned([bound for bound in statement.bounds if level(bound) == position], known))
        bounds = [x for x in own if variable not in looked_up_with([x])]
        guards = [Condition(x, ">=") for x in own if x not in bounds]
        found.append(Range(variable, bounds, guards + [x for x in statement.tests if level(x.difference) == position]))
    return found


def _sum(
    terms: Sequence[Term],
    guards: Sequence[Condition],
    reads: Sequence[Factor],
    known: Sequence[Condition],
    keys: Iterator[int],
) -> Branch:
    groups, inner, waiting = list[Sequence[Term]](), [], list(terms)
    while waiting:
        counts = Counter(factor for term in waiting for factor in dict.fromkeys(term.outer))
        shared = next((factor for factor, count in counts.most_common(1) if count > 1), None)
        groups.append(group := waiting[:1] if shared is None else [x for x in waiting if shared in x.outer])
        waiting = [term for term in waiting if not any(term is x for x in group)]
        others = [set(term.guards) for term in group[1:]]
        own = _needed([x for x in group[0].guards if all(x in theirs for theirs in others)], known)
        if shared is None:
            inner.append(_single(group[0], own, [*known, *own], keys))
        else:
            rests = [x._replace(outer=x.outer[: (n := x.outer.index(shared))] + x.outer[n + 1 :]) for x in group]
            inner.append(_sum(rests, own, [shared], [*known, *own], keys))
    # A branch that meets no other, such as a base case, needs no share in the sum.
    are_alone = [len(groups) <= _MOST_COMPARED and not any(x is not y and _meet(x, y) for y in groups) for x in groups]
    alone, meeting = ([x for x, own in zip(inner, are_alone, strict=True) if own == kind] for kind in (True, False))
    if not alone:
        return Branch(guards, reads, meeting, None, not meeting, next(keys))
    return Branch(
        guards,
        reads,
        alone + [Branch((), (), meeting, None, False, next(keys))] * bool(meeting),
        None,
        True,
        next(keys),
    )


def _single(
    term: Term,
    guards: Sequence[Condition],
    known: Sequence[Condition],
    keys: Iterator[int],
    inner: Sequence[Branch] | None = None,
) -> Branch:
    left, last, in_lanes = term.moving, term.staying, term.in_lanes
    for loop in reversed(ranges_of(term.statement, term.summed, _bounds(known))):
        reads = [*(x for x in left if loop.variable in x.variables), *last]
        own = loop._replace(in_lanes=in_lanes, size=term.statement.sizes[loop.variable])
        inner = [Branch((), reads, inner, own, True, next(keys))]
        left, last, in_lanes = tuple(x for x in left if loop.variable not in x.variables), (), False
    return Branch(guards, (*term.outer, *last), inner, None, True, next(keys))


def _needed(guards: Sequence[Condition], known: Sequence[Condition]) -> list[Condition]:
    tests = [x for x in guards if x.relation != ">=" and x not in known]
    return [*(Condition(bound, ">=") for bound in pruned(_bounds(guards), _bounds(known))), *tests]


def _bounds(conditions: Sequence[Condition]) -> list[Affine]:
    return [x.difference for x in conditions if x.relation == ">="]


def _meet(ours: Sequence[Term], theirs: Sequence[Term]) -> bool:
    """Whether some cell may have a term from each."""
    return any(_can_hold(x, y) and _can_hold(y, x) for x in ours for y in theirs)


def _can_hold(term: Term, other: Term) -> bool:
    return not Polyhedron.of([*term.statement.bounds, *_bounds(other.guards)]).is_empty

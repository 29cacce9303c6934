"""Taking apart the rules that have too many terms for each cell, such as a whole grid in one rule."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import count
from math import prod
from typing import NamedTuple

from .. import thresholds
from ..contract import Estimate, Problem, pair_up, private_sums
from ..pattern import Pattern
from ..rules import Reference, Rule, RuleSet, variables_in

#: What the names of our own tensors, sizes and tables begin with.
OWN = "\0"


class Piece(NamedTuple):
    """A rule, or one part of it. The left side of any part but the last is a partial product."""

    rule: Rule
    #: The whole rule's left side, and its number among the rules for that.
    source: tuple[str, int]
    #: For each of its variables and factors, the number that it has in the whole rule. A partial product has None.
    variables: Sequence[int]
    factors: Sequence[int | None]

    @staticmethod
    def whole(rule: Rule, number: int) -> Piece:
        return Piece(rule, (rule.lhs.name, number), range(len(rule.variables)), range(len(rule.factors)))

    @property
    def is_partial(self) -> bool:
        return self.rule.lhs.name != self.source[0]


#: The pieces of some rules, by source, each after those it reads.
Split = Mapping[tuple[str, int], Sequence[Piece]]


def split_wide(
    rules: RuleSet, names: Sequence[str], sizes: Mapping[str, int], patterns: Mapping[str, Pattern]
) -> Split:
    """Those rules of some nonterminals that should be taken apart."""
    found = {}
    for name in names:
        for number, rule in enumerate(rules.of(name)):
            lengths = [sizes[size] for size in rule.variables]
            if len(rule.factors) > 1 and prod(lengths) > thresholds.WALKED_TERMS:
                densities = [patterns[factor.name].density for factor in rule.factors]
                if all(densities) and (pieces := _split(rule, number, lengths, densities)):
                    found[name, number] = pieces
    return found


def _split(rule: Rule, number: int, lengths: Sequence[int], densities: Sequence[float]) -> tuple[Piece, ...]:
    scopes, outer = [variables_in(factor.indices) for factor in rule.factors], variables_in(rule.lhs.indices)
    summed = set().union(*scopes).difference(outer)
    if len(summed) < 2 or (terms := prod(lengths[x] for x in summed)) <= thresholds.WALKED_TERMS:
        return ()
    output = frozenset([*outer, *variables_in(condition.difference for condition in rule.conditions)])
    source = (rule.lhs.name, number)
    pieces = list[Piece]()
    names = (f"{OWN}{rule.lhs.name} {number} {part}" for part in count())
    groups: list[list[tuple[Reference, int | None]]] = [[(factor, n)] for n, factor in enumerate(rule.factors)]

    def reduced(group: list[tuple[Reference, int | None]], kept: Sequence[int]) -> list[tuple[Reference, int | None]]:
        """Some factors, or their partial product if that sums anything."""
        factors, numbers = zip(*group, strict=True)
        if len(variables := variables_in(index for factor in factors for index in factor.indices)) == len(kept):
            return group
        partial = Reference(next(names), tuple(kept))
        pieces.append(Piece(Rule(partial, factors, rule.variables).over(variables), source, variables, numbers))
        return [(partial, None)]

    for place, kept in private_sums(scopes, output).items():
        groups[place], scopes[place] = reduced(groups[place], kept), kept
    if len(groups) > 2:
        estimates = list(map(Estimate, map(frozenset, scopes), densities))
        *inner, last = pair_up(Problem(estimates, output, tuple(lengths)))
        for pair in inner:
            groups.append(reduced(groups[pair.left] + groups[pair.right], sorted(pair.kept)))
        groups = [groups[last.left], groups[last.right]]

    # A walk meets few cells. So a partial product must be small beside one cell's terms, or no larger than the chart.
    largest = max((prod(lengths[x.variables[v]] for v in variables_in(x.rule.lhs.indices)) for x in pieces), default=0)
    if not pieces or (largest > terms and largest**2 > terms * prod(lengths[x] for x in outer) ** 2):
        return ()
    factors, numbers = zip(*(member for group in groups for member in group), strict=True)
    gone = summed.difference(output, variables_in(index for factor in factors for index in factor.indices))
    remaining = tuple(x for x in range(len(lengths)) if x not in gone)
    return *pieces, Piece(rule._replace(factors=factors).over(remaining), source, remaining, numbers)

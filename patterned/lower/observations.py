"""Factors whose tables are data, such as a batch of sentences.

Listing must not look inside them, or each batch would need a plan of its own. Each is therefore multiplied, before
the rules run, with the terminals that its table indexes, and the product takes their place as an ordinary factor.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ..contract import Equation
from ..engine import Derived
from ..rules import Affine, Reference, Rule, RuleSet, variables_in
from ..util import FreshNames


class Absorbed(NamedTuple):
    rules: RuleSet
    derived: Mapping[str, Derived]

    @property
    def nbytes(self) -> int:
        return self.rules.nbytes


def absorb_observations(rules: RuleSet, observed: Mapping[str, tuple[int, ...]]) -> Absorbed:
    """Rules for the same tensors that read none of the terminals in `observed`, but derived factors instead.

    `observed` gives the dimensions that each looks up.
    """
    names: dict[Derived, str] = {}
    fresh, shapes = FreshNames(rules.shapes), dict(rules.shapes)

    def absorb(rule: Rule) -> Rule:
        while seen := next((factor for factor in rule.factors if factor.name in observed), None):
            group, summed = _group(rule, seen, observed[seen.name], rules.terminals)
            members = [rule.factors[number] for number in group]
            # An index is the same letter wherever it stands on axes of one size.
            axes = [list(zip(x.indices, shapes[x.name], strict=True)) for x in (seen, *members)]
            letters = list(dict.fromkeys(axis for own in axes for axis in own))
            kept = [axis for axis in letters if axis[0] not in summed]
            inputs = tuple(tuple(map(letters.index, own)) for own in axes[1:])
            derived = Derived(tuple(x.name for x in members), Equation(inputs, tuple(map(letters.index, kept))))
            if derived not in names:
                names[derived] = fresh.take(" * ".join(derived.operands))
                shapes[names[derived]] = tuple(size for _, size in kept)
            product = Reference(names[derived], tuple(index for index, _ in kept))
            others = [factor for number, factor in enumerate(rule.factors) if number not in group]
            remaining = [variable for variable in range(len(rule.variables)) if variable not in summed]
            rule = rule._replace(factors=(*others, product)).over(remaining)
        return rule

    absorbed = tuple(map(absorb, rules.rules))
    read = {name for rule in absorbed for name, _ in rule.factors}
    unread = rules.terminals - read - rules.tables
    shapes = {name: shape for name, shape in shapes.items() if name not in unread}
    terminals = (rules.terminals & read).union(names.values())
    return Absorbed(
        replace(rules, rules=absorbed, shapes=shapes, terminals=terminals), {x: d for d, x in names.items()}
    )


def _group(rule: Rule, seen: Reference, dims: tuple[int, ...], terminals: frozenset[str]) -> tuple[list[int], set[int]]:
    """The factors to multiply with an observation, and the looked-up variables that only they have."""
    elsewhere = variables_in([*rule.lhs.indices, *(index for index in rule.indices if isinstance(index, Affine))])
    group, summed = {rule.factors.index(seen)}, set()
    for variable in (seen.indices[dim] for dim in dims):
        if isinstance(variable, int) and variable not in elsewhere:
            sharing = [number for number, (_, indices) in enumerate(rule.factors) if variable in indices]
            if all(rule.factors[number].name in terminals for number in sharing):
                group.update(sharing)
                summed.add(variable)
    return sorted(group), summed

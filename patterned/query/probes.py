"""Rules with further factors, the probes. Each is one everywhere, so its expected counts are marginals."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..rules import Reference, Rule, RuleSet
from ..util import FreshNames


class Probed(NamedTuple):
    rules: RuleSet
    #: The name of the probe for each nonterminal, or for each variable of one rule.
    probes: Mapping[Any, str]

    @property
    def nbytes(self) -> int:
        return self.rules.nbytes


def probe_nonterminals(rules: RuleSet, chosen: Sequence[str]) -> Probed:
    """Give each chosen X the one rule X += probe * X', and X' the rules of X."""
    names, shapes = FreshNames(rules.shapes), dict(rules.shapes)
    probes, changed = {}, [rule for lhs in sorted(set(rules.nonterminals).difference(chosen)) for rule in rules.of(lhs)]
    for lhs in chosen:
        probes[lhs], inner = names.numbered("probe"), names.numbered(lhs)
        shapes[probes[lhs]] = shapes[inner] = shapes[lhs]
        cell = tuple(range(len(shapes[lhs])))
        changed.append(Rule(Reference(lhs, cell), (Reference(probes[lhs], cell), Reference(inner, cell)), shapes[lhs]))
        changed += [rule._replace(lhs=rule.lhs._replace(name=inner)) for rule in rules.of(lhs)]
    return _probed(rules, changed, shapes, probes)


def probe_variables(rules: RuleSet, number: int) -> Probed:
    """In one rule, put a probe on the left side's cell together with each variable that is not on the left."""
    names, shapes, rule = FreshNames(rules.shapes), dict(rules.shapes), rules.rules[number]
    probes, factors = {}, list(rule.factors)
    for variable, size in enumerate(rule.variables):
        if variable not in rule.lhs.indices:
            probes[variable] = name = names.numbered("probe")
            shapes[name] = (*shapes[rule.lhs.name], size)
            factors.append(Reference(name, (*rule.lhs.indices, variable)))
    changed = [*rules.rules[:number], rule._replace(factors=tuple(factors)), *rules.rules[number + 1 :]]
    return _probed(rules, changed, shapes, probes)


def _probed(rules: RuleSet, changed: list[Rule], shapes: dict[str, tuple[str, ...]], probes: dict[Any, str]) -> Probed:
    return Probed(
        replace(rules, rules=tuple(changed), shapes=shapes, terminals=rules.terminals.union(probes.values())), probes
    )

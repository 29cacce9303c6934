"""The cache of what has been compiled for one grammar, and the check that it still applies."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import PatternedError, brief
from ..grammar.domains import Domain
from ..grammar.factors import FiniteFactor
from ..grammar.fgg import FGG
from ..grammar.graph import EdgeLabel
from ..grammar.hrg import HRG
from ..lower.observations import Derived, absorb_observations
from ..lower.program import Program
from ..lower.structure import Rules, Structure
from ..pattern import Pattern

_PROGRAMS_KEPT = 64


class Compiled:
    """The programs of one set of rules: one for each choice of sizes, patterns and targets seen lately."""

    def __init__(self, start: EdgeLabel, rules: Rules) -> None:
        self.start, self.rules, self.structure = start, rules, Structure(start, rules)
        self._programs: list[tuple[Any, Program]] = []
        self._absorbed: dict[Any, tuple[Compiled, dict[str, Derived]]] = {}

    @staticmethod
    def of(fgg: FGG) -> Compiled:
        # Unchanged graphs give the same skeleton objects, so this comparison is quick.
        rules = [(rule.lhs.name, rule.rhs.skeleton()) for rule in fgg.all_rules()]
        if fgg.compiled is None or (fgg.compiled.start, fgg.compiled.rules) != (fgg.start, rules):
            fgg.compiled = Compiled(fgg.start, rules)
        return fgg.compiled

    def sizes(self, fgg: FGG) -> dict[str, int]:
        try:
            return {name: fgg.domains[name].size() for name in self.structure.node_labels}
        except KeyError as error:
            raise PatternedError(f"node label {brief(error.args[0])} has no domain") from None

    def absorbing(self, observed: Mapping[str, tuple[int, ...]]) -> tuple[Compiled, dict[str, Derived]]:
        """The same grammar with the factors that hold run-time tables replaced by derived ones."""
        key = tuple(observed.items())
        if key not in self._absorbed:
            rules, derived = absorb_observations(self.rules, observed)
            self._absorbed[key] = Compiled(self.start, rules), derived
        return self._absorbed[key]

    def program(
        self,
        sizes: Mapping[str, int],
        names: Sequence[str],
        patterns: Sequence[Pattern | None],
        targets: Sequence[str],
    ) -> Program:
        key = sizes, targets, names, patterns
        for position, (known, program) in enumerate(self._programs):
            if known == key:
                self._programs.insert(0, self._programs.pop(position))
                return program
        program = Program(self.structure, sizes, names, patterns, targets)
        self._programs = [(key, program), *self._programs[: _PROGRAMS_KEPT - 1]]
        return program


def with_weights(template: FGG, domains: Mapping[str, Domain], weights: Mapping[str, Any], own_rules: bool) -> FGG:
    """A grammar that shares the template's plans. Without `own_rules` it shares the rules too, which is quicker."""
    compiled = Compiled.of(template)
    fgg = HRG.copy(template) if own_rules else copy.copy(template)
    fgg.compiled, fgg.domains, fgg.factors = compiled, dict(domains), {}
    for name, x in weights.items():
        try:
            fgg.factors[name] = FiniteFactor([domains[label.name] for label in fgg.get_edge_label(name).type], x)
        except PatternedError as error:
            raise PatternedError(f"factor {brief(name)}: {error}") from None
    return fgg

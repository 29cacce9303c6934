"""How far a variable that stands on no axis can run."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

from ..rules import Atom, Lookup, Rule, RuleSet, Tables, undivided


def free_lengths(
    rule: Rule, rules: RuleSet, free: Collection[int], sizes: Mapping[str, int], tables: Tables
) -> dict[int, float]:
    """For each free variable, a length beyond which the rule has no term, or ∞, by interval propagation."""
    highest = [math.inf if number in free else sizes[size] - 1 for number, size in enumerate(rule.variables)]

    def greatest(atom: Atom, coefficient: int) -> float:
        if isinstance(atom, Lookup):
            table = tables[atom.table]
            return coefficient * int(table.max() if coefficient > 0 else table.min()) if table.size else 0
        if isinstance(atom, str):
            return coefficient * sizes[atom]
        return coefficient * highest[atom] if coefficient > 0 else 0

    inequalities = list(map(undivided, rules.bounds(rule)))
    for _ in free:  # each round bounds at least one more, or none ever will be
        for offset, terms in inequalities:
            room = offset + sum(greatest(*term) for term in terms)
            for atom, coefficient in terms:
                if isinstance(atom, int) and atom in free and coefficient < 0 and room < math.inf:
                    highest[atom] = min(highest[atom], room // -coefficient)
    return {number: max(0, highest[number] + 1) for number in free}

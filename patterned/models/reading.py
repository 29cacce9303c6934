"""What a model's text names, and how it uses each tensor."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ..errors import PatternedError
from ..notation import resolve_for
from ..rules import Reference, as_affine, entries_in
from ..util import remembered


def names_in(rules: str) -> list[str]:
    """Those of the tensors that a text needs."""
    return list(resolve_for(checked_text(rules), (), {}).inputs)


def nonterminals_in(rules: str) -> list[str]:
    """The start symbol comes first."""
    return list(resolve_for(rules, (), {}).rules.nonterminals)


@remembered
def axes_along(rules: str, scores: str, axis: int) -> dict[str, set[int]]:
    """For each tensor, the axes that a text indexes by a variable which runs along one axis of the scores."""
    found, own = defaultdict[str, set[int]](set), resolve_for(rules, (), {}).rules
    for rule in own.rules:
        reads = [*rule.reads, *(Reference(x.table, x.indices) for x in entries_in(rule.indices))]
        for name, indices in reads:
            for number, index in enumerate(indices):
                plain = (x for x, _ in as_affine(index).terms if isinstance(x, int))
                if any(rule.variables[x] == own.shapes[scores][axis] for x in plain):
                    found[name].add(number)
    return dict(found)


def is_plain_factor(rules: str, name: str) -> bool:
    return name in names_in(rules) and name not in _names_in_braces(rules)


def check_factor(rules: str, name: str) -> None:
    """Labels and their chances are read off the uses of a tensor, so it must be a factor as it stands."""
    if name in _names_in_braces(checked_text(rules)):
        raise PatternedError(
            f"{name} cannot stand in braces here, since it marks the labels; change it before the call"
        )


def checked_text(rules: Any) -> str:
    if not isinstance(rules, str):
        raise PatternedError(f"rules must be a text like those of patterned.models.rules, not a {type(rules).__name__}")
    return rules


def _names_in_braces(rules: str) -> frozenset[str]:
    return resolve_for(rules, (), {}).rules.in_braces

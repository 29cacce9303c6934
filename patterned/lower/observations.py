"""Factors whose tables are data, such as a batch of sentences.

The compiler must not look inside them. Each is therefore multiplied, before the grammar runs, with the
terminals that its table indexes, and the product takes their place as an ordinary factor.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..contract import Equation
from ..grammar.graph import Skeleton
from .structure import Rules


class Derived(NamedTuple):
    """A factor that is an einsum of others."""

    operands: tuple[str, ...]
    equation: Equation


def absorb_observations(rules: Rules, observed: Mapping[str, tuple[int, ...]]) -> tuple[Rules, dict[str, Derived]]:
    """Rules without the terminals in `observed`, which gives the dimensions that each looks up."""
    names: dict[Derived, str] = {}
    taken = {name for lhs, rule in rules for name in (lhs, *(name for name, _ in rule.edges))}

    def name_of(derived: Derived) -> str:
        if derived not in names:
            name = " * ".join(derived.operands)
            while name in taken:
                name += "'"
            taken.add(name)
            names[derived] = name
        return names[derived]

    def absorb(rule: Skeleton) -> Skeleton:
        while edge := next((edge for edge in rule.edges if edge[0] in observed), None):
            group, summed = [rule.edges.index(edge)], set[int]()
            for node in (edge[1][dim] for dim in observed[edge[0]]):
                sharing = [number for number, (_, nodes) in enumerate(rule.edges) if node in nodes]
                if node not in rule.externals and all(
                    rule.edges[n][0] in rule.terminals - set(names.values()) for n in sharing
                ):
                    group, summed = sorted({*group, *sharing}), summed | {node}
            operands, inputs = zip(*(rule.edges[number] for number in group), strict=True)
            letters = list(dict.fromkeys(node for nodes in (edge[1], *inputs) for node in nodes))
            kept = [node for node in letters if node not in summed]
            equation = Equation(
                tuple(tuple(map(letters.index, nodes)) for nodes in inputs), tuple(map(letters.index, kept))
            )
            name = name_of(Derived(operands, equation))
            edges = [other for number, other in enumerate(rule.edges) if number not in group] + [(name, tuple(kept))]
            remaining = [node for node in range(len(rule.nodes)) if node not in summed]
            rule = Skeleton(
                tuple(rule.nodes[node] for node in remaining),
                tuple((label, tuple(map(remaining.index, nodes))) for label, nodes in edges),
                tuple(map(remaining.index, rule.externals)),
                frozenset(label for label, _ in edges if label in rule.terminals or label == name),
            )
        return rule

    absorbed = [(lhs, absorb(rule)) for lhs, rule in rules]
    return absorbed, {name: derived for derived, name in names.items()}

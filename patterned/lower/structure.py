"""A grammar's rules as the compiler reads them: typed, and grouped into recursive components."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property

from ..errors import PatternedError, brief
from ..grammar.graph import EdgeLabel, Skeleton
from ..util import strong_components

Rules = Sequence[tuple[str, Skeleton]]


class Structure:
    """Everything about a grammar that depends on neither its domains nor its weights."""

    def __init__(self, start: EdgeLabel, rules: Rules) -> None:
        #: The domain of each axis of each label, in order of first appearance.
        self.types = {start.name: tuple(label.name for label in start.node_labels)}
        self.rules: dict[str, list[Skeleton]] = {}
        self.terminals: set[str] = set()
        for lhs, skeleton in rules:
            self.rules.setdefault(lhs, []).append(skeleton)
            self.terminals |= skeleton.terminals
            for name, nodes in (lhs, skeleton.externals), *skeleton.edges:
                domains = tuple([skeleton.nodes[node] for node in nodes])
                if self.types.setdefault(name, domains) != domains:
                    raise PatternedError(
                        f"{brief(name)} is used with type {brief(self.types[name])}, "
                        f"but with type {brief(domains)} in a rule for {brief(lhs)}"
                    )
        if both := self.terminals.intersection([start.name, *self.rules]):
            raise PatternedError(f"{brief(min(both))} is both a terminal and a nonterminal")
        self.nonterminals = [name for name in self.types if name not in self.terminals]
        self.node_labels = list(
            {label: None for _, skeleton in rules for label in skeleton.nodes} | dict.fromkeys(self.types[start.name])
        )
        self._numbers = {name: number for number, name in enumerate(self.nonterminals)}

    def edge_names(self, lhs: str) -> list[str]:
        return [name for skeleton in self.rules.get(lhs, ()) for name, _ in skeleton.edges]

    @cached_property
    def _successors(self) -> list[list[int]]:
        numbers = self._numbers
        return [[numbers[name] for name in self.edge_names(lhs) if name in numbers] for lhs in self.nonterminals]

    def components(self, roots: Iterable[str]) -> list[list[str]]:
        """The nonterminals that the roots need, in strong components, dependencies first."""
        found = strong_components(self._successors, [self._numbers[root] for root in roots])
        return [[self.nonterminals[number] for number in members] for members in found]

    def is_recursive(self, component: Sequence[str]) -> bool:
        number = self._numbers[component[0]]
        return len(component) > 1 or number in self._successors[number]

    def nonlinear_rule(self, roots: Iterable[str]) -> str | None:
        """A nonterminal that has a rule with two edges from its own component."""
        for component in self.components(roots):
            members = set(component)
            for lhs in component:
                if any(sum(name in members for name, _ in rule.edges) > 1 for rule in self.rules.get(lhs, ())):
                    return lhs
        return None

    def recursion_fed_by(self, roots: Iterable[str]) -> dict[str, str]:
        """For each label whose value enters a recursion, a recursive nonterminal that it enters."""
        fed: dict[str, str] = {}
        for component in reversed(self.components(roots)):
            for lhs in component:
                if (entered := lhs if self.is_recursive(component) else fed.get(lhs)) is not None:
                    fed.update(dict.fromkeys(self.edge_names(lhs), entered))
        return fed

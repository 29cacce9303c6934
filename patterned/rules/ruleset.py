"""A whole set of rules, and what follows from their structure alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType

from ..kernels.graphs import Groups, strong_components
from .indices import Affine, entries_in, quotients_in, variables_in, within_axes
from .rule import SUM, Aggregator, Rule

# About what the tuples of one reference take.
_REFERENCE_BYTES = 200


@dataclass(frozen=True)
class RuleSet:
    """Equations between tensors. Sizes and tables are named, and get their values only when the rules are run."""

    start: str
    rules: tuple[Rule, ...]
    #: For each tensor and table, in order of first appearance, the name of each axis's size.
    shapes: Mapping[str, tuple[str, ...]] = field(hash=False)
    #: The tensors that are given. Any other is a nonterminal: the sum of its rules, and so zero if it has none.
    terminals: frozenset[str]
    #: The integer tensors in which indices are looked up.
    tables: frozenset[str] = frozenset()
    #: The sizes that are computed from others, such as n+1 or n//2.
    formulas: Mapping[str, Affine] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name in "shapes", "formulas":
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))

    def __str__(self) -> str:
        shapes = [f"{name}[{','.join(shape)}]" for name, shape in self.shapes.items() if shape]
        return "\n".join([f"shape {', '.join(shapes)}"] * bool(shapes) + list(map(str, self.rules)))

    @property
    def nbytes(self) -> int:
        return _REFERENCE_BYTES * sum(2 + len(rule.reads) for rule in self.rules)

    @cached_property
    def nonterminals(self) -> list[str]:
        return [name for name in self.shapes if name not in self.terminals and name not in self.tables]

    @cached_property
    def sizes(self) -> list[str]:
        """The names of the sizes of all axes and variables."""
        lists = *(rule.variables for rule in self.rules), *self.shapes.values()
        return list({size: None for sizes in lists for size in sizes})

    @cached_property
    def sums(self) -> dict[str, Affine]:
        """The formulas without quotients. To the loops, any other size is just a number."""
        return {size: formula for size, formula in self.formulas.items() if not any(quotients_in([formula]))}

    @cached_property
    def has_expressions(self) -> bool:
        return not all(rule.is_plain for rule in self.rules)

    @cached_property
    def is_mixed(self) -> bool:
        """Whether it has braces, or another aggregator than the sum."""
        return not all(rule.is_sum for rule in self.rules)

    @cached_property
    def in_braces(self) -> frozenset[str]:
        braces = (x for rule in self.rules for part in rule.parts for x in part.braces)
        return frozenset(read.name for x in braces for read in x.reads)

    @cached_property
    def read_whole(self) -> frozenset[str]:
        """The tensors whose zeros count like any other number, so that no term is dropped for reading one."""
        return self.in_braces.union(x.name for rule in self.rules if rule.aggregator != SUM for x in rule.reads)

    def aggregator(self, nonterminal: str) -> Aggregator:
        return next((rule.aggregator for rule in self.of(nonterminal)), SUM)

    def summing_by(self, aggregator: Aggregator) -> RuleSet:
        """The same equations, in a semiring whose sum is that aggregator."""
        own = ([x._replace(aggregator=SUM) for x in y.parts] if y.aggregator == aggregator else [y] for y in self.rules)
        return replace(self, rules=tuple(rule for parts in own for rule in parts))

    def of(self, nonterminal: str) -> Sequence[Rule]:
        """The rules that add to one nonterminal."""
        return self._by_lhs.get(nonterminal, ())

    def reads(self, nonterminal: str) -> Sequence[str]:
        """The distinct tensors in the rules of one nonterminal, in order of appearance."""
        return self._reads.get(nonterminal, ())

    def index_bounds(self, rule: Rule) -> Iterator[Affine]:
        """Expressions that are all at least 0 just where each index of a rule, or of a look-up, lies on its axis.

        Its addends have their own.
        """
        rule = rule._replace(addends=())
        for name, indices in rule.lhs, *rule.reads, *entries_in(rule.indices):
            yield from (x.difference for x in within_axes(indices, self.shapes[name]))

    def bounds(self, rule: Rule) -> list[Affine]:
        """Those, and the expressions that its conditions keep at least 0."""
        return [*self.index_bounds(rule), *(bound for condition in rule.conditions for bound in condition.bounds)]

    def components(self, targets: Iterable[str]) -> Sequence[Sequence[str]]:
        """The nonterminals that the targets need, in strong components, dependencies first."""
        if (key := tuple(targets)) not in self._components:
            found = strong_components(self._graph, map(self._numbers.__getitem__, key)).tolist()
            self._components[key] = [[self.nonterminals[number] for number in members] for members in found]
        return self._components[key]

    def is_recursive(self, component: Sequence[str]) -> bool:
        return len(component) > 1 or component[0] in self.reads(component[0])

    def nonlinear_nonterminal(self, targets: Iterable[str]) -> str | None:
        """One that the targets need, and that has a rule with two factors from its own component."""
        return next((name for component in self.components(targets) for name in self._nonlinear(component)), None)

    def recursions_fed(self, targets: Iterable[str], only_nonlinear: bool = False) -> dict[str, str]:
        """For each terminal whose value enters a recursion that the targets need, a nonterminal of that recursion."""
        fed: dict[str, str] = {}
        for component in reversed(self.components(targets)):
            counts = bool(list(self._nonlinear(component))) if only_nonlinear else self.is_recursive(component)
            for lhs in component:
                if (entered := lhs if counts else fed.get(lhs)) is not None:
                    fed.update(dict.fromkeys(self.reads(lhs), entered))
        return {name: recursion for name, recursion in fed.items() if name in self.terminals}

    def check(self) -> None:
        """Assert that

        1. the start symbol and each left side are nonterminals, and only tables are looked up;
        2. each tensor has an index for each axis, and each variable in an index is one of its rule's;
        3. a bare variable has the size of its axis;
        4. all the rules of a nonterminal have one aggregator, and no sum has addends.
        """
        assert {self.start, *self._by_lhs} <= set(self.nonterminals)
        for rule in self.rules:
            assert rule.aggregator == self.aggregator(rule.lhs.name) and not (rule.addends and rule.is_sum), rule
            lookups = list(entries_in(rule.indices))
            assert all(lookup.table in self.tables for lookup in lookups), rule
            assert all(0 <= variable < len(rule.variables) for variable in variables_in(rule.indices)), rule
            for name, indices in rule.lhs, *rule.reads, *lookups:
                assert len(indices) == len(self.shapes[name]), rule
                for index, size in zip(indices, self.shapes[name], strict=True):
                    assert isinstance(index, Affine) or rule.variables[index] == size, rule

    def _nonlinear(self, component: Sequence[str]) -> Iterator[str]:
        members = set(component)
        for lhs in component:
            products = (part for rule in self.of(lhs) for part in rule.parts)
            if any(sum(name in members for name, _ in x.reads) > 1 for x in products):
                yield lhs

    @cached_property
    def _by_lhs(self) -> dict[str, list[Rule]]:
        found: dict[str, list[Rule]] = {}
        for rule in self.rules:
            found.setdefault(rule.lhs.name, []).append(rule)
        return found

    @cached_property
    def _reads(self) -> dict[str, list[str]]:
        return {
            lhs: list({name: None for rule in rules for name, _ in rule.reads}) for lhs, rules in self._by_lhs.items()
        }

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.nonterminals)}

    @cached_property
    def _components(self) -> dict[tuple[str, ...], Sequence[Sequence[str]]]:
        return {}

    @cached_property
    def _graph(self) -> Groups:
        numbers = self._numbers
        return Groups.of([[numbers[name] for name in self.reads(x) if name in numbers] for x in self.nonterminals])

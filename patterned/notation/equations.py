"""What `parse_fgg` gives for a text that is not a sum over derivations."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from ..errors import PatternedError, brief
from ..grammar import FGG, Bound, EdgeLabel, NodeLabel, RangeDomain, Written, stand_for, why_no_grammar
from .binding import bind


class Equations(FGG):
    """It has a start symbol, domains and factors, and can be solved. Whatever asks for its graphs is told why not."""

    def __init__(
        self, text: str, given: Mapping[str, Any], sizes: Mapping[str, int], bound: Bound | None = None
    ) -> None:
        """`bound` is what the others come to, if that is known."""
        super().__init__()
        rules, weights, found, tables = bound or bind(text, given, sizes)
        self.refusal, self._text, self._sizes = why_no_grammar(rules), text, sizes
        self._given = {name: tables.get(name, given[name]) for name in given if name not in weights}
        self._names = [name for name in given if name in weights]
        for size in rules.sizes:
            self.add_domain(NodeLabel(size), RangeDomain(found[size]))
        for name in *rules.nonterminals, *weights:
            labels, is_given = map(NodeLabel, rules.shapes[name]), name in weights
            self.add_edge_label(EdgeLabel(name, labels, is_terminal=is_given, is_nonterminal=not is_given))
        for name, x in weights.items():
            self.new_finite_factor(name, x)
        self._start = self.get_edge_label(rules.start)
        stand_for(self, Written(rules, found, tables, self.domains, {}))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Equations) and self.compiled.rules == other.compiled.rules

    def __reduce__(self) -> tuple[Any, ...]:
        given = self._given | {name: self.factors[name].weights for name in self._names}
        return Equations, (self._text, given, self._sizes), {"semiring": self.semiring}

    def __repr__(self) -> str:
        return f"<Equations for {brief(self.start.name)}>"

    def _repr_svg_(self) -> None:
        return None

    def copy(self) -> Self:
        twin = type(self)(*self.__reduce__()[1])._with_own_weights()
        twin.semiring = self.semiring
        return twin

    @property
    def _rules(self) -> Any:
        raise PatternedError(self.refusal)

    @_rules.setter
    def _rules(self, _: Any) -> None:
        """The base class starts with an empty table."""

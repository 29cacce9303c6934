"""One rule: terms for the cells of a nonterminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from .braces import Braces
from .indices import Affine, Condition, Index, show_index

#: What a cell makes of its terms: the semiring's sum or product, or the greatest or the least as plain numbers.
Aggregator: TypeAlias = Literal["+", "*", "max", "min"]
SUM: Aggregator = "+"


class Reference(NamedTuple):
    """A tensor, with an index for each of its axes."""

    name: str
    indices: tuple[Index, ...]

    def show(self, names: Sequence[str]) -> str:
        return self.name + (f"[{','.join(show_index(index, names) for index in self.indices)}]" if self.indices else "")


class Rule(NamedTuple):
    """Gives `lhs` the product of the `factors` and the `braces` as a term, once for each assignment of the variables
    under which every index lies on its axis and the conditions hold.

    >>> print(Rule(Reference("X", (0,)), (Reference("m", (0, 1)), Reference("X", (1,))), ("n", "n"), names=("i", "j")))
    X[i] += m[i,j] * X[j]
    """

    lhs: Reference
    factors: tuple[Reference, ...]
    #: For each variable, the name of its size. It runs from 0.
    variables: tuple[str, ...]
    conditions: tuple[Condition, ...] = ()
    #: What the user called the variables, where that is known.
    names: tuple[str, ...] = ()
    braces: tuple[Braces[Reference], ...] = ()
    aggregator: Aggregator = SUM
    #: If there are any, it has no factors of its own. Its term is the sum of their terms, and exists if one of those
    #: does. They have its left side and its variables.
    addends: tuple[Rule, ...] = ()

    @property
    def is_sum(self) -> bool:
        """Whether it adds products of tensors, and no more."""
        return self.aggregator == SUM and not self.braces

    @property
    def parts(self) -> list[Rule]:
        """A rule for each of its products."""
        return [x._replace(conditions=self.conditions + x.conditions) for x in self.addends] or [self]

    @property
    def reads(self) -> Sequence[Reference]:
        """Its factors, and the tensors in its braces and its addends."""
        if not (self.braces or self.addends):
            return self.factors
        own = [*self.factors, *(read for x in self.braces for read in x.reads)]
        return own + [read for x in self.addends for read in x.reads]

    @property
    def is_plain(self) -> bool:
        """Whether every index is a bare variable, and it is a sum with no condition."""
        if self.conditions or not self.is_sum:
            return False
        return {type(index) for _, indices in (self.lhs, *self.factors) for index in indices} <= {int}

    @property
    def only_slices(self) -> bool:
        """The same, but an index may also be a fixed position."""
        computed = [index for index in self.indices if not isinstance(index, int)]
        are_fixed = all(isinstance(atom, str) for index in computed for atom, _ in index.terms)
        return self.is_sum and not self.conditions and are_fixed

    @property
    def indices(self) -> list[Index]:
        """All that the rule computes from its variables: its references' indices, and its conditions' differences."""
        on_axes = [index for _, indices in (self.lhs, *self.factors) for index in indices]
        on_axes += [index for x in self.braces for index in x.indices]
        on_axes += [index for x in self.addends for index in x.indices]
        return on_axes + [condition.difference for condition in self.conditions]

    @property
    def shown_names(self) -> Sequence[str]:
        return self.names or [f"v{number}" for number in range(len(self.variables))]

    def over(self, variables: Sequence[int]) -> Rule:
        """The same rule with its variables in another order. Those that it does not use may be left out."""

        def renumbered(atom: int | str) -> Index:
            return variables.index(atom) if isinstance(atom, int) else Affine.of(atom)

        def moved(reference: Reference) -> Reference:
            indices = (renumbered(x) if isinstance(x, int) else x.substituted(renumbered) for x in reference.indices)
            return Reference(reference.name, tuple(indices))

        return Rule(
            moved(self.lhs),
            tuple(map(moved, self.factors)),
            tuple(self.variables[variable] for variable in variables),
            tuple(Condition(difference.substituted(renumbered), relation) for difference, relation in self.conditions),
            tuple(self.names[variable] for variable in variables) if self.names else (),
            tuple(x.mapped(moved, lambda number: number.substituted(renumbered)) for x in self.braces),
            self.aggregator,
            tuple(x.over(variables) for x in self.addends),
        )

    def __str__(self) -> str:
        names, body = self.shown_names, " + ".join(part._product for part in self.parts)
        conditions = " and ".join(condition.show(names) for condition in self.conditions)
        return f"{self.lhs.show(names)} {self.aggregator}= {body}{' if ' if conditions else ''}{conditions}"

    def show_braces(self, braces: Braces[Reference]) -> str:
        return braces.show(lambda x: x.show(self.shown_names), lambda x: show_index(x, self.shown_names))

    @property
    def _product(self) -> str:
        factors = [factor.show(self.shown_names) for factor in self.factors]
        return " * ".join([*factors, *map(self.show_braces, self.braces)]) or "one"

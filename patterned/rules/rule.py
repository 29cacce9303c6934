"""One rule: a product of tensors that adds to a nonterminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .indices import Affine, Condition, Index, show_index


class Reference(NamedTuple):
    """A tensor, with an index for each of its axes."""

    name: str
    indices: tuple[Index, ...]

    def show(self, names: Sequence[str]) -> str:
        return self.name + (f"[{','.join(show_index(index, names) for index in self.indices)}]" if self.indices else "")


class Rule(NamedTuple):
    """Adds the product of `factors` to `lhs`, once for each assignment of the variables under which every index lies
    on its axis and the conditions hold.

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

    @property
    def is_plain(self) -> bool:
        """Whether every index is a bare variable, and there is no condition."""
        if self.conditions:
            return False
        return {type(index) for _, indices in (self.lhs, *self.factors) for index in indices} <= {int}

    @property
    def only_slices(self) -> bool:
        """The same, but an index may also be a fixed position."""
        computed = [index for index in self.indices if not isinstance(index, int)]
        return not self.conditions and all(isinstance(atom, str) for index in computed for atom, _ in index.terms)

    @property
    def indices(self) -> list[Index]:
        """All that the rule computes from its variables: its references' indices, and its conditions' differences."""
        on_axes = [index for _, indices in (self.lhs, *self.factors) for index in indices]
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
        )

    def __str__(self) -> str:
        names = self.shown_names
        product = " * ".join(factor.show(names) for factor in self.factors) or "one"
        conditions = " and ".join(condition.show(names) for condition in self.conditions)
        return f"{self.lhs.show(names)} += {product}{' if ' if conditions else ''}{conditions}"

"""Writing out parentheses, so that each product is a rule with just the variables that it names."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count, product
from math import prod
from typing import NamedTuple

from .. import thresholds
from ..limits import MAX_WRITTEN_PRODUCTS
from .tree import ALWAYS, Clause, Group, Line, Mention, Name, Part, Sum, atoms_in, compared, mentions_in

Factors = tuple[Mention, ...]


class WrittenRule(NamedTuple):
    lhs: Mention
    factors: Factors
    condition: Clause

    @property
    def indices(self) -> list[Sum]:
        return [index for mention in (self.lhs, *self.factors) for index in mention.indices] + compared(self.condition)

    @property
    def lookups(self) -> list[Mention]:
        return [atom for atom in atoms_in(self.indices) if isinstance(atom, Mention)]


def expand(lines: Sequence[Line], sizes: Collection[str]) -> list[WrittenRule]:
    """One rule for each product. Where those would be very many, parentheses become nonterminals of their own."""
    rules, helpers, numbers = [], list[WrittenRule](), count(1)

    def written_out(group: Group, outside: Sequence[Sum]) -> Iterator[Factors]:
        for parts in group.products:
            choices = []
            for position, part in enumerate(parts):
                others = [*outside, *_indices([*parts[:position], *parts[position + 1 :]])]
                choices.append([(part,)] if isinstance(part, Mention) else list(written_out(part, others)))
                many = prod(map(len, choices)) > thresholds.WRITTEN_PRODUCTS and len(choices[-1]) > 1
                if many and (lhs := _helper(f"({next(numbers)})", choices[-1], others, sizes, part)) is not None:
                    helpers.extend(WrittenRule(lhs, factors, ALWAYS) for factors in choices[-1])
                    choices[-1] = [(lhs,)]
                if prod(map(len, choices)) > MAX_WRITTEN_PRODUCTS:
                    raise part.place.error(
                        f"written out, this has more than {MAX_WRITTEN_PRODUCTS:,} products; "
                        "give some of the parentheses rules of their own"
                    )
            yield from (sum(chosen, ()) for chosen in product(*choices))

    for lhs, body, condition in lines:
        products = written_out(body, [*lhs.indices, *compared(condition)])
        rules += [WrittenRule(lhs, factors, condition) for factors in products]
    return rules + helpers


def _helper(
    name: str, products: Sequence[Factors], outside: Sequence[Sum], sizes: Collection[str], part: Part
) -> Mention | None:
    """A nonterminal for some products, if each variable that they share with the rest stands alone in all of them."""
    inside = _names(_indices(factor for factors in products for factor in factors))
    shared = [variable for variable in inside if variable in _names(outside) and variable not in sizes]
    for factors in products:
        if not {index.shifted for index in _indices(factors) if not index.offset}.issuperset(shared):
            return None
    return Mention(name, tuple(Sum.of(Name(x, part.place)) for x in shared), part.place)


def _indices(parts: Iterable[Part]) -> list[Sum]:
    return [index for mention in mentions_in(parts) for index in mention.indices]


def _names(indices: Iterable[Sum]) -> dict[str, None]:
    return {atom.name: None for atom in atoms_in(indices) if isinstance(atom, Name)}

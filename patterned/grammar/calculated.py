"""Braces as tables, for whatever needs a grammar."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..engine import calculate
from ..errors import PatternedError
from ..pattern import check_cells
from ..rules import SUM, Affine, Braces, Reference, Rule, RuleSet, Tables, entries_in, value_of, within_axes
from ..tensor import PatternedTensor
from ..tensor.typed import with_digits
from ..util import CACHE, FreshNames
from ..util.devices import HOST, home_of_float64
from .domains import Domain
from .factors import Factor, FiniteFactor, IndexFactor

# What making a table and its gradient takes for each cell, and for each operand there.
_CELL_BYTES, _OPERAND_BYTES = 24, 16


class Recipe(NamedTuple):
    """Braces with an axis for each of their variables. Where an index falls off, the table holds 0."""

    braces: Braces[Reference]
    shape: tuple[str, ...]

    def table(
        self, weights: Mapping[str, PatternedTensor], sizes: Mapping[str, int], tables: Tables
    ) -> PatternedTensor:
        shape, reads = [sizes[size] for size in self.shape], [weights[x.name] for x in self.braces.reads]
        check_cells(prod(shape), _CELL_BYTES + _OPERAND_BYTES * len(self.braces.operands), "a table of some braces")
        known: dict[Any, Any] = {**sizes, **dict(enumerate(np.indices(shape, sparse=True)))}
        home = next((x.device for x in weights.values() if x.device != HOST), HOST)
        device, exists = home_of_float64(home), np.ones((), bool)

        def position(index: Any, length: int | None = None) -> Tensor:
            nonlocal exists
            value, is_defined = value_of(index, known, tables)
            exists = exists & is_defined & (length is None or (value >= 0) & (value < length))
            return torch.as_tensor(value if length is None else np.clip(value, 0, max(0, length - 1)), device=device)

        def operand(x: Reference | Affine) -> Tensor:
            if isinstance(x, Affine):
                return position(x)
            whole = weights[x.name]
            places = tuple(map(position, x.indices, whole.pattern.shape))
            dense = PatternedTensor.of(with_digits(whole.physical), whole.pattern, whole.default).to_dense().to(device)
            return dense[places] if dense.numel() else dense.sum()

        operands = [operand(x).double().expand(shape) for x in self.braces.operands]
        found = calculate(self.braces.calculation, *operands or [torch.zeros((), dtype=torch.float64, device=device)])
        dtypes = [x.dtype for x in reads or weights.values() if x.dtype.is_floating_point]
        dtype = max(dtypes, key=lambda x: x.itemsize, default=torch.get_default_dtype())
        return PatternedTensor(found.where(torch.as_tensor(exists, device=device), 0).to(home, dtype))


class Tabulated(NamedTuple):
    """Rules that read a new terminal for each braces."""

    rules: RuleSet
    recipes: Mapping[str, Recipe]

    @property
    def nbytes(self) -> int:
        return self.rules.nbytes


def why_no_grammar(rules: RuleSet) -> str | None:
    others = (f"{x.lhs.name} has '{x.aggregator}='" for x in rules.rules if x.aggregator != SUM)
    inside = (f"{x} has rules, and stands in braces" for x in rules.nonterminals if x in rules.in_braces)
    if (cause := next(others, None) or next(inside, None)) is None:
        return None
    return (
        f"{cause}, so the text is not a sum over derivations, and has no graphs and no distribution; "
        "it can be run, differentiated, explained and pickled"
    )


def tabulated(rules: RuleSet) -> Tabulated:
    if not rules.is_mixed:
        return Tabulated(rules, {})
    if (refusal := why_no_grammar(rules)) is not None:
        raise PatternedError(refusal)
    return CACHE.get("tabulated", _tabulated, rules, owner=rules)


def _tabulated(rules: RuleSet) -> Tabulated:
    names, fresh = dict[Recipe, str](), FreshNames(rules.shapes)

    def plain(rule: Rule) -> Rule:
        factors, conditions = list(rule.factors), list(rule.conditions)
        for braces in rule.braces:
            own = Rule(Reference("", ()), (), rule.variables, braces=(braces,)).over(braces.variables)
            if (recipe := Recipe(own.braces[0], own.variables)) not in names:
                names[recipe] = fresh.take(rule.show_braces(braces))
            factors.append(Reference(names[recipe], braces.variables))
            for name, indices in *braces.reads, *entries_in(braces.indices):
                axes = ((x, size) for x, size in zip(indices, rules.shapes[name], strict=True) if isinstance(x, Affine))
                conditions += (condition for x, size in axes for condition in within_axes([x], [size]))
        return rule._replace(factors=tuple(factors), conditions=tuple(dict.fromkeys(conditions)), braces=())

    own, recipes = tuple(map(plain, rules.rules)), {name: recipe for recipe, name in names.items()}
    shapes = {**rules.shapes, **{name: recipe.shape for name, recipe in recipes.items()}}
    return Tabulated(replace(rules, rules=own, shapes=shapes, terminals=rules.terminals.union(recipes)), recipes)


class CalculatedFactor(IndexFactor):
    """The table of some braces. It is made whenever it is read, from the `factors` that its grammar has by then."""

    recipe: Any

    def __init__(
        self, doms: Iterable[Domain], recipe: tuple[Recipe, Mapping[str, int], Tables], factors: Mapping[str, Factor]
    ) -> None:
        Factor.__init__(self, doms)
        self.recipe, self.factors = recipe, factors

    def __deepcopy__(self, memo: dict[int, Any]) -> FiniteFactor:
        if self.recipe is None:
            return super().__deepcopy__(memo)
        return CalculatedFactor(self.domains, self.recipe, copy.deepcopy(self.factors, memo))

    def __reduce__(self) -> tuple[Any, ...]:
        if self.recipe is None:
            return super().__reduce__()
        return CalculatedFactor, (self.domains, self.recipe, {}), {"factors": self.factors}

    @property
    def weights(self) -> PatternedTensor:
        if self.recipe is None:
            return self._weights
        recipe, sizes, tables = self.recipe
        given = {name: x.weights for name, x in self.factors.items() if not isinstance(x, IndexFactor)}
        return recipe.table(given, sizes, tables)

    @weights.setter
    def weights(self, weights: Any) -> None:
        self._weights, self.recipe = FiniteFactor(self.domains, weights).weights, None

    def copy(self) -> Any:
        return super().copy() if self.recipe is None else CalculatedFactor(self.domains, self.recipe, self.factors)


def adopt_calculated(factors: dict[str, Factor]) -> None:
    """Let those that have come from another grammar read the others."""
    own = {name: x for name, x in factors.items() if isinstance(x, CalculatedFactor) and x.recipe is not None}
    factors |= {name: CalculatedFactor(x.domains, x.recipe, factors) for name, x in own.items()}

"""What a `GrammarModule` computes, as functions of its rules and weights. Its operator computes the same."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from torch import Tensor

from ..errors import PatternedError, brief
from ..grammar import FGG, bound_rules, with_factors
from ..notation import tensor_names
from ..semiring import Semiring
from ..tensor import PatternedTensor
from .shortcut import calls_like
from .slices import total_of
from .sum_product import prepare_with


def module_total(
    rules: str | FGG,
    held: Mapping[str, PatternedTensor],
    weights: dict[str, Any],
    semiring: Semiring,
    sizes: Mapping[str, int],
    options: Mapping[str, Any],
) -> Tensor | PatternedTensor:
    """The start symbol's tensor, which may be a plain one. `weights` take the place of `held` ones of their names."""
    if not isinstance(rules, str):
        bound = bound_rules(with_weights(rules, held, weights, own_rules=False))
        return total_of(bound, partial(prepare_with, semiring=semiring, **options))
    plain = {name: x.to_dense() if x.pattern.is_dense else x for name, x in held.items()} | weights if held else weights
    calls = calls_like(rules, plain, semiring, sizes, options)
    if calls.shortcut is not None and (found := calls.shortcut(plain)) is not None:
        return found
    prepare = partial(prepare_with, semiring=semiring, **options)
    return calls.solve(rules, {**held, **weights}, plain, dict(sizes), prepare)


def with_weights(rules: FGG, held: Mapping[str, Any], weights: Mapping[str, Any], own_rules: bool) -> FGG:
    check_names(rules, weights, {})
    return with_factors(rules, rules.domains, {**rules.factors, **held, **weights}, own_rules=own_rules)


def check_names(rules: str | FGG, names: Collection[str], sizes: Mapping[str, int]) -> frozenset[str]:
    """Refuse a name that the rules do not take. Returns the names of the look-up tables."""
    if isinstance(rules, str):
        known, tables = tensor_names(rules, names, sizes)
    else:
        known, tables = [label.name for label in rules.terminals()], frozenset()
    if unknown := set(names).difference(known):
        raise PatternedError(f"{brief(min(unknown))} is not a terminal of the grammar")
    return tables

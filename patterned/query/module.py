"""A grammar as a `torch.nn.Module`."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from types import MappingProxyType
from typing import Any

import torch
from torch import nn

from ..errors import PatternedError, brief
from ..grammar import FGG, as_weights, bound_rules, is_index_factor, with_factors
from ..notation import BoundText, tensor_names
from ..pattern import Pattern, check_copy
from ..semiring import RealSemiring, Semiring, checked
from ..tensor import Nonphysical, PatternedTensor, as_patterned
from ..tensor.typed import copy_digits, has_digits, lend_digits
from ..util import uncompiled
from .distribution import Distribution
from .shortcut import calls_like
from .slices import total_of
from .sum_product import prepare_with

_REAL = RealSemiring()


class GrammarModule(nn.Module):
    """A grammar whose call is its sum-product.

    `rules` is an `FGG`, or text for `parse_fgg`. Floating-point `weights` given here (or held by the
    `FGG`) become parameters, unless `frozen` names them; the others become buffers. Weights given to a
    call, such as observations or another network's output, serve for that call alone. With `dense`,
    a call gives a plain tensor. `options` are those of `sum_product`.
    """

    # Stored modules may lack these.
    dense = False
    _typed: Mapping[str, torch.Tensor] = MappingProxyType({})

    def __init__(
        self,
        rules: str | FGG,
        weights: Mapping[str, Any] | None = None,
        *,
        frozen: tuple[str, ...] = (),
        sizes: Mapping[str, int] | None = None,
        semiring: Semiring | None = None,
        dense: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        self.semiring = checked(semiring) or (rules.semiring if isinstance(rules, FGG) else None)
        self.dense, self.options, self.sizes = dense, options, dict(sizes or {})
        self._rules = rules if isinstance(rules, str) else FGG.copy(rules)
        self._patterns: dict[str, Nonphysical] = {}
        held: dict[str, Any] = {}
        self._typed = typed = dict[str, torch.Tensor]()  # torch's copies of a parameter would drop its digits
        if isinstance(self._rules, FGG):
            factors = self._rules.factors
            held = {name: factors.pop(name).weights for name in list(factors) if not is_index_factor(factors[name])}
        tables = self._check_names([*(weights or {}), *frozen])
        for name, values in (held | dict(weights or {})).items():
            x = as_patterned(values) if name in tables else as_weights(values)
            self._patterns[name] = x.nonphysical()
            if isinstance(values, nn.Parameter):  # shared with whoever else holds it
                self.register_parameter(_key(name), values)
                continue
            check_copy(x.physical, f"a module's copy of {brief(name)}")
            own = x.physical.detach().clone(memory_format=torch.contiguous_format)
            if has_digits(x.physical):
                typed[name] = copy_digits(x.physical, own.clone())
            if x.dtype.is_floating_point and name not in frozen:
                self.register_parameter(_key(name), nn.Parameter(own))
            else:
                self.register_buffer(_key(name), own)

    def weights(self) -> dict[str, PatternedTensor]:
        """The tensors that the module holds, by name. They share its storage."""
        for name, typed in self._typed.items():
            lend_digits(typed, getattr(self, _key(name)))
        return {name: pattern.reincarnate(getattr(self, _key(name))) for name, pattern in self._patterns.items()}

    @uncompiled
    def fgg(self, /, **weights: Any) -> FGG:
        """The grammar that a call with these weights would solve. It remembers the module's semiring."""
        if isinstance(self._rules, str):
            fgg = BoundText.of(self._rules, self.weights() | weights, self.sizes).fgg()
        else:
            fgg = self._with_weights(self._rules, weights, own_rules=True)
        fgg.semiring = self.semiring or RealSemiring()
        return fgg

    @uncompiled
    def distribution(self, /, **weights: Any) -> Distribution:
        """The distribution of that grammar's derivations, with the start symbol's axes as a batch."""
        if isinstance(self._rules, str):
            text = BoundText.of(self._rules, self.weights() | weights, self.sizes)
            return Distribution(text, self.semiring or RealSemiring(), way=self.options.get("way"))
        return Distribution(self.fgg(**weights), way=self.options.get("way"))

    @uncompiled
    def forward(self, /, **weights: Any) -> Any:
        """The start symbol's tensor."""
        if isinstance(self._rules, str):
            return self._solve_text(self._rules, weights)
        bound = bound_rules(self._with_weights(self._rules, weights, own_rules=False))
        z = total_of(bound, partial(prepare_with, semiring=self.semiring, **self.options))
        return z.to_dense() if self.dense else z

    def _solve_text(self, text: str, weights: dict[str, Any]) -> Any:
        semiring, given, plain = self.semiring or _REAL, weights, weights
        if self._patterns:
            given = (held := self.weights()) | weights
            plain = {name: x.to_dense() if x.pattern.is_dense else x for name, x in held.items()} | weights
        found: torch.Tensor | PatternedTensor | None
        calls = calls_like(text, plain, semiring, self.sizes, self.options)
        if calls.shortcut is None or (found := calls.shortcut(plain)) is None:
            prepare = partial(prepare_with, semiring=semiring, **self.options)
            found = calls.solve(text, given, plain, dict(self.sizes), prepare)
        if isinstance(found, PatternedTensor):
            return found.to_dense() if self.dense else found
        return found if self.dense else _as_result(found, semiring.zero)

    def _with_weights(self, rules: FGG, given: Mapping[str, Any], own_rules: bool) -> FGG:
        self._check_names(list(given))
        return with_factors(rules, rules.domains, {**rules.factors, **self.weights(), **given}, own_rules=own_rules)

    def _check_names(self, names: list[str]) -> frozenset[str]:
        """Refuse a name that the rules do not take. Returns the names of the look-up tables."""
        if isinstance(self._rules, str):
            known, tables = tensor_names(self._rules, names, self.sizes)
        else:
            known, tables = [label.name for label in self._rules.terminals()], frozenset()
        if unknown := set(names).difference(known):
            raise PatternedError(f"{brief(min(unknown))} is not a terminal of the grammar")
        return tables

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *arguments: Any) -> None:
        if isinstance(self._rules, FGG):  # stored states may hold the cells of index factors, which are not weights
            for name in self._rules.factors.keys() - self._patterns.keys():
                state_dict.pop(prefix + _key(name), None)
        super()._load_from_state_dict(state_dict, prefix, *arguments)


def _as_result(x: torch.Tensor, zero: float) -> PatternedTensor:
    return PatternedTensor.of(x.squeeze() if 1 in x.shape else x, Pattern.dense(x.shape), zero)


def _key(name: str) -> str:
    """A name that a module's attribute can have: no dots, and no clash with `type`, `train` and the like."""
    return "w_" + name.replace("%", "%25").replace(".", "%2E")

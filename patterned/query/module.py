"""A grammar as a `torch.nn.Module`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.compiler import is_compiling

from ..errors import brief
from ..grammar import FGG, as_weights, is_index_factor
from ..notation import BoundText
from ..pattern import check_copy
from ..semiring import RealSemiring, Semiring, checked
from ..tensor import Nonphysical, PatternedTensor, as_patterned
from ..tensor.typed import copy_digits, has_digits, lend_digits
from ..util import uncompiled
from ..util.modes import only_inlined
from .description import Structure
from .distribution import Distribution
from .totals import check_names, module_total, with_weights
from .tracing import traced_total

_REAL = RealSemiring()


class GrammarModule(nn.Module):
    """A grammar whose call is its sum-product.

    `rules` is an `FGG`, or text for `parse_fgg`. Floating-point `weights` given here (or held by the
    `FGG`) become parameters, unless `frozen` names them; the others become buffers. Weights given to a
    call, such as observations or another network's output, serve for that call alone. With `dense`,
    a call gives a plain tensor. `options` are those of `sum_product`.
    """

    # Stored modules may lack this.
    dense = False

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
        tables = check_names(self._rules, [*(weights or {}), *frozen], self.sizes)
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
        self._structure = Structure(self._rules, self._patterns)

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
            fgg = with_weights(self._rules, self.weights(), weights, own_rules=True)
        fgg.semiring = self.semiring or RealSemiring()
        return fgg

    @uncompiled
    def distribution(self, /, **weights: Any) -> Distribution:
        """The distribution of that grammar's derivations, with the start symbol's axes as a batch."""
        if isinstance(self._rules, str):
            text = BoundText.of(self._rules, self.weights() | weights, self.sizes)
            return Distribution(text, self.semiring or RealSemiring(), way=self.options.get("way"))
        return Distribution(self.fgg(**weights), way=self.options.get("way"))

    def forward(self, /, **weights: Any) -> Any:
        """The start symbol's tensor."""
        found = self._trace(weights)
        return self._solve(weights) if found is None else found

    @only_inlined
    def _trace(self, weights: dict[str, Any]) -> Any:
        """None outside a graph, as after a call that has ended one."""
        if not is_compiling():
            return None
        held, semiring = {name: getattr(self, _key(name)) for name in self._patterns}, self.semiring or _REAL
        return traced_total(
            self._structure.key, held, self._typed, weights, semiring, self.sizes, self.options, self.dense
        )

    @uncompiled
    def _solve(self, weights: dict[str, Any]) -> Any:
        semiring, held = self.semiring or _REAL, self.weights() if self._patterns else {}
        found = module_total(self._rules, held, weights, semiring, self.sizes, self.options)
        if isinstance(found, PatternedTensor):
            return found.to_dense() if self.dense else found
        return found if self.dense else PatternedTensor.of_plain(found, semiring.zero)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        del state["_structure"]  # its key means nothing to another process
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_typed": {}} | state)
        self._structure = Structure(self._rules, self._patterns)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *arguments: Any) -> None:
        if isinstance(self._rules, FGG):  # stored states may hold the cells of index factors, which are not weights
            for name in self._rules.factors.keys() - self._patterns.keys():
                state_dict.pop(prefix + _key(name), None)
        super()._load_from_state_dict(state_dict, prefix, *arguments)


def _key(name: str) -> str:
    """A name that a module's attribute can have: no dots, and no clash with `type`, `train` and the like."""
    return "w_" + name.replace("%", "%25").replace(".", "%2E")

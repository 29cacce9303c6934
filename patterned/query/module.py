"""A grammar as a `torch.nn.Module`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch import nn

from ..errors import PatternedError, brief
from ..grammar.factors import as_weights
from ..grammar.fgg import FGG
from ..notation.binding import notation
from ..semiring import Semiring
from ..tensor import Nonphysical, PatternedTensor
from .compiled import with_weights
from .sum_product import sum_product


class GrammarModule(nn.Module):
    """A grammar whose call is its sum-product.

    `rules` is an `FGG`, or text for `parse_fgg`. Floating-point `weights` given here (or held by the
    `FGG`) become parameters, unless `frozen` names them; the others become buffers. Weights given to a
    call, such as observations or another network's output, serve for that call alone. `options` are
    those of `sum_product`.
    """

    def __init__(
        self,
        rules: str | FGG,
        weights: Mapping[str, Any] | None = None,
        *,
        frozen: tuple[str, ...] = (),
        sizes: Mapping[str, int] | None = None,
        semiring: Semiring | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self.semiring, self.options, self.sizes = semiring, options, dict(sizes or {})
        self._rules = rules if isinstance(rules, str) else FGG.copy(rules)
        self._patterns: dict[str, Nonphysical] = {}
        held: dict[str, Any] = {}
        if isinstance(self._rules, FGG):
            held = {name: factor.weights for name, factor in self._rules.factors.items()}
            self._rules.factors = {}
        self._check_names([*(weights or {}), *frozen])
        for name, values in (held | dict(weights or {})).items():
            x = as_weights(values)
            self._patterns[name] = x.nonphysical()
            if isinstance(values, nn.Parameter):  # shared with whoever else holds it
                self.register_parameter(_key(name), values)
            elif x.dtype.is_floating_point and name not in frozen:
                self.register_parameter(_key(name), nn.Parameter(x.physical.detach().contiguous().clone()))
            else:
                self.register_buffer(_key(name), x.physical.detach().contiguous().clone())

    def weights(self) -> dict[str, PatternedTensor]:
        """The tensors that the module holds, by name. They share its storage."""
        return {name: pattern.reincarnate(getattr(self, _key(name))) for name, pattern in self._patterns.items()}

    def fgg(self, /, **weights: Any) -> FGG:
        """The grammar that a call with these weights would solve, for queries such as `viterbi`."""
        return self._bind(weights, own_rules=True)

    def forward(self, /, **weights: Any) -> PatternedTensor:
        """The start symbol's tensor."""
        return sum_product(self._bind(weights, own_rules=False), semiring=self.semiring, **self.options)

    def _bind(self, given: Mapping[str, Any], own_rules: bool) -> FGG:
        weights = self.weights() | dict(given)
        if isinstance(self._rules, str):
            return notation(self._rules).bind(weights, self.sizes, own_rules)
        self._check_names(list(given))
        return with_weights(self._rules, self._rules.domains, weights, own_rules)

    def _check_names(self, names: list[str]) -> None:
        rules = self._rules
        known = set(notation(rules).terminals if isinstance(rules, str) else (x.name for x in rules.terminals()))
        if unknown := [name for name in names if name not in known]:
            raise PatternedError(f"{brief(unknown[0])} is not a terminal of the grammar")


def _key(name: str) -> str:
    """A name that a module's attribute can have: no dots, and no clash with `type`, `train` and the like."""
    return "w_" + name.replace("%", "%25").replace(".", "%2E")

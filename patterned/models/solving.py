"""What the models ask of a text."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .. import tolerances
from ..errors import PatternedError, brief
from ..pattern import Indices
from ..query import Distribution, GrammarModule
from ..semiring import LogSemiring, ViterbiSemiring
from ..util import CACHE, remembered
from ..util.transforms import in_any_transform, needs_gradient
from .arguments import widened
from .labels import within
from .reading import check_factor, checked_text, names_in

_LOG, _VITERBI = LogSemiring(), ViterbiSemiring()
# A chain of this length reaches all the rules of a model of any usual order.
_TELLING_LENGTH = 8


def log_total(rules: str, /, **tensors: Any) -> Tensor:
    """The log of each example's total weight."""
    return _module(checked_text(rules), False)(**tensors)


def best_score(rules: str, /, **tensors: Any) -> Tensor:
    """That of each example's best derivation."""
    return _module(checked_text(rules), True)(**tensors)


def best_labels(rules: str, name: str, /, **tensors: Any) -> tuple[Tensor, Tensor]:
    """The best scores, and the position that they use in each row of one tensor, or −1. No row may be used twice."""
    scores, uses = _with_uses(best_score, rules, name, tensors)
    numbers = torch.arange(1, uses.shape[-1] + 1, dtype=uses.dtype, device=uses.device)
    return scores, uses.mul_(numbers).sum(-1).long().sub_(1)  # twice as quick as `argmax`


def marginals(rules: str, name: str, /, **tensors: Any) -> Tensor:
    """Those of one tensor. Unless they must be differentiable, a warm call gives them, and copies nothing."""
    if in_any_transform() or any(needs_gradient(x) for x in tensors.values() if isinstance(x, Tensor)):
        return distribution(rules, **tensors).marginals(name).to_dense()
    return _with_uses(log_total, rules, name, tensors)[1]


def distribution(rules: str, /, **tensors: Any) -> Distribution:
    return _module(checked_text(rules), False).distribution(**tensors)


def weights_of(layer: nn.Module, rules: str, given: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    """The tensors that a text names: the model's `given` ones, `more` from the caller, and else the layer's own."""
    names = names_in(rules)
    if unused := [name for name in more if name in given or name not in names]:
        raise PatternedError(f"{brief(unused[0])} is no argument, and no new tensor that the rules name")
    given = given | more
    found = {name: given[name] if name in given else getattr(layer, name, None) for name in names}
    if missing := [name for name, x in found.items() if x is None]:
        raise PatternedError(f"the rules name {brief(missing[0])}; set it on the layer, or pass it to the call by name")
    return {name: widened(x) if isinstance(x, Tensor) else x for name, x in found.items()}


def check_chain(rules: str, name: str, tensors: dict[str, Any], lengths: Indices, time_axis: int = 1) -> None:
    """That changed rules use a score once at each position. A text is tried until it has met a long enough example."""
    check_factor(rules, name)
    if not in_any_transform():
        key = _try_chain, rules, min(int(lengths.max(initial=0)), _TELLING_LENGTH)
        CACHE.get(key, _try_chain, rules, name, tensors, lengths, time_axis)


def _try_chain(rules: str, name: str, tensors: dict[str, Any], lengths: Indices, time_axis: int) -> None:
    if name not in tensors:
        raise PatternedError(f"the rules must have {name} as a factor, since it marks the labels")
    totals, uses = _with_uses(log_total, rules, name, tensors | {name: torch.zeros_like(tensors[name])})
    counts = uses.sum(-1).movedim(time_axis, 1).numpy(force=True)
    is_read = within(lengths, counts.shape[1]) & totals.isfinite().numpy(force=True)[:, None]
    if (is_wrong := is_read & (abs(counts - 1) > tolerances.USED_ONCE)).any():
        raise PatternedError(
            f"the rules must use {name} once at each position, since it marks the labels, but at position "
            f"{np.argwhere(is_wrong)[0, 1]} they use it {counts[is_wrong][0]:.3g} times; give other uses another name"
        )


def _with_uses(total: Callable[..., Tensor], rules: str, name: str, tensors: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """Some totals, and their gradient by one tensor, which is how often their derivations use each of its cells."""
    with torch.inference_mode(False), torch.enable_grad():
        own = {key: _detached(x) if isinstance(x, Tensor) else x for key, x in tensors.items()}
        totals = total(rules, **own | {name: own[name].requires_grad_()})
        return totals.detach(), torch.autograd.grad(totals.sum(), own[name], materialize_grads=True)[0]


def _detached(x: Tensor) -> Tensor:
    """Autograd cannot keep a tensor that was made in inference mode."""
    return x.clone() if x.is_inference() else x.detach()


@remembered
def _module(rules: str, is_best: bool) -> GrammarModule:
    return GrammarModule(rules, semiring=_VITERBI if is_best else _LOG, dense=True)

"""A warm call of a text that runs as loops, on plain tensors. It plans nothing, and is one light node of autograd.

It serves only what is ordinary. For anything else, from a bad weight to a second derivative, it asks the general way.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from ..grammar import Bound
from ..notation import Resolved, fit
from ..util import uncompiled
from ..util.modes import in_any_mode
from ..util.transforms import in_any_transform, is_vectorized
from ..tensor.typed import may_have_digits, with_digits
from .evaluation import Evaluation, coarse_total
from .tickets import redeem, ticket_for

if TYPE_CHECKING:
    from ..runtime import Repeat

#: Prepares a call in the general way.
General = Callable[[Mapping[str, Any]], Evaluation]


def signature(given: Mapping[str, Any]) -> Hashable | None:
    """All that calls with one shortcut have in common, or None if these arguments can have none."""
    found: list[Hashable] = [torch.get_default_dtype(), torch.is_grad_enabled()]
    for name, x in given.items():
        if type(x) in (Tensor, nn.Parameter) and x.is_cpu and x.layout is torch.strided and not x.is_nested:
            found += name, x.dtype, x.ndim, x.requires_grad
        elif type(x) is list or type(x) is np.ndarray:
            found.append(name)
        else:
            return None
    return None if in_any_transform() or in_any_mode() else tuple(found)


class Shortcut:
    def __init__(
        self, resolved: Resolved, repeat: Repeat, evaluation: Evaluation, literals: Mapping[str, Tensor]
    ) -> None:
        self._resolved, self.repeat, self._literals = resolved, repeat, literals
        self._ranks = {name: len(resolved.rules.shapes[name]) for name in resolved.rules.tables}
        self.dtype, settings = evaluation.call.dtype, evaluation.call.settings
        is_watched = settings.semiring.logarithmic and repeat.keeps
        self._largest = coarse_total(settings.dtype) if is_watched else float("inf")

    @staticmethod
    def of(resolved: Resolved, bound: Bound, evaluation: Evaluation, given: Mapping[str, Any]) -> Shortcut | None:
        """That for calls like one which has been prepared, if there can be one."""
        (stage, *others), call = evaluation.program.stages, evaluation.call
        are_floats = all(x.physical.is_floating_point() and x.pattern.is_dense for x in bound.weights.values())
        are_tensors = all(isinstance(given.get(name), Tensor | None) for name in bound.weights)
        if (
            others
            or stage.way != "loops"
            or not (are_floats and are_tensors and call.dtype.is_floating_point and call.device.type == "cpu")
        ):
            return None
        from ..runtime import Loops, Repeat

        assert isinstance(stage, Loops)
        literals = {name: x.physical for name, x in bound.weights.items() if name not in given}
        return Shortcut(resolved, Repeat(stage, call.settings.native, list(bound.weights)), evaluation, literals)

    def __call__(self, given: Mapping[str, Any], sizes: Mapping[str, int], general: General) -> Tensor | None:
        """The start symbol's tensor, or None if the call is out of the ordinary."""
        tables, shapes = {}, {}
        for name, x in given.items():
            if name in self._ranks:  # a copy, since the backward pass reads it too
                with suppress(ValueError, TypeError):
                    x = x.numpy() if isinstance(x, Tensor) else np.asarray(x)
                if (
                    not isinstance(x, np.ndarray)
                    or x.dtype.kind not in "ib"
                    or x.ndim != self._ranks[name]
                    or 0 in x.strides
                ):
                    return None
                tables[name] = x.astype(np.int64, "C")
            shapes[name] = x.shape
        weights = [self._literals[name] if name in self._literals else given[name] for name in self.repeat.inputs]
        if True in map(may_have_digits, weights):
            weights = list(map(with_digits, weights))
        solved = self.repeat.forward(*fit(self._resolved, shapes, sizes, tables), weights)
        if solved is None or solved.largest >= self._largest:
            return None
        if not self.repeat.keeps:
            return self.result(solved)
        return _Known.apply((self, solved), partial(self._again, general, tables), *weights)

    def result(self, solved: Any) -> Tensor:
        (result,) = solved.results[0].values()
        return result.to(self.dtype, copy=True)

    def _again(self, general: General, tables: Mapping[str, Any], weights: list[Tensor]) -> Evaluation:
        named = zip(self.repeat.inputs, weights, strict=True)
        return general({**tables, **{name: x for name, x in named if name not in self._literals}})


class _Known(torch.autograd.Function):
    """Links a result that has been computed already."""

    @staticmethod
    def forward(ctx: Any, known: tuple[Shortcut, Any], again: Callable[..., Evaluation], *weights: Tensor) -> Tensor:
        (ctx.shortcut, solved), ctx.again = known, again
        ctx.save_for_backward(ticket_for(solved), *weights)
        return ctx.shortcut.result(solved)

    @staticmethod
    @uncompiled
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        (ticket, *weights), needs, repeat = ctx.saved_tensors, ctx.needs_input_grad[2:], ctx.shortcut.repeat
        is_plain = not (torch.is_grad_enabled() or in_any_transform() or in_any_mode() or is_vectorized(seed))
        if (
            is_plain
            and (solved := redeem(ticket)) is not None
            and (found := repeat.backward(solved, weights, seed, needs)) is not None
        ):
            return None, None, *found
        evaluation = ctx.again(weights)
        numbers = [
            evaluation.call.names.index(name) if needed else None
            for name, needed in zip(repeat.inputs, needs, strict=True)
        ]
        point = evaluation.solve(evaluation.storage)[0]
        return (
            None,
            None,
            *map(
                point.derivative({0: seed.to(evaluation.call.dtype)}, [], [n for n in numbers if n is not None]).get,
                numbers,
            ),
        )

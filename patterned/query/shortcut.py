"""A warm call of a text that runs as loops, on plain tensors. It plans nothing, and is one light node of autograd.

It serves only what is ordinary. For anything else, from a bad weight to a second derivative, it asks the general way.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from ..grammar import Bound
from ..notation import Resolved, fit
from ..tensor.typed import may_have_digits, with_digits
from ..util import uncompiled
from ..util.modes import in_any_mode
from ..util.transforms import in_any_transform, is_vectorized
from .evaluation import Evaluation, coarse_total

if TYPE_CHECKING:
    from ..runtime import Pass

#: Prepares a call in the general way.
General = Callable[[Mapping[str, Any]], Evaluation]


def signature(given: Mapping[str, Any]) -> Hashable | None:
    """All that calls with one shortcut have in common, or None if these arguments can have none."""
    found: list[Hashable] = [torch.get_default_dtype(), torch.is_grad_enabled()]
    for name, x in given.items():
        if type(x) in (Tensor, nn.Parameter) and x.is_cpu and x.layout is torch.strided and not x.is_nested:
            found += name, x.dtype, x.ndim, x.requires_grad
        elif type(x) in (list, np.ndarray):
            found.append(name)
        else:
            return None
    return None if in_any_transform() or in_any_mode() else tuple(found)


def has_shortcut(evaluation: Evaluation, bound: Bound, given: Mapping[str, Any]) -> bool:
    """Whether a call is loops alone, from dense tensors of floats to one of float32 or float64."""
    is_plain = all(x.physical.is_floating_point() and x.pattern.is_dense for x in bound.weights.values())
    are_tensors = all(isinstance(given.get(name), Tensor | None) for name in bound.weights)
    is_usual = evaluation.call.dtype in (torch.float32, torch.float64) and evaluation.call.device.type == "cpu"
    return [stage.way for stage in evaluation.program.stages] == ["loops"] and is_plain and are_tensors and is_usual


class Shortcut:
    """That for calls like one which has been prepared."""

    def __init__(self, evaluation: Evaluation, bound: Bound, given: Mapping[str, Any], resolved: Resolved, general: General) -> None:
        from ..runtime import Loops, Repeat

        (stage,), settings = evaluation.program.stages, evaluation.call.settings
        assert isinstance(stage, Loops)
        self._resolved, self._general = resolved, general
        self._repeat = Repeat(stage, settings.native, list(bound.weights), evaluation.call.dtype)
        self._literals = {name: x.physical for name, x in bound.weights.items() if name not in given}
        self._ranks = {name: len(resolved.rules.shapes[name]) for name in resolved.rules.tables}
        is_watched = settings.semiring.logarithmic and stage.for_gradients
        self._largest = coarse_total(settings.dtype) if is_watched else math.inf

    def __call__(self, given: Mapping[str, Any], sizes: Mapping[str, int]) -> Tensor | None:
        """The start symbol's tensor, or None if the call is out of the ordinary."""
        tables, shapes = {}, {}
        for name, x in given.items():
            if name in self._ranks:
                with suppress(ValueError, TypeError):
                    tables[name] = x = x.numpy() if isinstance(x, Tensor) else np.asarray(x)
                if name not in tables or x.dtype.kind not in "ib" or x.ndim != self._ranks[name] or 0 in x.strides:
                    return None
                tables[name] = x.astype(np.int64, copy=False)
            shapes[name] = x.shape
        weights = [self._literals[name] if name in self._literals else given[name] for name in self._repeat.inputs]
        if True in map(may_have_digits, weights):
            weights = list(map(with_digits, weights))
        solved = self._repeat.forward(*fit(self._resolved, shapes, sizes, tables), weights)
        if solved is None or solved.largest >= self._largest:
            return None
        return _Known.apply((self, solved), *weights) if self._repeat.keeps else next(iter(solved.results[0].values()))

    def gradients(self, solved: Pass, weights: Sequence[Tensor], seed: Tensor, needs: Sequence[bool]) -> Sequence[Tensor | None]:
        is_plain = not (torch.is_grad_enabled() or in_any_transform() or in_any_mode() or is_vectorized(seed))
        if is_plain and (found := self._repeat.backward(solved, weights, seed, needs)) is not None:
            return found
        sizes, shapes, names = solved.setting.sizes, self._resolved.rules.shapes, self._repeat.inputs
        tables = {x: np.resize(solved.setting.tables[x], [sizes[size] for size in shapes[x]]) for x in self._ranks}
        evaluation = self._general(tables | {x: own for x, own in zip(names, weights, strict=True) if x not in self._literals})
        numbers = [evaluation.call.names.index(name) for name in names]
        wanted = [number for number, needed in zip(numbers, needs, strict=True) if needed]
        point, _ = evaluation.solve(evaluation.storage)
        return list(map(point.derivative({0: seed.to(evaluation.call.dtype)}, [], wanted).get, numbers))


class _Known(torch.autograd.Function):
    """Links a result that has been computed already. Its memory is saved as tensors, so autograd frees it in time."""

    @staticmethod
    def forward(ctx: Any, known: tuple[Shortcut, Pass], *weights: Tensor) -> Tensor:
        ctx.shortcut, solved = known
        ctx.solved = solved._replace(blocks=(), results=())
        ctx.save_for_backward(*weights, *solved.blocks)
        (result,) = solved.results[0].values()
        return result

    @staticmethod
    @uncompiled
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        saved, needs = ctx.saved_tensors, ctx.needs_input_grad[1:]
        solved = ctx.solved._replace(blocks=saved[len(needs) :])
        return None, *ctx.shortcut.gradients(solved, saved[: len(needs)], seed, needs)

"""A warm call of a text that runs as loops, on plain tensors. It plans nothing, and is one light node of autograd.

It serves only what is ordinary. For anything else, from a bad weight to a second derivative, it asks the general way.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from .. import thresholds
from ..errors import LimitError
from ..grammar import Bound
from ..notation import Resolved, Ruler, bind, resolve_for, table_checks
from ..semiring import Semiring, is_native
from ..tensor import PatternedTensor
from ..tensor.typed import may_have_digits, with_digits
from ..util import CACHE, uncompiled
from ..util.devices import HOST
from ..util.modes import autocast_is_on
from ..util.transforms import in_any_transform, is_vectorized
from .evaluation import Evaluation, coarse_total
from .slices import in_slices

if TYPE_CHECKING:
    from ..runtime import Pass

#: Prepares a call in the general way.
General = Callable[[Mapping[str, Any]], Evaluation]

_PLAIN, _DTYPES, _HALVES = (Tensor, nn.Parameter), (torch.float32, torch.float64), (torch.float16, torch.bfloat16)


class Calls:
    """Those of one text with like arguments."""

    def __init__(self, may_have_shortcut: bool) -> None:
        self.shortcut: Shortcut | None = None
        self._may_have_shortcut, self._count = may_have_shortcut, 0

    def solve(
        self,
        text: str,
        given: Mapping[str, Any],
        plain: Mapping[str, Any],
        sizes: Mapping[str, int],
        prepare: Callable[..., Evaluation],
    ) -> Tensor | PatternedTensor:
        """One of them in the general way. The first that can makes a shortcut for the `plain` form of its arguments.

        It takes that at once, since the shortcut has code of its own.
        """
        self._count += 1
        prepare = partial(prepare, is_frequent=self._count > thresholds.LOOP_CALLS)
        bound = bind(text, given, sizes)
        try:
            evaluation = prepare(bound)
            if self._may_have_shortcut and self.shortcut is None and _is_usual(evaluation, bound, plain):
                resolved, general = resolve_for(text, given, sizes), lambda own: prepare(bind(text, own, sizes))
                if not resolved.lengths.free:
                    self.shortcut = Shortcut(evaluation, bound, plain, resolved, sizes, general)
                    if (found := self.shortcut(plain)) is not None:
                        return found
            return evaluation.run()[0]
        except LimitError as refusal:
            return in_slices(bound, prepare, refusal)


def calls_like(
    text: str, given: Mapping[str, Any], semiring: Semiring, sizes: Mapping[str, int], options: Mapping[str, Any]
) -> Calls:
    """A shortcut keeps its semiring alive, so no other can have that `id`."""
    key = [
        text,
        id(semiring),
        torch.get_default_dtype(),
        torch.is_grad_enabled(),
        *sizes.items(),
        None,
        *options.items(),
    ]
    for name, x in given.items():
        if type(x) in _PLAIN and x.layout is torch.strided and not x.is_nested:
            key += name, x.dtype, x.ndim, x.requires_grad
            if not x.is_cpu:
                key += x.device, autocast_is_on(), torch.are_deterministic_algorithms_enabled()
        elif type(x) in (list, np.ndarray):
            key.append(name)
        else:
            return Calls(False)
    return Calls(False) if in_any_transform() or "schedule" in options else CACHE.get(tuple(key), Calls, True)


def _is_usual(evaluation: Evaluation, bound: Bound, given: Mapping[str, Any]) -> bool:
    """Whether a call is loops alone, on dense tensors that are where those run.

    Autocast has a say in the type of a result from half precision, and only the key of a GPU's call knows of it.
    """
    call, (stage, *others) = evaluation.call, evaluation.program.stages
    dtypes = _DTYPES if call.device == HOST else _DTYPES + _HALVES
    are_plain = all(
        x.dtype in dtypes and x.device == call.device and isinstance(given.get(name), Tensor | None)
        for name, x in bound.weights.items()
    )
    are_loops = stage.way == "loops" and not others and is_native(call.settings.semiring)
    return are_loops and are_plain and call.dtype in dtypes and stage.device == call.device


class Shortcut:
    """That for calls like one which has been prepared."""

    def __init__(
        self,
        evaluation: Evaluation,
        bound: Bound,
        given: Mapping[str, Any],
        resolved: Resolved,
        sizes: Mapping[str, int],
        general: General,
    ) -> None:
        from ..runtime import GpuRepeat, Loops, Repeat

        (stage,), settings = evaluation.program.stages, evaluation.call.settings
        assert isinstance(stage, Loops)
        self._ranks = {name: len(resolved.rules.shapes[name]) for name in resolved.rules.tables}
        self._weights = [name for name in bound.weights if name in given]
        self._literals = {name: x.physical for name, x in bound.weights.items() if name not in given}
        self._ruler = Ruler(resolved, [*self._ranks, *self._weights], sizes)
        self._general, self._dtype = general, evaluation.call.dtype
        own = stage, settings.native, [*self._weights, *self._literals], torch.promote_types(self._dtype, torch.float32)
        self._repeat = Repeat(*own) if stage.choice.gpu is None else GpuRepeat(*own, table_checks(resolved))
        is_watched = settings.native.logarithmic and stage.for_gradients and not stage.rules.is_mixed
        self._largest = coarse_total(settings.dtype) if is_watched else math.inf

    def __call__(self, given: Mapping[str, Any]) -> Tensor | None:
        """The start symbol's tensor, or None if the call is out of the ordinary."""
        tables, on_host, lengths = {}, {}, list[int]()
        for name, rank in self._ranks.items():
            if (table := self._repeat.table(given[name])) is None or table.ndim != rank:
                return None
            tables[name] = table
            if type(table) is np.ndarray:
                on_host[name] = table
            lengths += table.shape
        weights = list(map(given.__getitem__, self._weights))
        for x in weights:
            lengths += x.shape
        weights += self._literals.values()
        if True in map(may_have_digits, weights):
            weights = list(map(with_digits, weights))
        sizes = self._ruler.sizes(lengths, on_host)
        solved = None if sizes is None else self._repeat.forward(sizes, tables, weights)
        if solved is None or solved.largest >= self._largest:
            return None
        result = _link((self, solved), *weights) if self._repeat.keeps else solved.results[0]
        return result if result.dtype is self._dtype else result.to(self._dtype)

    def gradients(
        self, solved: Pass, weights: Sequence[Tensor], seed: Tensor, are_wanted: tuple[bool, ...]
    ) -> Sequence[Tensor]:
        is_plain = not (torch.is_grad_enabled() or in_any_transform() or is_vectorized(seed))
        if is_plain and (found := self._repeat.backward(solved, weights, seed, are_wanted)) is not None:
            return found
        tables = {name: solved.setting.tables[name] for name in self._ranks}
        evaluation = self._general(tables | dict(zip(self._weights, weights, strict=False)))
        wanted = [evaluation.call.names.index(name) for name in compress(self._weights, are_wanted)]
        point, _ = evaluation.solve(evaluation.storage)
        return list(point.derivative({0: seed.to(evaluation.call.dtype)}, [], wanted).values())


class _Known(torch.autograd.Function):
    """Links a result that has been computed already. Its memory is saved as tensors, so autograd frees it in time."""

    @staticmethod
    def forward(ctx: Any, known: tuple[Shortcut, Pass], *weights: Tensor) -> Tensor:
        ctx.shortcut, solved = known
        ctx.solved = solved._replace(blocks=(), results=())
        ctx.save_for_backward(*weights, *solved.blocks)
        return solved.results[0]

    @staticmethod
    @uncompiled
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        saved, are_wanted = ctx.saved_tensors, ctx.needs_input_grad[1:]
        solved = ctx.solved._replace(blocks=saved[len(are_wanted) :])
        found = iter(ctx.shortcut.gradients(solved, saved[: len(are_wanted)], seed, are_wanted))
        return None, *[next(found) if is_wanted else None for is_wanted in are_wanted]


# `Function.apply` only looks for transforms before it calls this, and that is a tenth of a small call.
_link = super(torch.autograd.Function, _Known).apply

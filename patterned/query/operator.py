"""The operator `patterned::sum_product`, which stands for a module's call in compiled and exported graphs.

On plain tensors it is the uncompiled call, with all its derivatives. A tracer that takes its gradient gets two more
operators. The first makes that call on leaves of its own, and returns a ticket for the graph that autograd built. The
second runs that graph backward. Those two have no derivatives, and say so.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..errors import PatternedError
from ..pattern import unrepeated
from ..tensor.typed import copy_digits
from ..util import uncompiled
from ..util.devices import HOST
from ..util.transforms import for_each_vector, needs_gradient
from .description import Description
from .tickets import Tickets

_LIBRARY = torch.library.Library("patterned", "DEF")
# The operators read their tensors on the host, which a CUDA graph cannot replay. Torch 2.6 has no tag for that.
_TAGS = [getattr(torch.Tag, name) for name in ("pt2_compliant_tag", "cudagraph_unsafe") if hasattr(torch.Tag, name)]
_CALL = "str description, Tensor[] tensors, SymInt[] numbers"
_KEYS = torch._C.DispatchKey


class _Graph(NamedTuple):
    total: Tensor
    leaves: Sequence[Tensor]


_GRAPHS = Tickets[_Graph]()


def _total(description: str, tensors: Sequence[Tensor], numbers: Sequence[int]) -> Tensor:
    call = Description.read(description)
    return call.total(call.with_digits(tensors), numbers)


def _fake_total(description: str, tensors: Sequence[Tensor], numbers: Sequence[int]) -> Tensor:
    return Description.read(description).blank_result(tensors, numbers)


def _differentiable_total(keys: Any, description: str, tensors: Sequence[Tensor], numbers: Sequence[int]) -> Tensor:
    if not _is_traced(keys):
        return _total(description, tensors, numbers)
    if any(map(needs_gradient, tensors)):
        return _Traced.apply(description, numbers, *tensors)
    return _below_autograd(SUM_PRODUCT, keys, description, tensors, numbers)


def _transformed_total(keys: Any, *call: Any) -> Tensor:
    """This comes before `torch.func` unwraps any tensor, so the call meets them as an uncompiled one does."""
    if _is_traced(keys):
        raise PatternedError("torch.func cannot transform an exported grammar while it is traced; do not compile that")
    return _total(*call)


class _Traced(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, description: str, numbers: Sequence[int], *tensors: Tensor) -> Tensor:
        ctx.description, ctx.numbers, ctx.are_wanted = description, numbers, [x.requires_grad for x in tensors]
        total, ticket = _FORWARD(description, tensors, numbers, ctx.are_wanted)
        ctx.save_for_backward(ticket, *tensors)
        return total

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        ticket, *tensors = ctx.saved_tensors
        found = iter(_BACKWARD(ctx.description, tensors, ctx.numbers, ctx.are_wanted, ticket, seed))
        return None, None, *[next(found) if is_wanted else None for is_wanted in ctx.are_wanted]


def _forward(*call: Any) -> tuple[Tensor, Tensor]:
    graph = _solve(*call)
    return graph.total.detach().clone(), _GRAPHS.issue(graph)


def _fake_forward(description: str, tensors: Sequence[Tensor], numbers: Sequence[int], _: Any) -> tuple[Tensor, Tensor]:
    return _fake_total(description, tensors, numbers), torch.empty((), dtype=torch.int64, device=HOST)


def _backward(*arguments: Any) -> list[Tensor]:
    *call, ticket, seed = arguments
    total, leaves = _GRAPHS.take(ticket) or _solve(*call)
    with _own_autograd():
        if not total.requires_grad:
            return [x.new_zeros(x.shape) for x in leaves]
        found = torch.autograd.grad(total, leaves, seed.detach(), materialize_grads=True)
    return [x.detach().clone(memory_format=torch.contiguous_format) for x in found]  # they may be views, or the seed


def _vectorized_backward(*arguments: Any) -> list[Tensor]:
    *others, seeds = arguments
    return list(for_each_vector(partial(_BACKWARD, *others), [seeds]))


def _fake_backward(_: str, tensors: Sequence[Tensor], __: Any, are_wanted: Sequence[bool], *___: Any) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in compress(tensors, are_wanted)]


def _solve(description: str, tensors: Sequence[Tensor], numbers: Sequence[int], are_wanted: Sequence[bool]) -> _Graph:
    call = Description.read(description)
    with _own_autograd():
        own = list(map(_leaf, call.with_digits(tensors), are_wanted))
        return _Graph(call.total(own, numbers), list(compress(own, are_wanted)))


def _leaf(x: Tensor, is_wanted: bool) -> Tensor:
    """A copy, since a compiled graph may reuse the memory of a tensor that its backward pass computes again."""
    copy = unrepeated(x.detach()).clone().expand(x.shape).detach()
    return copy_digits(x, copy.requires_grad_(is_wanted))


@contextmanager
def _own_autograd() -> Iterator[None]:
    """Turn on what the dispatcher turns off around a kernel. Hooks of the caller see the ticket, and nothing inside."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch._C._SetExcludeDispatchKeyGuard(_KEYS.ADInplaceOrView, False),
        torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda x: x),
    ):
        yield


def _is_traced(keys: Any) -> bool:
    """Whether a dispatch mode or subclass is to see the operator, as all of torch's tracers are."""
    return keys.has(_KEYS.Python)


def _below_autograd(operator: Any, keys: Any, *arguments: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return operator.redispatch(keys & torch._C._after_autograd_keyset, *arguments)


def _define(schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    name = _LIBRARY.define(schema, tags=_TAGS)
    _LIBRARY.impl(name, uncompiled(kernel), "CompositeExplicitAutograd")
    torch.library.register_fake(f"patterned::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.patterned, name).default


def _without_derivatives(operator: Any) -> Any:
    """Torch's default would drop a tangent in silence."""

    def kernel(keys: Any, description: str, tensors: Sequence[Tensor], *rest: Any) -> Any:
        if any(needs_gradient(x) for x in (*tensors, *rest) if isinstance(x, Tensor)):
            raise PatternedError("a traced grammar has only a gradient; for other derivatives, call it uncompiled")
        return _below_autograd(operator, keys, description, tensors, *rest)

    _LIBRARY.impl(operator, uncompiled(kernel), "Autograd", with_keyset=True)
    return operator


SUM_PRODUCT = _define(f"sum_product({_CALL}) -> Tensor", _total, _fake_total)
_LIBRARY.impl(SUM_PRODUCT, uncompiled(_differentiable_total), "Autograd", with_keyset=True)
_LIBRARY.impl(SUM_PRODUCT, uncompiled(_transformed_total), "FuncTorchDynamicLayerFrontMode", with_keyset=True)
_FORWARD = _without_derivatives(
    _define(f"sum_product_forward({_CALL}, bool[] wanted) -> (Tensor, Tensor)", _forward, _fake_forward)
)
_BACKWARD = _without_derivatives(
    _define(
        f"sum_product_backward({_CALL}, bool[] wanted, Tensor ticket, Tensor seed) -> Tensor[]",
        _backward,
        _fake_backward,
    )
)
_LIBRARY.impl(_BACKWARD, uncompiled(_vectorized_backward), "Batched")

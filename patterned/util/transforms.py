"""Running under `torch.func` and forward-mode differentiation. Torch's private calls for these are all here.

A *transformed* tensor carries a tangent, or a hidden axis of examples, or belongs to a `torch.func.grad`. Its
`requires_grad` can be False though it is being differentiated, `detach()` drops its tangent, `out=` refuses it, and
neither Python nor NumPy can read it. Code that meets one must keep to differentiable torch operations, and take each
branch for all examples at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._C import _functorch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.autograd import forward_ad

from ..errors import PatternedError

#: Whether some transform of `torch.func` is running.
in_func_transform: Callable[[], bool] = torch._C._are_functorch_transforms_active
#: Whether a tensor is one of the gradients or tangents that `torch.autograd` batches for `vectorize=True`.
#: Nothing can read those, and no `autograd.Function` can take them.
is_vectorized: Callable[[Tensor], bool] = _functorch.is_legacy_batchedtensor
_is_wrapped = _functorch.is_functorch_wrapped_tensor


def is_transformed(*tensors: Tensor) -> bool:
    """Whether any of some tensors is more than its values and its place in autograd's graph."""
    if in_func_transform() and any(map(_is_wrapped, tensors)):
        return True
    if forward_ad._current_level >= 0 and any(map(_has_tangent, tensors)):
        return True
    return True in map(is_vectorized, tensors)


def in_any_transform() -> bool:
    """Whether tensors may carry tangents, or be the wrappers of `torch.func`. It looks at none of them."""
    return in_func_transform() or forward_ad._current_level >= 0


def _has_tangent(x: Tensor) -> bool:
    return not is_vectorized(x) and forward_ad.unpack_dual(x).tangent is not None


def needs_gradient(x: Tensor) -> bool:
    """Whether a derivative may be taken through what is computed from a tensor, in any mode."""
    return (x.requires_grad and torch.is_grad_enabled()) or is_transformed(x)


def is_mapped(x: Tensor) -> bool:
    """Whether `vmap` gives a tensor another value for each example."""
    while _is_wrapped(x):
        if _functorch.is_batchedtensor(x):
            return True
        x = _functorch.get_unwrapped(x)
    return False


def all_examples(x: Tensor) -> Tensor:
    """The values of a tensor, with the hidden axes of `vmap` among its own. Not for differentiating."""
    while _is_wrapped(x):
        x = _functorch.get_unwrapped(x)
    return x


def in_any_example(mask: Tensor) -> Tensor:
    """Where a mask holds for some example of `vmap`."""
    if not _is_wrapped(mask):
        return mask
    inner = in_any_example(_functorch.get_unwrapped(mask))
    return inner.any(_functorch.maybe_get_bdim(mask)) if _functorch.is_batchedtensor(mask) else inner


def total_of(x: Tensor) -> Any:
    """The sum over all elements and examples, as a quick test for NaN and ∞. It is 0 if they cannot be read."""
    if in_func_transform():
        x = all_examples(x)
    if x.requires_grad:
        x = x.detach()
    return 0.0 if is_vectorized(x) else (x.sum() if x.numel() != 1 else x).item()


def share_memory(x: Tensor, y: Tensor) -> bool:
    """Whether two tensors are views of one storage."""
    return all_examples(x).untyped_storage() is all_examples(y).untyped_storage()


def outside_transforms() -> AbstractContextManager[Any]:
    """A context in which plain tensors give plain results. `torch.func.grad` would wrap even new constants."""
    return temporarily_clear_interpreter_stack() if in_func_transform() else nullcontext()


def to_numpy(x: Tensor, what: str) -> np.ndarray:
    """A tensor that decides a structure, as an array on the host."""
    if is_mapped(x):
        raise PatternedError(f"{what} cannot differ between the examples of vmap; use plain tensors there")
    with outside_transforms():
        return all_examples(x).numpy(force=True)


def on_plain_batches(function: Callable[..., Sequence[Tensor]], *tensors: Tensor) -> Sequence[Tensor]:
    """A function without derivatives, applied to the plain values of tensors that may be transformed.

    It must treat the first axis of its arguments and results as a batch. The examples of `vmap` join that axis.
    """
    constants = [x.detach() for x in tensors]
    return _OnPlainBatches.apply(function, *constants) if in_func_transform() else function(*constants)


def join_examples(count: int, dims: Sequence[int | None], tensors: Sequence[Tensor]) -> list[Tensor]:
    """For a `vmap` rule: each tensor with its examples merged into its first axis."""
    pairs = zip(tensors, dims, strict=True)
    return [(x.expand(count, *x.shape) if dim is None else x.movedim(dim, 0)).flatten(0, 1) for x, dim in pairs]


def saved_primals(ctx: Any) -> list[Tensor]:
    """For a `jvp` rule that runs in `nested_tangents()`: the saved tensors without the tangents that it is given."""
    return [forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]


def nested_tangents() -> AbstractContextManager[Any]:
    """A context for a `jvp` rule. Torch turns forward mode off there, so `jacfwd` of `jacfwd` would give 0."""
    return forward_ad._set_fwd_grad_enabled(True)


def is_awaited(node: Any) -> bool:
    """Whether this backward pass goes on to a node. `needs_input_grad` tells only whether some pass might.

    Torch will not say for a leaf, which then counts as awaited.
    """
    return node is not None and (hasattr(node, "variable") or torch._C._will_engine_execute_node(node))


def one_by_one(
    function: Callable[..., Sequence[Tensor]], count: int, dims: Sequence[int | None], arguments: Sequence[Any]
) -> tuple[Tensor, ...]:
    """For a `vmap` rule: the results for each example, along a new first axis."""
    pairs = list(zip(arguments, dims, strict=True))
    rows = [function(*(x if dim is None else x.select(dim, number) for x, dim in pairs)) for number in range(count)]
    return tuple(map(torch.stack, zip(*rows, strict=True)))


def for_each_vector(function: Callable[..., Sequence[Tensor]], tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """A function of tensors of which some may be `is_vectorized`. It sees their vectors one by one."""
    if not any(map(is_vectorized, tensors)):
        return function(*tensors)
    private: Any = torch
    level = private._C._vmapmode_increment_nesting() - 1
    private._C._vmapmode_decrement_nesting()
    dims = [0 if is_vectorized(x) else None for x in tensors]
    plain = [private._remove_batch_dim(x, level, 1, 0) if is_vectorized(x) else x for x in tensors]
    found = one_by_one(function, len(plain[dims.index(0)]), dims, plain)
    return [private._add_batch_dim(x, 0, level) for x in found]


class _OnPlainBatches(torch.autograd.Function):
    @staticmethod
    def forward(function: Callable[..., Sequence[Tensor]], *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(function(*tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.mark_non_differentiable(*output)

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], *arguments: Any) -> tuple[tuple[Tensor, ...], int]:
        function, *tensors = arguments
        results = on_plain_batches(function, *join_examples(info.batch_size, in_dims[1:], tensors))
        return tuple(x.unflatten(0, (info.batch_size, -1)) for x in results), 0

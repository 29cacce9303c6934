"""Between tensors in a semiring and the planes of float64 that compiled code works on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ..kernels.threads import in_threads
from ..semiring import BuiltinSemiring
from .compiled import Arguments, log_reader
from .memory import borrow
from .nest import Array
from .numbers import EXPONENT_UNIT, Extended, Numbers, Reals, Scores

# An exp takes as long as this many terms of a matrix product.
_TERMS_PER_EXP = 64


def numbers_for(semiring: BuiltinSemiring) -> Numbers:
    """Booleans run as the scores 0 and −∞."""
    if semiring.selective:
        return Scores(semiring.sign)
    return Extended() if semiring.logarithmic else Reals()


def in_memory_order(storage: Tensor, array: Array, sizes: Mapping[str, int]) -> Tensor:
    return storage.detach().cpu().reshape([sizes[size] for size in array.sizes]).permute(array.order)


def in_tensor_order(flat: Tensor, array: Array, sizes: Mapping[str, int]) -> Tensor:
    shaped = flat.reshape([sizes[array.sizes[axis]] for axis in array.order])
    return shaped.permute([array.order.index(axis) for axis in range(len(array.order))])


def to_planes(x: Tensor, semiring: BuiltinSemiring) -> Sequence[Tensor]:
    """Contiguous planes, which may share the tensor's storage."""
    if semiring.selective and not semiring.logarithmic:
        return [x.bool().double().log().contiguous()]
    if semiring.selective or not semiring.logarithmic:
        return [x if x.dtype == torch.float64 and x.is_contiguous() else borrow([x.numel()])[0].view(x.shape).copy_(x)]
    logs = (x if x.dtype == torch.float32 else x.double()).contiguous()
    mantissas, exponents = planes = borrow([logs.numel()] * 2)
    name = "from_float_logs" if logs.dtype == torch.float32 else "from_double_logs"
    read, tensors = log_reader().bound(name, {}), {"logs": logs, "mantissas": mantissas, "exponents": exponents}

    def convert(first: int, stop: int) -> None:
        addresses: Arguments = {key: own.data_ptr() + first * own.element_size() for key, own in tensors.items()}
        read({"count": stop - first, **addresses})

    in_threads(convert, logs.numel(), _TERMS_PER_EXP * logs.numel())
    return planes


def from_planes(planes: Sequence[Tensor], semiring: BuiltinSemiring) -> Tensor:
    if len(planes) == 2:
        return planes[0].log().add_(planes[1], alpha=EXPONENT_UNIT)
    return planes[0] if semiring.logarithmic or semiring.is_real else planes[0] == 0


def to_tangent_plane(tangent: Tensor | None, planes: Sequence[Tensor]) -> Tensor:
    """The tangent of the first of some planes, given that of their tensor. A mantissa is an exponential."""
    (plane,) = borrow([planes[0].numel()], zeroed=tangent is None)
    if tangent is not None:
        plane.view(tangent.shape).copy_(tangent)
    return plane.mul_(planes[0]) if len(planes) == 2 else plane


def from_tangent_plane(tangent: Tensor, planes: Sequence[Tensor]) -> Tensor:
    return tangent / planes[0] if len(planes) == 2 else tangent

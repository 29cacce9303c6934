"""Between tensors in a semiring and the planes of float64 that compiled code works on."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ..semiring import BuiltinSemiring
from ..solve import Array as Plane
from .compiled import Arguments, log_reader
from .nest import Array
from .numbers import EXPONENT_UNIT, Extended, Numbers, Reals, Scores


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


def to_planes(x: Tensor, semiring: BuiltinSemiring) -> list[Plane]:
    """The planes may share the tensor's storage."""
    if semiring.selective and not semiring.logarithmic:
        return [np.where(x.bool().contiguous().numpy().reshape(-1), 0, -math.inf)]
    if semiring.selective or not semiring.logarithmic:
        return [x.contiguous().double().numpy().reshape(-1)]
    logs = (x if x.dtype == torch.float32 else x.double()).contiguous()
    mantissas, exponents = np.empty((2, logs.numel()))
    addresses: Arguments = {
        "logs": logs.data_ptr(),
        "mantissas": mantissas.ctypes.data,
        "exponents": exponents.ctypes.data,
    }
    name = "from_float_logs" if logs.dtype == torch.float32 else "from_double_logs"
    log_reader().call(name, {"count": logs.numel(), **addresses})
    return [mantissas, exponents]


def from_planes(planes: Sequence[Plane], semiring: BuiltinSemiring) -> Tensor:
    if len(planes) == 2:
        return torch.from_numpy(np.log(planes[0]) + EXPONENT_UNIT * planes[1])
    return torch.from_numpy(planes[0] if semiring.logarithmic or semiring.is_real else planes[0] == 0)

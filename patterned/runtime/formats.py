"""Which format of numbers a pass takes. It starts with the quickest, and goes on to wider ones until one is enough."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from .. import tolerances
from ..emit import Extended, Numbers, Reals, Scores
from ..ir import FLOAT32, FLOAT64
from ..pattern import check_copy
from ..semiring import BuiltinSemiring
from ..util.devices import HOST
from .kernels import Form
from .passes import DTYPES, Pass

_SCALARS = {dtype: scalar for scalar, dtype in DTYPES.items()}


def numbers_for(semiring: BuiltinSemiring, scalar: str) -> Numbers:
    """Booleans run as the scores 0 and −∞."""
    if semiring.selective:
        return Scores(scalar, semiring.sign)
    return Extended(scalar) if semiring.logarithmic else Reals(scalar)


def typed(names: Iterable[str], dtypes: Iterable[torch.dtype]) -> tuple[tuple[str, str], ...]:
    return tuple(zip(names, map(_SCALARS.__getitem__, dtypes), strict=True))


def as_inputs(tensors: Sequence[Tensor], are_wide: bool) -> list[Tensor]:
    """Contiguous, in types that the code reads. Their gradients get those types, and real ones need a wide range.

    Torch has zeros without memory, and negated views whose memory is not.
    """
    usual = (torch.float64,) if are_wide else (torch.float32, torch.float64)
    return [
        x if x.dtype in usual and x.is_contiguous() and x.data_ptr() and not x.is_neg() else _converted(x, usual[0])
        for x in tensors
    ]


def _converted(x: Tensor, narrowest: torch.dtype) -> Tensor:
    check_copy(x, "a copy of a weight")
    dtype = narrowest if x.itemsize < 8 and x.is_floating_point() else torch.float64
    return torch.empty(x.shape, dtype=dtype, device=HOST).copy_(x.detach())


def is_enough(solved: Pass) -> bool:
    numbers = solved.kernel.form.numbers
    if type(numbers) is Extended:
        return numbers.is_careful or (
            not solved.is_doubtful and solved.largest <= tolerances.TRUSTED_LOG[numbers.scalar]
        )
    return not ((solved.is_doubtful or solved.kernel.form.is_dual) and numbers == Reals(FLOAT64) and has_nan(solved))


def has_nan(found: Pass) -> bool:
    """Infinities of both signs count too."""
    return any(math.isnan(x.sum()) for x in found.results)


def wider(form: Form) -> Form:
    """float64 comes after float32, and then the careful format, which has no matrix products."""
    schedule, numbers = form.schedule, form.numbers
    if numbers.scalar == FLOAT32:
        schedule = schedule._replace(scalar=FLOAT64, width=schedule.width // 2)
        return form._replace(schedule=schedule, numbers=replace(numbers, scalar=FLOAT64))
    assert isinstance(numbers, Extended | Reals)
    return form._replace(schedule=schedule._replace(matrices=frozenset()), numbers=replace(numbers, is_careful=True))

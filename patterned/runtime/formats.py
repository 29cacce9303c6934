"""Which format of numbers a pass takes. It starts with the quickest, and goes on to wider ones until one is enough."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .. import thresholds, tolerances
from ..emit import Extended, Given, Numbers, Reals, Scores
from ..ir import FLOAT32, FLOAT64
from ..pattern import check_copy
from ..schedule import Schedule
from ..semiring import BuiltinSemiring
from .kernels import Form

if TYPE_CHECKING:
    from .passes import Pass

_READABLE = torch.float16, torch.bfloat16, torch.float32, torch.float64


def numbers_for(semiring: BuiltinSemiring, scalar: str) -> Numbers:
    """Booleans run as the scores 0 and −∞."""
    if semiring.selective:
        return Scores(scalar, semiring.sign)
    return Extended(scalar) if semiring.logarithmic else Reals(scalar)


def described(names: Iterable[str], tensors: Iterable[Tensor]) -> tuple[tuple[str, Given], ...]:
    given = (Given(str(x.dtype).removeprefix("torch."), not x.is_contiguous()) for x in tensors)
    return tuple(zip(names, given, strict=False))


def as_inputs(
    tensors: Iterable[Tensor], names: Iterable[str], are_wide: bool, seldom_read: Collection[str]
) -> list[Tensor]:
    """As the code reads them. Most are brought into C order and a usual type, so that calls share their code.

    Torch has zeros without memory, and negated views whose memory is not.
    """
    usual, found = (torch.float64,) if are_wide else (torch.float32, torch.float64), []
    for name, x in zip(names, tensors, strict=True):
        stays = (x.dtype in usual and x.is_contiguous()) or (
            name in seldom_read and x.dtype in _READABLE and x.numel() >= thresholds.UNCONVERTED_ELEMENTS
        )
        found.append(x if stays and x.data_ptr() and not x.is_neg() else _converted(x, usual[0]))
    return found


def _converted(x: Tensor, narrowest: torch.dtype) -> Tensor:
    check_copy(x, "a copy of a weight")
    dtype = narrowest if x.itemsize < 8 and x.is_floating_point() else torch.float64
    return torch.empty(x.shape, dtype=dtype, device=x.device).copy_(x.detach())


def is_enough(solved: Pass) -> bool:
    numbers = solved.form.numbers
    if type(numbers) is Extended:
        return numbers.is_careful or (
            not solved.is_doubtful and solved.largest <= tolerances.TRUSTED_LOG[numbers.scalar]
        )
    return numbers != Reals(FLOAT64) or not (solved.is_doubtful or (solved.form.is_dual and has_nan(solved)))


def has_nan(found: Pass) -> bool:
    """Infinities of both signs count too."""
    return any(math.isnan(x.sum()) for x in found.results)


def wider(form: Form) -> Form:
    """float64 comes after float32, and then the careful format."""
    numbers = form.numbers
    if numbers.scalar == FLOAT32:
        return fitted(form._replace(numbers=replace(numbers, scalar=FLOAT64)), form.schedule)
    assert isinstance(numbers, Extended | Reals)
    return fitted(form._replace(numbers=replace(numbers, is_careful=True)), form.schedule)


def fitted(form: Form, schedule: Schedule) -> Form:
    """Under another schedule, in the wider of the two types. Some formats have no matrix products."""
    numbers, old = form.numbers, form.schedule
    if schedule.scalar == FLOAT64:
        numbers = replace(numbers, scalar=FLOAT64)
    elif numbers.scalar == FLOAT64:
        schedule = schedule._replace(scalar=FLOAT64, width=-(-schedule.width // 2))
    if (isinstance(numbers, Extended | Reals) and numbers.is_careful) or (form.is_dual and schedule.team):
        schedule = schedule._replace(matrices=frozenset())
    schedule = schedule._replace(has_checkpoints=old.has_checkpoints, recomputes_groups=old.recomputes_groups)
    return form._replace(schedule=schedule, numbers=numbers)

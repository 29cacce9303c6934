"""Numbers that were typed in Python or in JSON. They take torch's default dtype, but keep the digits that it drops.

The tensor carries those digits along, and a computation in float64 gets them back for each cell that still holds its
rounded number. So 0.999999 stays a float32 weight that can be trained, and its geometric series is right.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..pattern import check_copy, unrepeated
from ..util.transforms import all_examples, is_mapped, needs_gradient, outside_transforms

#: The attribute that holds a tensor's rounded numbers and what they lack, both laid out as it is. Pickles have it too.
_DIGITS = "_patterned_digits"


def typed(numbers: Any) -> Tensor:
    """A number or an array in the default dtype, or in float64 if the former lacks its range."""
    dtype, exact = torch.get_default_dtype(), np.asarray(numbers, np.float64, order="C")
    with outside_transforms(), np.errstate(all="ignore"):
        if dtype != torch.float32:
            return torch.from_numpy(exact).to(dtype)
        rounded, info = exact.astype(np.float32), torch.finfo(dtype)
        sizes = np.abs(exact[lacks := (rounded != exact) & np.isfinite(exact)])
        if not info.tiny <= sizes.min(initial=1) <= sizes.max(initial=1) <= info.max:
            return torch.from_numpy(exact)
        x = torch.from_numpy(rounded).clone()  # into storage that can be resized
        if sizes.size:
            setattr(x, _DIGITS, (torch.from_numpy(rounded), torch.from_numpy(np.where(lacks, exact - rounded, 0))))
        return x


def may_have_digits(x: Tensor) -> bool:
    """A quicker question for a tensor that is not transformed."""
    return hasattr(x, _DIGITS) or hasattr(x._base, _DIGITS)


def has_digits(x: Tensor) -> bool:
    digits = getattr(_owner(x), _DIGITS, None)
    if digits is None or not x.is_cpu or x.dtype not in (torch.float32, torch.float64):
        return False
    room = digits[0].numel() * x.element_size()  # its `data` may have been replaced
    return not is_mapped(x) and all_examples(x).untyped_storage().nbytes() == room


def with_digits(x: Tensor) -> Tensor:
    """In float64 and as it was typed, if it was. It is differentiable."""
    if not has_digits(x):
        return x
    own = x if needs_gradient(x) else unrepeated(x)
    check_copy(own, "the digits of typed numbers")
    rounded, rest = _digits_of(own, _owner(x))
    return (own + rest * (own == rounded)).expand(x.shape)


def widened(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x`, ready to be converted to a dtype."""
    return with_digits(x) if dtype == torch.float64 else x


def precision_of(tensors: Collection[Tensor], dtype: torch.dtype) -> torch.dtype:
    """The dtype to which some weights were rounded, given the one that they promote to."""
    is_typed = dtype == torch.float32 and any(map(has_digits, tensors)) and all(map(_is_unrounded, tensors))
    return torch.float64 if is_typed else dtype


def lend_digits(source: Tensor, x: Tensor) -> Tensor:
    """Give `x`, which is laid out as `source` is, the same digits. A view then keeps them when it is pickled."""
    if has_digits(source):
        setattr(x, _DIGITS, getattr(_owner(source), _DIGITS))
    return x


def digits_of(x: Tensor) -> tuple[Tensor, Tensor]:
    """What a tensor that owns digits carries, for a graph to pass beside it."""
    return getattr(x, _DIGITS)


def set_digits(x: Tensor, rounded: Tensor, rest: Tensor) -> None:
    setattr(x, _DIGITS, (rounded, rest))


def copy_digits(source: Tensor, copy: Tensor) -> Tensor:
    """Give a new copy of a tensor, which may be broadcast as that is, the digits of its source. Returns the copy."""
    if has_digits(source):
        like = unrepeated(copy.detach())
        digits = _digits_of(source if like.shape == source.shape else unrepeated(source), _owner(source))
        setattr(copy, _DIGITS, tuple(torch.empty_like(like, dtype=x.dtype).copy_(x) for x in digits))
    return copy


def _is_unrounded(x: Tensor) -> bool:
    """Whether each number is as it was typed, or so short that it is unlikely to have been rounded."""
    if x.dtype != torch.float32:
        return not x.dtype.is_floating_point
    values = unrepeated(all_examples(x).detach())
    is_typed = has_digits(x) and values == _digits_of(values, _owner(x))[0]
    return bool(((values.bfloat16() == values) | is_typed).all())


def _owner(x: Tensor) -> Tensor:
    x = all_examples(x)
    return x if x._base is None or hasattr(x, _DIGITS) else x._base


def _digits_of(view: Tensor, owner: Tensor) -> list[Tensor]:
    return [x.as_strided(view.shape, view.stride(), view.storage_offset()) for x in getattr(owner, _DIGITS)]

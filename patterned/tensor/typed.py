"""Numbers that were typed in Python or in JSON. They take torch's default dtype, but keep the digits that it drops.

The tensor carries those digits along, and a computation in float64 gets them back for each cell that still holds its
rounded number. So 0.999999 stays a float32 weight that can be trained, and its geometric series is right.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from ..pattern import check_copy, unrepeated
from ..util.transforms import all_examples, needs_gradient

#: The attribute that holds a tensor's rounded numbers and what they lack, both laid out as it is. Pickles have it too.
_DIGITS = "_patterned_digits"


def typed(numbers: Tensor) -> Tensor:
    """Numbers on the CPU in the default dtype, or in float64 if the former lacks their range."""
    dtype, exact = torch.get_default_dtype(), numbers.double().contiguous()
    if dtype != torch.float32:
        return exact.to(dtype)
    rounded = exact.float()
    lacks = rounded.numpy() != exact.numpy()
    if not lacks.any() or not (lacks := lacks & np.isfinite(exact.numpy())).any():
        return rounded
    sizes, info = np.abs(exact.numpy()[lacks]), torch.finfo(dtype)
    if sizes.min() < info.tiny or sizes.max() > info.max:
        return exact
    setattr(rounded, _DIGITS, (rounded.clone(), (exact - rounded).nan_to_num(0)))
    return rounded


def has_digits(x: Tensor) -> bool:
    digits = getattr(_owner(x), _DIGITS, None)
    if digits is None or not x.is_cpu or x.dtype not in (torch.float32, torch.float64):
        return False
    return x.untyped_storage().nbytes() == digits[0].numel() * x.element_size()  # its `data` may have been replaced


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
    return x if x._base is None or hasattr(x, _DIGITS) else x._base


def _digits_of(view: Tensor, owner: Tensor) -> list[Tensor]:
    return [x.as_strided(view.shape, view.stride(), view.storage_offset()) for x in getattr(owner, _DIGITS)]

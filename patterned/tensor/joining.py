"""Several tensors as one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..errors import PatternedError, brief
from ..util import uncompiled
from .tensor import PatternedTensor, as_patterned


@uncompiled
def cat(tensors: Iterable[Any], dim: int = 0) -> PatternedTensor:
    """Plain or patterned tensors one after another along an axis.

    If their defaults differ, the tensor with the most unstored cells gives the result's, and those
    with another default are stored in full.
    """
    pieces = _pieces(tensors, "cat")
    dim, shapes = pieces[0]._dim(dim), [x.pattern.shape for x in pieces]
    if len({(len(shape), shape[:dim], shape[dim + 1 :]) for shape in shapes}) > 1:
        raise PatternedError(f"cat needs shapes that differ only in dimension {dim}, not {brief(shapes, 200)}")
    sparsest = max(pieces, key=lambda x: x.numel() - x.pattern.count)
    return PatternedTensor._joined(pieces, [dim], sparsest._default_as(sparsest.dtype))


@uncompiled
def stack(tensors: Iterable[Any], dim: int = 0) -> PatternedTensor:
    """Plain or patterned tensors of one shape, along a new axis. Defaults are treated as in `cat`."""
    pieces = _pieces(tensors, "stack")
    if len(shapes := dict.fromkeys(x.pattern.shape for x in pieces)) > 1:
        raise PatternedError(f"stack needs tensors of one shape, not {brief(list(shapes), 200)}")
    return cat([x.unsqueeze(dim) for x in pieces], dim)


def _pieces(tensors: Iterable[Any], name: str) -> list[PatternedTensor]:
    if not (pieces := list(map(as_patterned, tensors))):
        raise PatternedError(f"{name} needs at least one tensor")
    return pieces

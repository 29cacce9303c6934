"""Refusing copies that would pass the memory limit. A broadcast tensor can be far larger than its memory."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from torch import Tensor

from ..errors import LimitError
from ..limits import check_memory

#: Up to this many cells are not checked, so that small calls do not pay for wording a refusal.
FEW_CELLS = 2**16
#: A Python number, and its place in a list.
_LISTED_BYTES = 32


def check_cells(count: int, bytes_each: float, what: str) -> None:
    """Refuse to hold `count` cells for the sake of `what`."""
    if count > FEW_CELLS:
        check_memory(count * bytes_each, f"{what}, with {count:,} cells,")


def check_copy(storage: Tensor, what: str) -> None:
    """Refuse to give each element of a tensor a place of its own."""
    check_cells(storage.numel(), storage.element_size(), what)


def as_lists(values: Tensor) -> Any:
    """`values.tolist()`, if that fits."""
    shape = values.shape
    count = prod(shape[: shape.index(0)]) if 0 in shape else values.numel()  # empty lists take room too
    check_cells(count, _LISTED_BYTES, "a tensor as nested lists")
    return values.tolist()


def as_array(values: Any, what: str) -> np.ndarray:
    """`np.array(values)`, if that fits. Ranges, and lists that repeat one row, can be far smaller than their array."""
    count, first = 1, values
    for _ in range(64):  # NumPy refuses deeper lists, such as one that holds itself
        if not isinstance(first, list | tuple) or not first:
            break
        count, first = count * len(first), first[0]
    if isinstance(first, np.ndarray | Tensor):
        check_cells(count * prod(first.shape), first.itemsize, what)
    elif isinstance(first, range):
        check_cells(count * len(first), 8 + _LISTED_BYTES, what)
    else:
        check_cells(count, 8, what)
    return np.array(values)


def expanded(storage: Tensor, shape: Sequence[int]) -> Tensor:
    """`storage.expand(shape)`. That takes no memory, but torch counts the elements in 64 bits."""
    if prod(shape) >= 2**63:
        raise LimitError(f"broadcasting to shape {tuple(shape)} gives {prod(shape):,} cells; the limit is 2**63 − 1")
    return storage.expand(shape)


def unrepeated(storage: Tensor) -> Tensor:
    """A view with length 1 on the axes along which a tensor is broadcast."""
    return storage[tuple(slice(None if stride else 1) for stride in storage.stride())]

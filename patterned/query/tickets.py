"""Tensors that stand for the memory of a forward pass.

Autograd frees saved tensors after the backward pass, and checkpointing drops them and makes them again. Only a tensor
gets that care, so a chart lives for as long as the storage of its ticket does.
"""

from __future__ import annotations

from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from .call import ForwardPass


class _Stub(np.ndarray[Any, Any]):
    """The storage of a ticket, which holds its number."""

    solved: ForwardPass


_NUMBERS = count()
_STUBS: WeakValueDictionary[int, _Stub] = WeakValueDictionary()


def ticket_for(solved: ForwardPass) -> Tensor:
    number = next(_NUMBERS)
    _STUBS[number] = stub = np.array(number).view(_Stub)
    stub.solved = solved
    return torch.from_numpy(stub)


def redeem(ticket: Tensor) -> ForwardPass | None:
    """None if only a copy of the ticket is left, as after offloading or `vmap`."""
    stub = _STUBS.get(int(ticket))
    return None if stub is None else stub.solved

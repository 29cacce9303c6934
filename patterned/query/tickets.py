"""Tensors that stand for the memory of a forward pass.

Autograd frees saved tensors after the backward pass, and checkpointing drops them and makes them again. Only a tensor
gets that care, so a chart lives for as long as the storage of its ticket does.
"""

from __future__ import annotations

from itertools import count
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from .call import ForwardPass

Kept = TypeVar("Kept")


class _Stub(np.ndarray[Any, Any]):
    """The storage of a ticket, which holds its number."""

    kept: Any


class Tickets(Generic[Kept]):
    """Those for one kind of memory."""

    def __init__(self) -> None:
        self._numbers = count()
        self._stubs = WeakValueDictionary[int, _Stub]()

    def issue(self, kept: Kept) -> Tensor:
        number = next(self._numbers)
        self._stubs[number] = stub = np.array(number, np.int64).view(_Stub)
        stub.kept = kept
        return torch.from_numpy(stub)

    def redeem(self, ticket: Tensor) -> Kept | None:
        """None if only a copy of the ticket is left, as after offloading or `vmap`."""
        stub = self._stubs.get(int(ticket))
        return None if stub is None else stub.kept

    def take(self, ticket: Tensor) -> Kept | None:
        """The same for memory that can serve only once."""
        stub = self._stubs.pop(int(ticket), None)
        return None if stub is None else vars(stub).pop("kept")


_PASSES = Tickets[ForwardPass]()
ticket_for, redeem = _PASSES.issue, _PASSES.redeem

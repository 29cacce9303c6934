"""Where a cycle's vector of unknowns lies in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..pattern import Indices
from ..solve import Array
from .memory import Memory, Rows


class Places(NamedTuple):
    """Places in one flattened bank, in rising order."""

    bank: int
    addresses: Indices


@dataclass(frozen=True)
class Vector:
    """Single elements of memory, numbered from 0 through all the groups."""

    groups: Sequence[Places]

    @cached_property
    def _spans(self) -> list[slice]:
        return [slice(*pair) for pair in pairwise(accumulate((len(x.addresses) for x in self.groups), initial=0))]

    def __len__(self) -> int:
        return self._spans[-1].stop

    def numbers(self, bank: int, addresses: Indices) -> Indices:
        """The number of the element at each address, or −1."""
        for group, span in zip(self.groups, self._spans, strict=True):
            if group.bank == bank:
                places = group.addresses.searchsorted(addresses).clip(max=len(group.addresses) - 1)
                return np.where(group.addresses[places] == addresses, places + span.start, -1)
        return np.full(addresses.shape, -1)

    def get(self, memory: Memory) -> Array:
        if len(self.groups) == 1:
            return memory.get(*self.groups[0]).astype(np.float64, copy=False)
        return np.concatenate([memory.get(*group) for group in self.groups], dtype=np.float64)

    def put(self, memory: Memory, x: Array) -> None:
        if len(self.groups) == 1:
            memory.put(*self.groups[0], x)
            return
        for (bank, addresses), span in zip(self.groups, self._spans, strict=True):
            memory.put(bank, addresses, x[span])

    def get_traced(self, memory: Memory) -> Tensor:
        return torch.cat([memory.bank(bank).view(-1)[torch.from_numpy(own)].cpu() for bank, own in self.groups])

    def put_traced(self, memory: Memory, x: Tensor) -> None:
        for (bank, addresses), span in zip(self.groups, self._spans, strict=True):
            memory.bank(bank).view(-1)[torch.from_numpy(addresses)] = x[span].to(memory.bank(bank))


class Unknowns(NamedTuple):
    """Each unknown's products go to a twin, so that a cycle becomes the acyclic map x ↦ F(x)."""

    rows: Sequence[Rows]
    x: Vector
    twins: Vector
    #: For each unknown, the number in `names` of its nonterminal.
    owners: Indices
    names: Sequence[str]

    def name(self, unknown: int) -> str:
        return self.names[self.owners[unknown]]

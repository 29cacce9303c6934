"""The values of all cells during one run, or their gradients."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..pattern import Coordinate, Indices
from ..solve import Array
from .stage import Stage

#: The bank that holds every cell of shape ().
SCALARS = 0
#: The shape of each bank: its number of rows, and then that of its cells.
Shapes = Sequence[tuple[int, ...]]
#: A bank, and a slot in it.
Cell = tuple[int, int]


class Rows(NamedTuple):
    """Some rows of one bank."""

    bank: int
    slots: Indices
    #: A slice where the slots are evenly spaced, so that reading gives a view.
    selector: slice | Tensor

    @staticmethod
    def of(bank: int, slots: Indices) -> Rows:
        _, start, strides, table, _ = Coordinate.listing(0, slots)
        step = strides[0][1] if strides else 1
        evenly_spaced = table is None and (bool(strides) or len(slots) < 2)
        return Rows(
            bank, slots, slice(start, start + step * len(slots), step) if evenly_spaced else torch.from_numpy(slots)
        )

    def cells(self) -> set[Cell]:
        return {(self.bank, slot) for slot in self.slots.tolist()}


class Memory:
    """One tensor for each bank. Scalars stay on the CPU, where NumPy shares them; blocks are on `device`."""

    #: Whether some input is a negative real number.
    has_negative = False

    def __init__(
        self, shapes: Shapes, scalars: Array, device: torch.device, zeroed: bool, unwanted: Collection[int] = ()
    ) -> None:
        self.shapes, self.scalars, self.device, self._zeroed = shapes, scalars, device, zeroed
        self.banks: dict[int, Tensor] = {SCALARS: torch.from_numpy(scalars)}
        #: Among gradients, the banks whose gradient nobody asks for.
        self.unwanted = unwanted

    def gradients(self, unwanted: Collection[int] = ()) -> Memory:
        """Zeros of the same layout."""
        return Memory(self.shapes, np.zeros_like(self.scalars), self.device, True, unwanted)

    def bank(self, number: int) -> Tensor:
        if number not in self.banks:
            make = torch.zeros if self._zeroed else torch.empty
            self.banks[number] = make(self.shapes[number], dtype=self.banks[SCALARS].dtype, device=self.device)
        return self.banks[number]

    def read(self, rows: Rows) -> Tensor:
        bank, index = self.bank(rows.bank), rows.selector
        picked = bank[index] if isinstance(index, slice) else bank.index_select(0, index.to(bank.device))
        return picked.to(self.device) if rows.bank == SCALARS else picked

    def write(self, rows: Rows, values: Tensor) -> None:
        bank, index = self.bank(rows.bank), rows.selector
        if isinstance(index, slice):
            bank[index] = values
        else:
            bank.index_copy_(0, index.to(bank.device), values.to(bank.device))

    def add(self, rows: Rows, values: Tensor, disposable: bool = False) -> None:
        """Add to some rows. A `disposable` tensor may itself become the bank, which saves clearing one."""
        whole = isinstance(rows.selector, slice) and len(rows.slots) == self.shapes[rows.bank][0]
        if disposable and whole and rows.bank not in self.banks:
            self.banks[rows.bank] = values.contiguous()
            return
        bank, index = self.bank(rows.bank), rows.selector
        if rows.bank == SCALARS:
            values = values.cpu()
        if isinstance(index, slice):
            bank[index].add_(values)
        else:
            from_itself = values.untyped_storage().data_ptr() == bank.untyped_storage().data_ptr()
            bank.index_add_(0, index.to(bank.device), values.clone() if from_itself else values)

    def get(self, bank: int, addresses: Indices) -> Array:
        """Single elements, by their places in the flattened bank."""
        if bank == SCALARS:
            return self.scalars[addresses]
        return self.bank(bank).view(-1)[torch.from_numpy(addresses)].cpu().numpy()

    def put(self, bank: int, addresses: Indices, values: Array) -> None:
        if bank == SCALARS:
            self.scalars[addresses] = values
        else:
            flat = self.bank(bank).view(-1)
            flat[torch.from_numpy(addresses)] = torch.from_numpy(values).to(flat)


class CellStage(Stage[Memory]):
    """A stage of a listing."""

    @abstractmethod
    def reads(self) -> set[Cell]: ...

    @abstractmethod
    def writes(self) -> set[Cell]: ...

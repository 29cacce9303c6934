"""Where tensors lie in a vector of scalar cells."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import thresholds
from ..kernels.sums import Sums
from ..kernels.tiers import Ints
from ..pattern import Indices, Pattern
from ..semiring import room_for
from ..solve import Array
from .tensors import Constant, Label

_FLOAT64 = torch.from_numpy(np.empty(0))


class ScalarInputs(NamedTuple):
    """Inputs of one physical shape whose elements are all scalar cells. They move in one call."""

    labels: list[Label]
    #: The cells of the inputs' stacked storage.
    slots: Indices | slice
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return len(self.labels) * prod(self.shape)

    def stacked(self, known: Mapping[Label, Tensor]) -> Tensor:
        labels = self.labels
        return torch.stack(list(map(known.__getitem__, labels))) if len(labels) > 1 else known[labels[0]]

    def load(self, known: Mapping[Label, Tensor], scalars: Array) -> None:
        values = self.stacked(known)
        scalars[self.slots] = (values.float() if values.dtype is torch.bfloat16 else values).numpy(force=True).ravel()

    def gradients(self, scalars: Array, owner: Tensor | None = None) -> Iterable[tuple[Label, Tensor]]:
        """A large one is in torch's own memory, which can be resized. It keeps at most twice its size alive."""
        if owner is not None and 2 * prod(self.shape) > len(scalars):
            return [(self.labels[0], owner[self.slots].view(self.shape).detach())]
        stacked = scalars[self.slots].reshape(-1, *self.shape)
        parts = torch.from_numpy(stacked).unbind() if len(stacked) > 1 else [torch.from_numpy(stacked[0, ...])]
        is_large = parts[0].nbytes >= thresholds.HUGE_PAGE_BYTES
        return zip(self.labels, map(_copied, parts) if is_large else parts, strict=True)


def _copied(x: Tensor) -> Tensor:
    return x.clone() if (room := room_for(x.shape, x)) is None else room.copy_(x)


class ScalarOutput(NamedTuple):
    """The storage of `pattern` is these cells."""

    cells: Ints
    pattern: Pattern


class ScalarLayout(NamedTuple):
    """The computed cells come first. The inputs come last, and just before them is a cell that holds one."""

    size: int
    #: For each computed cell, the number in `names` of its nonterminal.
    owners: Ints
    names: Sequence[str]
    inputs: Sequence[ScalarInputs]
    constants: Mapping[Label, Constant]
    outputs: Mapping[str, ScalarOutput]

    @property
    def one(self) -> int:
        first = self.inputs[0].slots if self.inputs else slice(self.size, None)
        assert isinstance(first, slice)
        return first.start - 1

    def zeros(self) -> tuple[Array, Tensor | None]:
        """A gradient for each cell, and if they are many, the tensor that owns them."""
        if (owner := room_for([self.size], _FLOAT64)) is None:
            return np.zeros(self.size), None
        return torch.from_dlpack(owner.zero_()).numpy(), owner  # `owner.numpy()` would forbid resizing

    def constant_cells(self) -> Iterator[tuple[Constant, slice]]:
        for inputs in self.inputs:
            assert isinstance(inputs.slots, slice)
            count = prod(inputs.shape)
            for label, first in zip(inputs.labels, range(inputs.slots.start, inputs.slots.stop, count), strict=True):
                if label in self.constants:
                    yield self.constants[label], slice(first, first + count)

    def name(self, cell: int) -> str:
        return self.names[self.owners[cell]]

    def check(self, sums: Sums) -> None:
        """Assert that there is a sum for each computed cell, and that sums and outputs hold only cells with values."""
        assert len(sums.terms) == len(self.owners) + 1 and sums.terms[-1] == len(sums.starts) - 1
        assert (np.diff(sums.starts) > 0).all() and sums.starts[-1] == len(sums.factors)
        for cells in sums.factors, *(output.cells for output in self.outputs.values()):
            assert (((cells >= 0) & (cells < len(self.owners))) | ((cells >= self.one) & (cells < self.size))).all()

"""What a GPU and its emulator both offer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from array import array
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...ir import Module


class Refused(Exception):
    """A kernel cannot be used on a GPU. The argument says why."""


class Grid(NamedTuple):
    blocks: int
    #: Those of each block, in whole warps, and its memory on chip.
    threads: int
    nbytes: int = 0
    #: Whether all blocks run at once, so that they can wait for each other. A processor must be free for each.
    is_together: bool = False


class Kernels(ABC):
    """The functions of a module, ready to run on one GPU."""

    #: Tells them from all other code, and that kind of GPU from others. It is None if they need no trial.
    identity: str | None = None

    @abstractmethod
    def most_threads(self, name: str) -> int:
        """Those of a block, for which the processor has registers. They are at least 256."""

    @abstractmethod
    def launch(self, name: str, grid: Grid, table: array[int], tensors: Sequence[Tensor]) -> None:
        """After torch's earlier work, and without waiting. The table has addresses in some `tensors`."""


class Gpu(ABC):
    name: str
    #: That with the version of its driver.
    kind: str
    #: Where its tensors are.
    device: torch.device
    processors: int
    #: Its memory, and what a block can have on chip.
    nbytes: float
    chip_bytes: int

    @abstractmethod
    def load(self, module: Module) -> Kernels: ...

    @abstractmethod
    def uploaded(self, x: Tensor) -> Tensor:
        """A copy of a tensor of the host, without waiting."""

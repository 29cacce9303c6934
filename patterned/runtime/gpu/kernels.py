"""One pass through a nest as a GPU's kernels, with the steps that launch them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from ...emit import BACKWARD_POOLS, FORWARD_POOLS
from ...emit.gpu import CALL_GRADIENTS, CHIP_RANK, write_launches
from ...ir import Module, with_argument, with_tangents
from ...targets.gpu import Gpu, Kernels, Refused
from ...targets.machine import Library
from ..kernels import UNREAD, Kernel


class Plane(NamedTuple):
    pool: str
    #: None unless it may lie on chip.
    rank: int | None
    #: The places of its bytes and its start in the table of arguments.
    nbytes: int
    start: int

    def home(self, rank: int) -> str:
        """Its pool, or the "chip" if that has the planes up to some rank."""
        return "chip" if self.rank is not None and self.rank <= rank else self.pool


class Loaded:
    """A module on one GPU, with what is known of it."""

    def __init__(self, gpu: Gpu, module: Module) -> None:
        self.refusal, self.has_passed = "", False
        try:
            self._kernels = gpu.load(module)
        except Refused as refusal:
            self.refusal = str(refusal)

    @property
    def kernels(self) -> Kernels:
        """Raises `Refused` if the driver did, or if they have failed their trial."""
        if self.refusal:
            raise Refused(self.refusal)
        return self._kernels


class GpuKernel(Kernel):
    """Its own functions are those of the host. The kernels are compiled when a GPU first needs them."""

    def place(self, key: Hashable) -> int:
        """That of an argument, whether or not any code reads it."""
        return self._library.keys.get(key, UNREAD)

    def on(self, gpu: Gpu, rank: int) -> Loaded:
        """With the planes up to some rank on chip."""
        if (gpu, rank) not in self._loaded:
            self._loaded[gpu, rank] = Loaded(gpu, with_argument(self._module, CHIP_RANK, rank))
        return self._loaded[gpu, rank]

    def _compile(self, known: Mapping[Hashable, int]) -> Library:
        form, nest = self.form, self.nest
        given = dict(form.inputs + form.outputs)
        host, module, self.steps, ranks, self.check = write_launches(
            nest, form.numbers, given, known, self._planes, form.checks
        )
        self._module = with_tangents(module) if form.is_dual else module
        self.pools = FORWARD_POOLS if nest.flowing is None else (CALL_GRADIENTS, *BACKWARD_POOLS)
        own = ((key, pool) for key, (pool, *_) in self._planes.items() if pool in self.pools)
        self.planes = [Plane(pool, ranks.get(x), host.keys["bytes", x], host.keys["start", x]) for x, pool in own]
        self.ranks = sorted({x.rank for x in self.planes if x.rank is not None}, reverse=True)
        host.place(CHIP_RANK)
        self._loaded = dict[tuple[Gpu, int], Loaded]()
        return Library(host)

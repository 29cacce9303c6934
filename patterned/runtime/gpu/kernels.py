"""One pass through a nest as a GPU's kernels, with the steps that launch them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from ...emit import BACKWARD_POOLS, FORWARD_POOLS
from ...emit.gpu import CALL_GRADIENTS, write_launches
from ...ir import with_tangents
from ...targets.gpu import Gpu, Kernels, Refused
from ...targets.machine import Library
from ..kernels import UNREAD, Kernel


class GpuKernel(Kernel):
    """Its own functions are those of the host. The kernels are compiled when a GPU first needs them."""

    def place(self, key: Hashable) -> int:
        """That of an argument, whether or not any code reads it."""
        return self._library.keys.get(key, UNREAD)

    def on(self, gpu: Gpu) -> Kernels:
        """Raises `Refused` if the driver does, or if the kernels have failed their trial."""
        if gpu not in self.loaded:
            try:
                self.loaded[gpu] = gpu.load(self._module)
            except Refused as refusal:
                self.loaded[gpu] = str(refusal)
        if isinstance(found := self.loaded[gpu], str):
            raise Refused(found)
        return found

    def _compile(self, known: Mapping[Hashable, int]) -> Library:
        form, nest = self.form, self.nest
        given = dict(form.inputs + form.outputs)
        host, module, self.steps, self.has_chip, self.check = write_launches(
            nest, form.numbers, given, known, self._planes, form.checks
        )
        self._module = with_tangents(module) if form.is_dual else module
        self.pools = FORWARD_POOLS if nest.flowing is None else (CALL_GRADIENTS, *BACKWARD_POOLS)
        #: For each plane of its own pools: that pool, and the places of its bytes and its start.
        self.planes = [
            (pool, host.keys["bytes", key], host.keys["start", key])
            for key, (pool, *_) in self._planes.items()
            if pool in self.pools
        ]
        #: For each GPU, its kernels or why it has none. They are used unchecked once that GPU is `trusted`.
        self.loaded, self.trusted = dict[Gpu, Kernels | str](), set[Gpu]()
        return Library(host)

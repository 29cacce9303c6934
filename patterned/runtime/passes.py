"""Running a kernel on contiguous tensors, with its examples dealt out to threads.

Each *share* of the examples has memory of its own, and keeps it from the forward pass to the backward one. Its
gradients of what all examples read are its own too, and are summed in one order.
"""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Hashable, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import thresholds
from ..emit import BACKWARD, CLEARED, GROUP, THREAD
from ..ir import tangent_key
from ..limits import check_memory
from ..schedule import Nest, examples_at_once
from ..targets.exceptions import watched
from ..targets.threads import side_by_side, threads_for
from .kernels import Arguments, Kernel
from .spares import borrow

#: Tensors by the name of their array. The first have values or gradients, and any second ones have their tangents.
Parts = Sequence[Mapping[str, Tensor]]


class Setting(NamedTuple):
    """What a call gives its loops besides weights."""

    sizes: Mapping[str, int]
    #: Those sizes, and the addresses of the `tables`.
    arguments: Arguments
    tables: Sequence[np.ndarray]
    terms: int


class Pass(NamedTuple):
    kernel: Kernel
    setting: Setting
    #: The table of arguments of each share, and the memory that it names.
    shares: Sequence[array[int]]
    memory: Sequence[Tensor]
    #: The outputs in float64, or the gradients of the inputs.
    results: Parts
    has_left_range: bool

    @property
    def is_doubtful(self) -> bool:
        """Whether it met a weight or a number that its format is not for."""
        return bool(self._greatest("is_doubtful"))

    @property
    def largest(self) -> int:
        """The size of the largest finite result."""
        return self._greatest("largest")

    def _greatest(self, key: str) -> int:
        place = self.kernel.keys[key]
        return max([share[place] for share in self.shares])


def forward(kernel: Kernel, setting: Setting, inputs: Parts) -> Pass:
    nest, keys, sizes = kernel.nest, kernel.keys, setting.sizes
    shapes = {name: [sizes[size] for size in nest.arrays[name].sizes] for name in nest.outputs}
    runs, group = _deal(nest, setting)
    arguments = {**setting.arguments, "group": group, **_addresses("values", inputs)}
    table = kernel.table(arguments)
    kernel.measure(table.buffer_info()[0])
    own, cleared, each = table[keys["bytes", THREAD]], table[keys["bytes", CLEARED]], table[keys["bytes", GROUP]]
    totals = [own + cleared + each * -((first - stop) // group) for first, stop in runs]
    _check_room(len(inputs) * (sum(totals) + 8 * sum(map(prod, shapes.values()))), nest, sizes)
    results = [
        {name: torch.empty(shape, dtype=torch.float64, device="cpu") for name, shape in shapes.items()} for _ in inputs
    ]
    shares, memory, common = [], [], _addresses("values", results)
    for (first, stop), total in zip(runs, totals, strict=True):
        memory += (blocks := [_block(total, cleared) for _ in inputs])
        pools = _pools(blocks, {CLEARED: 0, THREAD: cleared, GROUP: cleared + own})
        shares.append(kernel.table({"first": first, "stop": stop, **common, **pools}, table))
    return Pass(kernel, setting, shares, memory, results, _run(kernel, shares, setting))


def backward(solved: Pass, inputs: Parts, seeds: Parts, wanted: frozenset[str]) -> Pass:
    """There must be seeds for all outputs."""
    kernel, setting = solved.kernel.adjoint(wanted), solved.setting
    arguments = {**setting.arguments, **_addresses("values", inputs), **_addresses("gradient", seeds)}
    tables = [kernel.table(arguments, share) for share in solved.shares]
    for table in tables:
        kernel.measure(table.buffer_info()[0])
    _check_room(
        len(inputs) * len(tables) * (nbytes := tables[0][kernel.keys["bytes", BACKWARD]]), kernel.nest, setting.sizes
    )
    results = [{name: _zeros_like(own[name]) for name in wanted} for own in inputs]
    shared = [name for name in wanted if name in kernel.nest.arrays and kernel.nest.arrays[name].examples is None]
    others = [[own | {name: _zeros_like(own[name]) for name in shared} for own in results] for _ in tables[1:]]
    shares, memory = [], []
    for table, gradients in zip(tables, [results, *others], strict=True):
        memory += (blocks := [_block(nbytes, nbytes) for _ in inputs])
        shares.append(kernel.table(_addresses("gradient", gradients) | _pools(blocks, {BACKWARD: 0}), table))
    has_left_range = _run(kernel, shares, setting)
    for gradients in others:
        for total, own in zip(results, gradients, strict=True):
            for name in shared:
                total[name].add_(own[name])
    return Pass(kernel, setting, shares, (), results, has_left_range)


def _deal(nest: Nest, setting: Setting) -> tuple[list[tuple[int, int]], int]:
    """The run of examples of each share, and how many of them go through the loops together."""
    count = 1 if nest.examples is None else setting.sizes[nest.examples]
    unit = nest.schedule.width if (in_lanes := nest.schedule.lanes == "examples") else 1
    threads = threads_for(units := -(-count // unit), setting.terms // thresholds.LOOP_TERMS_PER_THREAD)
    ends = [min(count, unit * (units * share // threads)) for share in range(threads + 1)]
    if not in_lanes and nest.schedule.matrices:
        most = max(1, -(-count // threads))
        unit = -(-most // -(-most // examples_at_once(nest, setting.sizes)))
    return list(zip(ends, ends[1:], strict=False)), unit


def _run(kernel: Kernel, shares: Sequence[array[int]], setting: Setting) -> bool:
    """Returns whether any float left its range."""
    has_left_range = [False] * len(shares)

    def work(number: int, interrupt: int) -> None:
        if "interrupt" in kernel.keys:
            shares[number][kernel.keys["interrupt"]] = interrupt
        _, has_left_range[number] = watched(kernel.run, shares[number].buffer_info()[0])

    side_by_side(work, len(shares), len(shares), is_long=setting.terms > thresholds.INTERRUPTIBLE_TERMS)
    return True in has_left_range


def _addresses(kind: str, parts: Parts) -> dict[Hashable, int]:
    found: dict[Hashable, int] = {(kind, name): x.data_ptr() for name, x in parts[0].items()}
    for tangents in parts[1:]:
        found |= {tangent_key((kind, name)): x.data_ptr() for name, x in tangents.items()}
    return found


def _pools(blocks: Sequence[Tensor], starts: Mapping[str, int]) -> dict[Hashable, int]:
    found: dict[Hashable, int] = {("pool", name): blocks[0].data_ptr() + start for name, start in starts.items()}
    for block in blocks[1:]:
        found |= {tangent_key(("pool", name)): block.data_ptr() + start for name, start in starts.items()}
    return found


def _block(nbytes: int, cleared: int) -> Tensor:
    ctypes.memset((block := borrow(nbytes)).data_ptr(), 0, cleared)
    return block


def _zeros_like(x: Tensor) -> Tensor:
    """NumPy's come from the system, so pages that no gradient reaches are never touched."""
    if x.nbytes < thresholds.HUGE_PAGE_BYTES:
        return torch.zeros_like(x)
    return torch.from_numpy(np.zeros(x.shape, f"f{x.itemsize}"))


def _check_room(nbytes: int, nest: Nest, sizes: Mapping[str, int]) -> None:
    if nbytes > thresholds.LEAST_SPARE_BYTES:
        cells = max(
            prod([sizes[size] for size in x.sizes]) for x in nest.arrays.values() if x.kind in ("chart", "output")
        )
        check_memory(nbytes, f"a chart of {cells:,} cells")

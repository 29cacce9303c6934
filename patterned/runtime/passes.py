"""Running a kernel on contiguous tensors, with its examples dealt out to threads.

Each *share* of the examples has a block of memory of its own, and keeps it from the forward pass to the backward one.
Its gradients of what all examples read are its own too, and are summed in one order. With dual numbers, each list of
tensors has the tangents of its first half as its second.
"""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import thresholds
from ..emit import Reals
from ..ir import FLOAT32, FLOAT64
from ..limits import check_memory, fits_in_memory
from ..pattern import Indices
from ..targets.exceptions import watched
from ..targets.threads import side_by_side, threads_for
from ..util.devices import HOST
from .kernels import FIRST, GROUP, INTERRUPT, IS_DOUBTFUL, LARGEST, STOP, Kernel
from .spares import borrow

DTYPES = {FLOAT32: torch.float32, FLOAT64: torch.float64}

_NO_BYTES, _NO_INTERRUPT = ctypes.c_char * 0, array("q", [0])
_TILE_ROWS = 4


class Work(NamedTuple):
    """About how many cycles a pass takes, and how many examples should go through a matrix product together."""

    cycles: float
    examples: int


class Setting(NamedTuple):
    """What a call gives its loops besides weights."""

    sizes: Mapping[str, int]
    tables: Mapping[str, Indices]
    work: Work


class Pass(NamedTuple):
    kernel: Kernel
    setting: Setting
    #: The table of arguments of each share, and its blocks one after another. A block may be moved.
    shares: Sequence[array[int]]
    blocks: Sequence[Tensor]
    #: The outputs, or the gradients that were wanted.
    results: Sequence[Tensor]
    #: Whether a real number left the range of floats, and whether any weight or number was beyond the format.
    has_left_range: bool
    is_doubtful: bool = False
    #: The size of the largest finite result.
    largest: int = 0


def forward(kernel: Kernel, setting: Setting, inputs: Sequence[Tensor]) -> Pass:
    table, size_of, parts = kernel.blank[:], setting.sizes.__getitem__, 1 + kernel.form.is_dual
    runs, table[GROUP] = _deal(kernel, setting)
    cleared, own, each = _measure(kernel, table, setting, inputs)
    nbytes = cleared + own - each * (-max([stop - first for first, stop in runs]) // table[GROUP])
    shapes = [
        (list(map(size_of, kernel.nest.arrays[name].sizes)), DTYPES[x]) for name, x in kernel.form.outputs
    ] * parts
    _check_room(parts * len(runs) * nbytes + sum([8 * prod(shape) for shape, _ in shapes]), kernel, setting)
    _point(table, kernel.outputs, results := [torch.empty(shape, dtype=dtype, device=HOST) for shape, dtype in shapes])
    shares, blocks = [table[:] for _ in runs], [borrow(nbytes) for _ in range(parts * len(runs))]
    for number, share in enumerate(shares):
        share[FIRST], share[STOP] = runs[number]
        _point(share, kernel.blocks[False], blocks[parts * number :])
    has_left_range = _run(kernel, shares, setting.work)
    is_doubtful, largest = max([x[IS_DOUBTFUL] for x in shares]), max([x[LARGEST] for x in shares])
    return Pass(kernel, setting, shares, blocks, results, has_left_range, bool(is_doubtful), largest)


def backward(solved: Pass, inputs: Sequence[Tensor], seeds: Sequence[Tensor], are_wanted: tuple[bool, ...]) -> Pass:
    kernel, setting, parts = solved.kernel.adjoint(are_wanted), solved.setting, 1 + solved.kernel.form.is_dual
    results = list(map(_zeros_like, compress(inputs, are_wanted * parts)))
    shares, blocks, gradients = [share + kernel.blank for share in solved.shares], list[Tensor](), [results]
    for _ in shares[1:]:
        arrays = [kernel.nest.arrays.get(name) for name, _ in compress(kernel.form.inputs, are_wanted)] * parts
        gradients.append(
            [_zeros_like(x) if own and own.examples is None else x for x, own in zip(results, arrays, strict=True)]
        )
    for number, share in enumerate(shares):
        _check_room(parts * len(shares) * (nbytes := sum(_measure(kernel, share, setting, inputs))), kernel, setting)
        blocks += [borrow(nbytes) for _ in range(parts)]
        _point(share, kernel.blocks[False], solved.blocks[parts * number :])
        _point(
            share,
            kernel.blocks[True] + kernel.outputs + kernel.gradients,
            [*blocks[-parts:], *seeds, *gradients[number]],
        )
    has_left_range = _run(kernel, shares, setting.work)
    for others in gradients[1:]:
        for total, x in zip(results, others, strict=True):
            total.add_(x) if x is not total else None
    return Pass(kernel, setting, shares, (), results, has_left_range)


def address_of(table: Indices) -> int:
    """Code may read the first entry even of a table that has none."""
    return ctypes.addressof(_NO_BYTES.from_buffer(table if table.size else _NO_INTERRUPT))  # type: ignore[arg-type]


def _deal(kernel: Kernel, setting: Setting) -> tuple[list[tuple[int, int]], int]:
    """The run of examples of each share, and how many of them go through the loops together."""
    nest, (cycles, at_once) = kernel.nest, setting.work
    count = 1 if nest.examples is None else setting.sizes[nest.examples]
    unit = nest.schedule.width if nest.schedule.lanes == "examples" else 1
    threads = threads_for(units := -(-count // unit), int(cycles / thresholds.CYCLES_PER_THREAD))
    runs = [(unit * (units * n // threads), min(count, unit * (units * (n + 1) // threads))) for n in range(threads)]
    if unit == 1 and nest.schedule.matrices:  # groups of like size, and of whole tiles if they are large
        most = max(1, -(-count // threads))
        unit = -(-most // -(-most // at_once))
        unit = -(-unit // _TILE_ROWS) * _TILE_ROWS if unit > _TILE_ROWS else unit
    return runs, unit


def _measure(kernel: Kernel, table: array[int], setting: Setting, inputs: Sequence[Tensor]) -> list[int]:
    """Enter what a call gives. Returns the bytes of each pool."""
    any(map(table.__setitem__, kernel.size_places, map(setting.sizes.__getitem__, kernel.sizes)))
    any(map(table.__setitem__, kernel.table_places, map(address_of, map(setting.tables.__getitem__, kernel.tables))))
    _point(table, kernel.inputs, inputs)
    kernel.measure(table.buffer_info()[0])
    return list(map(table.__getitem__, kernel.pools))


def _point(table: array[int], places: Iterable[int], tensors: Iterable[Tensor]) -> None:
    any(map(table.__setitem__, places, map(Tensor.data_ptr, tensors)))  # a loop would take much of a small call's time


def _run(kernel: Kernel, shares: Sequence[array[int]], work: Work) -> bool:
    """Returns whether a real number left the range of floats."""
    has_left_range, is_long = [False] * len(shares), work.cycles > thresholds.INTERRUPTIBLE_CYCLES

    def run(number: int, interrupt: int) -> None:
        shares[number][INTERRUPT], table = interrupt, shares[number].buffer_info()[0]
        if type(kernel.form.numbers) is Reals:
            _, has_left_range[number] = watched(kernel.run, table)
        else:
            kernel.run(table)

    if len(shares) > 1 or is_long:
        side_by_side(run, len(shares), len(shares), is_long)
    else:
        run(0, _NO_INTERRUPT.buffer_info()[0])
    return True in has_left_range


def _zeros_like(x: Tensor) -> Tensor:
    """NumPy's come from the system, so pages that no gradient reaches are never touched."""
    if x.nbytes < thresholds.HUGE_PAGE_BYTES:
        return torch.zeros_like(x)
    return torch.from_numpy(np.zeros(x.shape, f"f{x.itemsize}"))


def _check_room(nbytes: int, kernel: Kernel, setting: Setting) -> None:
    if not fits_in_memory(nbytes):
        own = (x.sizes for x in kernel.nest.arrays.values() if x.kind in ("chart", "output"))
        check_memory(nbytes, f"a chart of {max(prod(setting.sizes[size] for size in x) for x in own):,} cells")

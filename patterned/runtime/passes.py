"""Running a kernel on contiguous tensors, with its examples dealt out to threads.

Each *share* of the examples has a block of memory of its own, and keeps it from the forward pass to the backward one.
Its gradients of what all examples read are its own too, and are summed in one order.
"""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import thresholds
from ..emit import BACKWARD_POOLS, FORWARD_POOLS, Reals
from ..ir import FLOAT32, FLOAT64, tangent_key
from ..limits import check_memory, fits_in_memory
from ..pattern import Indices
from ..targets.exceptions import watched
from ..targets.threads import side_by_side, threads_for
from .kernels import Kernel
from .spares import borrow

DTYPES = {FLOAT32: torch.float32, FLOAT64: torch.float64}
#: Tensors by the name of their array. The first have values or gradients, and any second ones have their tangents.
Parts = Sequence[Mapping[Any, Tensor]]

_KINDS = {kind: (kind, tangent_key((kind, None))[:-1]) for kind in ("values", "gradient", "block")}
_NO_INTERRUPT = array("q", [0])


class Work(NamedTuple):
    """About how many terms a call has, and how many examples should go through a matrix product together."""

    terms: int
    examples: int


class Setting(NamedTuple):
    """What a call gives its loops besides weights."""

    sizes: Mapping[str, int]
    #: Each has an entry at least.
    tables: Mapping[str, Indices]
    work: Work


class Pass(NamedTuple):
    kernel: Kernel
    setting: Setting
    #: The table of arguments of each share, and its blocks one after another. A block may be moved.
    shares: Sequence[array[int]]
    blocks: Sequence[Tensor]
    #: The outputs, or the gradients of the inputs.
    results: Parts
    #: Whether a real number left the range of floats, and whether any weight or number was beyond the format.
    has_left_range: bool
    is_doubtful: bool = False
    #: The size of the largest finite result.
    largest: int = 0


def forward(kernel: Kernel, setting: Setting, inputs: Parts) -> Pass:
    nest, keys, sizes, table = kernel.nest, kernel.keys, setting.sizes, kernel.blank[:]
    ends, table[keys["group"]] = _deal(kernel, setting)
    _fill(kernel, table, setting, inputs)
    kernel.measure(table.buffer_info()[0])
    cleared, own, each = [table[keys["bytes", pool]] for pool in FORWARD_POOLS]
    totals = [cleared + own - each * ((first - stop) // table[keys["group"]]) for first, stop in ends]
    shapes = {name: [sizes[size] for size in nest.arrays[name].sizes] for name in nest.outputs}
    _check_room(len(inputs) * (sum(totals) + 8 * sum(map(prod, shapes.values()))), kernel, sizes)
    scalars = dict(kernel.form.scalars)
    results = [{x: torch.empty(own, dtype=DTYPES[scalars[x]], device="cpu") for x, own in shapes.items()} for _ in inputs]
    _point(kernel, table, "values", results)
    shares, blocks = [table[:] for _ in ends], list[Tensor]()
    for share, (share[keys["first"]], share[keys["stop"]]), total in zip(shares, ends, totals, strict=True):
        blocks += _new_blocks(kernel, share, False, total, cleared)
    has_left_range = _run(kernel, shares, setting.work)
    is_doubtful, largest = [max([share[keys[key]] for share in shares]) for key in ("is_doubtful", "largest")]
    return Pass(kernel, setting, shares, blocks, results, has_left_range, bool(is_doubtful), largest)


def backward(solved: Pass, inputs: Parts, seeds: Parts, wanted: frozenset[str]) -> Pass:
    """There must be seeds for all outputs."""
    kernel, setting, count = solved.kernel.adjoint(wanted), solved.setting, len(inputs)
    results = [{name: _zeros_like(own[name]) for name in wanted} for own in inputs]
    shares, blocks, others = [share + kernel.blank for share in solved.shares], list[Tensor](), []
    for number, share in enumerate(shares):
        _fill(kernel, share, setting, inputs)
        kernel.measure(share.buffer_info()[0])
        cleared, scratch = [share[kernel.keys["bytes", pool]] for pool in BACKWARD_POOLS]
        _check_room(count * len(shares) * (cleared + scratch), kernel, setting.sizes)
        blocks += _new_blocks(kernel, share, True, cleared + scratch, cleared)
        _point(kernel, share, "block", [{False: x} for x in solved.blocks[count * number : count * (number + 1)]])
        _point(kernel, share, "gradient", seeds)
        _point(kernel, share, "gradient", results)
        if number:
            shared = [name for name, x in kernel.nest.arrays.items() if name in wanted and x.examples is None]
            _point(kernel, share, "gradient", private := [{x: _zeros_like(own[x]) for x in shared} for own in results])
            others += [(total[name], x) for total, own in zip(results, private, strict=True) for name, x in own.items()]
    has_left_range = _run(kernel, shares, setting.work)
    for total, own in others:
        total.add_(own)
    return Pass(kernel, setting, shares, (), results, has_left_range)


def _deal(kernel: Kernel, setting: Setting) -> tuple[list[tuple[int, int]], int]:
    """The run of examples of each share, and how many of them go through the loops together."""
    nest, (terms, at_once) = kernel.nest, setting.work
    count = 1 if nest.examples is None else setting.sizes[nest.examples]
    unit = nest.schedule.width if nest.schedule.lanes == "examples" else 1
    threads = threads_for(units := -(-count // unit), terms // thresholds.LOOP_TERMS_PER_THREAD)
    ends = [(unit * (units * n // threads), min(count, unit * (units * (n + 1) // threads))) for n in range(threads)]
    if unit == 1 and nest.schedule.matrices:  # groups of like size
        most = max(1, -(-count // threads))
        unit = -(-most // -(-most // at_once))
    return ends, unit


def _fill(kernel: Kernel, table: array[int], setting: Setting, inputs: Parts) -> None:
    for name, place in kernel.places["size"].items():
        table[place] = setting.sizes[name]
    for name, place in kernel.places["values"].items():
        if name in setting.tables and not table[place]:
            table[place] = setting.tables[name].__array_interface__["data"][0]
    _point(kernel, table, "values", inputs)


def _point(kernel: Kernel, table: array[int], kind: str, parts: Parts) -> None:
    """Enter the addresses of those of some tensors that the code touches."""
    for own, tensors in zip(_KINDS[kind], parts, strict=False):
        places = kernel.places[own]
        for name, x in tensors.items():
            if name in places:
                table[places[name]] = x.data_ptr()


def _new_blocks(kernel: Kernel, table: array[int], is_backward: bool, nbytes: int, cleared: int) -> list[Tensor]:
    blocks = [borrow(nbytes) for _ in range(1 + kernel.form.is_dual)]
    for block in blocks if cleared else ():
        ctypes.memset(block.data_ptr(), 0, cleared)
    _point(kernel, table, "block", [{is_backward: block} for block in blocks])
    return blocks


def _run(kernel: Kernel, shares: Sequence[array[int]], work: Work) -> bool:
    """Returns whether a real number left the range of floats."""
    has_left_range, is_long = [False] * len(shares), work.terms > thresholds.INTERRUPTIBLE_TERMS

    def run(number: int, interrupt: int) -> None:
        shares[number][kernel.keys["interrupt"]], table = interrupt, shares[number].buffer_info()[0]
        if isinstance(kernel.form.numbers, Reals):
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


def _check_room(nbytes: int, kernel: Kernel, sizes: Mapping[str, int]) -> None:
    if not fits_in_memory(nbytes):
        own = (x.sizes for x in kernel.nest.arrays.values() if x.kind in ("chart", "output"))
        check_memory(nbytes, f"a chart of {max(prod(sizes[size] for size in x) for x in own):,} cells")

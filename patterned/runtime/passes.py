"""Running a kernel forward and backward, a share of the examples on each thread.

A share keeps its block from the forward pass to the backward one. Its gradients of what all examples read are its own
too, and are summed in one order. With dual numbers, each list of tensors has the tangents of its first half as its
second.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from itertools import compress
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import thresholds
from ..emit import Reals
from ..limits import check_memory, fits_in_memory
from ..targets.exceptions import watched
from ..targets.threads import side_by_side
from ..util.devices import HOST
from ..util.spares import borrow, spare_array
from .arguments import NOTHING, enter, point
from .choice import Setting
from .kernels import INTERRUPT, IS_DOUBTFUL, LARGEST, Form, Kernel
from .shares import Share, deal
from .thrift import thriftiest


class Pass(NamedTuple):
    #: Those that it was asked for. Its shares may have others.
    form: Form
    setting: Setting
    shares: Sequence[Share]
    threads: int
    #: Those of each share in turn. A block may be moved.
    blocks: Sequence[Tensor]
    #: The outputs, or the gradients that were wanted.
    results: Sequence[Tensor]
    #: Whether a real number left the range of floats, and whether any weight or number was beyond the format.
    has_left_range: bool
    is_doubtful: bool = False
    #: The size of the largest finite result.
    largest: int = 0


def forward(kernel: Kernel, setting: Setting, inputs: Sequence[Tensor]) -> Pass:
    form, size_of, threads = kernel.form, setting.sizes.__getitem__, torch.get_num_threads()
    shares, parts = deal(kernel, setting, inputs, threads), 1 + form.is_dual
    shapes = [list(map(size_of, sizes)) for sizes in kernel.output_sizes]
    taken, nbytes = 8 * sum(map(prod, shapes)), parts * sum([share.nbytes for share in shares])
    if nbytes > thresholds.KEPT_BYTES or not fits_in_memory(taken + nbytes):
        own, at, threads, _ = thriftiest(form, setting, taken)
        shares = deal(at.choice.compiled.kernel(own), at, inputs, threads)
    results = [torch.empty(x, dtype=dtype, device=HOST) for x, dtype in zip(shapes, kernel.output_types, strict=True)]
    blocks: list[Tensor] = []
    for kernel, _, table, nbytes in shares:
        blocks += map(borrow, [nbytes] * parts)
        point(table, kernel.blocks[False] + kernel.outputs, blocks[-parts:] + results)
    has_left_range, tables = run(shares, threads), [share.table for share in shares]
    is_doubtful, largest = max([x[IS_DOUBTFUL] for x in tables]), max([x[LARGEST] for x in tables])
    return Pass(form, setting, shares, threads, blocks, results, has_left_range, bool(is_doubtful), largest)


def backward(solved: Pass, inputs: Sequence[Tensor], seeds: Sequence[Tensor], are_wanted: tuple[bool, ...]) -> Pass:
    shares, _blocks = turned_back(solved, inputs, seeds, are_wanted)
    wanted, kernel = list(compress(inputs, are_wanted * (1 + solved.form.is_dual))), shares[0].kernel
    point(shares[0].table, kernel.gradients, results := list(map(_zeros_like, wanted, kernel.gradient_types)))
    others = []
    for kernel, _, table, _ in shares[1:]:
        pairs = zip(results, kernel.are_apart, shares[0].kernel.are_apart, strict=True)
        others.append(own := [x if all(are_apart) else _zeros_like(x, x.dtype) for x, *are_apart in pairs])
        point(table, kernel.gradients, own)
    has_left_range = run(shares, solved.threads)
    for own in others:
        for total, x in zip(results, own, strict=True):
            total.add_(x) if x is not total else None
    return Pass(solved.form, solved.setting, shares, solved.threads, (), results, has_left_range)


def turned_back(
    solved: Pass, inputs: Sequence[Tensor], seeds: Sequence[Tensor], are_wanted: tuple[bool, ...] | None
) -> tuple[list[Share], list[Tensor]]:
    """The shares of a backward pass, which lack only the places of gradients, and the blocks that they need."""
    shares, blocks, parts, total = list[Share](), list[Tensor](), 1 + solved.form.is_dual, 0
    for number, (kernel, setting, table, _) in enumerate(solved.shares):
        kernel = kernel.adjoint(are_wanted)
        enter(kernel, table := table + kernel.blank, setting.sizes, setting.tables, [*inputs, *seeds])
        shares.append(Share(kernel, setting, table, nbytes := kernel.measure(table)))
        check_memory(total := total + parts * nbytes, "a backward pass through loops")
        blocks += map(borrow, [nbytes] * parts)
        tensors = [*solved.blocks[parts * number : parts * (number + 1)], *blocks[-parts:], *seeds]
        point(table, kernel.blocks[False] + kernel.blocks[True] + kernel.outputs, tensors)
    return shares, blocks


def run(shares: Sequence[Share], threads: int) -> bool:
    """Returns whether a real number left the range of floats."""
    is_long = shares[0].setting.choice.cycles > thresholds.INTERRUPTIBLE_CYCLES
    if len(shares) == 1 and not is_long:
        return _run(shares[0].kernel, shares[0].table, NOTHING.buffer_info()[0])
    has_left_range: list[bool] = []

    def work(number: int, interrupt: int) -> None:
        has_left_range.append(_run(shares[number].kernel, shares[number].table, interrupt))

    side_by_side(work, len(shares), min(threads, len(shares)), is_long)
    return True in has_left_range


def _run(kernel: Kernel, table: array[int], interrupt: int) -> bool:
    table[INTERRUPT], function = interrupt, kernel.function("run")
    if type(kernel.form.numbers) is Reals:
        return watched(function, table.buffer_info()[0])[1]
    function(table.buffer_info()[0])
    return False


def _zeros_like(x: Tensor, dtype: torch.dtype) -> Tensor:
    """In C order. Large ones come from the system, so that pages which no gradient reaches are never touched."""
    if (nbytes := x.numel() * dtype.itemsize) < thresholds.LEAST_SPARE_BYTES:
        return torch.zeros(x.shape, dtype=dtype, device=HOST)
    if nbytes < thresholds.HUGE_PAGE_BYTES:
        return torch.from_numpy(spare_array(x.shape, f"f{dtype.itemsize}")).zero_()
    check_memory(nbytes, "the gradient of a weight")
    return torch.from_numpy(np.zeros(x.shape, f"f{dtype.itemsize}"))

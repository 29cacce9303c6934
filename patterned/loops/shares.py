"""Running one phase, with its examples dealt out to threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from .. import thresholds
from ..kernels.threads import side_by_side, threads_for
from ..limits import check_memory
from .compiled import Arguments
from .layout import Layout
from .memory import borrow
from .nest import FIRST, STOP


class Work(NamedTuple):
    call: Callable[[Arguments], None]
    examples: int
    terms: int
    #: Whether a run of examples costs no more than each of them alone.
    is_divisible: bool
    #: The rows and the stride of each buffer that a thread needs, by matrix product and name.
    scratch: Mapping[tuple[int, str], tuple[int, int]]
    #: The gradients to which all examples add.
    shared: Mapping[str, tuple[Tensor, Layout]]


def run_in_shares(work: Work) -> None:
    """Each share adds to gradients of its own, and those are summed in one order, whichever thread took which."""
    threads = threads_for(work.examples, work.terms // thresholds.LOOP_TERMS_PER_THREAD)
    shared = work.shared if threads > 1 else {}
    sizes = [*(layout.size for _, layout in shared.values()), *map(math.prod, work.scratch.values())]
    check_memory(8 * threads * sum(sizes), f"the blocks of {threads} threads")
    # Examples differ in length and cores in speed. Small shares even that out, where a share needs no memory.
    is_divided = threads > 1 and work.is_divisible and not sizes
    shares = min(work.examples, thresholds.SHARES_PER_THREAD * threads) if is_divided else threads
    private = [borrow(sizes, zeroed=True) for _ in range(shares)]

    def run(share: int, interrupt: int) -> None:
        first, stop = work.examples * share // shares, work.examples * (share + 1) // shares
        own: dict[Hashable, int] = {("size", FIRST): first, ("size", STOP): stop, "interrupt": interrupt}
        work.call(own | _addresses(private[share], shared, work.scratch) if sizes else own)

    side_by_side(run, shares, threads, is_long=work.terms > thresholds.INTERRUPTIBLE_TERMS)
    for parts in private:
        for (gradient, _), part in zip(shared.values(), parts, strict=False):
            gradient.add_(part)


def _addresses(
    blocks: Sequence[Tensor],
    shared: Mapping[str, tuple[Tensor, Layout]],
    scratch: Mapping[tuple[int, str], tuple[int, int]],
) -> dict[Hashable, int]:
    addresses: dict[Hashable, int] = {}
    for (name, (_, layout)), block in zip(shared.items(), blocks, strict=False):
        addresses["gradient", name] = block.data_ptr() + 8 * layout.origin
    for (key, (_, stride)), block in zip(scratch.items(), blocks[len(shared) :], strict=True):
        addresses |= {("scratch", *key): block.data_ptr(), ("scratch stride", *key): stride}
    return addresses

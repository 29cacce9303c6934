"""Running one phase, with its examples dealt out to threads."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

from torch import Tensor

from .. import thresholds
from ..kernels.exceptions import watched
from ..kernels.threads import side_by_side, threads_for
from ..limits import check_memory
from .compiled import Arguments
from .memory import borrow
from .nest import FIRST, STOP


class Work(NamedTuple):
    call: Callable[[Arguments], None]
    examples: int
    terms: int
    #: Whether a run of examples costs no more than each of them alone.
    is_divisible: bool
    #: The elements of each buffer that a thread needs, by the key of its address.
    scratch: Mapping[Hashable, int]
    #: The gradients to which all examples add, each with its origin.
    shared: Mapping[Hashable, tuple[Tensor, int]]


def run_in_shares(work: Work) -> bool:
    """Each share adds to gradients of its own, and those are summed in one order, whichever thread took which.

    Returns whether any float left its range.
    """
    threads = threads_for(work.examples, work.terms // thresholds.LOOP_TERMS_PER_THREAD)
    shared = work.shared if threads > 1 else {}
    sizes = [*(len(gradient) for gradient, _ in shared.values()), *work.scratch.values()]
    origins = {key: origin for key, (_, origin) in shared.items()} | dict.fromkeys(work.scratch, 0)
    check_memory(8 * threads * sum(sizes), f"the blocks of {threads} threads")
    # Examples differ in length and cores in speed. Small shares even that out, where a share needs no memory.
    is_divided = threads > 1 and work.is_divisible and not sizes
    shares = min(work.examples, thresholds.SHARES_PER_THREAD * threads) if is_divided else threads
    private = [borrow(sizes, zeroed=True) for _ in range(shares)]
    has_left_range = [False] * shares

    def run(share: int, interrupt: int) -> None:
        first, stop = work.examples * share // shares, work.examples * (share + 1) // shares
        own: dict[Hashable, int] = {("size", FIRST): first, ("size", STOP): stop, "interrupt": interrupt}
        for (key, origin), block in zip(origins.items(), private[share], strict=True):
            own[key] = block.data_ptr() + 8 * origin
        _, has_left_range[share] = watched(work.call, own)

    side_by_side(run, shares, threads, is_long=work.terms > thresholds.INTERRUPTIBLE_TERMS)
    for parts in private:
        for (gradient, _), part in zip(shared.values(), parts, strict=False):
            gradient.add_(part)
    return any(has_left_range)

"""Sharing independent pieces of work among threads. Kernels release the GIL."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

from .. import thresholds


def in_threads(work: Callable[[int, int], None], count: int, terms: int) -> None:
    """Call `work(first, last)` on runs that cover `range(count)`, on as many of torch's threads as `terms` repay."""
    threads = max(1, min(torch.get_num_threads(), count, terms // thresholds.TERMS_PER_THREAD))
    if threads == 1:
        work(0, count)
        return
    bounds = [count * thread // threads for thread in range(threads + 1)]
    with ThreadPoolExecutor(threads - 1) as pool:
        others = pool.map(work, bounds[1:-1], bounds[2:])
        work(0, bounds[1])
        list(others)

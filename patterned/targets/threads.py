"""Sharing independent pieces of work among threads. Kernels release the GIL."""

from __future__ import annotations

import ctypes
import threading
from array import array
from collections.abc import Callable
from contextlib import suppress

import torch

from .. import thresholds

# How often, in seconds, a caller that waits for its threads looks for Ctrl-C on platforms where waiting blocks it.
_PATIENCE = 0.2
_TEAM_MEMBER = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# Torch's OpenMP threads spin for a while after each of its operations, so any others would wait for a core.
_RUN_TEAM = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def threads_for(pieces: int, repaid: int) -> int:
    """As many of torch's threads as there are pieces of work for, and as that work repays."""
    return max(1, min(torch.get_num_threads(), pieces, repaid))


def in_threads(work: Callable[[int, int], None], count: int, terms: int) -> None:
    """Call `work(first, last)` on runs that cover `range(count)`, on as many of torch's threads as `terms` repay."""
    threads = threads_for(count, terms // thresholds.TERMS_PER_THREAD)
    side_by_side(lambda share, _: work(count * share // threads, count * (share + 1) // threads), threads, threads)


def side_by_side(work: Callable[[int, int], None], shares: int, threads: int, is_long: bool = False) -> None:
    """Call `work(share, flag)` for each share on a free thread. It should end soon after the int64 at `flag` is set.

    Python handles Ctrl-C only between its own instructions, so during a long run this thread only waits.
    """
    flag, waiting, errors = array("q", [0]), iter(range(shares)), list[BaseException]()

    def member(_: object = None) -> None:
        try:
            for share in waiting:
                work(share, flag.buffer_info()[0])
        except BaseException as error:
            flag[0] = 1
            errors.append(error)

    if threads == 1 and not is_long:
        member()
    elif _RUN_TEAM is not None and not is_long:
        _RUN_TEAM(_TEAM_MEMBER(member), None, threads, 0)
    else:
        _wait_for(member, threads, flag)
    if errors:
        raise errors[0]


def _wait_for(member: Callable[[], None], threads: int, flag: array[int]) -> None:
    """No worker outlives this call, and so its buffers, however often the wait is interrupted.

    A worker holds a lock while it runs, and starts only if the flag is clear. `Thread.join` would not do, since one
    that is interrupted takes its thread for finished. The worker also keeps its buffers alive by itself.
    """
    locks, ended = [threading.Lock() for _ in range(threads)], [threading.Event() for _ in range(threads)]

    def work(lock: threading.Lock, end: threading.Event) -> None:
        with lock:
            if not flag[0]:
                member()
        end.set()

    try:
        for own in zip(locks, ended, strict=True):
            threading.Thread(target=work, args=own).start()
        for end in ended:
            while not end.wait(_PATIENCE):
                pass
    except BaseException:
        while locks:
            with suppress(KeyboardInterrupt):
                flag[0] = 1
                with locks[-1]:
                    locks.pop()
        raise

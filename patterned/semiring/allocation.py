"""Memory for large results."""

import ctypes
import math
import mmap
import sys
from collections.abc import Sequence

from torch import Tensor

from .. import thresholds


def room_for(shape: Sequence[int], like: Tensor) -> Tensor | None:
    """An `out=` argument for a large result, or None where torch's own allocation is as good.

    Torch does not ask for huge pages, and the faults of small ones can cost more than the arithmetic.
    """
    nbytes = math.prod(shape) * like.element_size()
    if nbytes < thresholds.HUGE_PAGE_BYTES or not like.is_cpu or sys.platform != "linux":
        return None
    room = like.new_empty(shape)
    skipped = -room.data_ptr() % mmap.PAGESIZE
    start, length = ctypes.c_void_p(room.data_ptr() + skipped), ctypes.c_size_t(nbytes - skipped)
    ctypes.CDLL(None).madvise(start, length, mmap.MADV_HUGEPAGE)  # only advice, so a refusal does not matter
    return room

"""Comparing a frame that earlier readers packed with what today's readers make of the same source."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ..stats.frames import Frame


def without_remarks(stored: Frame, fresh: Frame) -> tuple[Frame, Frame]:
    """The two, less the text and flags that only one has, such as a comment line. Lost numbers still differ."""
    fresh = _with_matrices_as_stored(fresh, stored)
    both = stored.values | fresh.values
    remarks = [name for name in stored.values.keys() ^ fresh.values.keys() if _is_remark(both[name])]
    return _without(stored, remarks), _without(fresh, remarks)


def common_ground(stored: Frame, fresh: Frame) -> tuple[Frame, Frame]:
    """What both readers took from the source, which tells whether it is still the same source."""
    fresh = _with_matrices_as_stored(fresh, stored)
    unshared = (stored.values.keys() ^ fresh.values.keys()) | (stored.arrays.keys() ^ fresh.arrays.keys())
    # A comment's "E -76.1" was a flag, and its "i = 1," text.
    unshared |= {name for name, x in fresh.values.items() if _is_remark(stored.values.get(name, x)) != _is_remark(x)}
    return _without(stored, unshared), _without(fresh, unshared)


def _with_matrices_as_stored(fresh: Frame, stored: Frame) -> Frame:
    """The first readers made a matrix of any value with a name like REF_hessian. Its entries are still the source's."""
    matrices = {
        name: fresh.values[name].reshape(matrix.shape)
        for name, matrix in stored.matrices.items()
        if name in fresh.values and fresh.values[name].size == matrix.size
    }
    return replace(_without(fresh, matrices), matrices=fresh.matrices | matrices)


def _is_remark(value: np.ndarray) -> bool:
    return value.dtype.kind in "USb"


def _without(frame: Frame, names: Collection[str]) -> Frame:
    values, arrays = ({key: x for key, x in kind.items() if key not in names} for kind in (frame.values, frame.arrays))
    return replace(frame, values=values, arrays=arrays)

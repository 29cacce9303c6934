"""A batch of counts and labels, checked and brought to one form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import thresholds
from ..errors import PatternedError, brief
from ..tensor import PatternedTensor

_LARGEST_COUNT = 2**53


class BadRow(PatternedError):
    """A batch was refused because of one of its frames."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row, self.problem = row, problem

    def __str__(self) -> str:
        return f"frame {self.row} of the batch: {self.problem}"


class Counts(NamedTuple):
    """Frame f has `values[s, f]` atoms of type `types[s, f]`, for each slot s. Unused slots count 0 of some type."""

    types: np.ndarray
    values: np.ndarray

    @staticmethod
    def dense(matrix: np.ndarray) -> Counts:
        """From a matrix (frames, types)."""
        frames, width = matrix.shape
        if frames and not matrix.strides[0]:
            used = np.flatnonzero(matrix[0])
            shape = len(used), frames
            return Counts(np.broadcast_to(used[:, None], shape), np.broadcast_to(matrix[0, used, None], shape))
        if width <= thresholds.FIT_FEW_TYPES:
            return Counts(np.broadcast_to(np.arange(width)[:, None], (width, frames)), matrix.T)
        cells = np.flatnonzero(matrix != 0)
        rows = cells // width
        return Counts.of_cells(rows, cells - rows * width, matrix.take(cells), frames)

    @staticmethod
    def of_cells(rows: np.ndarray, types: np.ndarray, values: np.ndarray, frames: int) -> Counts:
        """From a list of cells that is sorted by row."""
        sizes = np.bincount(rows, minlength=frames)
        slots = np.arange(len(rows)) - (sizes.cumsum() - sizes)[rows]
        shape = sizes.max(initial=0), frames
        counts, places = Counts(np.zeros(shape, np.int64), np.zeros(shape, values.dtype)), slots * frames + rows
        counts.types.reshape(-1)[places], counts.values.reshape(-1)[places] = types, values
        return counts

    @staticmethod
    def joined(parts: Sequence[Counts]) -> Counts:
        """A copy of the parts, end to end, with the values in float64."""
        shape = max(len(part.types) for part in parts), sum(part.frames for part in parts)
        whole, start = Counts(np.zeros(shape, np.int64), np.zeros(shape)), 0
        for part in parts:
            place = np.s_[: len(part.types), start : (start := start + part.frames)]
            whole.types[place], whole.values[place] = part
        return whole

    @property
    def frames(self) -> int:
        return self.values.shape[1]

    @property
    def is_one_composition(self) -> bool:
        return not self.types.strides[1] and not self.values.strides[1]

    def of_frames(self, frames: Any) -> Counts:
        return Counts(self.types[:, frames], self.values[:, frames])

    def totals(self, excluded: Sequence[int] = ()) -> np.ndarray:
        """Each frame's number of atoms, without those of some types."""
        values = np.where(np.isin(self.types, excluded), 0, self.values) if len(excluded) else self.values
        return np.einsum("sf->f", values, dtype=np.float64)

    def columns(self, ntypes: int) -> np.ndarray:
        """The dense matrix, as (types, frames)."""
        cells = self.types * self.frames + np.arange(self.frames)
        dense = np.bincount(cells.ravel(), self.values.ravel(), ntypes * self.frames)
        return dense.reshape(ntypes, self.frames).astype(np.float64, copy=False)


def as_numbers(values: Any, what: str) -> np.ndarray:
    """Real numbers as an array, which may share memory with `values`."""
    if isinstance(values, PatternedTensor):
        values = values.to_dense()
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().to_dense()
        narrow = values.is_floating_point() and values.element_size() < 4
        values = (values.float() if narrow else values).numpy(force=True)
    try:
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        array = array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise PatternedError(f"{what} must be an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise PatternedError(f"{what} must be real numbers, not {brief(array.ravel()[:1].tolist())}")
    return array


def read_counts(counts: Any, ntypes: int, frames: int) -> Counts:
    """The counts of `frames` frames: a matrix, or one composition for all of them."""
    if not isinstance(counts, Counts):
        listed = isinstance(counts, PatternedTensor) and counts.default == 0 and not counts.pattern.is_full
        if not listed or len(counts.shape) != 2:
            counts = as_numbers(counts, "counts")
        if tuple(counts.shape) not in ((frames, ntypes), (ntypes,)):
            raise PatternedError(
                f"counts have shape {tuple(counts.shape)}, but {frames} labels and {ntypes} types "
                f"need ({frames}, {ntypes}), or ({ntypes},) for one composition"
            )
        if isinstance(counts, PatternedTensor):
            counts = _of_patterned(counts)
        else:
            counts = Counts.dense(np.broadcast_to(counts, (frames, ntypes)))
    values = counts.values[:, :1] if counts.is_one_composition else counts.values
    if not 0 <= float(values.min(initial=0)) <= float(values.max(initial=0)) < _LARGEST_COUNT:
        wide = values.T.astype(np.float64)
        frame, slot = np.argwhere(~((wide >= 0) & (wide < _LARGEST_COUNT)))[0]
        raise BadRow(int(frame), f"a count is {values[slot, frame]}; counts run from 0 to below 2**53")
    return counts


def read_labels(labels: Any, what: str = "labels") -> np.ndarray:
    """Finite numbers of shape (frames, ...), in float64."""
    array = as_numbers(labels, what).astype(np.float64, copy=False)
    if not array.ndim or 0 in array.shape[1:]:
        raise PatternedError(f"{what} need at least one number for each frame, and have shape {array.shape}")
    if not np.isfinite(array).all():
        where = tuple(np.argwhere(~np.isfinite(array))[0])
        raise BadRow(int(where[0]), f"{what} must be finite, not {array[where]}")
    return array


def _of_patterned(counts: PatternedTensor) -> Counts:
    pattern, stored = counts.pattern, as_numbers(counts.physical, "counts")
    frames = pattern.shape[0]
    if pattern.count and (axis := pattern.whole_axis(0)) >= 0:
        types = np.broadcast_to(pattern.axes[1].grid(pattern.physical_shape), stored.shape)
        return Counts(*(np.moveaxis(x, axis, -1).reshape(-1, frames) for x in (types, stored)))
    rows, types = pattern.locate()
    order = np.argsort(rows, kind="stable")
    return Counts.of_cells(rows[order], types[order], stored.ravel()[order], frames)

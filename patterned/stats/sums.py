"""The running sums over frames: exact for integer counts, and a triangular factor for the rest."""

from __future__ import annotations

import numpy as np

from .. import thresholds
from ..errors import LimitError
from ..limits import check_memory
from .counts import Counts
from .gram import BLOCK_FRAMES, Gram, block_gram, composition_gram, dense_gram

_BYTES_PER_SUM = 400


class FrameSums:
    """AᵀA for A = [counts / divisors | labels | 1], over batches that have been checked."""

    def __init__(self, ntypes: int, width: int) -> None:
        size = ntypes + width + 1
        check_memory(size**2 * _BYTES_PER_SUM, f"summing {ntypes} types and labels of {width} numbers")
        self._ntypes, self._exact, self._factor = ntypes, Gram.zero(size), np.zeros((0, size))
        self._block = min(BLOCK_FRAMES, max(thresholds.FIT_BLOCK_CELLS // (ntypes + 8 * width), 1))
        self._waiting: list[tuple[Counts, np.ndarray, np.ndarray | None]] = []
        self._waiting_frames = 0

    def add(self, counts: Counts, labels: np.ndarray, divisors: np.ndarray | None) -> None:
        for start in range(0, len(labels), self._block):
            rows = slice(start, start + self._block)
            self._add_block(counts.of_frames(rows), labels[rows], None if divisors is None else divisors[rows])

    def add_gram(self, gram: Gram) -> None:
        self._exact += gram

    def gram(self) -> Gram:
        self._sum_waiting()
        if not np.isfinite(self._factor).all():
            raise LimitError("the labels of the frames with fractional counts are too large for float64; scale them")
        return self._exact + dense_gram(self._factor.T) if len(self._factor) else self._exact

    def _add_block(self, counts: Counts, labels: np.ndarray, divisors: np.ndarray | None) -> None:
        large = len(labels) >= min(thresholds.FIT_WORTH_SUMMING, self._block)
        if large and counts.is_one_composition and not (counts.values[:, 0] % 1).any():
            composition = counts.of_frames(slice(1)).columns(self._ntypes)[:, 0]
            self._exact += composition_gram(composition, labels, 1 if divisors is None else int(divisors[0]))
        elif large and counts.values.dtype.kind != "f":
            self._exact += block_gram(Counts.joined([counts]), self._ntypes, labels, divisors)
        else:
            full = self._waiting_frames + len(labels) > min(self._block, thresholds.FIT_WAITING_FRAMES)
            if full or len(self._waiting) >= thresholds.FIT_WAITING_BATCHES:
                self._sum_waiting()
            self._waiting.append((Counts.joined([counts]), labels.copy(), divisors))
            self._waiting_frames += len(labels)

    def _sum_waiting(self) -> None:
        if not self._waiting:
            return
        parts, label_parts, divisor_parts = zip(*self._waiting, strict=True)
        counts, labels = Counts.joined(parts) if len(parts) > 1 else parts[0], np.concatenate(label_parts)
        divisors = None if divisor_parts[0] is None else np.concatenate(divisor_parts)
        exact, factor = self._exact, self._factor
        # Each frame takes its own path, so that the path does not depend on its neighbours in a batch.
        fractional = (np.floor(counts.values) != counts.values).any(0)
        if fractional.any():
            for rows in np.array_split(np.flatnonzero(fractional), -(-fractional.sum() // thresholds.FIT_QR_FRAMES)):
                x = counts.of_frames(rows).columns(self._ntypes) / (1 if divisors is None else divisors[rows])
                factor = np.asarray(
                    np.linalg.qr(np.block([[factor], [x.T, labels[rows], np.ones((len(rows), 1))]]), "r")
                )
            rows = np.flatnonzero(~fractional)
            counts, labels = counts.of_frames(rows), labels[rows]
            divisors = None if divisors is None else divisors[rows]
        if len(labels):
            exact += block_gram(counts, self._ntypes, labels, divisors)
        self._exact, self._factor, self._waiting, self._waiting_frames = exact, factor, [], 0

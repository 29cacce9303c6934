"""The count, range, mean and spread of a stream of numbers, on one machine or many."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist

from ..errors import PatternedError
from .counts import as_numbers


class _Moments(NamedTuple):
    seen: float = 0
    least: float = math.inf
    greatest: float = -math.inf
    mean: float = 0.0
    #: The sum of squares about the mean. Squares about zero would lose the spread of large values.
    squares: float = 0.0

    def joined(self, other: _Moments) -> _Moments:
        if not self.seen or not other.seen:
            return self if self.seen else other
        seen, gap = self.seen + other.seen, other.mean - self.mean
        return _Moments(
            seen,
            float(np.minimum(self.least, other.least)),
            float(np.maximum(self.greatest, other.greatest)),
            self.mean + (gap * (other.seen / seen) if math.isfinite(gap) else other.mean),
            self.squares + other.squares + gap * gap * (self.seen * other.seen / seen),
        )


class Meter:
    """Keeps the count, least, greatest, mean and standard deviation of the numbers that it is given."""

    def __init__(self) -> None:
        self._moments = _Moments()
        self._reduced = False
        self._pending: tuple[list[Any], torch.Tensor] | None = None

    def __repr__(self) -> str:
        return (
            f"Meter(num_seen={self.num_seen}, min_val={self.min_val}, max_val={self.max_val}, mean_val={self.mean_val})"
        )

    def add(self, values: Any) -> None:
        """Take in a number, or every element of an array or tensor."""
        if self._reduced:
            raise PatternedError("this meter has been reduced, so it takes no more values")
        array = as_numbers(values, "a meter's values").astype(np.float64, copy=False).ravel()
        if array.size:
            with np.errstate(all="ignore"):
                mean = float(array.mean())
                squares = float(np.square(array - mean).sum())
            # Adding 0 turns -0 into 0, of which the lesser would otherwise depend on the order.
            least, greatest = float(array.min()) + 0.0, float(array.max()) + 0.0
            self._moments = self._moments.joined(_Moments(array.size, least, greatest, mean, squares))

    def reduce(self, group: Any = None) -> list[Any]:
        """Start to combine the meters of all ranks, and return the handles of the all-reduces.

        Every rank of the group must call this, once, even if it saw nothing. Reading the meter waits
        for the handles. Without a process group there is nothing to wait for.
        """
        if self._reduced:
            raise PatternedError("this meter has been reduced already; a second time would count every value again")
        handles = []
        if dist.is_available() and dist.is_initialized():
            # Each rank fills its own row, so the sum rounds nothing and all ranks join the rows alike.
            device = "cuda" if dist.get_backend(group) == "nccl" else "cpu"
            rows = torch.zeros(dist.get_world_size(group), len(self._moments), dtype=torch.float64, device=device)
            rows[dist.get_rank(group)] = rows.new_tensor(self._moments)
            handles.append(dist.all_reduce(rows, group=group, async_op=True))
            self._pending = list(handles), rows
        self._reduced = True
        return handles

    @property
    def num_seen(self) -> int:
        """How many numbers there have been."""
        return int(self._settled().seen)

    @property
    def min_val(self) -> float | None:
        """The least, or None while empty."""
        return self._settled().least if self.num_seen else None

    @property
    def max_val(self) -> float | None:
        """The greatest, or None while empty."""
        return self._settled().greatest if self.num_seen else None

    @property
    def mean_val(self) -> float | None:
        """The mean, or None while empty."""
        return self._settled().mean if self.num_seen else None

    @property
    def std(self) -> float | None:
        """The standard deviation, dividing by the count, or None while empty."""
        return math.sqrt(self._settled().squares / self.num_seen) if self.num_seen else None

    def state_dict(self) -> dict[str, float]:
        """The numbers that the meter keeps."""
        return self._settled()._asdict()

    @classmethod
    def from_state_dict(cls, state: dict[str, float]) -> Meter:
        """A meter that carries on from `state_dict`."""
        self = cls()
        self._moments = _Moments(**state)
        return self

    def _settled(self) -> _Moments:
        if self._pending is not None:
            handles, rows = self._pending
            for handle in handles:
                handle.wait()
            self._moments, self._pending = reduce(_Moments.joined, map(_Moments._make, rows.tolist())), None
        return self._moments


def joined_meters(meters: Iterable[Meter]) -> Meter:
    """A meter of all that some others have seen."""
    return Meter.from_state_dict(reduce(_Moments.joined, (meter._settled() for meter in meters))._asdict())

"""Finished tensors as one vector of log-weights, in which a cell is one number."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate
from math import prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..limits import check_memory
from ..pattern import Indices, Pattern
from ..tensor import PatternedTensor
from ..util.spares import spare_array
from ..util.transforms import to_numpy


class Chart(NamedTuple):
    """Where one tensor lies in the vector: a row for each stored position on the `listed` dimensions, and a dense
    block for each row. A tensor that stores every cell has no rows, and lists None.
    """

    pattern: Pattern
    origin: int
    listed: tuple[int, ...] | None
    columns: Sequence[Indices]
    stored_shape: tuple[int, ...]

    @staticmethod
    def of(pattern: Pattern, origin: int) -> Chart:
        if pattern.is_full:
            return Chart(pattern, origin, None, (), pattern.shape)
        plain = pattern.plain_dims if pattern.count else ()
        listed = tuple(dim for dim in range(len(pattern.axes)) if dim not in plain)
        block = [pattern.shape[x] for x in plain]
        columns = (
            pattern.locate(listed, pattern.uses(listed)) if pattern.count else [np.zeros(0, np.int64)] * len(listed)
        )
        return Chart(pattern, origin, listed, columns, (pattern.count // prod(block), *block))

    @property
    def stop(self) -> int:
        return self.origin + self.pattern.count

    @property
    def strides(self) -> list[int]:
        return strides_of(self.stored_shape)

    def arranged(self, storage: Tensor) -> Tensor:
        """The tensor's storage, with its elements in the vector's order."""
        if self.pattern.is_dense:
            return storage
        if self.listed is None:
            return PatternedTensor.of(storage, self.pattern, 0).to_dense()
        if not self.pattern.count:
            return storage.reshape(self.stored_shape)
        whole_axes = map(self.pattern.whole_axis, self.pattern.plain_dims)
        return storage.permute([*self.pattern.uses(self.listed), *whole_axes])

    def at(self, storage: Tensor, cells: Indices) -> Tensor:
        """The elements of the tensor's storage at some cells of the vector. It is differentiable."""
        return self.arranged(storage).reshape(-1)[torch.from_numpy(cells - self.origin).to(storage.device)]

    def stored_indices(self, cells: Indices) -> list[Indices]:
        found, rest = [], cells - self.origin
        for stride in self.strides:
            found.append(rest // stride)  # NumPy divides by one number far more quickly than it unravels
            rest = rest - stride * found[-1]
        return found

    def indices(self, cells: Indices) -> list[Indices]:
        """A column of positions for each dimension."""
        found = self.stored_indices(cells)
        if self.listed is not None:
            rows, *found = found
            for dim, column in zip(self.listed, self.columns, strict=True):
                found.insert(dim, column[rows])
        return found


def strides_of(shape: Sequence[int]) -> list[int]:
    return list(accumulate(shape[:0:-1], mul, initial=1))[::-1][: len(shape)]


def lay_out(tensors: Mapping[str, PatternedTensor]) -> tuple[dict[str, Chart], Any]:
    """Each tensor's chart, and the vector."""
    *origins, cells = accumulate((x.pattern.count for x in tensors.values()), initial=0)
    check_memory(12 * cells, f"a walk through {cells:,} cells")
    charts = {name: Chart.of(x.pattern, origin) for (name, x), origin in zip(tensors.items(), origins, strict=True)}
    vector = spare_array([cells], "f8")
    for chart, x in zip(charts.values(), tensors.values(), strict=True):
        values = to_numpy(chart.arranged(x.physical), "the weights of a best or a sampled derivation")
        vector[chart.origin : chart.stop].reshape(values.shape)[...] = values
    return charts, vector

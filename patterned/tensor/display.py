"""Showing a tensor of any size without building it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from ..errors import PatternedError
from ..pattern import Coordinate, Pattern, reshape
from .conversion import Conversion

_VALUES_SHOWN = 6
_LETTERS = "ijklmnpqrstuvw"


class Drawing(str):
    """Text that a prompt or a notebook shows as it is, without quotes."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


class Display(Conversion):
    """`repr`, `format` and `spy`."""

    __slots__ = ()

    def __repr__(self) -> str:
        pattern = self.pattern
        fields = [f"shape={pattern.shape}", f"stored={pattern.count}", f"pattern={describe(pattern)}"]
        if not pattern.is_full:
            fields.append(f"default={_number(self.default)}")
        if pattern.count and not self.physical.is_meta:
            values = self.physical.detach()
            first = [
                _number(values[_unravel(k, values.shape)].item()) for k in range(min(pattern.count, _VALUES_SHOWN))
            ]
            fields.append(f"values=[{', '.join(first + ['...'] * (pattern.count > _VALUES_SHOWN))}]")
        if self.dtype not in (torch.get_default_dtype(), torch.int64, torch.bool):
            fields.append(f"dtype={self.dtype}")
        if not self.physical.is_cpu:
            fields.append(f"device='{self.device}'")
        if self.requires_grad:
            fields.append("requires_grad=True")
        return f"{type(self).__name__}({', '.join(fields)})"

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification or not self.ndim else repr(self)

    def spy(self, size: int = 32, *, ax: Any = None) -> Drawing:
        """Draw the stored cells as text, and also on the Matplotlib axes `ax` if given.

        The last axis runs across and the others down. A tensor with more than `size` rows or columns is
        drawn in blocks: `#` is stored in full, `+` in part, and `.` not at all.
        """
        if size < 1:
            raise PatternedError(f"a drawing needs a size of at least 1, not {size}")
        *leading, width = self.pattern.shape or (1,)
        shares = _stored_shares(reshape(self.pattern, (math.prod(leading), width)), size)
        if ax is not None and shares.size:
            extent = -0.5, width - 0.5, math.prod(leading) - 0.5, -0.5
            ax.imshow(np.where(shares > 0, 0.3 + 0.7 * shares, 0), cmap="Greys", vmin=0, vmax=1, extent=extent)
        marks = np.select([shares == 0, shares < 1], [".", "+"], "#")
        return Drawing("\n".join(" ".join(row) for row in marks))


def describe(pattern: Pattern) -> str:
    """A pattern as a formula, such as `[i, i+1] for i<3`."""
    if pattern.is_dense or not pattern.count:
        return "dense" if pattern.is_dense else "empty"
    names = [_LETTERS[axis] if axis < len(_LETTERS) else f"i{axis}" for axis in range(len(pattern.physical_shape))]

    def position(coordinate: Coordinate) -> str:
        by_stride = sorted(coordinate.strides, key=lambda term: -term[1])
        terms = [f"{stride if stride > 1 else ''}{names[axis]}" for axis, stride in by_stride]
        if coordinate.table is not None:
            terms.append(f"table[{','.join(names[axis] for axis in coordinate.over)}]")
        return "+".join([*terms, str(coordinate.offset)] if coordinate.offset or not terms else terms)

    bounds = " ".join(f"{name}<{n}" for name, n in zip(names, pattern.physical_shape, strict=True))
    return f"[{', '.join(map(position, pattern.axes))}]" + (f" for {bounds}" if bounds else "")


def _stored_shares(matrix: Pattern, size: int) -> np.ndarray:
    """The share of each block that is stored, with at most `size` blocks each way."""
    steps = [-(-n // size) or 1 for n in matrix.shape]
    sides = [np.minimum(step, n - np.arange(0, n, step)) for n, step in zip(matrix.shape, steps, strict=True)]
    cells = np.outer(*(side.astype(float) for side in sides))
    if matrix.is_full:
        return np.ones_like(cells)
    if matrix.axes[0].uses.isdisjoint(matrix.axes[1].uses) and matrix.count:
        blocks = [matrix.locate([dim], matrix.uses([dim]))[0] // steps[dim] for dim in (0, 1)]
        return np.outer(*(np.bincount(b, minlength=n) for b, n in zip(blocks, cells.shape, strict=True))) / cells
    rows, columns = (positions // step for positions, step in zip(matrix.locate(), steps, strict=True))
    return np.bincount(rows * cells.shape[1] + columns, minlength=cells.size).reshape(cells.shape) / cells


def _unravel(number: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(number // math.prod(shape[axis + 1 :]) % n for axis, n in enumerate(shape))


def _number(value: float) -> str:
    return f"{value:.5g}" if isinstance(value, float | complex) else str(value)

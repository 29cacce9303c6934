"""The same cells in another arrangement. Only the pattern changes, so these are views."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from operator import index
from typing import Any, Self

from ..errors import PatternedError
from ..limits import MAX_AXIS_SIZE
from ..pattern import Coordinate, Pattern, broadcast, expanded, read, reshape
from .core import Core, check_room


class Shaping(Core):
    """Permuting, reshaping and broadcasting."""

    __slots__ = ()

    def permute(self, *order: int | Sequence[int], dims: Sequence[int] | None = None) -> Self:
        """The axes in a given order."""
        wanted = self._dims(integers(order) if dims is None else dims)
        if len(wanted) != self.ndim:
            raise PatternedError(f"permuting shape {self.pattern.shape} takes {self.ndim} dimensions, not {wanted}")
        return self._rearranged(self.physical, self.pattern.select(wanted))

    def transpose(self, dim0: int, dim1: int) -> Self:
        """Two axes swapped."""
        order, first, second = list(range(self.ndim)), self._dim(dim0), self._dim(dim1)
        order[first], order[second] = second, first
        return self.permute(order)

    def movedim(self, source: int | Sequence[int], destination: int | Sequence[int]) -> Self:
        """Some axes moved to other places, with the rest in their old order."""
        sources, destinations = self._dims(source), self._dims(destination)
        if len(sources) != len(destinations):
            raise PatternedError(f"cannot move dimensions {source} to {destination}")
        moved = dict(zip(destinations, sources, strict=True))
        rest = (dim for dim in range(self.ndim) if dim not in sources)
        return self.permute([moved[dim] if dim in moved else next(rest) for dim in range(self.ndim)])

    def t(self) -> Self:
        """The transpose of a tensor with at most two axes."""
        if self.ndim > 2:
            raise PatternedError(f"t() needs at most two axes, not shape {self.pattern.shape}; use transpose")
        return self.T

    @property
    def T(self) -> Self:
        """The axes in reverse order."""
        return self.permute(range(self.ndim)[::-1])

    @property
    def mT(self) -> Self:
        """The last two axes swapped."""
        return self.transpose(-2, -1)

    def unsqueeze(self, dim: int) -> Self:
        """A new axis of length 1."""
        dim, axes = self._dim(dim, spare=1), self.pattern.axes
        pattern = Pattern(self.pattern.physical_shape, (*axes[:dim], Coordinate(1), *axes[dim:]))
        return self._sharing_storage(pattern, self.default)

    def squeeze(self, dim: int | Sequence[int] | None = None) -> Self:
        """The axes of length 1 removed: all of them, or those among `dim`."""
        dims = range(self.ndim) if dim is None or not self.ndim else self._dims(dim)
        kept = (d for d, n in enumerate(self.pattern.shape) if n != 1 or d not in dims)
        return self._sharing_storage(self.pattern.select(kept), self.default)

    def reshape(self, *sizes: int | Sequence[int], shape: Sequence[int] | None = None) -> Self:
        """The cells in row-major order under another shape, in which one length may be −1. Always a view."""
        asked = integers(sizes if shape is None else [shape])
        known = prod(n for n in asked if n != -1)
        wanted = tuple(self.numel() // known if n == -1 and known else n for n in asked)
        if asked.count(-1) > 1 or min(wanted, default=0) < 0 or prod(wanted) != self.numel():
            raise PatternedError(f"cannot reshape {self.pattern.shape} to {asked}")
        if self.pattern.is_dense and self.physical.is_contiguous():
            return self.of_plain(self.physical.view(wanted), self.default)
        pattern = reshape(self.pattern, wanted)
        return self._rearranged(self.physical.reshape(pattern.physical_shape), pattern)

    def view(self, *sizes: int | Sequence[int]) -> Self:
        """The same as `reshape`."""
        return self.reshape(*sizes)

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Self:
        """A run of axes merged into one."""
        if not self.ndim:
            return self.unsqueeze(0)
        shape, first, last = self.pattern.shape, self._dim(start_dim), self._dim(end_dim)
        if first > last:
            raise PatternedError(f"cannot flatten from dimension {start_dim} back to {end_dim}")
        return self.reshape(*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :])

    def unflatten(self, dim: int, sizes: Sequence[int]) -> Self:
        """One axis split into several."""
        shape, dim = self.pattern.shape, self._dim(dim)
        return self.reshape(*shape[:dim], *sizes, *shape[dim + 1 :])

    def expand(self, *sizes: int | Sequence[int]) -> Self:
        """This tensor broadcast to a shape, in which −1 keeps a length."""
        asked, old = integers(sizes), self.pattern.shape
        added = len(asked) - len(old)
        shape = tuple(old[d - added] if n == -1 and 0 <= added <= d else n for d, n in enumerate(asked))
        fits = added >= 0 and all(n in (1, wanted) for n, wanted in zip(old, shape[added:], strict=True))
        if not fits or not all(0 <= n <= MAX_AXIS_SIZE for n in shape):
            raise PatternedError(f"cannot expand shape {old} to {asked}")
        pattern = broadcast(self.pattern, shape)
        physical = read(self.physical, self.pattern, pattern, self.default)
        return self.of(expanded(physical, pattern.physical_shape), pattern, self.default)

    def expand_as(self, other: Any) -> Self:
        """This tensor broadcast to another's shape."""
        return self.expand(other.shape)

    def repeat(self, *repeats: int | Sequence[int]) -> Self:
        """A copy, tiled along each axis."""
        counts = integers(repeats)
        if len(counts) < self.ndim or min(counts, default=0) < 0:
            raise PatternedError(f"cannot repeat shape {self.pattern.shape} by {counts}")
        pairs = list(zip(counts, (1,) * (len(counts) - self.ndim) + self.pattern.shape, strict=True))
        tiles = self.reshape([n for _, size in pairs for n in (1, size)]).expand([n for pair in pairs for n in pair])
        check_room(tiles.pattern, tiles.physical)
        copied = self.of(
            tiles.physical.new_empty(tiles.physical.shape).copy_(tiles.physical), tiles.pattern, self.default
        )
        return copied.reshape([count * size for count, size in pairs])


def integers(arguments: Sequence[Any]) -> tuple[int, ...]:
    """The integers of a call that, as in torch, takes them one by one or as one sequence."""
    given = arguments[0] if len(arguments) == 1 and isinstance(arguments[0], Sequence) else arguments
    try:
        return tuple(map(index, given))
    except TypeError:
        raise PatternedError(f"expected integers, not {given}") from None

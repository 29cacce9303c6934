"""Lining up patterns of different shapes, as an elementwise operation must."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

from torch import Tensor

from ..errors import PatternedError
from ..util import remembered
from .access import nothing_of, place, transfer
from .intersect import intersect
from .listing import unite
from .pattern import Pattern, Shape
from .pieces import gathered, standardized


def broadcast_shape(*shapes: Shape) -> Shape:
    """As `torch.broadcast_shapes`, whose first call takes half a second."""
    sizes = []
    for column in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        if len(longer := set(column) - {1}) > 1:
            raise PatternedError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
        sizes.append(max(longer, default=1))
    return tuple(sizes[::-1])


def broadcast(pattern: Pattern, shape: Shape) -> Pattern:
    """The pattern repeated up to a shape that it broadcasts to."""
    if pattern.shape == shape:
        return pattern
    if not pattern.count or 0 in shape:
        return Pattern.empty(shape)
    added = len(shape) - len(pattern.axes)
    grown = [dim for dim, n in enumerate(shape) if dim < added or pattern.shape[dim - added] != n]
    both = Pattern.dense(tuple(shape[dim] for dim in grown)).beside(pattern)
    cells = both.select(grown.index(dim) if dim in grown else len(grown) + dim - added for dim in range(len(shape)))
    return cells.over(cells.standard_order())


def union(*patterns: Pattern) -> Pattern:
    """`unite`, remembered: a training loop combines the same patterns at every step."""
    return _combined(unite, [pattern for pattern in patterns if pattern.count] or patterns[:1])


def overlap(*patterns: Pattern) -> Pattern:
    """A pattern that stores exactly the cells that all of the given ones do."""
    return _combined(_shared, patterns)


class _Combination:
    """A pattern made from others. The cache keeps those too, as its key."""

    def __init__(self, combine: Callable[..., Pattern], *patterns: Pattern) -> None:
        self.pattern = combine(*patterns)
        self.nbytes = sum(pattern.nbytes for pattern in (self.pattern, *patterns))


_combination = remembered(_Combination)


def _combined(combine: Callable[..., Pattern], patterns: Sequence[Pattern]) -> Pattern:
    if all(pattern == patterns[0] for pattern in patterns[1:]):
        return patterns[0]
    return _combination(combine, *patterns).pattern


def _shared(first: Pattern, *others: Pattern) -> Pattern:
    for other in others:
        if (shared := intersect(first, other)[0]).count < first.count:
            cells = other if shared.count == other.count else first.after(shared)
            first = cells.over(cells.standard_order())
    return first


def read(storage: Tensor, source: Pattern, target: Pattern, fill: float) -> Tensor:
    """As `transfer`, for a source that broadcasts to the target's shape.

    The result has length 1 on the physical axes along which it would only repeat.
    """
    if source.shape == target.shape:
        return transfer(storage, source, target, fill)
    if not target.count:
        return nothing_of(storage).reshape(target.physical_shape)
    dims = [dim for dim, n in enumerate(source.shape) if n != 1]
    storage, own = standardized(storage, source.select(dims))
    cells = target.select(dim - len(source.axes) for dim in dims)
    used = cells.uses()
    order = cells.standard_order()[: len(used)]
    if (cells := cells.over(order)) != own:
        reading, writing = intersect(own, cells)
        storage = place(gathered(storage, reading), writing, fill)
    shape = [n if axis in used else 1 for axis, n in enumerate(target.physical_shape)]
    return storage.permute([order.index(axis) for axis in used]).reshape(shape)

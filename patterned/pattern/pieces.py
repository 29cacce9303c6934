"""Taking pieces of patterned storage, and putting pieces side by side."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from .access import Gather, nothing_of
from .intersect import intersect
from .listing import listed
from .pattern import Coordinate, Pattern
from .rows import Indices

Stored = tuple[Tensor, Pattern]


def narrow(storage: Tensor, pattern: Pattern, picks: Mapping[int, range | Indices]) -> Stored:
    """The given positions of some dimensions. Rising ranges of an affine pattern give a view."""
    if not picks:
        return storage, pattern
    selector = Pattern((), ())
    for dim, pick in picks.items():
        if isinstance(pick, range) and pick.step > 0:
            strides = ((0, pick.step),) if len(pick) > 1 else ()
            position = Coordinate(pattern.shape[dim], pick.start, strides)
        else:
            position = Coordinate.listing(pattern.shape[dim], np.asarray(pick, np.int64))
        selector = selector.beside(Pattern((len(pick),), (position,)))
    reading, chosen = intersect(pattern, selector, [(dim, number) for number, dim in enumerate(picks)])
    axes = list(pattern.after(reading).axes)
    for dim, position in zip(picks, chosen.axes, strict=True):
        axes[dim] = position
    cells = Pattern(reading.physical_shape, tuple(axes))
    if not cells.count:
        return nothing_of(storage), Pattern.empty(cells.shape)
    gather = Gather(reading)
    values, order = gather(storage), cells.standard_order()
    repeated = [axis for axis in order if axis not in gather.axes]  # one position picked several times
    values = values.expand(*(cells.physical_shape[axis] for axis in repeated), *values.shape) if repeated else values
    return values.permute([(repeated + gather.axes).index(axis) for axis in order]), cells.over(order)


def concatenate(pieces: Sequence[Stored], dims: Sequence[int]) -> Stored:
    """The pieces one after another along `dims`; along two at once, that is a block diagonal."""
    patterns = [pattern for _, pattern in pieces]
    shape = tuple(sum(p.shape[d] for p in patterns) if d in dims else n for d, n in enumerate(patterns[0].shape))
    if len(dims) == 1 and all(pattern.is_dense for pattern in patterns):
        whole = Pattern.dense(shape)
        return torch.cat([x.reshape(p.shape) for x, p in pieces], dims[0]).reshape(whole.physical_shape), whole
    filled = [pattern for pattern in patterns if pattern.count]
    if not filled:
        return torch.cat([nothing_of(values) for values, _ in pieces]), Pattern.empty(shape)
    if all(pattern == patterns[0] for pattern in patterns):
        return _repeat_pattern(pieces, dims, shape)

    plain = [d for d in range(len(shape)) if d not in dims and all(d in p.plain_dims for p in filled)]
    structured = [dim for dim in range(len(shape)) if dim not in plain]
    blocks, columns, starts = [], [], dict.fromkeys(dims, 0)
    for values, pattern in pieces:
        block = [shape[dim] for dim in plain]
        if pattern.count:
            axes = pattern.uses(structured)
            blocks.append(values.permute([*axes, *map(pattern.whole_axis, plain)]).reshape(-1, *block))
            located = pattern.locate(structured, axes)
            columns.append([column + starts.get(d, 0) for d, column in zip(structured, located, strict=True)])
        else:
            blocks.append(values.reshape(0, *block))
        starts = {dim: start + pattern.shape[dim] for dim, start in starts.items()}
    whole = listed(shape, structured, [np.concatenate(parts) for parts in zip(*columns, strict=True)])
    return torch.cat(blocks).reshape(whole.physical_shape), whole


def _repeat_pattern(pieces: Sequence[Stored], dims: Sequence[int], shape: tuple[int, ...]) -> Stored:
    """Pieces of one pattern need only one more physical axis."""
    both = Pattern.identity((len(pieces),)).beside(pieces[0][1])
    axes = tuple(both.flattened([0, d + 1] if d in dims else [d + 1]) for d in range(len(shape)))
    whole = Pattern(both.physical_shape, axes).squeezed()
    return torch.stack([values for values, _ in pieces]).reshape(whole.physical_shape), whole

"""Tables that are data: gather through them before a plan, and scatter through them after it.

The plan in between sees each table's physical axes as ordinary letters, so it is keyed by shape alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import thresholds
from ..pattern import Coordinate, Pattern, check_cells, check_copy, collapse
from ..semiring import Semiring
from .budget import run_within_budget
from .equation import Equation, Letters


class _Lettered(NamedTuple):
    storage: Tensor
    pattern: Pattern
    letters: Letters


class _Lookup(NamedTuple):
    """A letter's position, as a function of other letters."""

    position: Pattern  # one coordinate, over one physical axis for each of `arguments`
    arguments: Letters


def contract(
    equation: Equation,
    patterns: Sequence[Pattern],
    storage: Sequence[Tensor],
    semiring: Semiring,
    budget: float | None = None,
) -> tuple[Tensor, Pattern]:
    """The storage and pattern of an einsum's result, using at most `budget` bytes at a time."""
    if True not in [pattern.has_runtime_table for pattern in patterns] or not all(p.count for p in patterns):
        return run_within_budget(equation, tuple(patterns), storage, semiring, budget)
    operands = list(map(_Lettered, storage, patterns, equation.inputs))
    fresh = count(1 + max(letter for letters in equation.inputs for letter in letters))
    lookups: dict[int, _Lookup] = {}
    one_to_one = True
    for number, (pattern, letters) in enumerate(zip(patterns, equation.inputs, strict=True)):
        for letter, coordinate in zip(letters, pattern.axes, strict=True):
            if coordinate.is_runtime and all(letter not in lookup.arguments for lookup in lookups.values()):
                found = _without_letter(operands, number, letter, fresh)
                if found is not None:
                    operands, lookups[letter] = found
                    one_to_one &= letter not in equation.output or set(letters) <= set(equation.output)

    output = [x for letter in equation.output for x in (lookups[letter].arguments if letter in lookups else [letter])]
    inner = Equation(tuple(operand.letters for operand in operands), tuple(dict.fromkeys(output)))
    values, pattern = run_within_budget(
        inner, tuple(operand.pattern for operand in operands), [x.storage for x in operands], semiring, budget
    )
    axes = [
        lookups[x].position.after(pattern.select(map(inner.output.index, lookups[x].arguments))).axes[0]
        if x in lookups
        else pattern.axes[inner.output.index(x)]
        for x in equation.output
    ]
    cells = Pattern(pattern.physical_shape, tuple(axes))
    if not cells.count or (one_to_one and len(cells.uses()) == values.dim()):
        return values, cells
    return _scatter(values, cells, semiring)


def _without_letter(
    operands: list[_Lettered], owner: int, letter: int, fresh: count[int]
) -> tuple[list[_Lettered], _Lookup] | None:
    """Replace a looked-up letter by its table's arguments everywhere, or return None if that cannot be."""
    storage, pattern, letters = operands[owner]
    if letters.count(letter) != 1:
        return None
    dim = letters.index(letter)
    axes = pattern.uses([dim])
    named = {pattern.whole_axis(other): letters[other] for other in range(len(letters)) if other != dim}
    lookup = _Lookup(pattern.select([dim]).over(axes), tuple(named[a] if a in named else next(fresh) for a in axes))
    if len(set(lookup.arguments)) < len(axes):
        return None
    exposed = [(Coordinate.along(a, pattern.physical_shape[a]), x) for a, x in zip(axes, lookup.arguments, strict=True)]
    dims = [pair for pair in zip(pattern.axes, letters, strict=True) if pair[1] != letter]
    coordinates, names = zip(*dims, *(pair for pair in exposed if pair[1] not in letters), strict=True)

    changed = []
    for number, operand in enumerate(operands):
        if number == owner:
            changed.append(_Lettered(storage, Pattern(pattern.physical_shape, coordinates), names))
        elif letter not in operand.letters:
            changed.append(operand)
        elif (gathered := _gather(operand, letter, lookup)) is not None:
            changed.append(gathered)
        else:
            return None
    return changed, lookup


def _gather(operand: _Lettered, letter: int, lookup: _Lookup) -> _Lettered | None:
    storage, pattern, letters = operand
    dims = [dim for dim, x in enumerate(letters) if x == letter or x in lookup.arguments]
    if not set(dims) <= set(pattern.plain_dims) or len({letters[dim] for dim in dims}) < len(dims):
        return None
    shape = lookup.position.physical_shape
    positions = dict(zip(lookup.arguments, Pattern.identity(shape).axes, strict=True)) | {
        letter: lookup.position.axes[0]
    }
    index = Pattern(shape, tuple(positions[letters[dim]] for dim in dims)).flattened(range(len(dims))).grid(shape)
    rest = pattern.select(dim for dim in range(len(letters)) if dim not in dims)
    if 0 in storage.stride():
        check_copy(storage, "looking up in a broadcast tensor")
    block = prod(pattern.physical_shape[axis] for axis in rest.uses())
    check_cells(index.size * block, storage.element_size(), "a selection from a tensor")
    rows = storage.permute([*map(pattern.whole_axis, dims), *rest.uses()]).flatten(0, len(dims) - 1)
    if index.size >= len(rows) // 4:
        rows = rows.contiguous()  # picking whole rows is much faster than picking strided ones
    picked = rows.index_select(0, torch.from_numpy(index).flatten().to(storage.device)).unflatten(0, shape)
    names = lookup.arguments + tuple(x for dim, x in enumerate(letters) if dim not in dims)
    return _Lettered(picked, Pattern.dense(shape).beside(rest.over(rest.uses())), names)


def _scatter(values: Tensor, cells: Pattern, semiring: Semiring) -> tuple[Tensor, Pattern]:
    """Add up the elements that `cells` sends to one place."""
    unused = [axis for axis in range(values.dim()) if axis not in cells.uses()]
    for axis in reversed(unused):
        values = semiring.sum(values, axis)
    cells = cells.over(cells.uses())
    dims, axes = cells.linked(axis for coordinate in cells.axes if coordinate.is_runtime for axis in coordinate.over)
    others = [dim for dim in range(len(cells.axes)) if dim not in dims]
    rest, sizes = cells.select(others), tuple(cells.shape[dim] for dim in dims)
    scattered = prod(cells.physical_shape[axis] for axis in axes)
    small = thresholds.SMALL_SCATTER * scattered // max(1, cells.count)
    if dims and prod(sizes) <= max(thresholds.DENSE_SCATTER_GROWTH * scattered, small):
        rows, total = cells.flattened(dims).grid(cells.physical_shape).ravel(), prod(sizes)
        pattern = Pattern.dense(sizes).beside(rest.over(rest.uses())).select(np.argsort(dims + others).tolist())
    elif (merge := collapse(cells)) is not None:
        axes, rows, total, pattern = merge
    else:
        return values, cells
    values = values.movedim(axes, list(range(len(axes)))).flatten(0, len(axes) - 1)
    merged = semiring.scatter(values, torch.from_numpy(rows).to(values.device), total)
    order = pattern.standard_order()
    return merged.reshape(pattern.physical_shape).permute(order), pattern.over(order)

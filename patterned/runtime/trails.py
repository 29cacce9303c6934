"""The cells on best derivations, with their weights, from a backward pass that lists what each of them reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from .. import thresholds
from ..analysis import Array
from ..emit import cell_width
from ..kernels.sums import add_backwards
from ..kernels.tiers import Floats, foresee
from ..limits import check_memory
from ..pattern import Indices, Pattern, listed, unique_rows
from ..util.devices import HOST
from .arguments import address_of
from .kernels import ROOM, ROWS, TRAIL
from .passes import Pass, run, turned_back
from .shares import Share


def best_cells(
    found_trails: Iterable[tuple[Share, Indices]], inputs: Sequence[Tensor], shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, tuple[Tensor, Pattern]]:
    """The storage and pattern of some charts and inputs, with just the cells of a best derivation of each result."""
    foresee(thresholds.STEPS_TO_LOAD)  # LLVM is loaded
    found = {name: list[tuple[Indices, Floats]]() for name in shapes}
    for share, trail in found_trails:
        columns, numbers = unique_rows(list(trail.reshape(-1, trail.shape[-1]).T))
        cells, arrays, weights = np.stack(columns, 1), share.kernel.nest.arrays, np.zeros(len(columns[0]))
        rows = {name: np.flatnonzero(cells[:, 0] == number) for number, name in enumerate(arrays)}
        indices = {name: cells[own, 1 : 1 + len(arrays[name].sizes)] for name, own in rows.items()}
        given = dict(zip(dict(share.kernel.form.inputs), inputs, strict=True))
        sources = {name: _source(name, arrays) for name in arrays}
        for name, own in rows.items():
            if sources[name] in given and len(own):
                read = given[sources[name]][tuple(torch.from_numpy(indices[name]).T)]
                weights[own] = read.double().numpy(force=True)
        add_backwards(len(trail), numbers, weights)
        for name in (x for x in rows if sources[x] in found):
            found[sources[name]].append((indices[name], weights[rows[name]]))
    return {name: _patterned(shape, found[name]) for name, shape in shapes.items()}


def trails(solved: Pass, inputs: Sequence[Tensor]) -> Iterator[tuple[Share, Indices]]:
    """A pass that lacks room for its rows is run again."""
    seeds, room = [torch.ones_like(x) for x in solved.results], thresholds.TRAIL_ROWS
    while True:
        shares, _blocks = turned_back(solved, inputs, seeds, None)
        shapes = [(room, 2, cell_width(share.kernel.nest)) for share in shares]
        trails = [np.zeros(shape, np.int64) for shape in shapes]  # pages that are not touched cost nothing
        for share, trail in zip(shares, trails, strict=True):
            share.table[TRAIL], share.table[ROOM] = address_of(trail), room
        run(shares, solved.threads)
        counts = [share.table[ROWS] for share in shares]
        check_memory(4 * sum(count * x[0].nbytes for count, x in zip(counts, trails, strict=True)), "a best derivation")
        if max(counts) <= room:
            return ((share, trail[:count]) for share, trail, count in zip(shares, trails, counts, strict=True) if count)
        room = max(counts)


def _source(name: str, arrays: Mapping[str, Array]) -> str:
    return name if (source := arrays[name].source) is None else _source(source, arrays)


def _patterned(shape: tuple[int, ...], parts: Sequence[tuple[Indices, Floats]]) -> tuple[Tensor, Pattern]:
    """A cell that all examples share may be in several parts."""
    if not sum(len(weights) for _, weights in parts):
        return torch.zeros(0, dtype=torch.float64, device=HOST), Pattern.empty(shape)
    cells, weights = (np.concatenate(own) for own in zip(*parts, strict=True))
    (_, *columns), rows = unique_rows([np.zeros(len(cells), np.int64), *cells.T])
    storage, pattern = np.empty(rows.max() + 1), listed(shape, range(len(shape)), columns)
    storage[rows] = weights
    return torch.from_numpy(storage).reshape(pattern.physical_shape), pattern

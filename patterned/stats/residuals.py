"""A second pass over the data, which compares each frame with its fit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from .accumulator import Fit, Outlier
from .frames import Block, BlockSource
from .options import Options
from .per_atom import atom_blocks
from .ranks import Ranks
from .reading import read_share
from .selection import Fate
from .tally import Tally


class Residuals(NamedTuple):
    """The labels of a block less the fit's prediction. In a per-atom fit, the rows are atoms."""

    group: str | None
    #: The number of the source, and each row's frame in it.
    source: int
    positions: np.ndarray
    #: Of shape (rows, numbers in a label).
    values: np.ndarray
    #: How many of the frames have each type.
    frames_with_type: np.ndarray


class _Suspect(NamedTuple):
    """Suspects sort from the worst, with ties in the order of the data, so any sharing among ranks finds the same."""

    negated_size: float
    source: int
    position: int
    residual: float


def residuals_of(
    sources: Sequence[BlockSource], options: Options, sample: int | None, fits: Mapping[str | None, Fit], ranks: Ranks
) -> Iterator[Residuals]:
    """This rank's share of the residuals of each group's fit. Without groups, the one fit is under None."""
    tally = Tally(replace(options, type_map=next(iter(fits.values())).type_map), set())
    for number, pieces in read_share(sources, options, sample, ranks):
        for piece in pieces:
            if piece.fate is Fate.FITTED and piece.group in fits:
                for block in atom_blocks(piece.frames, options.keys) if options.per_atom else [piece.block]:
                    compared = _compared(sources[number].name, block, tally, fits[piece.group], options)
                    yield Residuals(piece.group, number, *compared)


def find_outliers(
    sources: Sequence[BlockSource], residuals: Iterator[Residuals], count: int, ranks: Ranks
) -> dict[str | None, list[Outlier]]:
    """For each group, the `count` frames with the largest residuals on any rank."""
    worst: dict[str | None, list[_Suspect]] = {}

    def steps() -> Iterator[int]:
        for block in residuals:
            worst[block.group] = sorted([*worst.get(block.group, ()), *_suspects(block, count)])[:count]
            yield 0

    ranks.run(steps(), lambda frames: None)
    parts = ranks.gather(lambda: worst)
    return {
        group: [
            _located(x, sources[x.source]) for x in sorted(x for part in parts for x in part.get(group, ()))[:count]
        ]
        for group in set().union(*parts)
    }


def _compared(
    source: str, block: Block, tally: Tally, fit: Fit, options: Options
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    excluded, bias = tally.accumulator.exclude, fit.bias.reshape(len(fit.bias), -1).copy()
    bias[excluded] = 0
    counts, labels = tally.counts(source, block), reduce(np.subtract, tally.labels(source, block))
    atoms = counts.values[..., None]
    terms = np.where(atoms != 0, bias[counts.types], 0) * atoms  # A type that a frame lacks may have no bias.
    # Adding the terms in order of size gives a frame the same residual, however its block numbers the types.
    predicted = sum(np.sort(terms, axis=0))
    if options.per_atom:
        rows, ntypes = ~np.isin(counts.types[0], excluded), len(bias)
        present = np.unique(block.positions * ntypes + counts.types[0]) % ntypes
        return block.positions[rows], (labels - predicted)[rows], np.bincount(present, minlength=ntypes)
    if options.intensive or options.type_blind:
        totals = np.maximum(counts.totals(excluded)[:, None], np.finfo(float).tiny)
        labels, predicted = labels if options.intensive else labels / totals, predicted / totals
    return block.positions, labels - predicted, np.bincount(counts.types[counts.values > 0], minlength=len(bias))


def _suspects(block: Residuals, count: int) -> list[_Suspect]:
    """The block's worst frames. A frame's residual is that of its worst component, and of its worst atom."""
    worst = np.take_along_axis(block.values, np.abs(block.values).argmax(1)[:, None], 1)[:, 0]
    order = np.argsort(-np.abs(worst), kind="stable")
    first_of_frame = np.sort(np.unique(block.positions[order], return_index=True)[1])
    rows = order[first_of_frame[:count]]
    pairs = zip(block.positions[rows].tolist(), worst[rows].tolist(), strict=True)
    return [_Suspect(-abs(residual), block.source, position, residual) for position, residual in pairs]


def _located(suspect: _Suspect, source: BlockSource) -> Outlier:
    """A store's shard knows the file that its frame came from, which is where the user can mend it."""
    name, position = source.origin(suspect.position) if hasattr(source, "origin") else (source.name, suspect.position)
    return Outlier(name, position, suspect.residual)

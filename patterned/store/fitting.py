"""A store's shards as sources for the fit, which reads their counts and labels and nothing else."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from operator import and_
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..stats.frames import Block, BlockSource, Frame, bad_frame
from .columns import ATOMS, MATRICES, PAIRS, ROWS, VALUES
from .layout import SHARDS, Location, ShardEntry, read_complete
from .shard import Shard, chunk_cache


def fit_sources(path: Location) -> list[BlockSource]:
    """What to give `ReduStatScanner` for a quick fit from a complete store: one source for each shard."""
    store = Path(path).resolve()
    root = read_complete(store)
    return [ShardSource(store, entry, root.type_map) for entry in root.shards]


@dataclass
class ShardSource:
    """A `BlockSource` whose positions count the frames of one shard."""

    store: Path
    entry: ShardEntry
    type_map: list[str]

    @property
    def name(self) -> str:
        return str(self.store / SHARDS / self.entry.name)

    def fingerprint(self) -> str:
        return repr((self.entry, self.type_map))

    def fields(self) -> set[str]:
        return {column.name for column in Shard(self.store, self.entry).columns if column.kind != ATOMS}

    def frames(self) -> Iterator[Frame]:
        shard = Shard(self.store, self.entry, chunk_cache())
        shard.columns = [column for column in shard.columns if column.kind not in (PAIRS, MATRICES)]
        for number in range(shard.frames):
            yield replace(shard.frame(number, self.type_map), source=self.name, position=number)

    def blocks(self, keys: Sequence[str]) -> Iterator[Block]:
        shard = Shard(self.store, self.entry, chunk_cache())
        choices = [list(_labels(shard, key)) for key in keys]
        unlabelled = shard.frames
        if all(choices):
            named, types, counts = (shard.read(f"counts/{name}") for name in ("named", "types", "values"))
            for names, labels in product([self.type_map, None], product(*choices)):
                frames = reduce(and_, (label.present for label in labels), ~named if names is None else named)
                if len(positions := np.flatnonzero(frames)):
                    if names is None:
                        self._check_types(shard, frames)
                    unlabelled -= len(positions)
                    values = [_kept(label.values, frames[label.present]) for label in labels]
                    yield Block(names, _kept(counts, frames), values, positions, _kept(types, frames))
        if unlabelled:
            yield Block.passed_over(unlabelled)

    def _check_types(self, shard: Shard, frames: np.ndarray) -> None:
        """A frame that does not list its atoms must not be fitted as one that has none."""
        listed = [shard.read(f"{column.path}/present") for column in shard.columns if column.kind == ATOMS]
        if (unlisted := reduce(and_, map(np.logical_not, listed), frames)).any():
            raise bad_frame(self.name, int(unlisted.argmax()), "it has neither species nor types")


class _Labels(NamedTuple):
    """Labels of one dtype and shape: a flag for every frame, and a row for each frame that has one."""

    present: np.ndarray
    values: np.ndarray


def _labels(shard: Shard, key: str) -> Iterator[_Labels]:
    for column in shard.columns:
        if column.name != key or column.kind not in (VALUES, MATRICES):
            continue
        present = shard.read(f"{column.path}/present")
        if column.form == ROWS:
            yield _Labels(present, shard.read(f"{column.path}/data"))
            continue
        shapes = shard.read(f"{column.path}/shapes")
        for shape in np.unique(shapes[present], axis=0):
            alike = present & (shapes == shape).all(1)
            yield _Labels(alike, np.array([shard.value(column, number) for number in np.flatnonzero(alike).tolist()]))


def _kept(rows: np.ndarray, keep: np.ndarray) -> np.ndarray:
    return rows if keep.all() else rows[keep]

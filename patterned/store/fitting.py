"""A store's shards as sources for the fit, which reads their counts and labels and nothing else."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from operator import and_
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..stats.batches import Batch, BatchSource, Request, rows_of
from ..stats.frames import Block, BlockSource, Frame, bad_frame
from ..stats.readers.fields import FOUND_PREFIX
from ..stats.tags import tag_column
from .columns import ATOMS, MATRICES, PAIRS, ROWS, VALUES, Column
from .layout import SHARDS, Location, ShardEntry, read_complete
from .shard import Shard, chunk_cache


def fit_sources(path: Location) -> list[BlockSource]:
    """What to give `ReduStatScanner` for a quick fit from a complete store: one source for each shard."""
    store = Path(path).resolve()
    root = read_complete(store)
    shards = zip(root.shards, root.new_places(), strict=True)
    return [ShardSource(store, entry, root.type_map, places) for entry, places in shards]


@dataclass
class ShardSource(BatchSource):
    """A `BlockSource` whose positions count the frames of one shard."""

    store: Path
    entry: ShardEntry
    type_map: list[str]
    new_places: Mapping[str, str]

    has_portable_fingerprint = True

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

    def origin(self, position: int) -> tuple[str, int]:
        """Where a frame came from, or if that was not recorded, where it is in the store."""
        source, number = Shard(self.store, self.entry).origin(position)
        return (self.new_places.get(source, source), number) if source else (self.name, position)

    def batches(self, request: Request) -> Iterator[Batch]:
        """A shard is one batch, which falls to the first part."""
        if request.part:
            return
        shard = Shard(self.store, self.entry, chunk_cache())
        named, types, counts = (shard.read(f"counts/{name}") for name in ("named", "types", "values"))
        tags = {key: column for key in request.tags if (column := _tags(shard, key)) is not None}
        whole = Block(None, counts, (), np.arange(shard.frames), types, tags=tags)
        choices, found = [list(_labels(shard, key)) for key in request.keys], _not_placeholders(shard, request.keys)
        batch = []
        for names, left in (self.type_map, named), (None, ~named):
            for labels in product(*choices):
                frames = reduce(and_, (label.present for label in labels), left & found)
                if frames.any():
                    if names is None:
                        self._check_types(shard, frames)
                    values = [_kept(label.values, frames[label.present]) for label in labels]
                    batch.append(replace(whole if frames.all() else rows_of(whole, frames), names=names, labels=values))
                    left = left & ~frames
            if left.any():
                batch.append(replace(rows_of(whole, left), names=names))
        yield batch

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


def _not_placeholders(shard: Shard, keys: Sequence[str]) -> np.ndarray:
    """False for the frames whose find_KEY is 0. Older stores hold the zeros that such frames have for a label."""
    found = np.ones(shard.frames, bool)
    for flags in (flags for key in keys for flags in _labels(shard, FOUND_PREFIX + key)):
        found[flags.present] &= flags.values.reshape(len(flags.values), -1).all(1)
    return found


def _tags(shard: Shard, key: str) -> np.ndarray | None:
    columns = [column for column in shard.columns if column.name == key and column.kind == VALUES]
    tags = np.full(shard.frames, None)
    for column in columns:
        numbers = np.flatnonzero(shard.read(f"{column.path}/present"))
        examples, which = _distinct(shard, column, numbers)
        tags[numbers] = tag_column(shard.value(column, number) for number in examples)[which]
    return tags if columns else None


def _distinct(shard: Shard, column: Column, numbers: np.ndarray) -> tuple[list[int], np.ndarray]:
    """One of the frames for each value that they have, and which of those each has. Decoding all would be slow."""
    data, offsets = shard.read(f"{column.path}/data"), shard.read(f"{column.path}/offsets")
    encoded, bounds = data.tobytes(), (offsets * data[:1].nbytes).tolist()
    first: dict[bytes, int] = {}
    alike = [first.setdefault(encoded[bounds[n] : bounds[n + 1]], n) for n in numbers.tolist()]
    examples, which = np.unique(alike, return_inverse=True)
    return examples.tolist(), which


def _kept(rows: np.ndarray, keep: np.ndarray) -> np.ndarray:
    return rows if keep.all() else rows[keep]

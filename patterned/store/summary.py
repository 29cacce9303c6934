"""How many frames a store has, and how much room they take."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .columns import MATRICES, PACKED, PAIRS
from .layout import METADATA, SHARDS, Location, Root
from .shard import Shard


class Spread(NamedTuple):
    least: float
    median: float
    greatest: float


class Histogram(Counter[int]):
    """Sizes, kept by value so that memory does not grow with their number."""

    def add(self, sizes: np.ndarray) -> None:
        values, counts = np.unique(sizes, return_counts=True)
        self.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))

    def spread(self) -> Spread:
        values = sorted(self)
        ends = np.cumsum([self[value] for value in values])
        low, high = np.searchsorted(ends, [(ends[-1] - 1) // 2, ends[-1] // 2], "right")
        return Spread(values[0], (values[low] + values[high]) / 2, values[-1])


@dataclass
class FieldSummary:
    """The frames that have a field, those in which it is packed, and the bytes of its chunks."""

    frames: int = 0
    packed: int = 0
    nbytes: int = 0


@dataclass
class Summary:
    """The facts that `store info` prints. `metadata` is the bytes of every zarr.json."""

    root: Root
    atoms: int = 0
    metadata: int = 0
    full_shards: float = 0  # how many shards these frames would take if each were full
    sizes: dict[str, Histogram] = field(default_factory=lambda: defaultdict(Histogram))
    fields: dict[str, FieldSummary] = field(default_factory=lambda: defaultdict(FieldSummary))

    @property
    def nbytes(self) -> int:
        return self.metadata + sum(summary.nbytes for summary in self.fields.values())

    def projected_metadata(self, frames: int) -> float:
        """Metadata grows with the shards and not with the frames, which matters if the store is a small trial."""
        shards = math.ceil(self.full_shards * frames / self.root.frames - 1e-9)
        return self.metadata / len(self.root.shards) * max(shards, 1)


def summarize(path: Location) -> Summary:
    """Describe a store, complete or not, from its manifests and offsets."""
    store = Path(path)
    summary = Summary(Root.read(store))
    summary.metadata = sum(file.stat().st_size for file in (store / METADATA, *store.glob(f"{SHARDS}/{METADATA}")))
    for entry in summary.root.shards:
        _add_shard(summary, Shard(store, entry))
    return summary


def _add_shard(summary: Summary, shard: Shard) -> None:
    nbytes = Counter[str]()
    for path, array in shard.arrays.items():
        nbytes[path.rpartition("/")[0]] += array.bytes
    metadata = sum((shard.path / name).stat().st_size for name in (METADATA, *shard.metadata))
    natoms = shard.read("counts/natoms")
    summary.atoms += int(natoms.sum())
    summary.metadata += metadata
    summary.full_shards += shard.frames / shard.capacity
    summary.sizes["atoms per frame"].add(natoms)
    summary.sizes["frames per shard"][shard.frames] += 1
    summary.sizes["bytes per shard"][metadata + nbytes.total()] += 1
    for group in "counts", "origin":
        summary.fields[group].frames += shard.frames
        summary.fields[group].nbytes += nbytes[group]
    for column in shard.columns:
        present, record = shard.read(f"{column.path}/present"), summary.fields[column.field]
        record.frames += int(present.sum())
        record.packed += int(present.sum()) * (column.form == PACKED)
        record.nbytes += nbytes[column.path]
        if column.kind == MATRICES:
            summary.sizes[f"rows of {column.field}"].add(shard.read(f"{column.path}/shapes")[present, 0])
        elif column.kind == PAIRS:
            summary.sizes[f"entries of {column.field}"].add(np.diff(shard.read(f"{column.path}/offsets"))[present])

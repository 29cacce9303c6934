"""Packing sources into a store, and going on where an earlier run stopped."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np

from ..stats.frames import Frame
from .compare import differences
from .dataset import Store
from .layout import Location, Root, ShardEntry, StoreError
from .shard import Shard, chunk_cache
from .sources import UNKNOWN_STAMP, Parser, frames_of, source_names, stamp_of
from .writer import SHARD_FRAMES, StoreWriter, check_shard_list

Progress = Callable[[int], object]


def pack(
    sources: Location | Iterable[Location],
    out: Location,
    *,
    parser: Parser | None = None,
    shard_frames: int = SHARD_FRAMES,
    symmetrize: bool = False,
    append: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Store:
    """Write every frame of some sources to a store, and open it.

    Sources are files or directories in any format that the fit reads; or, with `parser`, whatever
    `parser(source)` takes and turns into frames. No frame is packed twice: the same call resumes a run
    that stopped, and leaves a finished store as it is. Changing a complete store takes `append` or
    `overwrite`. `progress` is called after each frame with the number of frames so far.
    """
    if append and overwrite:
        raise StoreError("choose either append or overwrite")
    names = source_names(sources, parser)
    packer = _Packer(out, append=not overwrite, overwrite=overwrite, shard_frames=shard_frames, symmetrize=symmetrize)
    with packer:
        packer.pack(names, parser, append, progress)
    return Store(out)


@dataclass
class _Packed:
    """What the store has from one source. `places` are shards, each with the source's number there."""

    frames: int = 0
    stamp: int = UNKNOWN_STAMP
    places: list[tuple[ShardEntry, int]] = field(default_factory=list)


class _Ledger(dict[str, _Packed]):
    """What a store has from each source."""

    def __init__(self, store: Path, root: Root) -> None:
        self._store, self._type_map, self._open = store, root.type_map, lru_cache(1)(self._opened)
        for entry in root.shards:
            shard, owners = self._open(entry)
            counts, stamps = np.bincount(owners).tolist(), shard.read("origin/stamps").tolist()
            for number, source in enumerate(shard.sources()):
                packed = self.setdefault(source, _Packed())
                packed.frames, packed.stamp = packed.frames + counts[number], stamps[number]
                packed.places.append((entry, number))

    def frames(self, packed: _Packed) -> Iterator[tuple[Frame, bool]]:
        """A source's stored frames, and whether each was symmetrized."""
        for entry, source in packed.places:
            shard, owners = self._open(entry)
            for number in np.flatnonzero(owners == source).tolist():
                yield shard.frame(number, self._type_map), shard.symmetrized

    def _opened(self, entry: ShardEntry) -> tuple[Shard, np.ndarray]:
        shard = Shard(self._store, entry, chunk_cache())
        return shard, shard.read("origin/source")


class _Packer(StoreWriter):
    """A writer that knows which frames of its sources are in the store already."""

    def pack(self, sources: list[str], parser: Parser | None, append: bool, progress: Progress | None) -> None:
        """Add the frames that the store lacks."""
        root, packed = self._root, _Ledger(self.path, self._root)
        self._check_sources(set(sources), packed, append)
        # The root remembers only one unfinished source, so that one must be finished before another is begun.
        for source in sorted(sources, key=lambda name: name != root.unfinished_source):
            stamp, before = stamp_of(source, parser), packed.get(source, _Packed())
            if stamp == UNKNOWN_STAMP or stamp != before.stamp:
                frames = frames_of(source, parser)
                self._check_unchanged(source, packed.frames(before), frames)
            elif source == root.unfinished_source:
                frames = frames_of(source, parser, before.frames)
            else:
                continue
            for frame in frames:
                if root.complete and not append:
                    raise self._refusal(f"is complete, and lacks frames of {source}")
                self._add(frame, stamp, source)
                if progress is not None:
                    progress(len(self))

    def _check_continuation(self, root: Root) -> None:
        check_shard_list(self.path, root)
        if root.unfinished_source is not None and Shard(self.path, root.shards[-1]).symmetrized != self._symmetrize:
            begun = "without" if self._symmetrize else "with"
            raise StoreError(f"{self.path} was begun {begun} --symmetrize; finish it the same way, or use --overwrite")

    def _check_sources(self, sources: set[str], packed: _Ledger, append: bool) -> None:
        if (unfinished := self._root.unfinished_source) is not None and unfinished not in sources:
            raise StoreError(
                f"{self.path} holds an unfinished pack of {unfinished}; give that source again, or use --overwrite"
            )
        if not append and (others := packed.keys() - sources):
            raise self._refusal(f"holds frames from other sources, such as {min(others)!r}")

    def _check_unchanged(
        self, source: str, stored_frames: Iterable[tuple[Frame, bool]], frames: Iterator[Frame]
    ) -> None:
        """Take from `frames` those that were packed before. A source may have been touched, or have grown."""
        for stored, symmetrized in stored_frames:
            fresh = next(frames, None)
            for name, complaint in [("", "it is gone")] if fresh is None else differences(stored, fresh, symmetrized):
                raise StoreError(
                    f"{source} has changed since it was packed into {self.path} "
                    f"({f'frame {stored.position} {name}'.rstrip()}: {complaint}); use --overwrite to start again"
                )

    def _refusal(self, why: str) -> StoreError:
        return StoreError(f"{self.path} {why}; use --append to add to it, or --overwrite to replace it")

"""What a store has from each of its sources, and which of those have moved."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np

from ..errors import PatternedError
from ..stats.frames import Frame
from .common import positions_of
from .compare import differences
from .layout import Move, Root, ShardEntry
from .revisions import common_ground
from .shard import Shard, chunk_cache
from .sources import UNKNOWN_STAMP, Parser, frames_of, stamp_of


@dataclass
class Holding:
    """What the store has from one source. `places` are shards, each with the source's number there."""

    frames: int = 0
    stamp: int = UNKNOWN_STAMP
    places: list[tuple[ShardEntry, int]] = field(default_factory=list)


class Ledger(dict[str, Holding]):
    """The holdings, by the place where each source was last seen."""

    def __init__(self, store: Path, root: Root, parser: Parser | None) -> None:
        self._store, self._root, self._parser, self._open = store, root, parser, lru_cache(1)(self._opened)
        for entry, places in zip(root.shards, root.new_places(), strict=True):
            shard, owners = self._open(entry)
            counts, stamps = np.bincount(owners).tolist(), shard.read("origin/stamps").tolist()
            for number, source in enumerate(shard.sources()):
                holding = self.setdefault(places.get(source, source), Holding())
                holding.frames, holding.stamp = holding.frames + counts[number], stamps[number]
                holding.places.append((entry, number))

    def first_change(self, holding: Holding, frames: Iterator[Frame]) -> str | None:
        """How `frames` first differ from those packed, if they do. Otherwise just the packed ones are taken."""
        for stored, shard in self._frames(holding):
            fresh = next(frames, None)
            if fresh is not None and self._was_read_otherwise(shard):
                stored, fresh = common_ground(stored, fresh)
            found = [("", "it is gone")] if fresh is None else differences(stored, fresh, shard.symmetrized)
            for name, complaint in found:
                return f"{f'frame {stored.position} {name}'.rstrip()}: {complaint}"
        return None

    def follow_moves(self, sources: list[str]) -> list[Move]:
        """Find the holdings that some of the new sources are, and file them under their new names.

        A source has moved if its files are not as they were, and a new one begins with all of its packed frames.
        """
        new, moves = [source for source in sources if source not in self], []
        lost = defaultdict(list)
        for name, holding in self.items() if new else ():
            if self._has_left(name, holding):
                stored, shard = next(self._frames(holding))
                lost[_geometry(stored) if self._was_read_otherwise(shard) else _outline(stored)].append(name)
        for source in new if lost else ():
            first = next(frames_of(source, self._parser), None)
            alike = [] if first is None else {*lost[_outline(first)], *lost[_geometry(first)]}
            # Of several holdings that the source begins with, it is the longest.
            for name in sorted(filter(self.__contains__, alike), key=lambda name: (-self[name].frames, name)):
                if self.first_change(self[name], frames_of(source, self._parser)) is None:
                    self[source] = self.pop(name)
                    moves.append(Move(name, source, len(self._root.shards)))
                    break
        return moves

    def _was_read_otherwise(self, shard: Shard) -> bool:
        return shard.has_earlier_readers and self._parser is None

    def _has_left(self, source: str, holding: Holding) -> bool:
        if holding.stamp == UNKNOWN_STAMP:  # It was never a path.
            return False
        try:
            return stamp_of(source, self._parser) != holding.stamp
        except (OSError, PatternedError):
            return True

    def _frames(self, holding: Holding) -> Iterator[tuple[Frame, Shard]]:
        """A source's stored frames, each with its shard."""
        for entry, source in holding.places:
            shard, owners = self._open(entry)
            for number in np.flatnonzero(owners == source).tolist():
                yield shard.frame(number, self._root.type_map), shard

    def _opened(self, entry: ShardEntry) -> tuple[Shard, np.ndarray]:
        shard = Shard(self._store, entry, chunk_cache())
        return shard, shard.read("origin/source")


def _outline(frame: Frame) -> Hashable:
    """What equal frames share and others seldom do, so that few sources need to be compared in full."""
    atoms = frame.types if frame.species is None else frame.species
    values = map(np.asarray, frame.values.values())
    reals = [value.item() for value in values if value.shape == () and value.dtype.kind == "f" and np.isfinite(value)]
    return () if atoms is None else tuple(np.asarray(atoms).tolist()), tuple(sorted(reals))


def _geometry(frame: Frame) -> Hashable:
    """An outline that all revisions of the readers agree on."""
    positions = positions_of(frame)
    return None if positions is None else positions.tobytes()

"""Packing sources into a store, and going on where an earlier run stopped."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from .dataset import Store
from .layout import Location, Root, StoreError
from .ledger import Holding, Ledger
from .shard import Shard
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
    that stopped, leaves a finished store as it is, and knows a source that has moved by its frames.
    Changing a complete store takes `append` or `overwrite`. `progress` is called after each frame with
    the number of frames so far.
    """
    if append and overwrite:
        raise StoreError("choose either append or overwrite")
    names = source_names(sources, parser, out)
    packer = _Packer(out, append=not overwrite, overwrite=overwrite, shard_frames=shard_frames, symmetrize=symmetrize)
    with packer:
        packer.pack(names, parser, append, progress)
    return Store(out)


class _Packer(StoreWriter):
    """A writer that knows which frames of its sources are in the store already."""

    def pack(self, sources: list[str], parser: Parser | None, append: bool, progress: Progress | None) -> None:
        """Add the frames that the store lacks."""
        ledger = Ledger(self.path, self._root, parser)
        moves = ledger.follow_moves(sources)
        unfinished = self._root.unfinished_source
        unfinished = next((move.new for move in moves if move.old == unfinished), unfinished)
        self._check_sources(set(sources), ledger, unfinished, append)
        complete = self._root.complete
        if moves and (append or not complete):
            self._commit(replace(self._root, moves=(*self._root.moves, *moves), unfinished_source=unfinished))
        # The root remembers only one unfinished source, so that one must be finished before another is begun.
        for source in sorted(sources, key=lambda name: name != unfinished):
            stamp, before = stamp_of(source, parser), ledger.get(source, Holding())
            if stamp == UNKNOWN_STAMP or stamp != before.stamp:
                frames = frames_of(source, parser)
                if change := ledger.first_change(before, frames):
                    raise StoreError(
                        f"{source} has changed since it was packed into {self.path} ({change}); "
                        "use --overwrite to start again"
                    )
            elif source == unfinished:
                frames = frames_of(source, parser, before.frames)
            else:
                continue
            for frame in frames:
                if complete and not append:
                    raise self._refusal(f"is complete, and lacks frames of {source}")
                self._add(frame, stamp, source)
                if progress is not None:
                    progress(len(self))

    def _check_continuation(self, root: Root) -> None:
        check_shard_list(self.path, root)
        if root.unfinished_source is not None and Shard(self.path, root.shards[-1]).symmetrized != self._symmetrize:
            begun = "without" if self._symmetrize else "with"
            raise StoreError(f"{self.path} was begun {begun} --symmetrize; finish it the same way, or use --overwrite")

    def _check_sources(self, sources: set[str], ledger: Ledger, unfinished: str | None, append: bool) -> None:
        if unfinished is not None and unfinished not in sources:
            raise StoreError(
                f"{self.path} holds an unfinished pack of {unfinished}; give that source again, or use --overwrite"
            )
        if not append and (others := ledger.keys() - sources):
            raise self._refusal(f"holds frames from other sources, such as {min(others)!r}")

    def _refusal(self, why: str) -> StoreError:
        return StoreError(f"{self.path} {why}; use --append to add to it, or --overwrite to replace it")

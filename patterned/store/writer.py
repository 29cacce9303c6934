"""Adding frames to a store, a shard at a time."""

from __future__ import annotations

import os
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from operator import index
from pathlib import Path
from types import TracebackType

from ..errors import PatternedError, import_extra
from ..stats.frames import Frame
from ..util import sync
from .builder import ShardBuilder
from .layout import (
    DRAFT,
    SHARDS,
    DamageError,
    Location,
    Root,
    ShardEntry,
    StoreError,
    is_store,
    root_attributes,
    shard_name,
    unlisted_shards,
    write_group_metadata,
)
from .lock import LOCK, writer_lock

SHARD_FRAMES = 2**15
SHARD_BYTES = 2**27

_STAGING = ".staging"


class StoreWriter:
    """Writes frames to a new store; with `append`, to the end of one; with `overwrite`, in place of one.

    A shard is written when it has `shard_frames` frames, or sooner if they fill 128 MiB. The store
    counts as complete once `close` is called or the `with` block ends without an exception. If the
    writer stops before that, the finished shards stay: open it with `append`, and `len(writer)` says
    how many frames it has. `symmetrize` stores (A + Aᵀ)/2 for each real floating-point matrix A.
    """

    def __init__(
        self,
        path: Location,
        *,
        append: bool = False,
        overwrite: bool = False,
        shard_frames: int = SHARD_FRAMES,
        symmetrize: bool = False,
    ) -> None:
        if append and overwrite:
            raise PatternedError("choose either append or overwrite")
        if shard_frames < 1:
            raise PatternedError(f"a shard needs at least 1 frame, not {shard_frames}")
        import_extra("zarr", "data")
        self.path, self._shard_frames, self._symmetrize = Path(path).absolute(), index(shard_frames), bool(symmetrize)
        self._begun, self._process, self._turn = False, os.getpid(), threading.Lock()
        _check_target(self.path)
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            stack.enter_context(writer_lock(self.path))
            self._root = self._starting_root(append, overwrite)
            self._lock = stack.pop_all()
        self._written = self._root.frames
        self._builder: ShardBuilder | None = ShardBuilder(self._root.type_map, symmetrize)

    def __enter__(self) -> StoreWriter:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if kind is None:
            self.close()
        else:
            self._release()

    def __len__(self) -> int:
        """The frames in the store, with those that wait for their shard to fill."""
        return self._written + len(self._builder or ())

    def add(self, frame: Frame) -> None:
        """Add a copy of a frame. If the frame is rejected, the writer is as it was."""
        self._add(frame)

    def extend(self, frames: Iterable[Frame]) -> None:
        """Add each of some frames."""
        for frame in frames:
            self.add(frame)

    def close(self) -> None:
        """Write the last shard and mark the store complete."""
        self._check_process()
        with self._turn:
            if self._builder is None:
                return
            with self._writing():
                if len(self._builder):
                    self._write_shard(self._builder, None)
                if not self._root.complete:
                    self._begin()
                    self._commit(replace(self._root, complete=True, unfinished_source=None))
            self._release()

    def _starting_root(self, append: bool, overwrite: bool) -> Root:
        if not is_store(self.path):
            Root().write(self.path)
        elif append:
            root = Root.read(self.path)
            self._check_continuation(root)
            return root
        elif not overwrite and Root.read(self.path) != Root():  # a store that never got a shard has nothing to lose
            raise StoreError(f"{self.path} is a store already; pass append=True to add to it, or overwrite=True")
        return Root()

    def _check_continuation(self, root: Root) -> None:
        if root.unfinished_source is not None:
            raise StoreError(f"{self.path} holds an unfinished pack of {root.unfinished_source}; finish that first")
        check_shard_list(self.path, root)

    def _add(self, frame: Frame, stamp: int = 0, reading: str | None = None) -> None:
        """`reading` is the source that `pack` must go on with, should it stop after this frame."""
        self._check_process()
        with self._turn:
            if self._builder is None:
                raise StoreError(f"the writer of {self.path} is closed")
            self._builder.add(frame, stamp)
            if len(self._builder) >= self._shard_frames or self._builder.nbytes >= SHARD_BYTES:
                with self._writing():
                    self._write_shard(self._builder, reading)

    def _check_process(self) -> None:
        """A forked child has a copy of the writer, whose frames would be lost or take the place of its parent's."""
        if os.getpid() != self._process:
            raise StoreError(f"the writer of {self.path} belongs to another process; send the frames to that one")

    def _begin(self) -> None:
        """Mark the store incomplete and clear what it does not list. Until now, an old store was untouched."""
        if self._begun:
            return
        self._commit(replace(self._root, complete=False))
        for path in [*unlisted_shards(self.path, self._root), self.path / _STAGING]:
            if path.is_dir():
                shutil.rmtree(path)
        (self.path / SHARDS).mkdir(exist_ok=True)
        write_group_metadata(self.path / SHARDS, {})
        self._begun = True

    def _write_shard(self, builder: ShardBuilder, unfinished_source: str | None) -> None:
        self._begin()
        name = shard_name(len(self._root.shards))
        capacity = min(self._shard_frames, max(len(builder), len(builder) * SHARD_BYTES // max(builder.nbytes, 1)))
        checksum = builder.write(self.path / _STAGING, capacity)
        (self.path / _STAGING).rename(self.path / SHARDS / name)
        sync(self.path / SHARDS)
        shards = [*self._root.shards, ShardEntry(name, len(builder), checksum)]
        unnamed_types = max(self._root.unnamed_types, builder.unnamed_types)
        self._commit(Root(False, shards, list(builder.type_map), unnamed_types, unfinished_source, self._root.moves))
        self._builder = ShardBuilder(self._root.type_map, self._symmetrize)

    def _commit(self, root: Root) -> None:
        root.write(self.path)
        self._root, self._written = root, root.frames

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """After a failed write the writer closes, and gives back the space of the unfinished shard."""
        try:
            yield
        except BaseException as error:
            shutil.rmtree(self.path / _STAGING, ignore_errors=True)
            self._release()
            if not isinstance(error, OSError):
                raise
            kept = f"; its finished shards, with {len(self):,} frames, are kept" if len(self) else ""
            raise OSError(error.errno, f"{error.strerror or error}{kept}", str(self.path)) from error

    def _release(self) -> None:
        self._builder = None
        self._lock.close()


def check_shard_list(store: Path, root: Root) -> None:
    """Refuse to build on a store that has lost a shard, or to clear away something that is not ours."""
    for entry in root.shards:
        if not (store / SHARDS / entry.name).is_dir():
            raise DamageError(store / SHARDS / entry.name, "the shard is missing")
    for path in unlisted_shards(store, root):
        if root.complete or (root.shards and path.name != shard_name(len(root.shards))):
            raise DamageError(path, "this is not in the list of shards; move it away")


def _check_target(path: Path) -> None:
    """Whatever the flags say, write only to a store or an empty directory."""
    if is_store(path):
        root_attributes(path)
    elif path.exists() and (not path.is_dir() or {entry.name for entry in path.iterdir()} - {LOCK, DRAFT}):
        raise StoreError(f"{path} exists and is not a store; choose another path, or remove it yourself")

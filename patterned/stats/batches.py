"""How the scanner reads a source: in batches, which account for every frame whether or not it has the label."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from .. import thresholds
from .frames import Block, BlockSource, Frame, count_types, number_atoms
from .tags import tag_column

#: Blocks that together hold a run of frames, each once. Those that lack a label are in blocks without labels.
Batch = list[Block]


class Request(NamedTuple):
    """What to read: labels, tags, and one of several disjoint parts of the frames."""

    keys: Sequence[str]
    tags: Sequence[str] = ()
    part: int = 0
    parts: int = 1

    @property
    def fields(self) -> set[str]:
        return {*self.keys, *self.tags}


class BatchSource:
    """A `BlockSource` of the library's own."""

    #: Whether the same data has the same fingerprint on every machine, so that ranks can compare theirs.
    has_portable_fingerprint = False

    def batches(self, request: Request) -> Iterator[Batch]:
        """The frames of the request's part, in order and in batches of bounded size."""
        raise NotImplementedError

    def blocks(self, keys: Sequence[str]) -> Iterator[Block]:
        return self.shared_blocks(keys, 0, 1)

    def shared_blocks(self, keys: Sequence[str], part: int, parts: int) -> Iterator[Block]:
        for batch in self.batches(Request(keys, (), part, parts)):
            yield from (block if block.labels else Block.passed_over(len(block.positions)) for block in batch)


def batches_from(source: BlockSource, request: Request, tags_matter: bool) -> Iterator[Batch]:
    """Any source's batches. A user's source has tags only in its whole frames, which are read if the tags matter."""
    if isinstance(source, BatchSource):
        return source.batches(request)
    if tags_matter:
        return batches_of(islice(source.frames(), request.part, None, request.parts), request)
    if request.parts > 1 and hasattr(source, "shared_blocks"):
        return _as_batches(source.shared_blocks(request.keys, request.part, request.parts))
    return _as_batches(() if request.part else source.blocks(request.keys))


def batches_of(frames: Iterable[Frame], request: Request) -> Iterator[Batch]:
    """The batches of a source that has no quicker way than to go frame by frame."""
    fields = request.fields

    def stripped(frame: Frame) -> Frame:
        values = {key: frame.values[key] for key in fields if frame.values.get(key) is not None}
        return Frame(frame.species, frame.types, values, source=frame.source, position=frame.position)

    def kind(frame: Frame) -> Hashable:
        return frame.species is None, label_kinds([frame.values.get(key) for key in request.keys])

    remaining = map(stripped, frames)
    while gathered := list(islice(remaining, thresholds.GATHERED_FRAMES)):
        yield [_block([gathered[row] for row in rows], request) for rows in rows_by(kind, gathered).values()]


def label_kinds(labels: Sequence[Any]) -> Hashable:
    """What frames must have in common to share a block; in one array, a flag would turn into a number."""
    if any(label is None for label in labels):
        return None
    return tuple((array.shape, array.dtype.kind.replace("i", "f")) for array in map(np.asarray, labels))


def rows_by(key: Callable[[Any], Hashable], items: Iterable[Any]) -> dict[Any, list[int]]:
    """The numbers of the items that have each key, with the keys in order of first appearance."""
    rows = defaultdict(list)
    for row, item in enumerate(items):
        rows[key(item)].append(row)
    return rows


def rows_of(block: Block, rows: Any) -> Block:
    """The block of the frames that an index picks."""
    return Block(
        block.names,
        block.counts if block.counts.ndim == 1 else block.counts[rows],
        [label[rows] for label in block.labels],
        block.positions[rows],
        None if block.types is None else block.types[rows],
        tags={key: tags[rows] for key, tags in block.tags.items()},
    )


def types_in(block: Block) -> list[int]:
    """The block's types that have an atom in some frame."""
    if block.types is None:
        return np.flatnonzero(np.atleast_2d(block.counts).any(0)).tolist()
    return np.unique(block.types[block.counts != 0]).tolist()


def _block(frames: Sequence[Frame], request: Request) -> Block:
    first, positions = frames[0], np.array([frame.position for frame in frames])
    present = [key for key in request.tags if any(key in frame.values for frame in frames)]
    tags = {key: tag_column(frame.values.get(key) for frame in frames) for key in present}
    if all(key in first.values for key in request.keys):
        labels = [np.array([frame.values[key] for frame in frames]) for key in request.keys]
    else:  # A frame that is not fitted need not list its atoms.
        labels = []
        frames = [replace(x, types=np.zeros(0)) if x.species is None and x.types is None else x for x in frames]
    names, types, sizes = number_atoms(frames)
    return Block(names, count_types(types, sizes, int(types.max(initial=-1)) + 1), labels, positions, tags=tags)


def _as_batches(blocks: Iterable[Block]) -> Iterator[Batch]:
    """A user's source only counts its unlabelled frames. They are taken to fill the gaps between the others."""
    read = 0
    for block in blocks:
        positions, batch = np.asarray(block.positions), []
        if len(positions):
            types = None if block.types is None else np.asarray(block.types)
            batch.append(
                Block(block.names, np.asarray(block.counts), [*map(np.asarray, block.labels)], positions, types)
            )
        start, read = read, read + len(positions) + block.unlabelled
        if block.unlabelled:
            gaps = np.setdiff1d(np.arange(start, read), positions)[: block.unlabelled]
            batch.append(Block((), np.zeros(0, np.int64), (), gaps))
        yield batch

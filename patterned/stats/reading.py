"""One pass over a source: its batches, with their types named and the fate of each frame decided."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from .. import thresholds
from .batches import Request, batches_from, batches_of, types_in
from .frames import BlockSource, Frame
from .numbering import Numbering
from .options import Options
from .per_atom import labels_only
from .ranks import Ranks
from .selection import Piece, pieces_of, sampled

# No file can have this key, so it cannot clash with a tag.
_STAND_IN = "\n"


def read_share(
    sources: Sequence[BlockSource], options: Options, sample: int | None, ranks: Ranks
) -> Iterator[tuple[int, list[Piece]]]:
    """This rank's share of the frames, a batch at a time, each with the number of its source."""
    few = len(sources) < thresholds.SOURCES_PER_RANK * ranks.size
    parts = ranks.size if few and sample is None and not options.per_atom else 1
    for number, source in enumerate(sources):
        if (part := (ranks.rank - number) % ranks.size) < parts:
            request = Request(options.keys, options.tags, part, parts)
            yield from ((number, pieces) for pieces in sampled(_pieces(source, request, options), sample))


def _pieces(source: BlockSource, request: Request, options: Options) -> Iterator[list[Piece]]:
    numbering = Numbering(source.name, options, lambda: _names_in(source, options))
    if options.per_atom:
        return _per_atom_pieces(source, numbering, options)
    batches = batches_from(source, request, bool(options.deciding_tags))
    return (pieces_of([numbering.in_block(block) for block in batch], options) for batch in batches)


def _names_in(source: BlockSource, options: Options) -> set[str]:
    if options.per_atom:
        return {name for frame in source.frames() if frame.species is not None for name in frame.species}
    blocks = (block for batch in batches_from(source, Request(options.keys), False) for block in batch)
    return {block.names[number] for block in blocks if block.names for number in types_in(block)}


def _per_atom_pieces(source: BlockSource, numbering: Numbering, options: Options) -> Iterator[list[Piece]]:
    """Frames are chosen as in any other fit, through stand-ins with one label that is NaN if any of theirs is."""
    remaining, request = enumerate(map(numbering.in_frame, source.frames())), Request([_STAND_IN], options.tags)
    while True:
        labelled: dict[int, Frame] = {}
        stand_ins = []
        for number, frame in islice(remaining, thresholds.GATHERED_ATOM_FRAMES):
            labelled[number] = own = labels_only(source.name, frame, options)
            values = {key: frame.values[key] for key in request.tags if key in frame.values}
            if labels := [*own.arrays.values(), *own.values.values()]:
                valid = all(label.dtype.kind in "iuf" and np.isfinite(label).all() for label in labels)
                values[_STAND_IN] = np.array(0.0 if valid else np.nan)
            stand_ins.append(replace(own, values=values, position=number))
        if not labelled:
            return
        pieces = pieces_of([block for batch in batches_of(stand_ins, request) for block in batch], options)
        yield [piece._replace(frames=[labelled[x] for x in piece.block.positions.tolist()]) for piece in pieces]

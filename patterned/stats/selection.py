"""Deciding what becomes of each frame: which fit it goes into, or why it goes into none."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np

from .batches import Batch, rows_by, rows_of
from .frames import Block, Frame
from .options import CONFIG_TYPE, NOPBC, PBC, Options

_ISOLATED = "isolatedatom"
_NOT_PERIODIC = "False", "False False False", "0 0 0"


class Fate(Enum):
    """Each value is the field of `Scan` that counts such frames."""

    FITTED = "frames"
    UNCHOSEN = "unchosen"
    UNGROUPED = "ungrouped"
    UNLABELLED = "unlabelled"
    INVALID = "invalid"
    ISOLATED = "isolated"


class Piece(NamedTuple):
    """Frames that share a fate and a group."""

    fate: Fate
    group: str | None
    block: Block
    #: In a per-atom fit, the frames themselves; the block then stands in for them only while they are chosen.
    frames: Sequence[Frame] = ()


def pieces_of(batch: Batch, options: Options) -> list[Piece]:
    """Every frame of a batch, in exactly one piece."""
    return [piece for block in batch for piece in _by_choice(block, options)]


def sampled(batches: Iterable[list[Piece]], sample: int | None) -> Iterator[list[Piece]]:
    """The pieces up to the frame at which `sample` frames have been fitted."""
    for pieces in batches:
        if sample is not None:
            fitted = [piece.block.positions for piece in pieces if piece.fate is Fate.FITTED]
            if sum(map(len, fitted)) >= sample:
                yield list(_cut(pieces, np.sort(np.concatenate(fitted))[:sample]))
                return
            sample -= sum(map(len, fitted))
        yield pieces


def marked_isolated(block: Block) -> np.ndarray:
    """Whether each frame's config_type is IsolatedAtom, as MACE spells it, or isolated_atom, as GAP does."""
    kinds = tags_of(block, CONFIG_TYPE)
    return _among(kinds, [kind for kind in set(kinds) if str(kind).replace("_", "").lower() == _ISOLATED])


def tags_of(block: Block, key: str) -> np.ndarray:
    return block.tags[key] if key in block.tags else np.full(len(block.positions), None)


def _by_choice(block: Block, options: Options) -> Iterator[Piece]:
    if options.where:
        chosen = np.all([_among(tags_of(block, key), texts) for key, texts in options.where.items()], 0)
        block, others = _split(block, ~chosen, Fate.UNCHOSEN, None)
        yield from others
    if options.group_by is None:
        yield from _by_label(block, None, options)
        return
    for group, rows in rows_by(lambda tag: tag, tags_of(block, options.group_by)).items():
        members = rows_of(block, np.array(rows))
        yield from [Piece(Fate.UNGROUPED, None, members)] if group is None else _by_label(members, group, options)


def _by_label(block: Block, group: str | None, options: Options) -> Iterator[Piece]:
    tests = [(Fate.UNLABELLED, _unlabelled)]
    tests += [(Fate.INVALID, _invalid)] * options.skip_invalid + [(Fate.ISOLATED, _isolated)] * options.isolated_atoms
    for fate, test in tests:
        if len(block.positions):
            block, taken = _split(block, test(block), fate, group)
            yield from taken
    if len(block.positions):
        yield Piece(Fate.FITTED, group, block)


def _split(block: Block, taken: np.ndarray, fate: Fate, group: str | None) -> tuple[Block, list[Piece]]:
    """The frames that are left, and a piece of those taken if there are any."""
    if not taken.any():
        return block, []
    return rows_of(block, ~taken), [Piece(fate, group, rows_of(block, taken))]


def are_none(labels: np.ndarray) -> np.ndarray:
    """Whether each frame's label is None. ASE writes that as a bare key, which reads back as True; others as a word."""
    if labels.ndim > 1 or labels.dtype.kind not in "bUSO":
        return np.zeros(len(labels), bool)
    return labels if labels.dtype.kind == "b" else _among(labels, [None, "None", b"None"])


def _unlabelled(block: Block) -> np.ndarray:
    return np.any([*map(are_none, block.labels)], 0) if block.labels else np.ones(len(block.positions), bool)


def _invalid(block: Block) -> np.ndarray:
    if any(label.dtype.kind not in "iuf" for label in block.labels):
        return np.ones(len(block.positions), bool)
    return ~np.all([np.isfinite(label).reshape(len(label), -1).all(1) for label in block.labels], 0)


def _isolated(block: Block) -> np.ndarray:
    """One atom in a periodic cell is a crystal, so a frame must say that it is isolated or that it has no cell."""
    in_vacuum = _among(tags_of(block, PBC), _NOT_PERIODIC) | _among(tags_of(block, NOPBC), ["True"])
    untyped = _among(tags_of(block, CONFIG_TYPE), [None, "Default"])
    return (block.counts.sum(-1) == 1) & (marked_isolated(block) | (in_vacuum & untyped))


def _among(values: np.ndarray, wanted: Iterable[object]) -> np.ndarray:
    return np.fromiter(map(set(wanted).__contains__, values.tolist()), bool, len(values))


def _cut(pieces: list[Piece], kept: np.ndarray) -> Iterator[Piece]:
    """The pieces as far as the last of the `kept` positions. A dataset's item may hold several frames at that one."""
    at_last = int((kept == kept[-1]).sum())
    for piece in pieces:
        positions = piece.block.positions
        rows = int((positions < kept[-1]).sum())
        if piece.fate is Fate.FITTED:
            more = min(int((positions == kept[-1]).sum()), at_last)
            rows, at_last = rows + more, at_last - more
        if rows:
            yield piece._replace(block=rows_of(piece.block, slice(rows)), frames=piece.frames[:rows])

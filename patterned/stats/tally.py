"""One rank's part of one fit: blocks go in, joined by the names of their types."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

import numpy as np

from ..errors import PatternedError, brief
from .accumulator import ReduStatAccumulator
from .batches import Request, batches_of, types_in
from .counts import BadRow, Counts, read_labels
from .frames import Block, Frame, bad_frame
from .meter import Meter
from .options import HEAD, Options
from .per_atom import atom_blocks, total_key
from .scan import Reference, Scan, distinct_references, first_few
from .selection import Fate, Piece, marked_isolated


class Tally:
    """Without a type map, the accumulator's own grows as names turn up.

    Formats differ on whether a tensor is flat, so labels are summed flat. Their shapes go into `shapes`.
    """

    def __init__(self, options: Options, shapes: set[tuple[int, ...]]) -> None:
        self._options, self.shapes = options, shapes
        self.names = list(options.exclude if options.type_map is None else options.type_map)
        self.accumulator = ReduStatAccumulator(
            len(self.names), options.intensive, options.exclude, type_blind=options.type_blind, type_map=self.names
        )
        self.has_atom_labels = False
        self._meters = {key: Meter() for key in options.keys}
        self._frames: Counter[Fate] = Counter()
        self._one_atom: Counter[str] = Counter()
        self._unlabelled_types: set[str] = set()
        self._heads: list[str] = []
        self._references: list[Reference] = []

    def add(self, source: str, piece: Piece) -> None:
        """Fit a piece's frames, or note what must be said about leaving them out."""
        block = piece.block
        self._frames[piece.fate] += len(block.positions)
        if piece.fate is Fate.FITTED:
            self._heads = first_few({*self._heads, *block.tags.get(HEAD, ())} - {None})
            if self._options.per_atom:
                self._add_frames(source, piece.frames)
            else:
                self._note_single_atoms(self._add(source, block, self._meters.values()))
        elif piece.fate is Fate.ISOLATED:
            self._add_references(source, block)
        elif piece.fate in (Fate.UNLABELLED, Fate.INVALID):
            names = (self._options.type_map or ()) if block.names is None else block.names
            self._unlabelled_types.update(str(names[t]) for t in types_in(block) if t < len(names))

    def scan(self, sample: int | None) -> Scan:
        """What has been added so far, small enough to send to other ranks."""
        return Scan(
            self.accumulator.with_type_map(self.names),
            self._meters,
            one_atom_frames=self._one_atom.total(),
            sample=sample,
            heads=self._heads,
            unlabelled_types=list(self._unlabelled_types),
            one_atom_types=list(self._one_atom),
            references=self._references,
            **{fate.value: self._frames[fate] for fate in Fate},  # type: ignore[arg-type]
        )

    def counts(self, source: str, block: Block) -> Counts:
        """A block's counts over our own numbering of the types."""
        frames, counts = len(block.positions), np.asarray(block.counts)
        if block.types is None:
            listed = Counts.dense(np.broadcast_to(counts, (frames, counts.shape[-1])))
        else:
            listed = Counts(np.asarray(block.types).T, counts.T)
        alike = listed.is_one_composition
        types, values = listed.of_frames(slice(1)) if alike else listed
        types = types * (values != 0)
        known = len(self._options.type_map or ()) if block.names is None else len(block.names)
        outside = types.size and not 0 <= types.min() <= types.max() < known
        if outside and (bad := ((types < 0) | (types >= known)) & (values != 0)).any():
            slot, frame = np.argwhere(bad.T)[0][::-1]
            problem = f"it has type {types[slot, frame]}, but the type map has only {known} names"
            if block.names is None and self._options.type_map is None:
                problem = "its types have no names, so a type map must be given"
            raise bad_frame(source, block.positions[frame], problem)
        if block.names is not None and types.size:
            types = self._numbers(source, block, types, values).take(types)
        return Counts(np.broadcast_to(types, listed.types.shape), listed.values) if alike else Counts(types, values)

    def labels(self, source: str, block: Block) -> list[np.ndarray]:
        """A block's labels, flat and in float64."""
        found: list[np.ndarray] = []
        for key, label in zip(self._options.keys, block.labels, strict=True):
            label = np.asarray(label)
            if label.dtype.kind not in "iuf" or not label.size:
                raise bad_frame(source, block.positions[0], f"{key} is {brief(label[0].tolist())}, not a number")
            if not found:
                self.shapes.add(label.shape[1:])
            if other := [shape for shape in self.shapes if math.prod(shape) != label[0].size]:
                problem = f"{key} has shape {label.shape[1:]}, but shape {other[0]} was expected from the labels so far"
                raise bad_frame(source, block.positions[0], problem)
            with _naming_frames(source, block):
                found.append(read_labels(label.reshape(len(label), -1), key))
        return found

    def _numbers(self, source: str, block: Block, types: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Our number for each of the block's names."""
        names = list(block.names or ())
        if unknown := set(names).difference(self.names):
            used = [names[t] for t in np.flatnonzero(np.bincount(types[values != 0])) if names[t] in unknown]
            if used and self._options.type_map is not None:
                frame = ((types == names.index(used[0])) & (values != 0)).any(0).argmax()
                problem = f"it has {used[0]}, which is not in the type map ({', '.join(self.names)})"
                raise bad_frame(source, block.positions[frame], problem)
            if used:
                self.names += dict.fromkeys(used)
                self.accumulator = self.accumulator.with_type_map(self.names)
        numbers = {name: number for number, name in enumerate(self.names)}
        return np.array([numbers.get(name, 0) for name in names] or [0])

    def _add(self, source: str, block: Block, meters: Iterable[Meter]) -> Counts:
        counts, labels = self.counts(source, block), self.labels(source, block)
        if not self.names:  # There has been no atom yet, but an empty slot still needs a type.
            counts = Counts(counts.types[:0], counts.values[:0])
        with _naming_frames(source, block):
            self.accumulator.add(counts, *labels)
        for meter, label in zip(meters, labels, strict=False):
            meter.add(label)
        return counts

    def _add_frames(self, source: str, frames: Sequence[Frame]) -> None:
        """Add per-atom labels, and the frames' totals of the same quantity where they have them."""
        self.has_atom_labels |= any(frame.arrays for frame in frames)
        for block in atom_blocks(frames, self._options.keys):
            types, labels = self.counts(source, block).types[0], self.labels(source, block)
            with _naming_frames(source, block):
                self.accumulator.add_atoms(types[:, None], *(label[:, None] for label in labels))
            for meter, label in zip(self._meters.values(), labels, strict=True):
                meter.add(label)
        totals = Request([total_key(key) for key in self._options.keys])
        for block in (block for batch in batches_of(frames, totals) for block in batch if block.labels):
            self._add(source, block, ())

    def _note_single_atoms(self, counts: Counts) -> None:
        if (single := counts.totals() == 1).any():
            self._one_atom.update(self._single_atoms(counts.of_frames(single)))

    def _add_references(self, source: str, block: Block) -> None:
        names = self._single_atoms(self.counts(source, block))
        values = reduce(np.subtract, self.labels(source, block)).tolist()
        rows = zip(names, marked_isolated(block).tolist(), values, block.positions.tolist(), strict=True)
        found = [Reference(name, marked, value, source, position) for name, marked, value, position in rows]
        self._references = distinct_references([*self._references, *found])

    def _single_atoms(self, counts: Counts) -> list[str]:
        """The name of the atom in each of some frames that have just one."""
        types = np.take_along_axis(counts.types, counts.values.argmax(0)[None], 0)[0]
        return [self.names[number] for number in types.tolist()]


def common_shape(shapes: Sequence[tuple[int, ...]], label: str) -> tuple[int, ...]:
    """The labels' shape if they agree on it, and otherwise the flat one."""
    sizes = set(map(math.prod, shapes))
    if len(sizes) > 1:
        raise PatternedError(f"{label} has different shapes in different frames: {', '.join(map(str, shapes))}")
    return shapes[0] if len(shapes) == 1 else tuple(sizes - {1})


@contextmanager
def _naming_frames(source: str, block: Block) -> Iterator[None]:
    try:
        yield
    except BadRow as error:
        raise bad_frame(source, block.positions[error.row], error.problem) from None

"""One rank's part of a scan: blocks and frames go in, joined by the names of their types."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby, islice

import numpy as np

from .. import thresholds
from ..errors import PatternedError, brief
from .accumulator import ReduStatAccumulator
from .counts import BadRow, Counts, read_labels
from .frames import Block, Frame, bad_frame, blocks_of, number_atoms
from .meter import Meter
from .readers.fields import ATOM_PREFIXES

_ATOM_ENERGIES = "atom_ener", "energies"


@dataclass(frozen=True)
class Options:
    """What the sums depend on, besides the data."""

    label: str
    minus: str | None
    type_map: list[str] | None
    exclude: list[str]
    intensive: bool
    type_blind: bool
    per_atom: bool

    @property
    def keys(self) -> list[str]:
        return [self.label] if self.minus is None else [self.label, self.minus]


@dataclass
class Totals:
    """Numbers of frames."""

    labelled: int = 0
    unlabelled: int = 0
    one_atom: int = 0
    with_atom_labels: int = 0


class Tally:
    """Without a type map, the accumulator's own grows as names turn up."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self.names = list(options.exclude if options.type_map is None else options.type_map)
        self.accumulator = ReduStatAccumulator(
            len(self.names), options.intensive, options.exclude, type_blind=options.type_blind, type_map=self.names
        )
        self.meters = {key: Meter() for key in options.keys}
        self.totals = Totals()
        #: Formats differ on whether a tensor is flat, so labels are summed flat and their shapes kept apart.
        self.shapes: set[tuple[int, ...]] = set()

    def add_blocks(self, source: str, blocks: Iterable[Block], sample: int | None) -> Iterator[int]:
        """Add blocks, yielding the number of frames that each one read."""
        for block in sampled(blocks, sample):
            if len(block.positions):
                counts = self._add(source, block, self.meters.values())
                self.totals.one_atom += int((counts.totals() == 1).sum())
            self.totals.labelled += len(block.positions)
            self.totals.unlabelled += block.unlabelled
            yield len(block.positions) + block.unlabelled

    def add_frames(self, source: str, frames: Iterable[Frame], sample: int | None) -> Iterator[int]:
        """Add per-atom labels, and the frames' totals of the same quantity where they have them."""
        total_keys = list(map(total_key, self._options.keys))
        for gathered, atom_blocks in self.atom_blocks(source, frames, sample):
            for block in atom_blocks:
                self._add_atoms(source, block)
            for block in blocks_of(gathered, total_keys):
                if len(block.positions):
                    self._add(source, block, ())
            yield len(gathered)

    def atom_blocks(
        self, source: str, frames: Iterable[Frame], sample: int | None
    ) -> Iterator[tuple[list[Frame], list[Block]]]:
        """Runs of labelled frames, each with blocks that have a row for every labelled atom."""
        labelled = islice(self._labelled(source, frames), sample)
        while gathered := list(islice(labelled, thresholds.GATHERED_ATOM_FRAMES)):
            blocks, per_atom = [], [frame for frame in gathered if frame.arrays]
            for _, alike in groupby(per_atom, lambda f: (f.species is None, [x.shape[1:] for x in f.arrays.values()])):
                run = list(alike)
                names, types, sizes = number_atoms(run)
                labels = [np.concatenate([frame.arrays[key] for frame in run]) for key in self._options.keys]
                positions = np.repeat([frame.position for frame in run], sizes)
                blocks.append(Block(names, np.ones((len(types), 1), np.int64), labels, positions, types[:, None]))
            yield gathered, [block for block in blocks if len(block.positions)]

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

    def _add_atoms(self, source: str, block: Block) -> None:
        types, labels = self.counts(source, block).types[0], self.labels(source, block)
        with _naming_frames(source, block):
            self.accumulator.add_atoms(types[:, None], *(label[:, None] for label in labels))
        for meter, label in zip(self.meters.values(), labels, strict=True):
            meter.add(label)

    def _labelled(self, source: str, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Frames cut down to the labels: per-atom ones in `arrays`, under our keys, and totals in `values`."""
        keys = self._options.keys
        for frame in frames:
            found = {key: self._atom_label(source, frame, key) for key in keys}
            arrays = {key: label for key, label in found.items() if label is not None}
            values = {key: frame.values[key] for key in map(total_key, keys) if key in frame.values}
            if len(arrays) < len(found):
                arrays = {}
            if not arrays and len(values) < len(found):
                self.totals.unlabelled += 1
                continue
            self.totals.labelled += 1
            self.totals.with_atom_labels += bool(arrays)
            yield Frame(frame.species, frame.types, values, arrays, source=source, position=frame.position)

    def _atom_label(self, source: str, frame: Frame, key: str) -> np.ndarray | None:
        spellings = [key, *(prefix + key for prefix in ATOM_PREFIXES), *_ATOM_ENERGIES * (key == "energy")]
        for name in spellings:
            if name in frame.arrays:
                return frame.arrays[name]
            if name in frame.values and name.startswith(ATOM_PREFIXES):
                return self._spread(source, frame, name)
        return None

    def _spread(self, source: str, frame: Frame, name: str) -> np.ndarray:
        """A label that is given for some types only. Those that lack it must be the excluded ones."""
        species, values = frame.species, frame.values[name]
        if species is None:
            species = [dict(enumerate(self.names)).get(t, "") for t in np.asarray(frame.types).tolist()]
        has = ~np.isin(species, self._options.exclude)
        if has.all() or not has.any() or values.size % has.sum():
            problem = f"{name} has {values.size} values for {has.sum()} atoms; exclude the types that it leaves out"
            raise bad_frame(source, frame.position, problem)
        rows = values.reshape(has.sum(), -1)
        spread = np.repeat(rows[:1], len(has), 0)  # The fit ignores excluded atoms, and the range stays as it is.
        spread[has] = rows
        return spread[:, 0] if spread.shape[1] == 1 else spread


def sampled(blocks: Iterable[Block], sample: int | None) -> Iterator[Block]:
    """The blocks up to a source's first `sample` labelled frames."""
    read = 0
    for block in blocks:
        if sample is not None and len(block.positions) >= sample:
            passed_over = max(int(block.positions[sample - 1]) + 1 - sample - read, 0)
            yield replace(
                block,
                counts=block.counts if block.counts.ndim == 1 else block.counts[:sample],
                types=None if block.types is None else block.types[:sample],
                labels=[label[:sample] for label in block.labels],
                positions=block.positions[:sample],
                unlabelled=min(block.unlabelled, passed_over),
            )
            return
        yield block
        read += len(block.positions) + block.unlabelled
        sample = None if sample is None else sample - len(block.positions)


def common_shape(shapes: Sequence[tuple[int, ...]], label: str) -> tuple[int, ...]:
    """The labels' shape if they agree on it, and otherwise the flat one."""
    sizes = set(map(math.prod, shapes))
    if len(sizes) > 1:
        raise PatternedError(f"{label} has different shapes in different frames: {', '.join(map(str, shapes))}")
    return shapes[0] if len(shapes) == 1 else tuple(sizes - {1})


def total_key(key: str) -> str:
    """The per-frame label that goes with a per-atom one."""
    if key in _ATOM_ENERGIES:
        return "energy"
    return key.partition("_")[2] if key.startswith(ATOM_PREFIXES) else key


@contextmanager
def _naming_frames(source: str, block: Block) -> Iterator[None]:
    try:
        yield
    except BadRow as error:
        raise bad_frame(source, block.positions[error.row], error.problem) from None

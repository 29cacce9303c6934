"""Reading every frame once, on one rank or many, and keeping the sums."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np

from .. import thresholds
from ..errors import PatternedError, brief
from .accumulator import Fit, ReduStatAccumulator
from .cache import Cache, digest
from .counts import Counts
from .datasets import DatasetSource
from .elements import by_atomic_number
from .frames import Block, BlockSource
from .meter import Meter
from .ranks import Ranks
from .readers import find_sources, open_source
from .tally import Options, Tally, Totals, common_shape, sampled

_SURVEYED_SOURCES = 100


@dataclass(frozen=True)
class Scan:
    """What a pass over the data found."""

    accumulator: ReduStatAccumulator
    #: For the label, and for the one subtracted from it, a meter of all their components.
    meters: dict[str, Meter]
    frames: int
    #: Frames that were left out for lack of a label.
    unlabelled: int
    #: Frames of a single atom. They are fitted like any other.
    one_atom_frames: int
    #: How many frames were taken from each source, or None if all were.
    sample: int | None
    from_cache: bool = False


class ReduStatScanner:
    """Fits one bias per element to a label, reading every frame exactly once.

    `data` is a path, a list of paths and `BlockSource`s, a torch `Dataset` or a `DataLoader`. The label
    `minus` is subtracted first. With `per_atom` the label is an array over atoms; the other options of
    the fit are `ReduStatAccumulator`'s. Without a `type_map`, the types are the names in the data.

    `sample` stops at that many frames of each source. `cache` is a file that keeps the sums; for a
    dataset it needs a `fingerprint`, any text that changes when the data does. `extract` turns a
    dataset's item into a form that the scanner knows. `progress` is called with numbers of frames read.

    If torch.distributed is initialised, the ranks of `group` share the data and must all scan, unless
    `distributed` is False.
    """

    def __init__(
        self,
        data: Any,
        label: str = "energy",
        *,
        type_map: Sequence[str] | None = None,
        intensive: bool = False,
        exclude: Iterable[str | int] = (),
        type_blind: bool = False,
        per_atom: bool = False,
        minus: str | None = None,
        sample: int | None = None,
        cache: str | os.PathLike[str] | None = None,
        fingerprint: str | None = None,
        extract: Callable[[Any], Any] | None = None,
        progress: Callable[[int], object] | None = None,
        distributed: bool = True,
        group: Any = None,
    ) -> None:
        exclude = [exclude] if isinstance(exclude, str) else list(exclude)
        names = None if type_map is None else list(type_map)
        if names is not None:
            exclude = [names[t] for t in ReduStatAccumulator(len(names), exclude=exclude, type_map=names).exclude]
        elif not all(isinstance(name, str) for name in exclude):
            raise PatternedError("without a type map, types must be excluded by name")
        if sample is not None and sample < 1:
            raise PatternedError(f"a sample needs at least 1 frame of each source, not {sample}")
        if per_atom and type_blind:
            raise PatternedError("a fit cannot be both per-atom and type-blind")
        excluded = sorted(set(map(str, exclude)))
        self._options = Options(label, minus, names, excluded, bool(intensive), bool(type_blind), bool(per_atom))
        self._items = _items_of(data, extract)
        if cache is not None and fingerprint is None and any(isinstance(x, DatasetSource) for x in self._items):
            raise PatternedError("to cache the scan of a dataset, give a fingerprint: text that changes when it does")
        self._sample, self._cache_path, self._fingerprint = sample, cache, fingerprint
        self._progress, self._distributed, self._group = progress or (lambda frames: None), distributed, group
        self._sources: list[BlockSource] = []
        self._scan: Scan | None = None

    def scan(self) -> Scan:
        """The sums over all frames. Only the first call reads anything."""
        if self._scan is None:
            self._scan = self._cached_or_read(Ranks(self._distributed, self._group))
        return self._scan

    def solve(self, assigned_bias: Any = None, rcond: float | None = None, *, old_bias: Any = None) -> Fit:
        """The fit; see `ReduStatAccumulator.solve`."""
        scan = self.scan()
        return replace(scan.accumulator.solve(assigned_bias, rcond, old_bias=old_bias), frames=scan.frames)

    def residuals(self, fit: Fit) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Read the data again, on this rank alone, and compare it with a fit.

        For each block this gives how many frames have each type, and the labels less the fit's
        prediction, of shape (frames, numbers in a label). In a per-atom fit, the rows are atoms.
        """
        options, excluded = self._options, self.scan().accumulator.exclude
        tally, bias = Tally(replace(options, type_map=fit.type_map)), fit.bias.reshape(len(fit.bias), -1).copy()
        bias[excluded] = 0
        for source in self._sources:
            for block in self._labelled_blocks(source, tally):
                counts, labels = tally.counts(source.name, block), reduce(np.subtract, tally.labels(source.name, block))
                predicted = sum(bias[types] * values[:, None] for types, values in zip(*counts, strict=True))
                if options.per_atom:
                    rows = ~np.isin(counts.types[0], excluded)
                    yield _frames_with_atoms(counts, block, len(bias)), (labels - predicted)[rows]
                    continue
                if options.intensive or options.type_blind:
                    totals = np.maximum(counts.totals(excluded)[:, None], np.finfo(float).tiny)
                    labels, predicted = labels if options.intensive else labels / totals, predicted / totals
                yield np.bincount(counts.types[counts.values > 0], minlength=len(bias)), labels - predicted

    def _labelled_blocks(self, source: BlockSource, tally: Tally) -> Iterator[Block]:
        if self._options.per_atom:
            return (x for _, blocks in tally.atom_blocks(source.name, source.frames(), self._sample) for x in blocks)
        return (x for x in sampled(source.blocks(self._options.keys), self._sample) if len(x.positions))

    def _cached_or_read(self, ranks: Ranks) -> Scan:
        if len(set(ranks.gather(self._find_sources))) > 1:
            raise PatternedError("the ranks were given different data or options; each must be given all of the data")
        cache: Cache | None = None
        stamp = ""

        def load() -> dict[str, Any] | None:
            nonlocal cache, stamp
            if ranks.rank or self._cache_path is None:
                return None
            cache = Cache(self._cache_path, stamp := self._stamp(), asdict(self._options), self._sample)
            return cache.load()

        def save() -> None:
            # Sums over data that changed while it was read belong to neither version of it.
            if cache is not None and stamp == self._stamp():
                cache.save(_to_json(scan))

        if (saved := ranks.gather(load)[0]) is not None:
            return _from_json(saved)
        scan = self._read(ranks)
        ranks.gather(save)
        return scan

    def _find_sources(self) -> str:
        """Returns what all ranks must agree on. Their paths may differ, since machines mount data where they like."""
        sources: dict[Any, BlockSource] = {}
        for item in self._items:
            if isinstance(item, str | os.PathLike):
                sources |= {name: open_source(name) for name in find_sources(item)}
            else:
                sources[id(item)] = item
        self._sources = list(sources.values())
        sizes = [x.fingerprint() if isinstance(x, DatasetSource) else type(x).__name__ for x in self._sources]
        return digest(repr((sizes, self._options, self._sample)).encode())

    def _stamp(self) -> str:
        parts = sorted((source.name, source.fingerprint()) for source in self._sources)
        return digest(repr((parts, self._fingerprint)).encode())

    def _read(self, ranks: Ranks) -> Scan:
        options, tally = self._options, Tally(self._options)
        ranks.run(self._steps(tally, ranks), self._progress)
        parts = ranks.gather(lambda: (tally.accumulator.state_dict(), tally.totals, tally.shapes))
        totals = Totals(*map(sum, zip(*(astuple(totals) for _, totals, _ in parts), strict=True)))
        if not (totals.with_atom_labels if options.per_atom else totals.labelled):
            raise self._no_label(totals)
        shape = common_shape(sorted(set().union(*(shapes for _, _, shapes in parts))), options.label)
        accumulators = [ReduStatAccumulator.from_state_dict(state) for state, _, _ in parts]
        names = options.type_map or by_atomic_number({name for each in accumulators for name in each.observed})
        if absent := [name for name in options.exclude if name not in names]:
            raise PatternedError(f"cannot exclude {', '.join(absent)}: the data has {', '.join(names)}")
        merged = reduce(ReduStatAccumulator.merge, (each.with_type_map(names) for each in accumulators))
        merged.label_shape = shape
        if ranks.size > 1:
            for handle in [handle for meter in tally.meters.values() for handle in meter.reduce(ranks.group)]:
                handle.wait()
        return Scan(merged, tally.meters, totals.labelled, totals.unlabelled, totals.one_atom, self._sample)

    def _steps(self, tally: Tally, ranks: Ranks) -> Iterator[int]:
        keys, per_atom = self._options.keys, self._options.per_atom
        few = len(self._sources) < thresholds.SOURCES_PER_RANK * ranks.size
        for number, source in enumerate(self._sources):
            part, shared_blocks = (ranks.rank - number) % ranks.size, getattr(source, "shared_blocks", None)
            if shared_blocks is not None and few and self._sample is None and not per_atom:
                yield from tally.add_blocks(source.name, shared_blocks(keys, part, ranks.size), None)
            elif part == 0 and per_atom:
                yield from tally.add_frames(source.name, source.frames(), self._sample)
            elif part == 0:
                yield from tally.add_blocks(source.name, source.blocks(keys), self._sample)

    def _no_label(self, totals: Totals) -> PatternedError:
        options = self._options
        if not totals.labelled and not totals.unlabelled:
            return PatternedError("the data holds no frames")
        found = sorted({key for source in islice(self._sources, _SURVEYED_SOURCES) for key in source.fields()})
        missing = [key for key in options.keys if key not in found] or options.keys
        kind = "per-atom label" if options.per_atom else "label"
        if not options.per_atom and missing[0] in found:
            kind = "per-frame label" if options.minus is None else "per-frame labels"
        hint = " (a label for each atom needs a per-atom fit)" if kind == "per-frame label" else ""
        return PatternedError(
            f"no frame has the {kind} {' and '.join(map(brief, missing))}{hint}; "
            f"the keys found are: {', '.join(found) or 'none'}"
        )


def _items_of(data: Any, extract: Callable[[Any], Any] | None) -> list[Any]:
    """Paths and sources."""
    kinds = str, os.PathLike, BlockSource
    if isinstance(data, kinds):
        return [data]
    if isinstance(data, Iterator):  # such as a glob
        first = list(islice(data, 1))
        data = [*first, *data] if all(isinstance(item, kinds) for item in first) else data
    if isinstance(data, list | tuple) and all(isinstance(item, kinds) for item in data):
        return list(data)
    return [DatasetSource(data, extract)]


def _frames_with_atoms(counts: Counts, block: Block, ntypes: int) -> np.ndarray:
    return np.bincount(np.unique(block.positions * ntypes + counts.types[0]) % ntypes, minlength=ntypes)


def _to_json(scan: Scan) -> dict[str, Any]:
    meters = {key: meter.state_dict() for key, meter in scan.meters.items()}
    return vars(scan) | {"accumulator": scan.accumulator.state_dict(), "meters": meters, "from_cache": True}


def _from_json(saved: dict[str, Any]) -> Scan:
    meters = {key: Meter.from_state_dict(state) for key, state in saved["meters"].items()}
    return replace(Scan(**saved), accumulator=ReduStatAccumulator.from_state_dict(saved["accumulator"]), meters=meters)

"""Reading every frame once, on one rank or many, and keeping the sums."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from ..errors import PatternedError, PatternedWarning
from .accumulator import Fit, ReduStatAccumulator
from .cache import Cache, digest
from .census import scan_sources
from .copies import check_copies
from .datasets import DatasetSource
from .frames import BlockSource
from .options import Options, read_type_map, read_where
from .ranks import Ranks
from .readers import open_source
from .readers.files import FileSource
from .readers.search import PassedOver, search, warn_of
from .residuals import find_outliers, residuals_of
from .scan import Scan, SourceFrames, scan_from_json, scan_to_json
from .solving import less_old_bias, solve_scan


class ReduStatScanner:
    """Fits one bias per element to a label, reading every frame exactly once.

    `data` is a path, a list of paths and `BlockSource`s, a list of ASE's `Atoms`, a torch `Dataset` or a
    `DataLoader`. The label `minus` is subtracted first. With `per_atom` the label is an array over atoms;
    the other options of the fit are `ReduStatAccumulator`'s. Without a `type_map`, the types are the names
    in the data. For data that numbers its species, it may map those numbers to names.

    `where` maps keys to the value, or list of values, that a frame must have. `group_by` is a key, each
    value of which gets a fit from `solve_groups`. `skip_invalid` leaves out labels that are not finite
    numbers. `isolated_atoms` assigns each element the label of its isolated atom. `outliers` is how many of
    the worst frames a fit names; finding them reads the data again.

    `sample` stops at that many frames of each source. `cache` is a file that keeps the sums; for a
    dataset it needs a `fingerprint`, any text that changes when the data does. `extract` turns a
    dataset's item into a form that the scanner knows. `progress` is called with numbers of frames read.

    If torch.distributed is initialised, the ranks of `group` share the data and must all scan, and with
    `outliers` must all solve, unless `distributed` is False.
    """

    def __init__(
        self,
        data: Any,
        label: str = "energy",
        *,
        type_map: Sequence[str] | Mapping[int, str] | None = None,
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
        where: Mapping[str, Any] | None = None,
        group_by: str | None = None,
        skip_invalid: bool = False,
        isolated_atoms: bool = False,
        outliers: int = 0,
    ) -> None:
        exclude = [exclude] if isinstance(exclude, str) else list(exclude)
        names, numbering = read_type_map(type_map)
        if names is not None:
            exclude = [names[t] for t in ReduStatAccumulator(len(names), exclude=exclude, type_map=names).exclude]
        elif not all(isinstance(name, str) for name in exclude):
            raise PatternedError("without a type map, types must be excluded by name")
        if sample is not None and sample < 1:
            raise PatternedError(f"a sample needs at least 1 frame of each source, not {sample}")
        if outliers < 0:
            raise PatternedError(f"the number of outliers cannot be {outliers}")
        self._options = Options(
            label,
            minus,
            names,
            exclude=sorted(set(map(str, exclude))),
            intensive=bool(intensive),
            type_blind=bool(type_blind),
            per_atom=bool(per_atom),
            numbering=numbering,
            where=read_where(where),
            group_by=group_by,
            skip_invalid=bool(skip_invalid),
            isolated_atoms=bool(isolated_atoms),
        )
        self._items = _items_of(data, extract)
        if cache is not None and fingerprint is None and any(isinstance(x, DatasetSource) for x in self._items):
            raise PatternedError("to cache the scan of a dataset, give a fingerprint: text that changes when it does")
        self._sample, self._cache_path, self._fingerprint, self._outliers = sample, cache, fingerprint, outliers
        self._progress, self._distributed, self._group = progress or _ignore, distributed, group
        self._sources: list[BlockSource] = []
        self._passed_over: Sequence[PassedOver] = ()
        self._scan: Scan | None = None

    def scan(self) -> Scan:
        """The sums over all frames. Only the first call reads anything."""
        if self._scan is None:
            scan = self._cached_or_read(Ranks(self._distributed, self._group))
            sources = scan.sources or [SourceFrames(source.name, None, None) for source in self._sources]
            self._scan = replace(scan, sources=sources, passed_over=self._passed_over)
        return self._scan

    def solve(self, assigned_bias: Any = None, rcond: float | None = None, *, old_bias: Any = None) -> Fit:
        """The fit; see `ReduStatAccumulator.solve`."""
        if self._options.group_by is not None:
            raise PatternedError(f"there is a fit for each value of {self._options.group_by}; call solve_groups")
        fit = solve_scan(self.scan(), self._options, assigned_bias, rcond, old_bias)
        return self._with_outliers({None: fit}, old_bias)[None]

    def solve_groups(
        self, assigned_bias: Any = None, rcond: float | None = None, *, old_bias: Any = None
    ) -> dict[str, Fit]:
        """A fit for each value of `group_by`, by the text of the value. All have the same `type_map`."""
        if self._options.group_by is None:
            raise PatternedError("the scanner was given no key to group by; call solve")
        fits = {}
        for value, scan in (self.scan().groups or {}).items():
            group = f"{self._options.group_by}={value}"
            if scan.frames or scan.references:
                fits[value] = solve_scan(scan, self._options, assigned_bias, rcond, old_bias, group)
            else:
                warnings.warn(f"{group} gets no fit, since none of its frames has a label", PatternedWarning, 2)
        return self._with_outliers(fits, old_bias)

    def residuals(self, fit: Fit | Mapping[str, Fit]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Read the data again, on this rank alone, and compare it with a fit, or with those of `solve_groups`.

        For each block this gives how many frames have each type, and the labels less the fit's
        prediction, of shape (frames, numbers in a label). In a per-atom fit, the rows are atoms.
        """
        groups = self.scan().groups or [None]
        fits: Any = dict.fromkeys(groups, fit) if isinstance(fit, Fit) else fit
        for block in residuals_of(self._sources, self._options, self._sample, fits, Ranks(distributed=False)):
            yield block.frames_with_type, block.values

    def _with_outliers(self, fits: dict[Any, Fit], old_bias: Any) -> dict[Any, Fit]:
        if not self._outliers:
            return fits
        ranks = Ranks(self._distributed, self._group)
        if self.scan().from_cache:
            check_copies(self._sources, ranks)
        # The labels were fitted less the predictions of a model that has the old bias already.
        fitted = {group: less_old_bias(fit, self.scan(), old_bias) for group, fit in fits.items()}
        residuals = residuals_of(self._sources, self._options, self._sample, fitted, ranks)
        outliers = find_outliers(self._sources, residuals, self._outliers, ranks)
        return {group: replace(fit, outliers=outliers.get(group, [])) for group, fit in fits.items()}

    def _cached_or_read(self, ranks: Ranks) -> Scan:
        if len(set(ranks.gather(self._find_sources))) > 1:
            raise PatternedError("the ranks were given different data or options; each must be given all of the data")
        warn_of(self._passed_over)
        cache: Cache | None = None
        stamp = ""

        def load() -> dict[str, Any] | None:
            nonlocal cache, stamp
            if ranks.rank or self._cache_path is None:
                return None
            cache = Cache(self._cache_path, stamp := self._stamp(), self._options.to_json(), self._sample)
            files = [source for source in self._sources if isinstance(source, FileSource)]
            return cache.load(lambda revision: all(file.was_read_rightly(revision) for file in files))

        def save() -> None:
            # Sums over data that changed while it was read belong to neither version of it.
            if cache is not None and stamp == self._stamp():
                cache.save(scan_to_json(scan))

        if (saved := ranks.gather(load)[0]) is not None:
            return scan_from_json(saved)
        check_copies(self._sources, ranks)
        scan = scan_sources(self._sources, self._options, self._sample, ranks, self._progress)
        ranks.gather(save)
        return scan

    def _find_sources(self) -> str:
        """Returns what all ranks must agree on. Their paths may differ, since machines mount data where they like."""
        paths = [item for item in self._items if isinstance(item, str | os.PathLike)]
        names, self._passed_over = search(paths)
        others = {id(item): item for item in self._items if not isinstance(item, str | os.PathLike)}
        self._sources = [*map(open_source, names), *others.values()]
        kinds = [
            x.fingerprint() if getattr(x, "has_portable_fingerprint", False) else type(x).__name__
            for x in self._sources
        ]
        return digest(repr((kinds, self._options, self._sample, self._outliers)).encode())

    def _stamp(self) -> str:
        parts = sorted((source.name, source.fingerprint()) for source in self._sources)
        return digest(repr((parts, self._fingerprint)).encode())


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


def _ignore(frames: int) -> None:
    """The progress of a scan that no one watches."""

"""A whole scan: a tally for each group, the frames of each source, and the joining of every rank's part."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from .. import thresholds, tolerances
from ..errors import LimitError, PatternedError, brief
from .elements import by_atomic_number
from .frames import BlockSource
from .options import Options
from .ranks import Ranks
from .reading import read_share
from .scan import Scan, SourceFrames, first_few, joined_scans
from .selection import Fate, Piece
from .tally import Tally, common_shape


class _Part(NamedTuple):
    """What one rank found. Frames that are in no group are in the group None."""

    scans: dict[str | None, Scan]
    #: By the number of the source: the frames fitted, and the frames read.
    fitted: Counter[int]
    read: Counter[int]
    shapes: set[tuple[int, ...]]
    has_atom_labels: bool
    #: Some values of each key of `where` among the frames that it left out.
    unchosen_values: dict[str, list[str]]


def scan_sources(
    sources: Sequence[BlockSource],
    options: Options,
    sample: int | None,
    ranks: Ranks,
    progress: Callable[[int], object],
) -> Scan:
    """Read every source, and give every rank the scan of all of them."""
    census = _Census(options)
    ranks.run(census.steps(sources, sample, ranks), progress)
    parts = ranks.gather(lambda: census.part(sample))
    scans = [scan for part in parts for scan in part.scans.values()]
    labelled = any(part.has_atom_labels if options.per_atom else part.shapes for part in parts)
    if not labelled:
        raise _nothing_to_fit(sources, options, parts)
    shape = common_shape(sorted(set().union(*(part.shapes for part in parts))), options.label)
    found = {name for scan in scans for name in (*scan.accumulator.observed, *(x.name for x in scan.references))}
    names = options.type_map or by_atomic_number(found)
    if absent := [name for name in options.exclude if name not in names]:
        raise PatternedError(f"cannot exclude {', '.join(absent)}: the data has {', '.join(names)}")

    whole = replace(joined_scans(scans, names, shape), sources=_frames_by_source(sources, parts))
    if options.group_by is None:
        return whole
    values = sorted({value for part in parts for value in part.scans if value is not None}, key=_in_natural_order)
    _check_group_count(len(values), options)
    members = {value: [part.scans[value] for part in parts if value in part.scans] for value in values}
    return replace(whole, groups={value: joined_scans(members[value], names, shape) for value in values})


class _Census:
    """One rank's tallies."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._shapes: set[tuple[int, ...]] = set()
        self._tallies: dict[str | None, Tally] = {None: Tally(options, self._shapes)}
        self._fitted: Counter[int] = Counter()
        self._read: Counter[int] = Counter()
        self._unchosen_values: dict[str, list[str]] = defaultdict(list)

    def steps(self, sources: Sequence[BlockSource], sample: int | None, ranks: Ranks) -> Iterator[int]:
        """Read this rank's share, yielding the number of frames in each batch."""
        for number, pieces in read_share(sources, self._options, sample, ranks):
            for piece in pieces:
                self._add(sources[number].name, piece)
            frames = sum(len(piece.block.positions) for piece in pieces)
            self._read[number] += frames
            self._fitted[number] += sum(len(piece.block.positions) for piece in pieces if piece.fate is Fate.FITTED)
            yield frames

    def part(self, sample: int | None) -> _Part:
        scans = {group: tally.scan(sample) for group, tally in self._tallies.items()}
        has_atom_labels = any(tally.has_atom_labels for tally in self._tallies.values())
        return _Part(scans, self._fitted, self._read, self._shapes, has_atom_labels, self._unchosen_values)

    def _add(self, source: str, piece: Piece) -> None:
        if piece.group not in self._tallies:
            _check_group_count(len(self._tallies), self._options)
            self._tallies[piece.group] = Tally(self._options, self._shapes)
        self._tallies[piece.group].add(source, piece)
        if piece.fate is Fate.UNCHOSEN:
            for key in piece.block.tags.keys() & set(self._options.where or ()):
                self._unchosen_values[key] = first_few({*self._unchosen_values[key], *piece.block.tags[key]} - {None})


def _frames_by_source(sources: Sequence[BlockSource], parts: Sequence[_Part]) -> list[SourceFrames]:
    fitted, read = sum((part.fitted for part in parts), Counter()), sum((part.read for part in parts), Counter())
    return [SourceFrames(source.name, fitted[number], read[number]) for number, source in enumerate(sources)]


def _check_group_count(count: int, options: Options) -> None:
    if count > tolerances.FIT_MOST_GROUPS:
        raise LimitError(
            f"{options.group_by} has more than {tolerances.FIT_MOST_GROUPS:,} different values, "
            "and each would get a fit; group by a key that many frames share"
        )


def _in_natural_order(value: str) -> tuple[bool, int, str]:
    """Integers by size, such as charges, and then text."""
    is_integer = value.removeprefix("-").isdecimal()
    return not is_integer, int(value) if is_integer else 0, value


def _nothing_to_fit(sources: Sequence[BlockSource], options: Options, parts: Sequence[_Part]) -> PatternedError:
    read = sum(part.read.total() for part in parts)
    if not read:
        return PatternedError("the data holds no frames")

    def total(fate: Fate) -> int:
        return sum(getattr(scan, fate.value) for part in parts for scan in part.scans.values())

    found = sorted({key for source in islice(sources, thresholds.SURVEYED_SOURCES) for key in source.fields()})
    listing = f"the keys found are: {', '.join(found) or 'none'}"
    if options.where and total(Fate.UNCHOSEN) == read:
        wanted = " and ".join(f"{key}={' or '.join(texts)}" for key, texts in options.where.items())
        seen = {key: first_few({x for part in parts for x in part.unchosen_values[key]}) for key in options.where}
        values = "; ".join(f"{key} has values such as {', '.join(texts)}" for key, texts in seen.items())
        return PatternedError(f"no frame has {wanted}; {values if all(seen.values()) else listing}")
    if total(Fate.UNCHOSEN) + total(Fate.UNGROUPED) == read:
        return PatternedError(f"no frame has a value of {brief(options.group_by)} to group by; {listing}")
    if total(Fate.INVALID) and not total(Fate.FITTED):
        return PatternedError(f"no frame has a finite number for {' and '.join(options.keys)}")
    missing = [key for key in options.keys if key not in found] or options.keys
    labels = " and ".join(map(brief, missing))
    if options.where and missing[0] in found:
        return PatternedError(f"none of the chosen frames has the label {labels}")
    kind = "per-atom label" if options.per_atom else "label"
    if not options.per_atom and missing[0] in found:
        kind = "per-frame label" if options.minus is None else "per-frame labels"
    hint = " (a label for each atom needs a per-atom fit)" if kind == "per-frame label" else ""
    return PatternedError(f"no frame has the {kind} {labels}{hint}; {listing}")

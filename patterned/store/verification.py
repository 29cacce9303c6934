"""Proving a store right: every shard against its own rules, and a sample of frames against their sources."""

from __future__ import annotations

import json
import random
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from ..errors import PatternedError
from ..stats.frames import Frame
from ..stats.readers import read_frames_at
from .audit import audit
from .checks import Check, Checker
from .compare import differences
from .layout import METADATA, SHARDS, DamageError, Location, Root, ShardEntry, unlisted_shards
from .revisions import without_remarks
from .shard import Shard, chunk_cache
from .sources import Parser, frames_of

SAMPLE = 30


class Problem(NamedTuple):
    """Something wrong with a store. `frame` is an index into the store; what does not apply is None."""

    shard: str | None
    frame: int | None
    field: str | None
    message: str

    def __str__(self) -> str:
        places = zip(self._fields, (self.shard, self.frame, self.field), strict=False)
        where = ", ".join(f"{name} {value}" for name, value in places if value is not None)
        return " ".join(f"{where or 'store'}: {self.message}".splitlines())


@dataclass
class Report:
    """What `verify` found. Of the `sampled` frames, `matched` were read again and were the same.

    The user's own checks ran on `checked` frames.
    """

    shards: int = 0
    frames: int = 0
    sampled: int = 0
    matched: int = 0
    problems: list[Problem] = field(default_factory=list)
    checked: int = 0

    @property
    def ok(self) -> bool:
        """Whether there is no problem."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


class _Pick(NamedTuple):
    """A sampled frame: where it is in its source, in the store, and in its shard."""

    position: int
    frame: int
    shard: ShardEntry
    number: int


def verify(
    path: Location,
    *,
    sample: int = SAMPLE,
    seed: int = 0,
    parser: Parser | None = None,
    progress: Callable[[int, int], object] | None = None,
    checks: Check | Iterable[Check] = (),
) -> Report:
    """Check every shard of a store, then compare `sample` random frames, spread over the shards, with their sources.

    `parser(source)` gives a source's frames, if the library's readers did not make them. Each of `checks`
    is called with every `Frame`, and fails it by returning False or a complaint, or by raising. Damage is
    reported and never raised. `progress` is called with the shards checked so far, and their total.
    """
    if sample < 0:
        raise PatternedError(f"the sample cannot have {sample} frames")
    store, checker = Path(path), Checker(checks)
    try:
        root = Root.read(store)
    except DamageError as error:
        return Report(problems=[Problem(None, None, None, f"{METADATA}: {error.args[1]}")])
    sampled = spread_sample([entry.frames for entry in root.shards], sample, seed)
    report = Report(
        len(root.shards), root.frames, sum(map(len, sampled)), problems=list(_check_shard_list(store, root))
    )
    picks: dict[str, list[_Pick]] = defaultdict(list)
    first = 0
    for done, (entry, numbers, places) in enumerate(zip(root.shards, sampled, root.new_places(), strict=True), 1):
        problems = _check_shard(store, root, entry, first)
        report.problems += problems
        if not problems:
            shard = Shard(store, entry, chunk_cache())
            for number in numbers:
                source, position = shard.origin(number)
                picks[places.get(source, source)].append(_Pick(position, first + number, entry, number))
            if checker.checks:
                report.problems += _run_checks(checker, shard, root.type_map, places, first)
                report.checked += entry.frames
        first += entry.frames
        if progress is not None:
            progress(done, len(root.shards))
    report.problems += (Problem(None, None, None, message) for message in checker.unlisted())
    open_shard = lru_cache(4)(partial(Shard, store, cache=chunk_cache()))
    for source, wanted in picks.items():
        for pick, fresh in _read_again(source, sorted(wanted), parser):
            found = _compare(open_shard(pick.shard), pick, root, fresh, parser)
            report.matched += not found
            for name, complaint in found:
                message = _with_origin(complaint, source, pick.position)
                report.problems.append(Problem(pick.shard.name, pick.frame, name, message))
    return report


def spread_sample(sizes: list[int], sample: int, seed: int) -> list[list[int]]:
    """For shards of these sizes, the frames to compare in each, so that a small shard is not overlooked.

    Each shard gets one, and the rest fall on any frames. With more shards than that, each run of shards gets one.
    """
    generator, runs = random.Random(seed), min(sample, len(sizes))
    chosen: list[list[int]] = [[] for _ in sizes]
    for run in range(runs):
        shard = generator.randrange(run * len(sizes) // runs, (run + 1) * len(sizes) // runs)
        chosen[shard].append(generator.randrange(sizes[shard]))
    starts = [0, *accumulate(size - 1 for size in sizes)]  # of the frames that are left
    for index in generator.sample(range(starts[-1]), min(sample - runs, starts[-1])):
        shard = bisect_right(starts, index) - 1
        number = index - starts[shard]
        chosen[shard].append(number + (number >= chosen[shard][0]))
    return list(map(sorted, chosen))


def _run_checks(
    checker: Checker, shard: Shard, type_map: list[str], places: dict[str, str], first: int
) -> Iterator[Problem]:
    for number in range(shard.frames):
        frame = shard.frame(number, type_map)
        frame.source = places.get(frame.source, frame.source)
        for complaint in checker.complaints(frame):
            yield Problem(shard.name, first + number, None, _with_origin(complaint, frame.source, frame.position))


def _with_origin(complaint: str, source: str, position: int) -> str:
    return f"{complaint} (frame {position} of {source or 'an unnamed source'})"


def _check_shard_list(store: Path, root: Root) -> Iterator[Problem]:
    if not root.complete:
        yield Problem(None, None, None, "it is incomplete: its writer is still running, or stopped before the end")
    for group in (".", SHARDS) if root.complete else ():
        if not _is_group(store / group):
            yield Problem(None, None, None, f"{Path(group, METADATA)} is not the metadata of a Zarr group")
    for path in unlisted_shards(store, root):
        yield Problem(path.name, None, None, "it is not in the list of shards")


def _is_group(directory: Path) -> bool:
    try:
        metadata = json.loads((directory / METADATA).read_bytes())
        return (metadata["zarr_format"], metadata["node_type"]) == (3, "group") and "attributes" in metadata
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _check_shard(store: Path, root: Root, entry: ShardEntry, first: int) -> list[Problem]:
    try:
        shard = Shard(store, entry)
    except (DamageError, OSError) as error:
        why = error.args[1] if isinstance(error, DamageError) else f"it cannot be read: {error.strerror}"
        return [Problem(entry.name, None, None, f"{why}; it held frames {first} to {first + entry.frames - 1}")]
    if shard.frames != entry.frames:
        return [Problem(entry.name, None, None, f"it has {shard.frames} frames, and is listed with {entry.frames}")]
    return [
        Problem(entry.name, None if frame is None else first + frame, name, message)
        for name, frame, message in audit(shard, root)
    ]


def _compare(
    shard: Shard, pick: _Pick, root: Root, fresh: Frame | str, parser: Parser | None
) -> list[tuple[str | None, str]]:
    if isinstance(fresh, str):
        return [(None, fresh)]
    try:
        stored = shard.frame(pick.number, root.type_map)
        if shard.has_earlier_readers and parser is None:
            stored, fresh = without_remarks(stored, fresh)
        return list(differences(stored, fresh, shard.symmetrized))
    except ValueError as error:
        return [(None, f"it cannot be compared with its source: {error}")]


def _read_again(source: str, picks: list[_Pick], parser: Parser | None) -> Iterator[tuple[_Pick, Frame | str]]:
    """Each pick with the source's frame at its position, or with the reason why there is none."""
    waiting: dict[int, list[_Pick]] = defaultdict(list)
    for pick in picks:
        waiting[pick.position].append(pick)
    reason = "the source no longer has this frame"
    try:
        if not source:
            raise PatternedError("none was recorded; verify with a sample of 0")
        for frame in read_frames_at(source, list(waiting)) if parser is None else frames_of(source, parser):
            yield from ((pick, frame) for pick in waiting.pop(frame.position, ()))
            if not waiting:
                return
    except FileNotFoundError:
        reason = "the source has moved or been deleted; pack it with --append to record a new place"
    except ImportError:
        raise
    except Exception as error:  # the user's parser may raise anything
        reason = f"the source cannot be read: {error if isinstance(error, PatternedError) else repr(error)}"
    yield from ((pick, reason) for alike in waiting.values() for pick in alike)

"""What a pass over the data found: the sums, and an account of every frame."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby, islice
from typing import Any, NamedTuple

from .. import thresholds
from .accumulator import ReduStatAccumulator
from .elements import by_atomic_number
from .meter import Meter, joined_meters
from .readers.search import PassedOver

_COUNTS = "frames", "unlabelled", "one_atom_frames", "invalid", "unchosen", "ungrouped", "isolated"


class SourceFrames(NamedTuple):
    """How many frames of a source were fitted, and how many read. An older cache did not record them."""

    source: str
    frames: int | None
    read: int | None


class Reference(NamedTuple):
    """The label of an isolated atom. It is `marked` if its frame's config_type says that it is one."""

    name: str
    marked: bool
    value: list[float]
    source: str
    position: int


@dataclass(frozen=True)
class Scan:
    """What a pass over the data found. Each frame that was read is in `frames` or in one count of those left out."""

    accumulator: ReduStatAccumulator
    #: For the label, and for the one subtracted from it, a meter of all their components.
    meters: dict[str, Meter]
    frames: int
    #: Frames that were left out for lack of a label.
    unlabelled: int
    #: Frames of a single atom that were fitted like any other.
    one_atom_frames: int
    #: How many frames were taken from each source, or None if all were.
    sample: int | None
    from_cache: bool = False
    #: Frames left out by `skip_invalid`, by `where`, for lack of the key of `group_by`, and by `isolated_atoms`.
    invalid: int = 0
    unchosen: int = 0
    ungrouped: int = 0
    isolated: int = 0
    sources: Sequence[SourceFrames] = ()
    #: What a search of a directory took for data, and did not read.
    passed_over: Sequence[PassedOver] = ()
    #: With `group_by`, the scan of the frames that have each value.
    groups: dict[str, Scan] | None = None
    #: The first few values of `head` among the fitted frames.
    heads: Sequence[str] = ()
    #: The types in the frames that `unlabelled` and `invalid` count, and in those that `one_atom_frames` does.
    unlabelled_types: Sequence[str] = ()
    one_atom_types: Sequence[str] = ()
    references: Sequence[Reference] = ()


def joined_scans(scans: Sequence[Scan], names: Sequence[str], shape: tuple[int, ...]) -> Scan:
    """The scan of all the frames of some others, over the types `names` and with labels of that shape."""

    def union(field: str) -> set[Any]:
        return {item for scan in scans for item in getattr(scan, field)}

    accumulator = reduce(ReduStatAccumulator.merge, (scan.accumulator.with_type_map(names) for scan in scans))
    if accumulator.label_shape is not None:
        accumulator.label_shape = shape
    return replace(
        scans[0],
        accumulator=accumulator,
        meters={key: joined_meters(scan.meters[key] for scan in scans) for key in scans[0].meters},
        heads=first_few(union("heads")),
        unlabelled_types=by_atomic_number(union("unlabelled_types")),
        one_atom_types=by_atomic_number(union("one_atom_types")),
        references=distinct_references(reference for scan in scans for reference in scan.references),
        **{count: sum(getattr(scan, count) for scan in scans) for count in _COUNTS},  # type: ignore[arg-type]
    )


def first_few(texts: Iterable[str]) -> list[str]:
    """Enough for a message. Taking the least makes the choice the same for any order of the frames."""
    return sorted(texts)[: thresholds.REMEMBERED_VALUES]


def distinct_references(references: Iterable[Reference]) -> list[Reference]:
    """For each type, marked or not, its two least values: one to use, and one to show that frames disagree."""
    kept: list[Reference] = []
    for _, alike in groupby(sorted(references), lambda reference: (reference.name, reference.marked)):
        kept += islice((next(equal) for _, equal in groupby(alike, lambda reference: reference.value)), 2)
    return kept


def scan_to_json(scan: Scan) -> dict[str, Any]:
    """What a cache keeps. What was passed over is not kept, since every run searches again."""
    return vars(scan) | {
        "accumulator": scan.accumulator.state_dict(),
        "meters": {key: meter.state_dict() for key, meter in scan.meters.items()},
        "from_cache": True,
        "passed_over": (),
        "groups": {value: scan_to_json(group) for value, group in (scan.groups or {}).items()} or None,
    }


def scan_from_json(saved: dict[str, Any]) -> Scan:
    groups = saved.get("groups")
    return replace(
        Scan(**saved),
        accumulator=ReduStatAccumulator.from_state_dict(saved["accumulator"]),
        meters={key: Meter.from_state_dict(state) for key, state in saved["meters"].items()},
        sources=[SourceFrames(*row) for row in saved.get("sources", ())],
        groups=None if groups is None else {value: scan_from_json(group) for value, group in groups.items()},
        references=[Reference(*row) for row in saved.get("references", ())],
    )

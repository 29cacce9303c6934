"""The root of a store: its version, its list of shards, and how both are changed in one step.

docs/store.md describes the layout. Nothing here imports zarr.
"""

from __future__ import annotations

import json
import os
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import PatternedError
from ..util import replace_file, sync

VERSION = 1
METADATA = "zarr.json"
SHARDS = "shards"
ROOT_KEY, SHARD_KEY = "patterned_store", "patterned_shard"
# An attribute of its own, so that a release which knows nothing of moves still opens the store.
MOVES_KEY = "patterned_moves"
DRAFT = ".zarr.json.draft"

Location = str | os.PathLike[str]


class StoreError(PatternedError):
    """A store that cannot be read or written as asked."""


class DamageError(StoreError):
    """Part of a store is not what was written. The arguments are the path and the complaint."""

    def __str__(self) -> str:
        return ": ".join(map(str, self.args))


class ShardEntry(NamedTuple):
    """What the root knows of a shard. The checksum is that of the shard's own zarr.json."""

    name: str
    frames: int
    checksum: int


class Move(NamedTuple):
    """A source that was found at a new place. It applies to the first `shards`, since the old name may be reused."""

    old: str
    new: str
    shards: int


@dataclass
class Root:
    """The attributes of the root group. A shard belongs to the store once they list it."""

    complete: bool = False
    shards: list[ShardEntry] = field(default_factory=list)
    type_map: list[str] = field(default_factory=list)
    unnamed_types: int = 0
    unfinished_source: str | None = None
    moves: tuple[Move, ...] = ()

    @property
    def frames(self) -> int:
        return sum(shard.frames for shard in self.shards)

    def new_places(self) -> list[dict[str, str]]:
        """For each shard, where the moved sources were last seen, by the names that they have in that shard."""
        unapplied, places, by_shard = list(self.moves), dict[str, str](), []
        for number in reversed(range(len(self.shards))):
            if unapplied and number < unapplied[-1].shards:
                places = dict(places)  # Shards between two packs share one.
            while unapplied and number < unapplied[-1].shards:
                move = unapplied.pop()
                places[move.old] = places.get(move.new, move.new)
            by_shard.append(places)
        return by_shard[::-1]

    @classmethod
    def read(cls, store: Path) -> Root:
        attributes = root_attributes(store)
        fields, moved = attributes[ROOT_KEY], attributes.get(MOVES_KEY)
        version = fields.get("version")
        if isinstance(version, int) and version > VERSION:
            raise StoreError(
                f"{store} has layout version {version}, and this release of patterned reads up to "
                f"version {VERSION}; upgrade patterned"
            )
        if fields.pop("checksum", None) != _checksum(fields):
            raise DamageError(store / METADATA, "the list of shards does not match its checksum")
        if moved is not None and (not isinstance(moved, dict) or moved.pop("checksum", None) != _checksum(moved)):
            raise DamageError(store / METADATA, "the list of moved sources does not match its checksum")
        del fields["version"]
        moves = tuple(Move(**move) for move in moved["moves"]) if moved else ()
        return cls(**{**fields, "shards": [ShardEntry(**shard) for shard in fields["shards"]]}, moves=moves)

    def write(self, store: Path) -> None:
        fields = {"version": VERSION, **vars(self), "shards": [shard._asdict() for shard in self.shards]}
        attributes = {ROOT_KEY: fields}
        if fields.pop("moves"):
            attributes[MOVES_KEY] = {"moves": [move._asdict() for move in self.moves]}
        write_group_metadata(store, {key: {**x, "checksum": _checksum(x)} for key, x in attributes.items()})


def write_group_metadata(group: Path, attributes: dict[str, Any]) -> None:
    """Replace a group's metadata, so that even a power cut leaves either the old or the new."""
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    replace_file(group / METADATA, json.dumps(metadata).encode(), DRAFT)
    sync(group)


def is_store(path: Location) -> bool:
    """Whether a path is a Zarr hierarchy. Opening it tells whether it is a sound store of frames."""
    return os.path.isfile(os.path.join(path, METADATA))


def root_attributes(store: Path) -> dict[str, Any]:
    """The attributes of the root group, among which is ours, unchecked."""
    if not is_store(store):
        if (store / SHARDS).is_dir():
            raise DamageError(store / METADATA, "the list of shards is missing")
        raise StoreError(f"{store} is not a store: it has no {METADATA}" if store.exists() else f"{store} not found")
    try:
        attributes = json.loads((store / METADATA).read_bytes()).get("attributes", {})
        fields = attributes.get(ROOT_KEY)
    except (ValueError, AttributeError, RecursionError) as error:
        raise DamageError(store / METADATA, f"the list of shards cannot be read ({error})") from None
    if not isinstance(fields, dict):
        raise StoreError(f"{store} is a Zarr hierarchy, but not a store of frames: it has no {ROOT_KEY!r} attribute")
    return attributes


def read_complete(store: Path) -> Root:
    root = Root.read(store)
    if not root.complete:
        raise StoreError(
            f"{store} is incomplete: its writer is still running, or stopped after {root.frames:,} frames. "
            "Run the same pack again to finish it"
        )
    return root


def shard_name(number: int) -> str:
    return f"{number:06d}"


def unlisted_shards(store: Path, root: Root) -> list[Path]:
    """Whatever lies among the shards and is not one of them."""
    listed = {METADATA, *(shard.name for shard in root.shards)}
    return sorted(path for path in (store / SHARDS).glob("[!.]*") if path.name not in listed)


def _checksum(fields: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode())

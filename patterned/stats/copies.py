"""Making sure that ranks which read their own copies of the data have the same bytes."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import thresholds
from ..errors import PatternedError
from .frames import BlockSource
from .ranks import Ranks
from .readers.files import FileSource


def check_copies(sources: Sequence[BlockSource], ranks: Ranks) -> None:
    """Raise on every rank if a file differs between two of them.

    A file with one inode, size and pair of times on all ranks is on a shared disk, and is not read.
    Any other is hashed whole, once for each copy, by one of the ranks that have that copy.
    """
    if ranks.size == 1:
        return
    files: list[Path] = []

    def identify() -> list[tuple[int, ...]]:
        files.extend(dict.fromkeys(file for x in sources if isinstance(x, FileSource) for file in x.files()))
        return [(s.st_size, s.st_ino, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, files)]

    identities = ranks.gather(identify)
    if len(set(map(len, identities))) > 1:
        raise _refusal(f"they have {' and '.join(map(str, sorted(set(map(len, identities)))))} files")
    ours = []
    for number, copies in enumerate(zip(*identities, strict=True)):
        if len({size for size, *_ in copies}) > 1:
            raise _refusal(f"their copies of {files[number]} differ in size")
        holders = [rank for rank, copy in enumerate(copies) if copy == copies[ranks.rank]]
        if len(holders) < ranks.size and holders[number % len(holders)] == ranks.rank:
            ours.append(number)

    digests: dict[int, bytes] = {}

    def hash_ours() -> Iterator[int]:
        for number in ours:
            running = hashlib.sha256()
            with files[number].open("rb") as file:
                while piece := file.read(thresholds.HASHED_BYTES):
                    running.update(piece)
                    yield 0
            digests[number] = running.digest()

    ranks.run(hash_ours(), lambda frames: None)
    first: dict[int, bytes] = {}
    for number, digest in (item for part in ranks.gather(lambda: digests) for item in part.items()):
        if first.setdefault(number, digest) != digest:
            raise _refusal(f"their copies of {files[number]} differ")


def _refusal(difference: str) -> PatternedError:
    return PatternedError(f"the ranks were given different data: {difference}. Each must be given all of the data")

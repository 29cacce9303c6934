"""What all sources that lie in files have in common."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import count, islice
from pathlib import Path
from typing import TypeVar

from ... import thresholds
from ..batches import Batch, BatchSource, Request, batches_of
from ..frames import Frame

Item = TypeVar("Item")

#: Counts the changes to how files are read. A cache or a shard that does not record it comes from earlier readers.
READERS = 3


class FileSource(BatchSource):
    """A reader need only define `frames_at`. It overrides `batches` if it has a quicker way than frame by frame."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self._path = name, path

    def frames_at(self, positions: Iterable[int], only: Collection[str] | None = None) -> Iterator[Frame]:
        """The frames at rising positions, as far as the source goes. Fields that are not in `only` may be left out."""
        raise NotImplementedError

    def files(self) -> list[Path]:
        """Every file that the frames depend on, in a fixed order."""
        return [self._path]

    def was_read_rightly(self, revision: int) -> bool:
        """Whether the sums that an earlier revision of the readers cached for this source can be trusted."""
        return True

    def check_whole(self) -> None:
        """Refuse a source that holds something which its frames lack."""

    def fingerprint(self) -> str:
        return stamp(self.files())

    def fields(self) -> set[str]:
        frames = self.frames_at(range(thresholds.SURVEYED_FRAMES))
        return {name for frame in frames for name in (*frame.values, *frame.arrays, *frame.matrices)}

    def frames(self, start: int = 0) -> Iterator[Frame]:
        return self.frames_at(count(start))

    def batches(self, request: Request) -> Iterator[Batch]:
        return batches_of(self.frames_at(count(request.part, request.parts), request.fields), request)


def stamp(files: Iterable[Path]) -> str:
    """What changes when files do. The change time also gives away an edit whose modification time was put back."""
    return repr([(str(file), (s := file.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for file in files])


def picked(items: Iterable[Item], positions: Iterable[int]) -> Iterator[tuple[int, Item]]:
    """The items at rising positions, each with its position, as far as there are items."""
    remaining, passed = iter(items), 0
    for position in positions:
        found = list(islice(remaining, position - passed, position - passed + 1))
        if not found:
            return
        yield position, found[0]
        passed = position + 1

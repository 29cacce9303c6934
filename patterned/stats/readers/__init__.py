"""Finding data sets on disk and reading them: DeePMD's formats, extended XYZ, MACE's HDF5, and whatever ASE reads."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from ..frames import Frame
from .files import FileSource
from .kinds import open_source
from .search import find_sources

__all__ = ["find_sources", "open_source", "read_frames", "read_frames_at"]


def read_frames(source: str, start: int = 0) -> Iterator[Frame]:
    """The frames of a source, with all their fields, from position `start` on."""
    return _across_forks(open_source(source), start)


def read_frames_at(source: str, positions: Iterable[int]) -> Iterator[Frame]:
    """The frames at rising positions, as far as the source goes. A file without an index is passed over only once."""
    return open_source(source).frames_at(positions)


def _across_forks(source: FileSource, position: int) -> Iterator[Frame]:
    """A forked child that goes on reading opens the source again, or it would move its parent's place in the file."""
    while True:
        process = os.getpid()
        for frame in source.frames(position):
            yield frame
            position += 1
            if os.getpid() != process:
                break
        else:
            return

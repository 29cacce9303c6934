"""Finding data sets on disk and reading them: DeePMD's formats, extended XYZ, MACE's HDF5, and whatever ASE reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..frames import Frame
from .kinds import open_source
from .search import find_sources

__all__ = ["find_sources", "open_source", "read_frames", "read_frames_at"]


def read_frames(source: str, start: int = 0) -> Iterator[Frame]:
    """The frames of a source, with all their fields, from position `start` on."""
    return open_source(source).frames(start)


def read_frames_at(source: str, positions: Iterable[int]) -> Iterator[Frame]:
    """The frames at rising positions, as far as the source goes. A file without an index is passed over only once."""
    return open_source(source).frames_at(positions)

"""Finding data sets on disk and reading them: DeePMD directories, HDF5, LMDB and extended XYZ."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from ...errors import FormatError
from ..frames import Frame
from .deepmd import DeepmdSystem
from .lmdb import LmdbFile
from .trees import GROUP_MARK, hdf5_systems, is_hdf5
from .xyz import XyzFile

__all__ = ["find_sources", "open_source", "read_frames", "read_frames_at"]

PathLike = str | os.PathLike[str]

_SUFFIXES = ".xyz", ".extxyz", ".xyz.gz", ".extxyz.gz", ".hdf5", ".h5", ".lmdb"


def find_sources(paths: PathLike | Iterable[PathLike]) -> list[str]:
    """The DeePMD systems, HDF5 groups, LMDBs and XYZ files at or under the paths, each once, in a fixed order."""
    sources: list[str] = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        found = list(_sources_at(*_split(os.fspath(path))))
        if not found:
            raise FormatError(f"{path} holds no DeePMD system (a type.raw), LMDB (a data.mdb), HDF5 or XYZ file")
        sources += found
    return list(dict.fromkeys(sources))


def open_source(source: str) -> DeepmdSystem | LmdbFile | XyzFile:
    """The `BlockSource` for one of the names that `find_sources` gives."""
    path, group = _split(source)
    if group is not None or is_hdf5(path):
        return DeepmdSystem(source, path, group or "/")
    if (path / "type.raw").is_file():
        return DeepmdSystem(source, path)
    if path.is_dir() and not (path / "data.mdb").is_file():
        raise FormatError(f"{source} has neither a type.raw nor a data.mdb")
    return LmdbFile(source, path) if path.is_dir() or path.suffix in (".lmdb", ".mdb") else XyzFile(source, path)


def read_frames(source: str, start: int = 0) -> Iterator[Frame]:
    """The frames of a source, with all their fields, from position `start` on."""
    return open_source(source).frames(start)


def read_frames_at(source: str, positions: Iterable[int]) -> Iterator[Frame]:
    """The frames at rising positions, as far as the source goes. An XYZ file is passed over only once."""
    opened = open_source(source)
    if isinstance(opened, XyzFile):
        return opened.frames_at(positions)
    return (frame for position in positions for frame in islice(opened.frames(position), 1))


def _split(address: str) -> tuple[Path, str | None]:
    """A file, and the HDF5 group that follows it after a #."""
    if os.path.exists(address):
        return Path(address), None
    for at in (at for at, character in enumerate(address) if character == GROUP_MARK):
        if os.path.isfile(address[:at]):
            return Path(address[:at]), "/" + address[at + 1 :].strip("/")
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), address)


def _sources_at(path: Path, group: str | None) -> Iterator[str]:
    if path.is_dir():
        yield from _sources_under(path.resolve(), set())
    elif group is not None or is_hdf5(path):
        yield from hdf5_systems(path.resolve(), group or "/")
    elif path.name == "data.mdb":
        yield str(path.parent.resolve())
    else:
        yield str(path.resolve() if path.is_file() else path)


def _sources_under(directory: Path, visited: set[Path], in_system: bool = False) -> Iterator[str]:
    if directory in visited:
        return
    visited.add(directory)
    if (directory / "type.raw").is_file() or (directory / "data.mdb").is_file():
        in_system = True
        yield str(directory)
    for entry in sorted(directory.iterdir()):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _sources_under(entry.resolve(), visited, in_system)
        # A file within a system is most likely what the system was converted from.
        elif not in_system and entry.name.lower().endswith(_SUFFIXES):
            yield from _sources_at(entry, None)

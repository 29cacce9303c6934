"""Telling which reader a file or directory is for."""

from __future__ import annotations

import errno
import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ...errors import FormatError
from ...util import open_text
from .ase import NEXT_ID_KEY, AseFile, AseLmdb, AseSqlite, ase_kind, has_ase_rows
from .deepmd import DeepmdSystem
from .files import FileSource
from .key_values import open_records
from .lammps import TEXT_DUMP, LammpsFile
from .lmdb import METADATA_KEY, LmdbFile
from .mace import MaceFile, is_mace
from .trees import GROUP_MARK, is_hdf5, open_group
from .xyz import XyzFile

XYZ_SUFFIXES = ".xyz", ".extxyz"
LMDB_FILE = "data.mdb"

_COMPRESSION_SUFFIXES = ".gz", ".xz", ".bz2"
_SQLITE_SIGNATURE, _ULM_SIGNATURE, _DUMP_SIGNATURE = b"SQLite format 3\0", b"- of Ulm", b"ITEM: "
# Enough for the first lines of an XYZ file, and a bound on what is read of a file that has no lines.
_PEEKED_CHARACTERS = 2**16


class UnknownLayout(FormatError):
    """A container that is sound, but holds nothing that a reader knows. The arguments are its name and why."""

    def __str__(self) -> str:
        return f"{self.args[0]} cannot be read: {self.args[1]}"


def open_source(source: str) -> FileSource:
    """The `BlockSource` for one of the names that `find_sources` gives."""
    path, group = split_address(source)
    if group is not None:
        return DeepmdSystem(source, path, group)
    if path.is_dir():
        return _open_directory(source, path)
    if is_hdf5(path):
        with open_group(path, "/") as root:
            return MaceFile(source, path) if is_mace(root) else DeepmdSystem(source, path, "/")
    suffix = format_suffix(path)
    if suffix in XYZ_SUFFIXES or not path.is_file() or not path.stat().st_size:
        return XyzFile(source, path)  # A pipe can be read only once, so it is not looked into.
    if suffix in (".aselmdb", ".lmdb", ".mdb"):
        return _open_lmdb(source, path)
    if _begins_with(path, _SQLITE_SIGNATURE) and has_ase_rows(path):
        return AseSqlite(source, path)
    if suffix == ".db":
        raise UnknownLayout(source, "it is not a database of ASE's")
    if begins_like_xyz(path):
        return XyzFile(source, path)
    if _begins_with(path, _DUMP_SIGNATURE):  # ASE does not know a dump that has Windows line ends.
        return LammpsFile(source, path, TEXT_DUMP)
    if path.suffix.lower() == ".traj" and not _begins_with(path, _ULM_SIGNATURE):
        raise UnknownLayout(source, "it is not a trajectory of ASE's")
    if (kind := ase_kind(path)) in (None, "extxyz"):
        return XyzFile(source, path)  # whose errors say what is wrong with it
    return (LammpsFile if str(kind).startswith("lammps") else AseFile)(source, path, str(kind))


def split_address(address: str) -> tuple[Path, str | None]:
    """A file, and the HDF5 group that follows it after a #."""
    if os.path.exists(address):
        return Path(address), None
    for at in (at for at, character in enumerate(address) if character == GROUP_MARK):
        if os.path.isfile(address[:at]):
            return Path(address[:at]), "/" + address[at + 1 :].strip("/")
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), address)


def format_suffix(path: Path) -> str:
    """The suffix that names the format, in lower case: .xyz for train.XYZ.gz."""
    return (Path(path.stem) if path.suffix.lower() in _COMPRESSION_SUFFIXES else path).suffix.lower()


def is_system(path: Path) -> bool:
    return (path / "type.raw").is_file() or (path / LMDB_FILE).is_file()


def begins_like_data(path: Path) -> bool:
    """Whether a file of any name has the opening of a format that holds frames."""
    return is_hdf5(path) or _begins_with(path, _ULM_SIGNATURE) or begins_like_xyz(path)


def begins_like_xyz(path: Path) -> bool:
    """Whether a count is followed by a line of pairs, or by any line and an atom with three coordinates."""
    with suppress(FormatError), open_text(path, str(path), errors="replace") as file:
        count, pairs, atom = islice([*file.read(_PEEKED_CHARACTERS).lstrip().split("\n", 3), "", ""], 3)
        return count.strip().isdecimal() and ("=" in pairs or len(atom.split()) >= 4)
    return False


def _open_directory(source: str, path: Path) -> FileSource:
    if (path / "type.raw").is_file():
        return DeepmdSystem(source, path)
    if (path / LMDB_FILE).is_file():
        return _open_lmdb(source, path / LMDB_FILE)
    if is_bundle(path):
        return AseFile(source, path, "bundletrajectory")
    raise FormatError(f"{source} has neither a type.raw nor a {LMDB_FILE}")


def _open_lmdb(source: str, file: Path) -> FileSource:
    try:
        with open_records(file) as records:
            if records.get(METADATA_KEY) is not None:
                return LmdbFile(source, file)
            if records.get(NEXT_ID_KEY) is not None or (file.suffix == ".aselmdb" and records.get("1") is None):
                return AseLmdb(source, file)  # ASE writes the next id with the first row.
    except ValueError as error:
        raise FormatError(f"{source}: {error}") from None
    raise UnknownLayout(source, f"it is an LMDB with neither DeePMD's {METADATA_KEY} nor ASE's {NEXT_ID_KEY}")


def is_bundle(path: Path) -> bool:
    """Whether a directory is one of ASE's bundle trajectories."""
    return (path / "frames").is_file() and (path / "metadata.json").is_file() and (path / "F0").is_dir()


def _begins_with(path: Path, signature: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(signature)) == signature

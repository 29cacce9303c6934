"""Finding the sources at some paths, and noting whatever looks like data and is not among them."""

from __future__ import annotations

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ... import thresholds
from ...errors import FormatError, PatternedWarning
from .kinds import (
    LMDB_FILE,
    XYZ_SUFFIXES,
    UnknownLayout,
    begins_like_data,
    format_suffix,
    is_bundle,
    is_system,
    open_source,
    split_address,
)
from .mace import is_mace
from .trees import GROUP_MARK, is_hdf5, open_group

PathLike = str | os.PathLike[str]

EMPTY = "it is empty"

# A search reads only whole data sets. A program's outputs often repeat each other, as OUTCAR and vasprun.xml do.
_READ_SUFFIXES = ".hdf5", ".h5", ".lmdb", ".aselmdb", ".db", ".traj"
_OTHER_DATA = re.compile(
    r"OUTCAR|XDATCAR|^vasprun.*\.xml"
    r"|\.(xyz|extxyz|traj|aselmdb|lmdb|hdf5|h5|db|tar)\."
    r"|\.(npy|npz|pkl|pickle|parquet|arrow|zip|tar|tgz|zst|mdb|sqlite3?|hdf|nc|cif|pwo|castep|lammpstrj|dump|mtp)"
    r"(\.gz|\.xz|\.bz2)?$",
    re.IGNORECASE,
)
# Locks, and the index that fairchem keeps beside its databases.
_COMPANIONS = re.compile(r"[.-]lock$|^lock\.mdb$|^metadata\.npz$")
_SYSTEM_PART = re.compile(r"set\.\d+|(type_map|coord|energy|force|box)\.raw|(coord|energy)\.npy")

_UNNAMED = "a search does not read this kind of file; give its own path, or convert it"
_NO_TYPES = "it looks like a DeePMD system, and has no type.raw"
_UNKNOWN_HDF5 = "its HDF5 layout is neither DeePMD's nor MACE's"
_DANGLING = "it is a link to nothing"


class PassedOver(NamedTuple):
    """Something that looks like data, and why a search did not read it."""

    path: str
    reason: str


def find_sources(paths: PathLike | Iterable[PathLike]) -> list[str]:
    """The names of the sources at or under the paths, each once, in a fixed order. It warns of what it passes over."""
    sources, passed_over = search([paths] if isinstance(paths, str | os.PathLike) else paths)
    warn_of(passed_over)
    return sources


def search(paths: Iterable[PathLike]) -> tuple[list[str], list[PassedOver]]:
    """The sources, and what was passed over under one path without being read through another."""
    sources: dict[str, None] = {}
    passed_over: dict[PassedOver, None] = {}
    for path in paths:
        found = list(_at(*split_address(os.fspath(path))))
        skipped = [entry for entry in found if isinstance(entry, PassedOver)]
        if len(skipped) == len(found):
            nothing = f"{path} holds no DeePMD system (a type.raw), LMDB (a {LMDB_FILE}), or XYZ, ASE or MACE file"
            raise FormatError("; ".join([nothing, *passed_over_messages(skipped)]))
        sources |= dict.fromkeys(entry for entry in found if isinstance(entry, str))
        passed_over |= dict.fromkeys(skipped)
    return list(sources), [x for x in passed_over if x.reason == EMPTY or os.path.realpath(x.path) not in sources]


def warn_of(passed_over: Sequence[PassedOver]) -> None:
    for message in passed_over_messages(passed_over):
        warnings.warn(message, PatternedWarning, stacklevel=3)


def passed_over_messages(passed_over: Sequence[PassedOver]) -> Iterator[str]:
    """One for each reason, so that a thousand files of one kind do not bury the others."""
    by_reason = defaultdict(list)
    for path, reason in passed_over:
        by_reason[reason].append(path)
    for reason, paths in by_reason.items():
        listed, more = paths[: thresholds.REMEMBERED_VALUES], len(paths) - thresholds.REMEMBERED_VALUES
        yield f"passed over {', '.join(listed)}{f' and {more:,} more' * (more > 0)}: {reason}"


def _at(path: Path, group: str | None) -> Iterator[str | PassedOver]:
    if path.is_dir():
        yield from _under(path.resolve(), set())
    elif group is not None or is_hdf5(path):
        with open_group(path.resolve(), group or "/") as node:
            if group is None and is_mace(node):
                yield str(path.resolve())
            else:
                yield from _in_hdf5(node, f"{path.resolve()}{GROUP_MARK}{(group or '').rstrip('/')}", ())
    elif path.name == LMDB_FILE:
        yield str(path.parent.resolve())
    else:
        yield str(path.resolve() if path.is_file() else path)


def _under(directory: Path, visited: set[Path], in_system: bool = False) -> Iterator[str | PassedOver]:
    if directory in visited:
        return
    visited.add(directory)
    entries = sorted(entry for entry in directory.iterdir() if not entry.name.startswith("."))
    if (directory / "zarr.json").is_file():
        yield PassedOver(str(directory), "it is a store; give its own path to fit it")
        return
    if is_bundle(directory):
        yield str(directory)
        return
    if is_system(directory):
        in_system = True
        yield from _if_known(directory)
    elif any(_SYSTEM_PART.fullmatch(entry.name) for entry in entries) and not _is_set(directory, in_system):
        yield PassedOver(str(directory), _NO_TYPES)
        entries = [entry for entry in entries if not _belongs_to_system(entry.name)]
    for entry in entries:
        if not os.path.exists(entry):
            if _is_read(entry) and not in_system:  # such as a part of a data set that was never fetched
                raise FormatError(f"{entry} is a link to nothing; fetch its data, or remove the link")
            yield PassedOver(str(entry), _DANGLING)
        elif entry.is_dir():
            yield from _under(entry.resolve(), visited, in_system)
        elif entry.is_file() and not _COMPANIONS.search(entry.name):
            yield from _file_in_system(entry) if in_system else _file(entry)


def _file(path: Path) -> Iterator[str | PassedOver]:
    if not _is_read(path):
        if _looks_like_data(path):
            yield PassedOver(str(path), _UNNAMED)
    elif not path.stat().st_size:
        yield PassedOver(str(path), EMPTY)
        if format_suffix(path) in XYZ_SUFFIXES:  # It is valid, with no frames, and a cache may count it as a source.
            yield str(path.resolve())
    elif is_hdf5(path):
        yield from _at(path, None)
    else:
        yield from _if_known(path.resolve())


def _file_in_system(path: Path) -> Iterator[PassedOver]:
    """A file within a system is most likely what the system was converted from."""
    if path.name != LMDB_FILE and not _belongs_to_system(path.name) and _looks_like_data(path):
        yield PassedOver(
            str(path), "it lies inside a system, which may hold the same frames; give its own path to read it"
        )


def _if_known(path: Path) -> Iterator[str | PassedOver]:
    try:
        open_source(str(path))
    except UnknownLayout as error:
        yield PassedOver(*error.args)
    else:
        yield str(path)


def _in_hdf5(node: Any, address: str, above: tuple[Any, ...]) -> Iterator[str | PassedOver]:
    """The groups at or under a node that hold a type.raw. Where there is none, only the topmost group is reported."""
    name = address.removesuffix(GROUP_MARK)
    if node is None:
        yield PassedOver(name, _DANGLING)
    elif hasattr(node, "keys") and node.id not in above:
        children = sorted(node)
        like_system = "type.raw" in children or any(map(_SYSTEM_PART.fullmatch, children))
        if like_system:
            yield name if "type.raw" in children else PassedOver(name, _NO_TYPES)
            children = [child for child in children if not _belongs_to_system(child)]
        found = [x for child in children for x in _in_hdf5(node.get(child), f"{address}/{child}", (*above, node.id))]
        unknown = not like_system and all(isinstance(x, PassedOver) and x.reason == _UNKNOWN_HDF5 for x in found)
        yield from [PassedOver(name, _UNKNOWN_HDF5)] if unknown else found


def _is_read(path: Path) -> bool:
    return format_suffix(path) in XYZ_SUFFIXES or path.suffix.lower() in _READ_SUFFIXES


def _looks_like_data(path: Path) -> bool:
    if format_suffix(path) in (*XYZ_SUFFIXES, *_READ_SUFFIXES) or _OTHER_DATA.search(path.name):
        return True
    return os.access(path, os.R_OK) and begins_like_data(path)


def _belongs_to_system(name: str) -> bool:
    return name.startswith("set.") or name.endswith((".raw", ".npy"))


def _is_set(directory: Path, in_system: bool) -> bool:
    return in_system and directory.name.startswith("set.")

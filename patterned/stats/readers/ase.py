"""The formats that ASE reads: its databases, its trajectories, and the files of simulation programs."""

from __future__ import annotations

import sqlite3
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from ... import thresholds
from ...errors import FormatError, PatternedError, import_extra
from ..frames import Frame, bad_frame
from .atoms import frame_of_atoms, frame_of_row
from .files import FileSource, picked
from .key_values import Records, open_records

NEXT_ID_KEY = "nextid"


class AseLmdb(FileSource):
    """An .aselmdb file: each row is compressed JSON under its id, which counts from 1 and skips deleted rows.

    ASE decodes the rows. Its own connection is not used, since that lists every id and keeps the whole file mapped.
    """

    def frames_at(self, positions: Iterable[int], only: Collection[str] | None = None) -> Iterator[Frame]:
        with open_records(self._path) as records:
            yield from self._frames(records, positions, only)

    def _frames(self, records: Records, positions: Iterable[int], only: Collection[str] | None) -> Iterator[Frame]:
        decode, new_row = import_extra("ase.io.jsonio", "data").decode, import_extra("ase.db.row", "data").AtomsRow

        def record(key: str) -> Any:
            packed = records.get(key)
            return None if packed is None else decode(zlib.decompress(packed).decode())

        with reading(self.name):
            next_id, deleted = record(NEXT_ID_KEY), record("deleted_ids")
            deleted = set(() if deleted is None else deleted)
            ids = (number for number in range(1, next_id or 1) if number not in deleted)
        for position, number in picked(ids, positions):
            with reading(self.name, position):
                if (fields := record(str(number))) is None:
                    raise bad_frame(self.name, position, f"the record {number} is missing")
                yield frame_of_row(new_row(fields), self.name, position, only)


class AseSqlite(FileSource):
    """A .db file. Rows are fetched a few at a time, since ASE's `select` holds all of them at once.

    No connection outlives a fetch: one belongs to its thread, must not cross a fork, and locks writers out.
    """

    def frames_at(self, positions: Iterable[int], only: Collection[str] | None = None) -> Iterator[Frame]:
        connect, wanted = import_extra("ase.db", "data").connect, picked(self._ids(), positions)
        with reading(self.name):
            while fetched := list(islice(wanted, thresholds.FETCHED_ITEMS)):
                frames = []
                with connect(str(self._path), type="db", use_lock_file=False, serial=True) as database:
                    for position, number in fetched:
                        with reading(self.name, position):
                            frames.append(frame_of_row(database.get(id=number), self.name, position, only))
                yield from frames

    def _ids(self) -> Iterator[int]:
        query, last = "SELECT id FROM systems WHERE id > ? ORDER BY id LIMIT ?", 0
        while True:
            with closing(_read_only(self._path)) as connection:
                ids = [number for (number,) in connection.execute(query, (last, thresholds.FETCHED_ITEMS))]
            if not ids:
                return
            yield from ids
            last = ids[-1]


class AseFile(FileSource):
    """A file in the format that ASE calls `kind`."""

    def __init__(self, name: str, path: Path, kind: str) -> None:
        super().__init__(name, path)
        self._kind = kind

    def files(self) -> list[Path]:
        return sorted(file for file in self._path.rglob("*") if file.is_file()) if self._path.is_dir() else [self._path]

    def frames_at(self, positions: Iterable[int], only: Collection[str] | None = None) -> Iterator[Frame]:
        io, path = import_extra("ase.io", "data"), str(self._path)
        with reading(self.name):
            if self._kind == "json":  # As `Atoms`, its rows would lose their key-value pairs.
                rows = import_extra("ase.db", "data").connect(path, type="json", use_lock_file=False, serial=True)
                yield from (frame_of_row(row, self.name, at, only) for at, row in picked(rows.select(), positions))
            elif self._kind == "traj":  # It has an index, so a rank reads only its own frames.
                with io.formats.open_with_compression(path, "rb") as file, io.Trajectory(file) as images:
                    for position in takewhile(lambda position: position < len(images), positions):
                        with reading(self.name, position):
                            yield frame_of_atoms(images[position], self.name, position, only, just_read=True)
            else:
                for position, atoms in picked(self._images(), positions):
                    yield frame_of_atoms(atoms, self.name, position, only, just_read=True)

    def _images(self) -> Iterator[Any]:
        io = import_extra("ase.io", "data")
        return io.iread(str(self._path), ":", self._kind, parallel=False, do_not_split_by_at_sign=True)


def ase_kind(path: Path) -> str | None:
    """ASE's name for a file's format, if it can read the file."""
    formats = import_extra("ase.io.formats", "data")
    try:
        kind = formats.filetype(str(path))
    except formats.UnknownFileTypeError:
        return None
    return kind if kind in formats.ioformats and formats.ioformats[kind].can_read else None


def has_ase_rows(path: Path) -> bool:
    """Whether an SQLite file is ASE's. ASE would add its own tables to any other."""
    with reading(str(path)), closing(_read_only(path)) as connection:
        return connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'systems'").fetchone() is not None


def _read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)


@contextmanager
def reading(source: str, position: int | None = None) -> Iterator[None]:
    """ASE's many parsers raise errors of every class when a file is damaged."""
    try:
        yield
    except (PatternedError, ImportError, MemoryError):
        raise
    except Exception as error:
        if getattr(error, "filename", None):
            raise
        problem = f"ASE cannot read it: {error!r}"
        raise (
            FormatError(f"{source}: {problem}") if position is None else bad_frame(source, position, problem)
        ) from None

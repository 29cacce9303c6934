"""The file that keeps a scan's sums: a line of JSON that says what they are of, and a line that holds them."""

from __future__ import annotations

import hashlib
import json
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import PatternedWarning
from ..util import replace_file
from .readers.files import READERS

FORMAT, VERSION = "patterned-statistics", 1

_OPENING = json.dumps({"format": FORMAT})[:-1].encode()


class CacheWarning(PatternedWarning):
    """A cache could not be read or written. The answer does not depend on it."""


class Cache:
    """The cache at a path, as seen by a scan of certain data with certain options."""

    def __init__(self, path: str | os.PathLike[str], data: str, options: dict[str, Any], sample: int | None) -> None:
        self._path = Path(os.path.realpath(path))
        scan = "full" if sample is None else "sample"
        self._header = {"format": FORMAT, "version": VERSION, "scan": scan, "sample": sample}
        self._header |= {"data": data, "options": options, "readers": READERS}
        self._keep = False

    def load(self, was_read_rightly: Callable[[int], bool]) -> dict[str, Any] | None:
        """What was saved, if it came from the same kind of scan, of the same data, with the same options."""
        try:
            if self._path.exists() and not self._path.is_file():
                return self._leave("is not a file")
            with self._path.open("rb") as file:
                opening = file.read(len(_OPENING))
                if not _OPENING.startswith(opening):
                    return self._leave("is not a statistics cache")
                first, _, body = (opening + file.read()).partition(b"\n")
        except FileNotFoundError:
            return None
        except OSError as error:
            return self._leave(f"cannot be read ({error.strerror})")
        if not first:
            return None
        try:
            header = json.loads(first)
            if header["version"] > VERSION:
                return self._leave(f"has format version {header['version']}, which is newer than {VERSION}")
            intact = header.pop("sha256") == digest(json.dumps(header).encode() + body)
        except (ValueError, KeyError, TypeError):
            intact = False
        if not intact:
            message = f"the cache {self._path} is damaged, so the data is scanned again"
            warnings.warn(message, CacheWarning, stacklevel=2)
            return None
        revision, matches = header.get("readers", 1), header | {"readers": READERS} == self._header
        if matches and (revision == READERS or (revision < READERS and was_read_rightly(revision))):
            return json.loads(body)
        # A sample is cheap, so it does not take the place of a full scan.
        self._keep = header["scan"] == "full" and self._header["scan"] == "sample"
        return None

    def save(self, contents: dict[str, Any]) -> None:
        """Replace the file in one step, or warn and leave it as it was. Call `load` first."""
        if self._keep:
            return
        body = json.dumps(contents, separators=(",", ":")).encode() + b"\n"
        header = self._header | {"sha256": digest(json.dumps(self._header).encode() + body)}
        try:
            _write(self._path, json.dumps(header).encode() + b"\n" + body)
        except OSError as error:
            reason = error.strerror or error
            warnings.warn(f"the cache {self._path} was not written: {reason}", CacheWarning, stacklevel=2)

    def _leave(self, reason: str) -> Any:
        self._keep = True
        warnings.warn(f"{self._path} {reason}, so it is left alone and nothing is cached", CacheWarning, stacklevel=3)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _write(path: Path, data: bytes) -> None:
    # Renaming would get round a file's own permissions.
    if path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError("it is read-only")
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, data)

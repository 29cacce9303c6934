"""The cache of compiled code, which later processes share, and the folder in which people can read that code."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..util import replace_file

CACHE_VARIABLE, DUMP_VARIABLE = "PATTERNED_CACHE_DIR", "PATTERNED_DUMP_DIR"

_DIGEST_BYTES = 32


def name_for(*causes: str) -> str:
    """That of the entry which some texts decide."""
    return hashlib.sha256("\n".join(causes).encode()).hexdigest()


def stored(name: str) -> bytes | None:
    """An entry is a digest and then its contents. One that does not match its digest is never used."""
    with suppress(OSError, RuntimeError):
        entry = (_folder() / name).read_bytes()
        if entry[:_DIGEST_BYTES] == _digest(name, entry[_DIGEST_BYTES:]):
            return entry[_DIGEST_BYTES:]
    return None


def store(name: str, contents: bytes) -> None:
    with suppress(OSError, RuntimeError):  # the next process then does the work again
        _folder().mkdir(0o700, parents=True, exist_ok=True)
        replace_file(_folder() / name, _digest(name, contents) + contents)


def dump(files: Callable[[], dict[str, str]]) -> None:
    """Write some texts by their names, if the environment asks for them."""
    if folder := os.environ.get(DUMP_VARIABLE):
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, text in files().items():
            Path(folder, name).write_text(text, encoding="utf-8")


def _folder() -> Path:
    """Raises RuntimeError if there is no home folder."""
    if chosen := os.environ.get(CACHE_VARIABLE):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "patterned")


def _digest(name: str, contents: bytes) -> bytes:
    return hashlib.sha256(name.encode() + contents).digest()

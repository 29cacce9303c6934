"""Reading sources, with the library's readers or with the user's own parser."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from ..errors import PatternedError
from ..stats.frames import Frame
from ..stats.readers import open_source, read_frames
from ..stats.readers.files import stamp
from ..stats.readers.search import search, warn_of
from .layout import Location, is_store

Parser = Callable[[str], Iterable[Frame]]

UNKNOWN_STAMP = 0


def source_names(paths: Location | Iterable[Location], parser: Parser | None, store: Location) -> list[str]:
    """Each source once. Paths become absolute, so that they can be found again from any directory."""
    names = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not names:
        raise PatternedError("there are no sources to pack")
    if parser is not None:
        return list(dict.fromkeys(os.path.realpath(name) if os.path.exists(name) else name for name in names))
    for name in filter(is_store, names):
        raise PatternedError(f"{name} is a store, not a source; give the path to write to with --out")
    sources, passed_over = search(names)
    warn_of([entry for entry in passed_over if entry.path != os.path.realpath(store)])
    return sources


def frames_of(source: str, parser: Parser | None, start: int = 0) -> Iterator[Frame]:
    """A source's frames, less the first `start`. Those that do not say where they are from are numbered from 0."""
    if parser is None:
        open_source(source).check_whole()
        yield from read_frames(source, start)
        return
    for number, frame in islice(enumerate(parser(source)), start, None):
        if not isinstance(frame, Frame):
            raise PatternedError(f"the parser must give Frame objects, and gave a {type(frame).__name__} for {source}")
        yield replace(frame, source=source, position=frame.position if frame.source or frame.position else number)


def stamp_of(source: str, parser: Parser | None) -> int:
    """A number that changes whenever the source's files do. A parser's source need not be a path."""
    if parser is None:
        text = open_source(source).fingerprint()
    elif os.path.exists(source):
        text = stamp(path for path in (Path(source), *sorted(Path(source).rglob("*"))) if path.is_file())
    else:
        return UNKNOWN_STAMP
    return int.from_bytes(hashlib.blake2b(ascii(text).encode(), digest_size=8).digest())

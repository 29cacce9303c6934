"""Opening text as people save it, and replacing a file in one step."""

from __future__ import annotations

import bz2
import gzip
import io
import json
import lzma
import os
import secrets
import stat
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TextIO

from ..errors import FormatError

# The bytes with which each kind of compressed file begins.
_COMPRESSIONS: dict[bytes, tuple[str, Any]] = {
    b"\x1f\x8b": ("gzip", gzip.open),
    b"\xfd7zXZ": ("xz", lzma.open),
    b"BZh": ("bzip2", bz2.open),
}
_PLAIN: tuple[str, Any] = "", None


@contextmanager
def open_text(source: Path | IO[bytes], name: str, errors: str = "strict") -> Iterator[TextIO]:
    """A file or a stream as text. It may be in gzip, xz or bzip2, and in UTF-8, -16 or -32. Errors call it `name`."""
    with ExitStack() as stack:
        file: Any = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
        compression, decompress = next(
            (x for mark, x in _COMPRESSIONS.items() if file.peek(8).startswith(mark)), _PLAIN
        )
        try:
            if compression:
                file = stack.enter_context(decompress(file))
            text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), errors)
            stack.callback(text.detach)  # a stream that we were given stays open
            yield text
        except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            # Only the system's own errors have a number; gzip and bz2 report damage as an OSError without one.
            if not compression or getattr(error, "errno", None):
                raise
            raise FormatError(f"{name} is a damaged {compression} file: {error}") from None
        except UnicodeDecodeError as error:
            context = error.object[max(0, error.start - 20) : error.end]
            raise FormatError(
                f"{name} is not {error.encoding} text at the end of {context!r}; save it as UTF-8"
            ) from None


def replace_file(path: Path, data: bytes, draft_name: str | None = None) -> None:
    """Write a file so that even a power cut leaves either the old contents or the new.

    The data first goes to a draft beside it. Only a caller that holds a lock may choose the draft's name.
    """
    draft = path.with_name(draft_name or f".{path.name[:100]}.{secrets.token_hex(6)}")
    try:
        with draft.open("wb" if draft_name else "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(stat.S_IMODE(path.stat().st_mode))
        os.replace(draft, path)
    finally:
        with suppress(OSError):
            draft.unlink()


def sync(path: Path) -> None:
    """Wait until a file or directory is on disk; some file systems report a full disk only now."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

"""Extended XYZ files, compressed or not. The fit's path finds the species of a whole chunk of atoms at once."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ... import thresholds
from ...errors import FormatError, brief
from ...util import open_text
from ..batches import Batch, Request, label_kinds, rows_by, rows_of
from ..frames import Block, Frame, bad_frame, count_types
from ..tags import tag_text
from .fields import add_value
from .files import FileSource
from .xyz_text import PROPERTIES, Layout, parse_layout, plain_line, species_name, split_pairs
from .xyz_values import parse_label, parse_value, parse_words

# Looking at a frame's keys costs far less here than in other formats.
_SURVEYED_FRAMES = 10 * thresholds.SURVEYED_FRAMES
_EXTRA = "extra_columns"
_SPACE, _NEWLINE = b" \n"
_LOW_BYTES = np.array([256**n - 1 for n in range(9)], np.uint64)


class _Chunk(NamedTuple):
    """Whole frames of a file, not yet parsed."""

    text: bytes
    #: Where each line starts, and where the last one ends.
    starts: np.ndarray
    #: Each frame's line of pairs; its atoms follow.
    heads: np.ndarray
    sizes: np.ndarray
    first: int

    def pair_lines(self) -> list[bytes]:
        spans = zip(self.starts[self.heads].tolist(), self.starts[self.heads + 1].tolist(), strict=True)
        return [self.text[start:stop] for start, stop in spans]


class XyzFile(FileSource):
    """Frames one after another: an atom count, a line of key=value pairs, and a line for each atom."""

    def was_read_rightly(self, revision: int) -> bool:
        return revision >= 3  # Before, any frame may have had its label in a comment, and been left out.

    def fields(self) -> set[str]:
        found: set[str] = set()
        for line in islice((line for chunk in self._chunks() for line in chunk.pair_lines()), _SURVEYED_FRAMES):
            found.update(pairs := split_pairs(line))
            with suppress(ValueError):
                found.update(column.name for column in parse_layout(pairs.get(PROPERTIES)).columns)
        return found - {PROPERTIES, "species"}

    def frames_at(self, positions: Iterable[int], only: Collection[str] | None = None) -> Iterator[Frame]:
        chunks, end = self._chunks(), 0
        for position in positions:
            while position >= end:
                if (chunk := next(chunks, None)) is None:
                    return
                end = chunk.first + len(chunk.heads)
            assert chunk is not None
            yield self._frame(chunk, position - chunk.first)

    def batches(self, request: Request) -> Iterator[Batch]:
        return (self._batch(chunk, request) for chunk in islice(self._chunks(), request.part, None, request.parts))

    def _pieces(self) -> Iterator[bytes]:
        """The text in UTF-8, with a plain newline after every line."""
        with open_text(self._path, self.name, errors="replace") as file:
            while piece := file.read(thresholds.XYZ_CHUNK_BYTES) + file.readline():
                yield (piece if piece.endswith("\n") else piece + "\n").encode()

    def _chunks(self) -> Iterator[_Chunk]:
        held: list[bytes] = []
        first = missing = size = 0
        for piece in self._pieces():
            held.append(piece)
            if missing and (missing := max(missing - piece.count(b"\n"), 0)):
                continue
            text = b"".join(held)
            starts = np.concatenate([[0], np.flatnonzero(np.frombuffer(text, np.uint8) == _NEWLINE) + 1])
            at, line, lines, problem = starts.data, 0, len(starts) - 1, None
            heads, sizes = [], []
            while line < lines:
                word = text[at[line] : at[line + 1]].strip()
                if not word:
                    line += 1
                    continue
                if not word.isdigit() or len(word) > 12:
                    problem = f"expected the number of atoms, not {brief(word.decode(errors='replace'))}"
                    break
                size = int(word)
                if line + size + 2 > lines:
                    missing = line + size + 2 - lines
                    break
                heads.append(line + 1)
                sizes.append(size)
                line += size + 2
            if heads:
                yield _Chunk(text, starts[: line + 1], np.array(heads), np.array(sizes), first)
            first += len(heads)
            if problem:
                raise bad_frame(self.name, first, problem if first else f"{problem}; is this an XYZ file?")
            held = [text[at[line] :]]
        if missing:
            raise bad_frame(self.name, first, f"the file ends after {max(size - missing, 0)} of its {size} atoms")

    def _frame(self, chunk: _Chunk, number: int) -> Frame:
        head, size = chunk.heads[number], chunk.sizes[number]
        line, *atoms = chunk.text[chunk.starts[head] : chunk.starts[head + size + 1] - 1].split(b"\n")
        frame, pairs = Frame(source=self.name, position=chunk.first + number), split_pairs(line)
        try:
            layout = parse_layout(pairs.pop(PROPERTIES, None))
            rows = [atom.decode(errors="replace").split() for atom in atoms]
            for atom, row in enumerate(rows):
                if len(row) < layout.width or (layout.declared and len(row) > layout.width):
                    raise ValueError(f"atom {atom} has {len(row)} columns, and {layout.width} were expected")
            frame.species = [
                species_name(row[layout.species.start], layout.species.holds_atomic_numbers) for row in rows
            ]
            for name, kind, start, width in layout.columns:
                # Beside a Z column, the species may be names of the user's own.
                if name != "species" or (name != layout.species.name and [x[start] for x in rows] != frame.species):
                    array = parse_words([word for row in rows for word in row[start : start + width]], kind)
                    frame.arrays[name] = array.reshape(size, width) if width > 1 else array
            if any(len(row) > layout.width for row in rows):
                frame.arrays[_EXTRA] = _undeclared([row[layout.width :] for row in rows])
        except ValueError as error:
            raise bad_frame(self.name, frame.position, str(error)) from None
        for key, written in pairs.items():
            add_value(frame, key, parse_value(written, key))
        return frame

    def _batch(self, chunk: _Chunk, request: Request) -> Batch:
        written = _written_values(chunk, list(dict.fromkeys([PROPERTIES, *request.keys, *request.tags])))
        numbers = np.arange(len(chunk.heads))
        try:
            layouts = {text: parse_layout(text and text.decode(errors="replace")) for text in set(written[PROPERTIES])}
            names, types = _species(chunk, layouts, written[PROPERTIES])
        except ValueError as error:
            for number in numbers.tolist():  # The slow path knows which frame is at fault.
                self._frame(chunk, number)
            raise FormatError(f"{self.name}, near frame {chunk.first}: {error}") from None
        tags = {key: _tags(key, written[key]) for key in request.tags if any(written[key])}
        whole = Block(names, count_types(types, chunk.sizes, len(names)), (), chunk.first + numbers, tags=tags)
        batch, columns = [], [written[key] for key in request.keys]
        if any(None in column for column in columns):
            labelled = np.array([None not in row for row in zip(*columns, strict=True)])
            batch, numbers = [rows_of(whole, ~labelled)], numbers[labelled]
            columns = [[column[number] for number in numbers.tolist()] for column in columns]
        for rows, labels in _alike_labels(columns) if len(numbers) else ():
            batch.append(replace(rows_of(whole, numbers[rows]), labels=labels))
        return batch


def _undeclared(rows: Sequence[Sequence[str]]) -> np.ndarray:
    """The words after the coordinates, where programs put forces or charges: as numbers if they can be, or as text."""
    with suppress(ValueError):
        numbers = np.array([parse_words(row, "R") for row in rows])
        return numbers[:, 0] if numbers.shape[1] == 1 else numbers
    return np.array(list(map(" ".join, rows)))


def _written_values(chunk: _Chunk, keys: Sequence[str]) -> dict[str, Sequence[Any]]:
    """For each key, every frame's value as it is written, or None. The first key is `Properties`."""

    def looked_up(line: bytes) -> tuple[bytes | None, ...]:
        pairs = split_pairs(line)
        return *(pairs[key].encode() if key in pairs else None for key in keys), None

    match = plain_line(keys).fullmatch
    rows = [found.groups() if (found := match(line)) else looked_up(line) for line in chunk.pair_lines()]
    *columns, other_case = zip(*rows, strict=True)
    if any(other_case):
        columns[0] = tuple(exact or other for exact, other in zip(columns[0], other_case, strict=True))
    return dict(zip(keys, columns, strict=True))


def _tags(key: str, column: Sequence[bytes | None]) -> np.ndarray:
    texts = {x: None if x is None else tag_text(parse_value(x.decode(errors="replace"), key)) for x in set(column)}
    return np.array(list(map(texts.__getitem__, column)), object)


def _alike_labels(columns: Sequence[Sequence[bytes]]) -> Iterator[tuple[Any, list[np.ndarray]]]:
    """The rows whose labels have one shape and kind, with those labels."""
    try:
        labels = [_plain_numbers(column) for column in columns]
    except ValueError:
        parsed = [[parse_label(text.decode(errors="replace")) for text in row] for row in zip(*columns, strict=True)]
        for rows in rows_by(label_kinds, parsed).values():
            yield rows, [np.array(column) for column in zip(*(parsed[row] for row in rows), strict=True)]
    else:
        yield slice(None), labels


def _plain_numbers(column: Sequence[bytes]) -> np.ndarray:
    if b"_" in b"".join(column):
        raise ValueError("Python would take this for a separator of digits")
    if not column[0].startswith(b'"'):
        return np.array(list(map(float, column)))
    values = np.array([list(map(float, text.strip(b'"').split())) for text in column])
    if not values.size:
        raise ValueError("no numbers")
    return values[:, 0] if values.shape[1] == 1 else values


def _species(chunk: _Chunk, layouts: dict[Any, Layout], of_frames: Sequence[Any]) -> tuple[list[str], np.ndarray]:
    """The names in a chunk and each atom's index among them. Every atom must have its frame's number of columns."""
    text = np.frombuffer(b"".join([b" ", chunk.text, b" " * 8]), np.uint8)
    blank = text <= _SPACE
    words = np.flatnonzero(blank[:-1] > blank[1:])
    first_words = np.searchsorted(words, chunk.starts)
    lines = np.arange(chunk.sizes.sum()) + np.repeat(chunk.heads + 1 - chunk.sizes.cumsum() + chunk.sizes, chunk.sizes)

    facts = {key: (x.species.start, x.species.holds_atomic_numbers, x.width, x.declared) for key, x in layouts.items()}
    if len(facts) == 1:
        column, atomic, width, declared = np.array(facts[of_frames[0]])
    else:
        column, atomic, width, declared = np.repeat([facts[key] for key in of_frames], chunk.sizes, 0).T
    found = np.diff(first_words)[lines]
    if ((found < width) | (declared * found > width)).any():
        raise ValueError("an atom has the wrong number of columns")

    # A name of up to 8 bytes is read as one integer, which is far quicker to sort than a string.
    begins = words[first_words[lines] + column] + 1
    lengths, unfinished = np.ones(len(begins), np.int64), np.ones(len(begins), bool)
    while (unfinished := unfinished & ~blank.take(begins + lengths)).any():
        lengths += unfinished
    if lengths.max(initial=0) <= 8:
        codes = np.ndarray(len(text) - 7, "<u8", text, strides=(1,))[begins] & _LOW_BYTES[lengths]
        distinct = np.unique(codes)
        spellings = distinct.astype("<u8").view("S8")
    else:
        codes = np.array([text[begin : begin + n].tobytes() for begin, n in zip(begins, lengths, strict=True)])
        spellings = distinct = np.unique(codes)

    # One spelling may be an atomic number in one frame and the number of a type in the next.
    readings = 2 * np.searchsorted(distinct, codes) + atomic
    used = np.flatnonzero(np.bincount(readings))
    read = [species_name(spellings[x // 2].decode(errors="replace"), bool(x % 2)) for x in used.tolist()]
    numbers = np.zeros(2 * len(distinct), np.int64)
    names, numbers[used] = np.unique(read, return_inverse=True)
    return names.tolist(), numbers[readings]

"""What a reader gives: whole frames one by one, or just their counts and labels in blocks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np

from ..errors import FormatError


@dataclass
class Frame:
    """One calculation. Fields keep the dtype and bits that they have on disk, and the names that `--label` takes."""

    #: A name for each real atom, or None where the data has no names.
    species: Sequence[str] | None = None
    #: An index for each real atom, for data with no type map.
    types: np.ndarray | None = None
    #: Per-frame scalars, integers, flags, strings and tensors.
    values: dict[str, np.ndarray] = field(default_factory=dict)
    #: Arrays whose first axis runs over the real atoms.
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    #: Atom indices of shape (k, 2), and a value for each pair.
    pairs: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    #: Square matrices, such as Hessians.
    matrices: dict[str, np.ndarray] = field(default_factory=dict)
    source: str = ""
    #: The frame's number in its source, from 0.
    position: int = 0


@dataclass
class Block:
    """The atom counts and labels of some frames, all of which have every label that was asked for."""

    #: The name of each type. With None, types are indices into the user's type map. Names may go unused.
    names: Sequence[str] | None
    #: Integers of shape (frames, types); or (types,) if all frames have one composition; or (frames, k) with `types`.
    counts: np.ndarray
    #: For each key asked for, numbers of shape (frames, ...), in any dtype.
    labels: Sequence[np.ndarray]
    #: Each frame's number in the source, rising.
    positions: np.ndarray
    #: Which type each entry of `counts` counts. It is ignored where the count is 0, and otherwise distinct in a row.
    types: np.ndarray | None = None
    #: How many frames were passed over, since the last block, for lack of a label.
    unlabelled: int = 0
    #: Filled by the library's readers: for some keys that frames are chosen by, each frame's value as text, or None.
    tags: Mapping[str, np.ndarray] = field(default_factory=dict)

    @staticmethod
    def passed_over(unlabelled: int) -> Block:
        """A block that only reports frames without the label."""
        return Block((), np.zeros(0, np.int64), (), np.zeros(0, np.int64), None, unlabelled)


@runtime_checkable
class BlockSource(Protocol):
    """What `ReduStatScanner` reads: a file, a system, a shard of a store.

    Making one should be cheap, since every rank makes them all and reads only some. The fit's bits
    depend on the frames alone, and not on how they are cut into sources and blocks. A source may
    also have a method `shared_blocks(keys, part, parts)` that gives one of several disjoint parts of
    `blocks(keys)`; several ranks can then read it together.
    """

    @property
    def name(self) -> str:
        """What messages call this source."""

    def fingerprint(self) -> str:
        """Text that changes whenever the data does; a cache is stale if it differs."""

    def fields(self) -> Iterable[str]:
        """The names of the fields, for the message about an unknown label."""

    def blocks(self, keys: Sequence[str]) -> Iterator[Block]:
        """Every frame once, in blocks of bounded size. The keys name per-frame values."""

    def frames(self) -> Iterator[Frame]:
        """Every frame once, with its per-atom arrays. Only a fit that is per-atom or chooses frames asks for these."""


def bad_frame(source: str, position: int, problem: str) -> FormatError:
    return FormatError(f"{source}, frame {position}: {problem}")


def count_types(types: np.ndarray, sizes: np.ndarray, ntypes: int) -> np.ndarray:
    """The counts (frames, ntypes) of frames that have `sizes` atoms each, whose types are listed end to end."""
    cells = np.repeat(np.arange(len(sizes)) * ntypes, sizes) + types
    return np.bincount(cells, minlength=len(sizes) * ntypes).reshape(len(sizes), ntypes)


def number_atoms(frames: Sequence[Frame]) -> tuple[list[str] | None, np.ndarray, np.ndarray]:
    """Type names, each atom's type and each frame's size. Either all the frames have names or none has."""
    atoms = [frame.types if frame.species is None else frame.species for frame in frames]
    for frame, listed in zip(frames, atoms, strict=True):
        if listed is None:
            raise bad_frame(frame.source, frame.position, "it has neither species nor types")
    present = [listed for listed in atoms if listed is not None]
    sizes = np.array([len(listed) for listed in present])
    if frames[0].species is None:
        return None, np.concatenate(present).astype(np.int64), sizes
    numbers: dict[str, int] = {}
    types = [numbers.setdefault(name, len(numbers)) for listed in present for name in listed]
    return list(map(str, numbers)), np.array(types, np.int64), sizes

"""Naming the types of data that gives numbers in place of species.

Such numbers may count from 0 as in DeePMD, count from 1 as in LAMMPS, or be atomic numbers. Readers
pass them on as names made of digits, and only a type map turns those into elements.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from ..errors import FormatError
from .elements import SYMBOLS, is_number
from .frames import Block, Frame
from .options import Options


class Numbering:
    """The names for one source's numbers. `used` reads the source for the names that its atoms have."""

    def __init__(self, source: str, options: Options, used: Callable[[], Iterable[str]]) -> None:
        self._source, self._type_map, self._stated, self._used = source, options.type_map, options.numbering, used

    def in_block(self, block: Block) -> Block:
        if block.names is not None:
            return replace(block, names=self._named(block.names))
        if self._stated is None:
            return block
        ntypes = block.counts.shape[-1] if block.types is None else int(block.types.max(initial=0)) + 1
        return replace(block, names=self._named([str(number) for number in range(ntypes)]))

    def in_frame(self, frame: Frame) -> Frame:
        if frame.species is not None:
            return replace(frame, species=self._named(frame.species))
        if self._stated is None or frame.types is None:
            return frame
        return replace(frame, species=self._named([str(number) for number in frame.types.tolist()]))

    def _named(self, names: Sequence[str]) -> Sequence[str]:
        if not self._numbers_among(names):
            return names
        return [self._meanings.get(name, name) for name in names]

    def _numbers_among(self, names: Iterable[str]) -> list[int]:
        if self._type_map is None:
            return []
        return sorted(int(name) for name in set(names) if is_number(str(name)) and name not in self._type_map)

    @cached_property
    def _meanings(self) -> dict[str, str]:
        """What the user stated, or else the only reading under which the type map names every number."""
        if self._stated is not None:
            return self._stated
        numbers, type_map = self._numbers_among(self._used()), self._type_map or []
        elements = {number: symbol for number, symbol in enumerate(SYMBOLS, 1) if symbol in type_map}
        readings = [dict(enumerate(type_map)), dict(enumerate(type_map, 1)), elements]
        possible = {tuple(reading[n] for n in numbers): None for reading in readings if set(numbers) <= set(reading)}
        if len(possible) == 1:
            return dict(zip(map(str, numbers), *possible, strict=True))
        spelled = [",".join(f"{n}={name}" for n, name in zip(numbers, names, strict=True)) for names in possible]
        problem = f"could mean {' or '.join(spelled)}" if possible else f"do not fit the names {', '.join(type_map)}"
        raise FormatError(
            f"{self._source} has the numbers {', '.join(map(str, numbers))} in place of species, which {problem}; "
            "give each name its number in the type map, as in --type-map 1=H,2=O"
        )

"""The finite sets over which nodes range."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from numbers import Integral
from operator import length_hint
from typing import Any

from ..errors import PatternedError, brief
from ..limits import MAX_AXIS_SIZE
from ..pattern import check_cells

# A Python number, and its place in a list.
_VALUE_BYTES = 40


class Domain(ABC):
    """A finite set whose values are numbered from 0."""

    @abstractmethod
    def size(self) -> int:
        """The number of values."""

    @abstractmethod
    def contains(self, value: Any) -> bool:
        """Whether the value is in the set."""

    @abstractmethod
    def numberize(self, value: Any) -> int:
        """The number of a value."""

    @abstractmethod
    def denumberize(self, number: int) -> Any:
        """The value with a given number."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """The domain as it stands in a grammar file."""


class FiniteDomain(Domain):
    """A list of named values."""

    def __init__(self, values: Iterable[Hashable]) -> None:
        check_cells(length_hint(values), _VALUE_BYTES, "a finite domain")
        self.values = list(values)
        self._index: tuple[list[Hashable], int, dict[Hashable, int]] = [], 0, {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FiniteDomain) and self.values == other.values

    def __repr__(self) -> str:
        return f"FiniteDomain({brief(self.values)})"

    @property
    def _numbers(self) -> dict[Hashable, int]:
        # `values` is a plain list, which a script may extend or replace.
        values, length, numbers = self._index
        if values is not self.values or length != len(values):
            numbers = {value: number for number, value in reversed(list(enumerate(self.values)))}
            self._index = self.values, len(self.values), numbers
        return numbers

    def size(self) -> int:
        return len(self.values)

    def contains(self, value: Any) -> bool:
        return value in self._numbers

    def numberize(self, value: Any) -> int:
        return self._numbers[value]

    def denumberize(self, number: int) -> Any:
        return self.values[number]

    def to_json(self) -> dict[str, Any]:
        return {"class": "finite", "values": list(self.values)}


@dataclass(frozen=True, init=False)
class RangeDomain(Domain):
    """The integers from 0 up to, but not including, `size`."""

    _size: int

    def __init__(self, size: int) -> None:
        if isinstance(size, bool) or not isinstance(size, Integral) or not 0 <= size <= MAX_AXIS_SIZE:
            raise PatternedError(f"the size of a domain must be an integer from 0 to 2**62, not {brief(size)}")
        object.__setattr__(self, "_size", int(size))

    def __repr__(self) -> str:
        return f"RangeDomain({self._size})"

    def size(self) -> int:
        return self._size

    def contains(self, value: Any) -> bool:
        return isinstance(value, Integral) and 0 <= int(value) < self._size

    def numberize(self, value: Any) -> int:
        if not self.contains(value):
            raise KeyError(value)
        return int(value)

    def denumberize(self, number: int) -> int:
        return range(self._size)[number]

    def to_json(self) -> dict[str, Any]:
        return {"class": "range", "size": self._size}

"""Writing a patterned tensor as JSON, in pieces, without ever holding its dense form."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from itertools import takewhile
from math import prod
from operator import add

import numpy as np

from .. import thresholds
from ..tensor import PatternedTensor


def printed_entries(shape: Sequence[int]) -> int:
    """How many numbers, or empty lists, the text of a tensor holds."""
    return prod(takewhile(bool, shape))


class TensorText:
    """The text of a tensor as `json.dumps` would write it. An axis with `keys` becomes an object.

    JSON itself has no NaN or Infinity; `strict` writes them as null and 1e999.
    """

    def __init__(self, x: PatternedTensor, keys: Sequence[Sequence[str] | None] = (), strict: bool = False) -> None:
        self._shape, self._strict = x.pattern.shape, strict
        self._prefixes = {dim: [f"{json.dumps(key)}: " for key in k] for dim, k in enumerate(keys) if k is not None}
        self._values = x.physical.numpy(force=True).reshape(-1)
        places = np.zeros(0, np.int64)
        if x.pattern.count:
            places = x.pattern.flattened(range(len(self._shape))).grid(x.pattern.physical_shape).ravel()
        order = places.argsort(kind="stable")
        self._places, self._values = places[order], self._values[order]
        (self._default,) = self._numbers(np.array([x.default], self._values.dtype))
        self._blanks: dict[int, str] = {}

    def __iter__(self) -> Iterator[str]:
        if self._shape:
            return self._axis(0, 0, 0, len(self._places))
        return iter(self._numbers(self._values) or [self._default])

    def _numbers(self, values: np.ndarray) -> list[str]:
        text = json.dumps((values if values.dtype == bool else values + 0).tolist())[1:-1]  # + 0 turns -0.0 into 0.0
        if self._strict:
            text = text.replace("NaN", "null").replace("Infinity", "1e999")
        return text.split(", ") if text else []

    def _axis(self, dim: int, origin: int, first: int, last: int) -> Iterator[str]:
        """The subtensor that starts at flat place `origin` and holds the stored elements first to last."""
        prefixes, inner = self._prefixes.get(dim), self._shape[dim + 1 :]
        yield "[" if prefixes is None else "{"
        stride, small = prod(inner), printed_entries(inner) <= thresholds.PRINTED_AT_ONCE
        step = max(1, thresholds.PRINTED_AT_ONCE // printed_entries(inner))
        for start in range(0, self._shape[dim], step):
            count, base = min(step, self._shape[dim] - start), origin + start * stride
            stop = first + int(self._places[first:last].searchsorted(base + count * stride))
            yield ", " if start else ""
            if small:
                items = self._items(dim + 1, count, base, first, stop)
                yield ", ".join(items if prefixes is None else map(add, prefixes[start : start + count], items))
            else:
                yield "" if prefixes is None else prefixes[start]
                yield from self._axis(dim + 1, base, first, stop)
            first = stop
        yield "]" if prefixes is None else "}"

    def _items(self, dim: int, count: int, origin: int, first: int, last: int) -> list[str]:
        """The texts of `count` consecutive small subtensors, built from the innermost axis outwards."""
        places = (self._places[first:last] - origin).tolist()
        texts = dict(zip(places, self._numbers(self._values[first:last]), strict=True))
        for inner in range(len(self._shape) - 1, dim - 1, -1) if texts else ():
            size, blank = self._shape[inner], self._blank(inner + 1)
            rows: dict[int, list[str]] = {}
            for place, text in texts.items():
                row, position = divmod(place, size)
                (rows.get(row) or rows.setdefault(row, [blank] * size))[position] = text
            texts = {row: self._joined(inner, items) for row, items in rows.items()}
        items = [self._blank(dim)] * count
        for place, text in texts.items():
            items[place] = text
        return items

    def _blank(self, dim: int) -> str:
        """The text of a subtensor that stores nothing."""
        if dim == len(self._shape):
            return self._default
        if dim not in self._blanks:
            size = self._shape[dim]
            self._blanks[dim] = self._joined(dim, [self._blank(dim + 1)] * size if size else [])
        return self._blanks[dim]

    def _joined(self, dim: int, items: list[str]) -> str:
        if dim in self._prefixes:
            return "{" + ", ".join(map(add, self._prefixes[dim], items)) + "}"
        return "[" + ", ".join(items) + "]"

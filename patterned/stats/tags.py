"""Per-frame values as text, by which frames are chosen and grouped. Equal values have one text in every format."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np


def tag_text(value: Any) -> str | None:
    """The text of a value, or None if there is no value.

    >>> [tag_text(x) for x in (-1, -1.0, np.float32(0.1), b"pbe", [True, False])]
    ['-1', '-1', '0.1', 'pbe', 'True False']
    """
    if value is None:
        return None
    array = np.asarray(value)
    if array.ndim:
        return " ".join(str(tag_text(item)) for item in array.flat)
    item = array[()]
    if isinstance(item, bytes):
        return item.decode(errors="replace")
    if isinstance(item, np.floating) and float(item).is_integer():
        return str(int(item))
    return None if item is None else str(item)


def tag_column(values: Iterable[Any]) -> np.ndarray:
    """The text of each frame's value, as `Block.tags` holds them."""
    return np.array(list(map(tag_text, values)), object)

"""Progress on a terminal."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import brief

_PATIENCE = 1.0


class Progress:
    """A bar, with a callback for each way in which the library reports progress."""

    def __init__(self, bar: Any) -> None:
        self._bar = bar

    def add(self, count: int) -> None:
        self._bar.update(count)

    def reach(self, done: int, total: int | None = None) -> None:
        self._bar.total = total
        self._bar.update(done - self._bar.n)

    def step(self, name: str, change: float) -> None:
        self._bar.set_postfix_str(f"{brief(name, 30)} changed by {change:.1e}", refresh=False)
        self._bar.update()


@contextmanager
def progress(description: str, unit: str, wanted: bool = True) -> Iterator[Progress | None]:
    """A bar that appears once the work has taken a while, or None if standard error is no terminal."""
    if not (wanted and sys.stderr.isatty()):
        yield None
        return
    from tqdm import tqdm

    with tqdm(desc=description, unit=f" {unit}", delay=_PATIENCE, leave=False) as bar:
        yield Progress(bar)

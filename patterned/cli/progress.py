"""Progress on a terminal."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..errors import brief

_PATIENCE = 1.0


@contextmanager
def solver_progress() -> Iterator[Callable[[str, float], None] | None]:
    """A callback for the solvers' steps that shows a counter once they have taken a while."""
    if not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm

    with tqdm(desc="solving", unit=" steps", delay=_PATIENCE, leave=False) as bar:

        def step(name: str, change: float) -> None:
            bar.set_postfix_str(f"{brief(name, 30)} changed by {change:.1e}", refresh=False)
            bar.update()

        yield step

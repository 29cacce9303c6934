"""Running the user's own checks on the frames of a store."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from .. import thresholds
from ..errors import PatternedError, brief
from ..stats.frames import Frame

#: It passes a frame by returning None or True. It fails one by returning False or complaints, or by raising.
Check = Callable[[Frame], Any]


class Checker:
    """Some checks, and how many frames have failed each."""

    def __init__(self, checks: Check | Iterable[Check]) -> None:
        self.checks = [checks] if callable(checks) else list(checks)
        if not all(map(callable, self.checks)):
            raise PatternedError(f"each check must be a function of a frame, not {brief(checks)}")
        self._failures: Counter[int] = Counter()

    def complaints(self, frame: Frame) -> Iterator[str]:
        """What the checks say against a frame. A check that has failed many frames is only counted."""
        for number, check in enumerate(self.checks):
            if found := _complaints(check, frame):
                self._failures[number] += 1
                if self._failures[number] <= thresholds.LISTED_FAILURES:
                    yield from (f"{_name(check)}: {complaint}" for complaint in found)

    def unlisted(self) -> Iterator[str]:
        """A line for each check that failed more frames than were listed."""
        for number, failures in self._failures.items():
            if failures > thresholds.LISTED_FAILURES:
                yield f"{_name(self.checks[number])}: {failures - thresholds.LISTED_FAILURES:,} more frames fail it"


def _complaints(check: Check, frame: Frame) -> list[str]:
    try:
        verdict = check(frame)
        if verdict is None or isinstance(verdict, str):
            return [verdict] if verdict else []
        verdict = list(verdict) if isinstance(verdict, Iterator) else verdict
        if isinstance(verdict, list | tuple) and all(isinstance(item, str) for item in verdict):
            return list(verdict)
        if np.asarray(verdict).dtype != bool:
            return [f"it returned {brief(verdict)}, and a check returns None, a flag or its complaints"]
        return [] if np.all(np.asarray(verdict)) else ["the frame fails it"]
    except Exception as error:  # the user's check may raise anything
        return [str(error) if isinstance(error, AssertionError) and str(error) else f"it raised {error!r}"]


def _name(check: Check) -> str:
    return getattr(check, "__name__", type(check).__name__)

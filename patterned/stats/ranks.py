"""The processes that share a scan. One process alone is the simplest case of it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch.distributed as dist

from ..errors import PatternedError

Value = TypeVar("Value")

_ROUND_SECONDS = 1.0


class Ranks:
    """A process group in which a failure on any rank is raised on all of them."""

    def __init__(self, distributed: bool, group: Any = None) -> None:
        joined = distributed and dist.is_available() and dist.is_initialized()
        self.rank, self.size = (dist.get_rank(group), dist.get_world_size(group)) if joined else (0, 1)
        self.group = group

    def gather(self, work: Callable[[], Value]) -> list[Value]:
        """What `work` returns on each rank."""
        if self.size == 1:
            return [work()]
        try:
            value = work()
        except Exception as error:
            self._exchange(None, str(error) if isinstance(error, PatternedError | OSError) else repr(error))
            raise
        outcomes = self._exchange(value, None)
        for rank, (_, failure) in enumerate(outcomes):
            if failure is not None:
                raise PatternedError(f"rank {rank} failed: {failure}")
        return [value for value, _ in outcomes]

    def run(self, steps: Iterator[int], progress: Callable[[int], object]) -> None:
        """Run through each rank's steps, and report the frames that all of them read.

        Ranks meet about once a second. A failure then stops the others soon, and one that has finished
        never waits long enough to pass the group's time limit.
        """

        def one_round() -> tuple[int, bool]:
            frames, end = 0, time.monotonic() + _ROUND_SECONDS * (self.size > 1)
            for step in steps:
                frames += step
                if time.monotonic() >= end:
                    return frames, False
            return frames, True

        finished = False
        while not finished:
            frames, states = zip(*self.gather(one_round), strict=True)
            progress(sum(frames))
            finished = all(states)

    def _exchange(self, value: Any, failure: str | None) -> list[Any]:
        outcomes: list[Any] = [None] * self.size
        dist.all_gather_object(outcomes, (value, failure), self.group)
        return outcomes

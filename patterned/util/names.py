"""Making up names."""

from collections.abc import Iterable
from itertools import count


class FreshNames:
    """Hands out names that differ from some given ones, and from each other."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken, self._last = set(taken), dict[str, int]()

    def take(self, name: str) -> str:
        """The name itself if it is free, or else a numbered one."""
        if name in self._taken:
            return self.numbered(name)
        self._taken.add(name)
        return name

    def numbered(self, stem: str) -> str:
        """The first free one of stem_1, stem_2, ...."""
        self._last[stem] = next(n for n in count(self._last.get(stem, 0) + 1) if f"{stem}_{n}" not in self._taken)
        return self.take(f"{stem}_{self._last[stem]}")

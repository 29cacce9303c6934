"""The one cache of everything that is made from structure alone: patterns, plans and programs."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar, cast

import torch

from ..limits import cache_limit
from .transforms import outside_transforms

Value = TypeVar("Value")
Function = TypeVar("Function", bound=Callable[..., Any])

# What an entry is charged for its key and its small Python objects, besides the `nbytes` that its value states.
_ENTRY_BYTES = 1024


@dataclass(slots=True)
class _Entry:
    value: Any
    nbytes: int
    #: Tells the cache when the entry's owner is freed.
    watch: weakref.ref[Any] | None
    used: bool = False


class Cache:
    """Values by key, within `limits.cache_limit()` bytes.

    Eviction is by second chance, so a hit only sets a flag and needs no lock. The latest value that is larger
    than the whole limit is kept besides, or a training loop on a huge grammar would plan at every step.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}  # the oldest first
        self._oversized: Hashable = None
        self._orphans: list[Hashable] = []
        self._lock = threading.Lock()
        #: The bytes that are held, but for an oversized value.
        self.nbytes = 0
        self.misses = 0

    def get(self, key: Hashable, make: Callable[..., Value], *arguments: Any, owner: object = None) -> Value:
        """The value of a key, from `make(*arguments)` if it is new.

        With an `owner`, the key is that object's own, and the value goes when the owner does. It must not refer
        to the owner, which would then never go.
        """
        if owner is not None:
            key = id(owner), key
        entry = self._entries.get(key)
        # A freed owner's id can be given to another object before its entries have been swept.
        if entry is not None and (entry.watch is None or entry.watch() is owner):
            entry.used = True
            return entry.value
        # A plan's tensors must serve autograd in later calls.
        with torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext(), outside_transforms():
            value = make(*arguments)
        watch = None if owner is None else weakref.ref(owner, lambda _: self._orphaned(key))
        with self._lock:
            self._insert(key, _Entry(value, _ENTRY_BYTES + getattr(value, "nbytes", 0), watch))
        return value

    def clear(self) -> None:
        with self._lock:
            for key in list(self._entries):
                self._remove(key)

    def _insert(self, key: Hashable, entry: _Entry) -> None:
        self.misses += 1
        self._remove(key)
        limit = cache_limit()
        if entry.nbytes > limit:
            self._remove(self._oversized)
            self._oversized, entry.nbytes = key, 0
        self.nbytes += entry.nbytes
        self._sweep_orphans()
        if self.nbytes > limit:
            self._evict(down_to=max(entry.nbytes, limit * 7 // 8))  # in bulk, since each round walks the entries
        self._entries[key] = entry

    def _evict(self, down_to: float) -> None:
        """Drop the oldest entries. One that was used since the last round goes to the back instead."""
        while self.nbytes > down_to:
            for key, entry in list(self._entries.items()):
                if self.nbytes <= down_to:
                    return
                if entry.used:
                    entry.used, self._entries[key] = False, self._entries.pop(key)
                elif entry.nbytes:
                    self._remove(key)

    def _remove(self, key: Hashable) -> None:
        if (entry := self._entries.pop(key, None)) is not None:
            self.nbytes -= entry.nbytes

    def _orphaned(self, key: Hashable) -> None:
        # The collector can call this in the middle of an insertion, so it must not wait for the lock.
        self._orphans.append(key)
        if self._lock.acquire(blocking=False):
            try:
                self._sweep_orphans()
            finally:
                self._lock.release()

    def _sweep_orphans(self) -> None:
        while self._orphans:
            self._remove(self._orphans.pop())


CACHE = Cache()


def remembered(function: Function) -> Function:
    """Keep the results of a function of hashable, positional arguments in the cache."""

    @wraps(function, updated=())
    def recall(*arguments: Any) -> Any:
        return CACHE.get((function, arguments), function, *arguments)

    return cast(Function, recall)


def clear_caches() -> None:
    """Free every plan that is kept in memory. Later calls plan again, and give the same answers."""
    CACHE.clear()

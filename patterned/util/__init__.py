"""The one bounded cache, spare memory, disjoint sets, files, late-bound functions, and torch's modes and transforms."""

from .cache import CACHE, clear_caches, remembered
from .disjoint import DisjointSets
from .files import open_text, replace_file, sync
from .modes import shielded, uncompiled, without_autocast
from .names import FreshNames

__all__ = [
    "CACHE",
    "DisjointSets",
    "FreshNames",
    "clear_caches",
    "open_text",
    "remembered",
    "replace_file",
    "shielded",
    "sync",
    "uncompiled",
    "without_autocast",
]

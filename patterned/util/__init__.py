"""The one bounded cache, disjoint sets, and opening and replacing files."""

from .cache import CACHE, clear_caches, remembered
from .disjoint import DisjointSets
from .files import open_text, replace_file, sync
from .names import FreshNames

__all__ = [
    "CACHE",
    "DisjointSets",
    "FreshNames",
    "clear_caches",
    "open_text",
    "remembered",
    "replace_file",
    "sync",
]

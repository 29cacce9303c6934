"""The one bounded cache, graph algorithms, and opening and replacing files."""

from .cache import CACHE, clear_caches, remembered
from .files import open_text, replace_file, sync
from .graphs import DisjointSets, reachable, strong_components, successor_lists
from .names import FreshNames

__all__ = [
    "CACHE",
    "DisjointSets",
    "FreshNames",
    "clear_caches",
    "open_text",
    "reachable",
    "remembered",
    "replace_file",
    "strong_components",
    "successor_lists",
    "sync",
]

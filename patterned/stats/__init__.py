"""Atomistic frames, their readers, and the fit of one bias per element."""

from .accumulator import Fit, RankWarning, ReduStatAccumulator
from .cache import CacheWarning
from .frames import Block, BlockSource, Frame
from .meter import Meter
from .readers import find_sources, read_frames
from .scan import Scan
from .scanner import ReduStatScanner

__all__ = [
    "Block",
    "BlockSource",
    "CacheWarning",
    "Fit",
    "Frame",
    "Meter",
    "RankWarning",
    "ReduStatAccumulator",
    "ReduStatScanner",
    "Scan",
    "find_sources",
    "read_frames",
]

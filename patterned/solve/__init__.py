"""Least fixed points of sums of products, and their adjoints. Nothing here knows of grammars."""

from .circuit import ONE, SCALARS, Circuit, Signature
from .memory import Memory, Rows
from .options import METHODS, Options, Report
from .replay import replay
from .schedule import Schedule

__all__ = [
    "METHODS",
    "ONE",
    "SCALARS",
    "Circuit",
    "Memory",
    "Options",
    "Report",
    "Rows",
    "Schedule",
    "Signature",
    "replay",
]

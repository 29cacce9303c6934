"""Each semiring's arithmetic, and its stated properties. No other package tests the class of a semiring."""

from .allocation import room_for
from .base import Semiring, checked, fold_rows
from .boolean import BoolSemiring
from .builtin import BuiltinSemiring, is_native
from .log import LogSemiring
from .real import RealSemiring, or_real
from .tracing import Operations, Trace, trace_of
from .tropical import MinPlusSemiring, ViterbiSemiring
from .watch import Watch, least_size

__all__ = [
    "BoolSemiring",
    "BuiltinSemiring",
    "LogSemiring",
    "MinPlusSemiring",
    "Operations",
    "RealSemiring",
    "Semiring",
    "Trace",
    "ViterbiSemiring",
    "Watch",
    "checked",
    "fold_rows",
    "is_native",
    "least_size",
    "or_real",
    "room_for",
    "trace_of",
]

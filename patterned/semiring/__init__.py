"""Each semiring's arithmetic, and its stated properties. No other package tests the class of a semiring."""

from .allocation import room_for
from .base import Semiring, checked
from .boolean import BoolSemiring
from .builtin import BuiltinSemiring, is_native
from .log import LogSemiring
from .real import RealSemiring, or_real
from .tropical import MinPlusSemiring, ViterbiSemiring
from .watch import Watch, least_size

__all__ = [
    "BoolSemiring",
    "BuiltinSemiring",
    "LogSemiring",
    "MinPlusSemiring",
    "RealSemiring",
    "Semiring",
    "ViterbiSemiring",
    "Watch",
    "checked",
    "is_native",
    "least_size",
    "or_real",
    "room_for",
]

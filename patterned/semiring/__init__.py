"""Each semiring's arithmetic, its batched-product kernel and that kernel's derivative."""

from .base import Semiring
from .boolean import BoolSemiring
from .builtin import BuiltinSemiring
from .log import LogSemiring
from .real import RealSemiring
from .tropical import MinPlusSemiring, TropicalSemiring, ViterbiSemiring

__all__ = [
    "BoolSemiring",
    "BuiltinSemiring",
    "LogSemiring",
    "MinPlusSemiring",
    "RealSemiring",
    "Semiring",
    "TropicalSemiring",
    "ViterbiSemiring",
]

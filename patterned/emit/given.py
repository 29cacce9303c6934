"""The caller's weights as they are: of any floating type, and with any strides."""

from __future__ import annotations

from typing import NamedTuple

from ..ir import FLOAT32, FLOAT64, INT16, INT32, Value


class Given(NamedTuple):
    #: Torch's name for the type.
    scalar: str
    #: Whether it is not in C order. Its strides are then arguments. For an output, this is said of its gradient.
    is_strided: bool = False

    @property
    def stored(self) -> str:
        """Types of 16 bits are loaded as integers."""
        return self.scalar if self.scalar in (FLOAT32, FLOAT64) else INT16

    def gradient(self, is_real: bool) -> str:
        """The type of its gradient, which is in C order. A real one needs a wide range."""
        return FLOAT64 if is_real or self.scalar == FLOAT64 else FLOAT32

    def as_float(self, stored: Value) -> Value:
        if self.stored == self.scalar:
            return stored
        bits = stored.to(INT32)
        if self.scalar == "bfloat16":
            return (bits << 16).bits()
        size = bits & 0x7FFF
        normal = ((size << 13) + ((127 - 15) << 23)).where(size < 0x7C00, (size << 13) | (0xFF << 23))
        number = normal.bits().where(size >= 0x400, size.to(FLOAT32) * 2.0**-24)
        return number.where(bits >= 0, -number)

"""A nest as kernels for a GPU. Cells, numbers and layouts are those of the CPU, with threads in place of lanes."""

from . import status
from .careful import careful, coarse_bits
from .launches import Launch, Step, Turns, write_launches
from .matrices import Multiply, Operand
from .memory import CALL_GRADIENTS, CHIP_RANK, OF_A_TEAM

__all__ = [
    "CALL_GRADIENTS", "CHIP_RANK", "OF_A_TEAM", "Launch", "Multiply", "Operand", "Step", "Turns", "careful",
    "coarse_bits", "status", "write_launches",
]  # fmt: skip

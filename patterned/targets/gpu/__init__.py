"""The GPU as a target: PTX, NVIDIA's driver, and an emulator that runs the same kernels on the CPU.

Each function of a module is a kernel, which all threads of a launch run. It takes its table of arguments by value.
"""

from .base import Gpu, Grid, Kernels, Refused
from .driver import cuda
from .emulator import EMULATOR, KernelFault

__all__ = ["EMULATOR", "Gpu", "Grid", "KernelFault", "Kernels", "Refused", "cuda"]

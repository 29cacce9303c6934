"""Running compiled loops: choosing the code for a call, its memory and its threads.

Importing this package loads isl and LLVM, so only a job that wants loops does.
"""

from ..analysis import Unordered
from .gpu.repeat import GpuRepeat
from .passes import Pass
from .plan import Request, plan_loops
from .repeat import Repeat
from .stage import Loops

__all__ = ["GpuRepeat", "Loops", "Pass", "Repeat", "Request", "Unordered", "plan_loops"]

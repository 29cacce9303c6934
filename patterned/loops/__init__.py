"""A recurrence's support, order and loop nest, and the code written from that nest.

`plan` lists the passes from rules to a `Nest`, `write` turns a nest into LLVM's text form, and `Loops` is the stage
that runs the result. Importing this package loads isl and LLVM, so only a job that wants loops does.
"""

from .choose import Request, plan_loops
from .order import Unordered
from .stage import Loops

__all__ = ["Loops", "Request", "Unordered", "plan_loops"]

"""The one intermediate form of all compiled code: typed scalar and vector operations, in structured loops.

`nodes` defines it, `Code` writes it, `show` prints it, `check` verifies it and `interpret` gives it its meaning.
"""

from .checker import check
from .code import Buffer, Code, Local
from .interpreter import interpret
from .nodes import (
    ADDRESS,
    BYTE,
    FLAG,
    FLOAT32,
    FLOAT64,
    INT,
    INT16,
    INT32,
    WARP,
    Block,
    Function,
    If,
    Leave,
    Module,
    Op,
    Type,
)
from .printer import show
from .rewriting import Rewriter, with_argument
from .tangents import TANGENTS_ON_CHIP, tangent_key, with_tangents
from .values import Number, Value

__all__ = [
    "ADDRESS", "BYTE", "FLAG", "FLOAT32", "FLOAT64", "INT", "INT16", "INT32", "TANGENTS_ON_CHIP", "WARP", "Block",
    "Buffer", "Code", "Function", "If", "Leave", "Local", "Module", "Number", "Op", "Rewriter", "Type", "Value",
    "check", "interpret", "show", "tangent_key", "with_argument", "with_tangents",
]  # fmt: skip

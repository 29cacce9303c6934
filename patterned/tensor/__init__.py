"""`PatternedTensor`, its torch-like operations, and `einsum`."""

from .argmax import einsum_argmax
from .blank import Blank
from .core import to_tensor
from .einsum import einsum, in_semiring
from .explain import Explanation, explain
from .joining import cat, stack
from .tensor import Nonphysical, PatternedTensor, as_patterned

__all__ = [
    "Blank",
    "Explanation",
    "Nonphysical",
    "PatternedTensor",
    "as_patterned",
    "cat",
    "einsum",
    "einsum_argmax",
    "explain",
    "in_semiring",
    "stack",
    "to_tensor",
]

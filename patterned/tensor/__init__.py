"""`PatternedTensor`, its torch-like operations, and `einsum`."""

from .einsum import einsum, in_semiring
from .tensor import Nonphysical, PatternedTensor, as_patterned, to_tensor

__all__ = ["Nonphysical", "PatternedTensor", "as_patterned", "einsum", "in_semiring", "to_tensor"]

"""Linear equations in a semiring, solved as two rules."""

from __future__ import annotations

from typing import Any

from ..errors import PatternedError
from ..notation import bind
from ..semiring import Semiring
from ..tensor import PatternedTensor, as_patterned
from ..util import uncompiled
from .evaluation import evaluate

_RULES = {1: "x[i] += b[i] + a[i,j] * x[j]", 2: "x[i,k] += b[i,k] + a[i,j] * x[j,k]"}


@uncompiled
def solve_linear(a: Any, b: Any, semiring: Semiring | None = None) -> PatternedTensor:
    """The least x with x = a·x + b, where b is a vector or a matrix."""
    a, b = as_patterned(a), as_patterned(b)
    if b.ndim not in _RULES or a.shape != (b.shape[0], b.shape[0]):
        raise PatternedError(f"cannot solve x = a·x + b for shapes {tuple(a.shape)} and {tuple(b.shape)}")
    return evaluate(*bind(_RULES[b.ndim], {"a": a, "b": b}, {}), semiring=semiring)[0]

"""Work on tensors that is done by writing it as rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..contract import Equation
from ..errors import PatternedError
from ..notation import bind
from ..rules import Reference, Rule, RuleSet
from ..semiring import Semiring
from ..tensor import PatternedTensor, as_patterned
from ..util import uncompiled
from .evaluation import evaluate

_PRODUCT = "product"
_RULES = {1: "x[i] += b[i] + a[i,j] * x[j]", 2: "x[i,k] += b[i,k] + a[i,j] * x[j,k]"}


@uncompiled
def solve_linear(a: Any, b: Any, semiring: Semiring | None = None) -> PatternedTensor:
    """The least x with x = a·x + b, where b is a vector or a matrix."""
    a, b = as_patterned(a), as_patterned(b)
    if b.ndim not in _RULES or a.shape != (b.shape[0], b.shape[0]):
        raise PatternedError(f"cannot solve x = a·x + b for shapes {tuple(a.shape)} and {tuple(b.shape)}")
    return evaluate(*bind(_RULES[b.ndim], {"a": a, "b": b}, {}), semiring=semiring)[0]


def product_by_rule(equation: Equation, operands: Sequence[PatternedTensor], semiring: Semiring) -> PatternedTensor:
    """An einsum as the one rule of a grammar, which keeps its range, and recomputes to save memory."""
    names = [f"table {number}" for number in range(len(operands))]
    sizes = {
        letter: length
        for x, letters in zip(operands, equation.inputs, strict=True)
        for letter, length in zip(letters, x.pattern.shape, strict=True)
    }
    variables = tuple(str(sizes.get(letter, 1)) for letter in range(max(sizes, default=-1) + 1))
    tensors = dict(zip([_PRODUCT, *names], [equation.output, *equation.inputs], strict=True))
    lhs, *factors = map(Reference._make, tensors.items())
    shapes = {name: tuple([variables[letter] for letter in letters]) for name, letters in tensors.items()}
    rules = RuleSet(_PRODUCT, (Rule(lhs, tuple(factors), variables),), shapes, frozenset(names))
    weights = dict(zip(names, operands, strict=True))
    return evaluate(rules, weights, {size: int(size) for size in variables}, semiring=semiring, way="dense")[0]

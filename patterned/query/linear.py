"""Linear equations in a semiring, solved as a grammar of two rules."""

from __future__ import annotations

from typing import Any

from ..errors import PatternedError
from ..grammar.domains import RangeDomain
from ..grammar.fgg import FGG
from ..grammar.graph import Graph, NodeLabel
from ..semiring import Semiring
from ..tensor import PatternedTensor, as_patterned
from .sum_product import sum_product


def solve_linear(a: Any, b: Any, semiring: Semiring | None = None) -> PatternedTensor:
    """The least x with x = a·x + b, where b is a vector or a matrix."""
    a, b = as_patterned(a), as_patterned(b)
    if len(b.shape) not in (1, 2) or a.shape != (b.shape[0], b.shape[0]):
        raise PatternedError(f"cannot solve x = a·x + b for shapes {tuple(a.shape)} and {tuple(b.shape)}")
    fgg, axes = FGG(), ["row", "column"][: len(b.shape)]
    for name, size in zip(axes, b.shape, strict=True):
        fgg.add_domain(NodeLabel(name), RangeDomain(size))
    constant, step = Graph(), Graph()
    for rhs in constant, step:
        rhs.ext = [rhs.new_node(name) for name in axes]
    constant.new_edge("b", constant.ext, is_terminal=True)
    inner = step.new_node("row")
    step.new_edge("a", [step.ext[0], inner], is_terminal=True)
    step.new_edge("x", [inner, *step.ext[1:]], is_nonterminal=True)
    fgg.start = fgg.new_rule("x", constant).lhs
    fgg.new_rule("x", step)
    fgg.new_finite_factor("a", a)
    fgg.new_finite_factor("b", b)
    return sum_product(fgg, semiring=semiring)

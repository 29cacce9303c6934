"""Plan an einsum from patterns, then run it on plain tensors."""

from .dense import DenseProduct
from .equation import Equation, Letters, parse_equation
from .order import Operand, Problem, best_order
from .plan import Plan, plan_einsum
from .runtime import contract

__all__ = [
    "DenseProduct",
    "Equation",
    "Letters",
    "Operand",
    "Plan",
    "Problem",
    "best_order",
    "contract",
    "parse_equation",
    "plan_einsum",
]

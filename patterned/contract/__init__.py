"""Plan an einsum from patterns, then run it on plain tensors."""

from .budget import multiple, run_within_budget, without_keeping
from .dense import DenseProduct
from .equation import Equation, Letters, parse_equation
from .order import Estimate, Problem
from .plan import Plan, plan_einsum
from .runtime import contract
from .split import Pair, pair_in_turn, pair_up, private_sums

__all__ = [
    "DenseProduct",
    "Equation",
    "Estimate",
    "Letters",
    "Pair",
    "Plan",
    "Problem",
    "contract",
    "multiple",
    "pair_in_turn",
    "pair_up",
    "parse_equation",
    "plan_einsum",
    "private_sums",
    "run_within_budget",
    "without_keeping",
]

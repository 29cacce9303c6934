"""Plan an einsum from patterns, then run it on plain tensors.

`order` picks pairs by a cost model that knows each operand's density. It tries every order of a few operands, and
otherwise several heuristics, for as long as the search costs less than it could save. A `step` is a gather, the
semiring's batched product and a scatter, without the parts that it does not need. Listed × dense is one fused `sparse`
product. `runtime` takes data tables out before planning, and `budget` slices plans that are too large.
"""

from .budget import multiple, run_within_budget, without_keeping
from .dense import DenseProduct, lined_up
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
    "lined_up",
    "multiple",
    "pair_in_turn",
    "pair_up",
    "parse_equation",
    "plan_einsum",
    "private_sums",
    "run_within_budget",
    "without_keeping",
]

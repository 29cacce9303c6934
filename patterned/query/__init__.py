"""`evaluate`, the one way to run rules, and its clients: sum-products, modules and queries."""

from .decode import sample, viterbi
from .evaluation import Evaluation, evaluate, prepare
from .expectations import entropy, expected_counts, marginals
from .explain import explain
from .inference import Inference, TableModel
from .linear import solve_linear
from .module import GrammarModule
from .sum_product import SumProduct, labels_in_order, sum_product, sum_products

__all__ = [
    "Evaluation",
    "GrammarModule",
    "Inference",
    "SumProduct",
    "TableModel",
    "entropy",
    "evaluate",
    "expected_counts",
    "explain",
    "labels_in_order",
    "marginals",
    "prepare",
    "sample",
    "solve_linear",
    "sum_product",
    "sum_products",
    "viterbi",
]

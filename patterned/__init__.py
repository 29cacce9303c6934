"""Sparse, differentiable semiring computation on PyTorch."""

from .errors import ConvergenceWarning, CriticalWarning, FormatError, LimitError, PatternedError
from .formats import fgg_to_json, hrg_to_json, json_to_fgg, json_to_hrg, json_to_weights
from .grammar import (
    FGG,
    HRG,
    ConstantFactor,
    Domain,
    Edge,
    EdgeLabel,
    Factor,
    FactorGraph,
    FiniteDomain,
    FiniteFactor,
    Graph,
    HRGRule,
    Node,
    NodeLabel,
    RangeDomain,
    SumProduct,
    sum_product,
    sum_products,
)
from .pattern import Axis, IndexAxis, PhysicalAxis, ProductAxis, SumAxis, productAxis, unitAxis
from .semiring import BoolSemiring, LogSemiring, MinPlusSemiring, RealSemiring, Semiring, ViterbiSemiring
from .tensor import PatternedTensor, einsum
from .tensor.argmax import einsum_argmax
from .tensor.explain import explain
from .version import __version__ as __version__

__all__ = [
    "FGG",
    "HRG",
    "Axis",
    "BoolSemiring",
    "ConstantFactor",
    "ConvergenceWarning",
    "CriticalWarning",
    "Domain",
    "Edge",
    "EdgeLabel",
    "Factor",
    "FactorGraph",
    "FiniteDomain",
    "FiniteFactor",
    "FormatError",
    "Graph",
    "HRGRule",
    "IndexAxis",
    "LimitError",
    "LogSemiring",
    "MinPlusSemiring",
    "Node",
    "NodeLabel",
    "PatternedError",
    "PatternedTensor",
    "PhysicalAxis",
    "ProductAxis",
    "RangeDomain",
    "RealSemiring",
    "Semiring",
    "SumAxis",
    "SumProduct",
    "ViterbiSemiring",
    "einsum",
    "einsum_argmax",
    "explain",
    "fgg_to_json",
    "hrg_to_json",
    "json_to_fgg",
    "json_to_hrg",
    "json_to_weights",
    "productAxis",
    "sum_product",
    "sum_products",
    "unitAxis",
]

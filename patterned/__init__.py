"""Sparse, differentiable semiring computation on PyTorch."""

from .errors import ConvergenceWarning, CriticalWarning, FormatError, LimitError, PatternedError, PatternedWarning
from .formats import (
    fgg_to_json,
    graph_to_dot,
    graph_to_tikz,
    hrg_to_json,
    hrg_to_tikz,
    json_to_fgg,
    json_to_hrg,
    json_to_weights,
)
from .grammar.derivation import FGGDerivation
from .grammar.domains import Domain, FiniteDomain, RangeDomain
from .grammar.factors import ConstantFactor, Factor, FiniteFactor
from .grammar.fgg import FGG, FactorGraph
from .grammar.graph import Edge, EdgeLabel, Graph, Node, NodeLabel
from .grammar.hrg import HRG, HRGRule
from .notation.binding import parse_fgg
from .pattern import Axis, IndexAxis, PhysicalAxis, ProductAxis, SumAxis, productAxis, unitAxis
from .query.decode import sample, viterbi
from .query.expectations import entropy, expected_counts, marginals
from .query.module import GrammarModule
from .query.sum_product import SumProduct, sum_product, sum_products
from .semiring import BoolSemiring, LogSemiring, MinPlusSemiring, RealSemiring, Semiring, ViterbiSemiring
from .tensor import PatternedTensor, cat, einsum, einsum_argmax, explain, stack
from .transform.conjoin import conjoin_hrgs
from .transform.factorize import factorize_fgg, factorize_hrg, factorize_rule
from .transform.rewrite import replace_edge, singleton_fgg, singleton_hrg, start_graph
from .util import clear_caches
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
    "FGGDerivation",
    "Factor",
    "FactorGraph",
    "FiniteDomain",
    "FiniteFactor",
    "FormatError",
    "GrammarModule",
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
    "PatternedWarning",
    "PhysicalAxis",
    "ProductAxis",
    "RangeDomain",
    "RealSemiring",
    "Semiring",
    "SumAxis",
    "SumProduct",
    "ViterbiSemiring",
    "cat",
    "clear_caches",
    "conjoin_hrgs",
    "einsum",
    "einsum_argmax",
    "entropy",
    "expected_counts",
    "explain",
    "factorize_fgg",
    "factorize_hrg",
    "factorize_rule",
    "fgg_to_json",
    "graph_to_dot",
    "graph_to_tikz",
    "hrg_to_json",
    "hrg_to_tikz",
    "json_to_fgg",
    "json_to_hrg",
    "json_to_weights",
    "marginals",
    "parse_fgg",
    "productAxis",
    "replace_edge",
    "sample",
    "singleton_fgg",
    "singleton_hrg",
    "stack",
    "start_graph",
    "sum_product",
    "sum_products",
    "unitAxis",
    "viterbi",
]

"""The factor graph grammar model, its compiler, `SumProduct`, queries and transformations."""

from .conjoin import conjoin_hrgs
from .decode import sample, viterbi
from .derivation import FGGDerivation
from .domains import Domain, FiniteDomain, RangeDomain
from .expectations import entropy, expected_counts, marginals
from .factorize import FACTORIZE_METHODS, factorize_fgg, factorize_hrg, factorize_rule
from .factors import ConstantFactor, Factor, FiniteFactor
from .fgg import FGG, FactorGraph
from .graph import Edge, EdgeLabel, Graph, Node, NodeLabel
from .hrg import HRG, HRGRule
from .linear import solve_linear
from .module import GrammarModule
from .notation import parse_fgg
from .rewrite import replace_edge, singleton_fgg, singleton_hrg, start_graph
from .sum_product import SumProduct, SumProductCall, labels_in_order, sum_product, sum_products

__all__ = [
    "FACTORIZE_METHODS",
    "FGG",
    "HRG",
    "ConstantFactor",
    "Domain",
    "Edge",
    "EdgeLabel",
    "FGGDerivation",
    "Factor",
    "FactorGraph",
    "FiniteDomain",
    "FiniteFactor",
    "GrammarModule",
    "Graph",
    "HRGRule",
    "Node",
    "NodeLabel",
    "RangeDomain",
    "SumProduct",
    "SumProductCall",
    "conjoin_hrgs",
    "entropy",
    "expected_counts",
    "factorize_fgg",
    "factorize_hrg",
    "factorize_rule",
    "labels_in_order",
    "marginals",
    "parse_fgg",
    "replace_edge",
    "sample",
    "singleton_fgg",
    "singleton_hrg",
    "solve_linear",
    "start_graph",
    "sum_product",
    "sum_products",
    "viterbi",
]

"""The factor graph grammar model, its compiler and `SumProduct`."""

from .domains import Domain, FiniteDomain, RangeDomain
from .factors import ConstantFactor, Factor, FiniteFactor
from .fgg import FGG, FactorGraph
from .graph import Edge, EdgeLabel, Graph, Node, NodeLabel
from .hrg import HRG, HRGRule
from .linear import solve_linear
from .sum_product import SumProduct, SumProductCall, labels_in_order, sum_product, sum_products

__all__ = [
    "FGG",
    "HRG",
    "ConstantFactor",
    "Domain",
    "Edge",
    "EdgeLabel",
    "Factor",
    "FactorGraph",
    "FiniteDomain",
    "FiniteFactor",
    "Graph",
    "HRGRule",
    "Node",
    "NodeLabel",
    "RangeDomain",
    "SumProduct",
    "SumProductCall",
    "labels_in_order",
    "solve_linear",
    "sum_product",
    "sum_products",
]

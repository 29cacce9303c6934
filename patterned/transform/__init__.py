"""Rewriting, conjunction and factorization of grammars."""

from .conjoin import conjoin_hrgs
from .factorize import FACTORIZE_METHODS, factorize_fgg, factorize_hrg, factorize_rule
from .rewrite import replace_edge, singleton_fgg, singleton_hrg, start_graph

__all__ = [
    "FACTORIZE_METHODS",
    "conjoin_hrgs",
    "factorize_fgg",
    "factorize_hrg",
    "factorize_rule",
    "replace_edge",
    "singleton_fgg",
    "singleton_hrg",
    "start_graph",
]

"""The least solution of x = F(x), and its adjoint. All that is known of F is the `System` protocol."""

from .affine import AffineSystem
from .critical import widest_band
from .decisions import Process, best_policy
from .matrix import Array, Compressed, Full, Matrix, Sparsity
from .monomials import ONE, Monomials, products, times
from .options import METHODS, Options, Rounding
from .outcome import Doubt, Report, Solved
from .plain import Iterated, iterate_plainly
from .polynomials import Polynomials, Terms
from .signed import NegativeWeights, has_negative
from .solution import Solution, solve
from .system import Copies, Point, System
from .wide import WideAffine, WidePolynomials, WideSolution, solve_widely

__all__ = [
    "METHODS",
    "ONE",
    "AffineSystem",
    "Array",
    "Compressed",
    "Copies",
    "Doubt",
    "Full",
    "Iterated",
    "Matrix",
    "Monomials",
    "NegativeWeights",
    "Options",
    "Point",
    "Polynomials",
    "Process",
    "Report",
    "Rounding",
    "Solution",
    "Solved",
    "Sparsity",
    "System",
    "Terms",
    "WideAffine",
    "WidePolynomials",
    "WideSolution",
    "best_policy",
    "has_negative",
    "iterate_plainly",
    "products",
    "solve",
    "solve_widely",
    "times",
    "widest_band",
]

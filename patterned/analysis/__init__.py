"""What follows from rules alone: where cells can be non-zero, what is worth keeping, and in what order to go.

`plan` lists the passes. Importing this package loads isl, so only a job that wants loops does.
"""

from .expose import exposed_values, outline
from .order import Unordered
from .plan import Variant, plan_program
from .polyhedra import Polyhedron, has_lookup, pruned
from .program import Array, Coordinate, Piece, Program, Step, Tabled, Timed, pieces_in, steps_in
from .statements import Access, Statement, at, both_ways, canonical

__all__ = [
    "Access", "Array", "Coordinate", "Piece", "Polyhedron", "Program", "Statement", "Step", "Tabled", "Timed",
    "Unordered", "Variant", "at", "both_ways", "canonical", "exposed_values", "has_lookup", "outline",
    "pieces_in", "plan_program", "pruned", "steps_in",
]  # fmt: skip

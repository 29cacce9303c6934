"""What follows from rules alone: which cells can matter, what is worth keeping, and in what order to go.

`plan` lists the passes. Importing this package loads isl, so only a job that wants loops does.
"""

from .bands import Band
from .expose import exposed_values, outline
from .order import Unordered
from .plan import Variant, plan_program
from .polyhedra import Polyhedron, has_lookup, pruned
from .program import Array, Coordinate, Piece, Program, Segments, Step, Tabled, Timed, pieces_in, steps_in
from .statements import Access, Factor, Statement, at, canonical, is_within, reads_of

__all__ = [
    "Access", "Array", "Band", "Coordinate", "Factor", "Piece", "Polyhedron", "Program", "Segments", "Statement",
    "Step", "Tabled", "Timed", "Unordered", "Variant", "at", "canonical", "exposed_values", "has_lookup",
    "is_within", "outline", "pieces_in", "plan_program", "pruned", "reads_of", "steps_in",
]  # fmt: skip

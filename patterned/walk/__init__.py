"""Single derivations, read off finished charts from the top down. It makes no difference how the charts were filled.

`split_wide` takes apart the rules that have too many terms for each cell, `plan_search` orders the loops that list a
cell's terms, `assemble` writes those out for the kernels, and a `Forest` runs them.
"""

from .assemble import Assembly, assemble
from .charts import lay_out, strides_of
from .forest import Forest, Walks
from .search import Listed
from .split import OWN, Piece, Split, split_wide

__all__ = [
    "OWN",
    "Assembly",
    "Forest",
    "Listed",
    "Piece",
    "Split",
    "Walks",
    "assemble",
    "lay_out",
    "split_wide",
    "strides_of",
]

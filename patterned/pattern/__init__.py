"""Axes and immutable patterns: where a tensor's stored elements sit."""

from .access import Gather, nothing_of, place, transfer
from .axes import (
    Axis,
    IndexAxis,
    PhysicalAxis,
    ProductAxis,
    SumAxis,
    axes_of,
    pattern_of,
    productAxis,
    unitAxis,
)
from .intersect import intersect, restrict
from .listing import Collapse, collapse, listed, support, unite
from .pattern import Coordinate, Pattern, Table
from .pieces import concatenate, narrow
from .reshape import reshape
from .rows import Indices, match_rows, ranges, unique_rows

__all__ = [
    "Axis",
    "Collapse",
    "Coordinate",
    "Gather",
    "IndexAxis",
    "Indices",
    "Pattern",
    "PhysicalAxis",
    "ProductAxis",
    "SumAxis",
    "Table",
    "axes_of",
    "collapse",
    "concatenate",
    "intersect",
    "listed",
    "match_rows",
    "narrow",
    "nothing_of",
    "pattern_of",
    "place",
    "productAxis",
    "ranges",
    "reshape",
    "restrict",
    "support",
    "transfer",
    "unique_rows",
    "unitAxis",
    "unite",
]

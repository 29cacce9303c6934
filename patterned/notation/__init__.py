"""Text to rules, and binding tensors to them.

`syntax` reads a text into a `tree`, `expand` writes out its parentheses, `lengths` finds which axes share a size,
`meaning` makes a rule for each case of each product, and `resolve` joins these steps. None of that looks at a tensor.
`binding` then gives sizes their values, and `graphs` shows the result as an `FGG`.
"""

from .binding import bind, literal_weights, named_tensors, resolve_for, tensor_names, with_sizes_apart
from .graphs import BoundText, parse_fgg
from .lengths import Axis
from .names import names_in
from .resolve import Resolved
from .ruler import Ruler, table_checks

__all__ = [
    "Axis", "BoundText", "Resolved", "Ruler", "bind", "literal_weights", "named_tensors", "names_in", "parse_fgg",
    "resolve_for", "table_checks", "tensor_names", "with_sizes_apart",
]  # fmt: skip

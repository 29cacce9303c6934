"""Text to rules, and binding tensors to them.

`syntax` reads a text, `expand` writes out its parentheses, `lengths` finds which axes share a size, and `resolve`
makes the `RuleSet`. None of that looks at a tensor. `binding` then gives sizes their values, and `graphs` shows
the result as an `FGG`.
"""

from .binding import bind, fit, resolve_for, tensor_names
from .graphs import parse_fgg, text_as_fgg
from .resolve import Resolved

__all__ = ["Resolved", "bind", "fit", "parse_fgg", "resolve_for", "tensor_names", "text_as_fgg"]

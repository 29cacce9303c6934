"""The command line's changes to a grammar's weights: -w, -n and --semiring."""

from __future__ import annotations

import torch

from ..errors import PatternedError, brief
from ..formats import parse_json, read_json, weights_of_shape
from ..grammar import FGG, Graph
from ..semiring import BuiltinSemiring, RealSemiring
from ..tensor import PatternedTensor, einsum, in_semiring


def read_weights(text: str, shape: tuple[int, ...], option: str) -> PatternedTensor:
    """Weights typed as JSON, or read from the file named after an @."""
    try:
        j = read_json(text[1:]) if text.startswith("@") else parse_json(text, "the text")
        return weights_of_shape(j, shape, torch.float64)
    except PatternedError as error:
        raise PatternedError(f"{option}: {error}") from None


def supply(fgg: FGG, name: str, text: str) -> str:
    """Carry out one -w, and return the name of the factor that it made."""
    option = f"-w {brief(name)}"
    if not fgg.has_edge_label_name(name):
        raise PatternedError(f"{option}: the grammar has no such label")
    label = fgg.get_edge_label(name)
    if name in fgg.factors or fgg.rules(label):
        raise PatternedError(f"{option}: it has {'weights' if label.is_terminal else 'rules'} already")
    weights = read_weights(text, fgg.shape(label), option)
    if label.is_nonterminal:
        if fgg.has_edge_label_name(name := f"{name}_weights"):
            raise PatternedError(f"{option}: the grammar has a label {brief(name)} already")
        rhs = Graph()
        rhs.ext = [rhs.new_node(node_label.name) for node_label in label.type]
        rhs.new_edge(name, rhs.ext, is_terminal=True)
        fgg.new_rule(label.name, rhs)
    fgg.new_finite_factor(name, weights)
    return name


def normalize(fgg: FGG, name: str, dim_text: str) -> None:
    """Carry out one -n."""
    option = f"-n {brief(name)}"
    name = name if name in fgg.factors else f"{name}_weights"
    if name not in fgg.factors:
        raise PatternedError(f"{option}: the grammar has no such factor")
    physical, pattern = in_semiring(fgg.factors[name].weights, RealSemiring())
    dims = list(range(len(pattern.axes)))
    try:
        del (others := dims.copy())[int(dim_text)]
    except (ValueError, IndexError):
        raise PatternedError(f"{option}: DIM is {brief(dim_text)}, but the factor has {len(dims)} axes") from None
    if physical.isinf().any():
        raise PatternedError(f"{option}: weights that hold Infinity cannot be normalized")
    if (physical.abs() > 2.0**960).any():  # so that the sums cannot overflow
        physical = physical * 2.0**-64
    ones = PatternedTensor.of(torch.ones_like(physical), pattern)
    totals = einsum(einsum(PatternedTensor.of(physical.abs(), pattern), dims, others), others, ones, dims, dims)
    divisors = totals.stored_on(pattern)
    fgg.new_finite_factor(name, PatternedTensor.of(physical / divisors.masked_fill(divisors == 0, torch.inf), pattern))


def convert(x: PatternedTensor, semiring: BuiltinSemiring, what: str) -> PatternedTensor:
    """Plain weights as elements of a semiring, on its device."""
    physical = x.physical.to(semiring.device)
    if semiring.is_real:
        return x if physical is x.physical else x.nonphysical().reincarnate(physical)
    if (physical < 0).any() or (x.default < 0 and not x.pattern.is_full):
        raise PatternedError(f"{what} has a negative weight, which only the real semiring can take")
    default = semiring.from_real(physical.new_tensor(abs(x.default))).item()
    return PatternedTensor.of(semiring.from_real(physical), x.pattern, default)

"""Random patterned tensors, each with a dense twin that is built without the library's pattern algebra."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch
from hypothesis import strategies as st

import patterned as pt

SIZES = st.sampled_from([1, 2, 2, 3, 3, 4, 6, 6, 0])
SEMIRINGS = {
    "real": pt.RealSemiring(),
    "log": pt.LogSemiring(),
    "viterbi": pt.ViterbiSemiring(),
    "bool": pt.BoolSemiring(),
}


class Twins(NamedTuple):
    patterned: pt.PatternedTensor
    dense: torch.Tensor  # a leaf of its own
    stored: torch.Tensor  # which cells the pattern reaches


def position(axis, index):
    if isinstance(axis, pt.PhysicalAxis):
        return index.get(axis, 0)
    if isinstance(axis, pt.SumAxis):
        return axis.before + position(axis.term, index)
    if isinstance(axis, pt.IndexAxis):
        return int(axis.table[tuple(index.get(physical, 0) for physical in axis.paxes)])
    place = 0
    for factor in axis.factors:
        place = place * factor.numel() + position(factor, index)
    return place


def enumerate_dense(physical, paxes, vaxes, default):
    shape = [axis.numel() for axis in vaxes]
    dense, stored = torch.full(shape, default, dtype=physical.dtype), torch.zeros(shape, dtype=torch.bool)
    for indices in itertools.product(*(range(axis.numel()) for axis in paxes)):
        cell = tuple(position(axis, dict(zip(paxes, indices, strict=True))) for axis in vaxes)
        assert not stored[cell]
        dense[cell], stored[cell] = physical.detach()[indices], True
    return dense, stored


def _axis(draw, size, paxes, depth=0):
    kinds = ["physical", "physical", "shared"] + ["sum", "product"] * (size > 1 and depth < 2)
    kind = draw(st.sampled_from(kinds))
    if kind == "sum":
        inner = draw(st.integers(1, size - 1))
        before = draw(st.integers(0, size - inner))
        return pt.SumAxis(before, _axis(draw, inner, paxes, depth + 1), size - inner - before)
    if kind == "product":
        first = draw(st.sampled_from([n for n in range(size, 0, -1) if size % n == 0][::-1][1:]))
        return pt.ProductAxis((_axis(draw, first, paxes, depth + 1), _axis(draw, size // first, paxes, depth + 1)))
    if kind == "shared" and (same := [axis for axis in paxes if axis.numel() == size]):
        return draw(st.sampled_from(same))
    paxes.append(pt.PhysicalAxis(size))
    return paxes[-1]


@st.composite
def axes(draw, shape):
    """paxes and vaxes of any kind for a shape: some dimensions listed, looked up, or built from expressions."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    paxes, vaxes = [], {}
    kind = draw(st.sampled_from(["affine", "affine", "listed", "looked up"])) if shape and all(shape) else "affine"
    dims = draw(st.lists(st.sampled_from(range(len(shape))), min_size=1, unique=True)) if kind != "affine" else []
    if kind == "listed":
        sizes = [shape[dim] for dim in dims]
        cells = rng.permutation(math.prod(sizes))[: draw(st.integers(0, math.prod(sizes)))]
        paxes.append(pt.PhysicalAxis(len(cells)))
        for dim, column in zip(dims, np.unravel_index(cells, sizes), strict=True):
            vaxes[dim] = pt.IndexAxis(column, paxes, shape[dim])
    for dim, size in enumerate(shape):
        if dim not in vaxes and not (kind == "looked up" and dim == dims[0]):
            vaxes[dim] = _axis(draw, size, paxes)
    if kind == "looked up":  # a few positions for each row of some other physical axes
        size, rows = shape[dims[0]], paxes[: draw(st.integers(0, len(paxes)))]
        paxes.append(pt.PhysicalAxis(draw(st.integers(1, min(2, size)))))
        table = rng.random([*(axis.numel() for axis in rows), size]).argsort(-1)[..., : paxes[-1].numel()]
        vaxes[dims[0]] = pt.IndexAxis(table, [*rows, paxes[-1]], size, runtime=draw(st.booleans()))
    return draw(st.permutations(paxes)), [vaxes[dim] for dim in range(len(shape))]


@st.composite
def twins(draw, shape, semiring="real", default=None, scale=1.0, zeros=True):
    """Positive weights below `scale`, and a few stored zeros, converted to a semiring."""
    paxes, vaxes = draw(axes(tuple(shape)))
    rng = np.random.default_rng([draw(st.integers(0, 999)), *shape])
    lengths = [axis.numel() for axis in paxes]
    expanded = draw(st.integers(0, 5)) == 0 and semiring != "viterbi"
    values = rng.uniform(0.1, 1, lengths[expanded:]) * scale
    physical = torch.tensor(values * (rng.random(values.shape) > 0.15 * zeros * draw(st.booleans())))
    physical = SEMIRINGS[semiring].from_real(physical).expand(lengths)
    if default is None:
        plain = torch.tensor(draw(st.sampled_from([0, 0, 0, 0.5 * scale])), dtype=torch.float64)
        default = SEMIRINGS[semiring].from_real(plain).item()
    dense, stored = enumerate_dense(physical, paxes, vaxes, default)
    x = pt.PatternedTensor(physical, paxes, vaxes, default)
    return Twins(x.requires_grad_(semiring != "bool"), dense.requires_grad_(semiring != "bool"), stored)


def assert_close(found, expected, rtol=1e-10):
    found = found.to_dense() if isinstance(found, pt.PatternedTensor) else found
    torch.testing.assert_close(found, expected, rtol=rtol, atol=1e-13, equal_nan=True)


def assert_gradient(x: Twins, expected=None, rtol=1e-9):
    """The dense gradient on stored cells, NaN exactly off the pattern, and no NaN in the storage."""
    expected = x.dense.grad if expected is None else expected
    expected = torch.zeros_like(x.dense) if expected is None else expected
    assert not x.patterned.physical.grad.isnan().any()
    assert_close(x.patterned.grad, expected.masked_fill(~x.stored, math.nan), rtol)


def dense_einsum(operands, inputs, output, sizes, semiring):
    """An einsum by multiplying everything out. Log-weights are given as plain weights."""
    letters = list(sizes)
    grids = dict(zip(letters, np.indices(list(sizes.values())), strict=True))
    terms = torch.ones(list(sizes.values()), dtype=torch.float64)
    for operand, term in zip(operands, inputs, strict=True):
        terms = terms * operand[tuple(torch.from_numpy(grids[letter]) for letter in term)]
    shape = [sizes[letter] for letter in output]
    cells = sum((grids[x] * math.prod(shape[i + 1 :]) for i, x in enumerate(output)), np.zeros(terms.shape, np.int64))
    reduction = "sum" if semiring in ("real", "log") else "amax"
    total = terms.new_zeros(math.prod(shape)).scatter_reduce(
        0, torch.as_tensor(cells).flatten(), terms.flatten(), reduction
    )
    return total.reshape(shape)


def as_plain(x, semiring):
    return x.exp() if semiring in ("log", "viterbi") else x.double()


def weigh(result, semiring, seed=0):
    """A scalar that depends on every non-zero entry of a dense result in the semiring."""
    weights = torch.tensor(np.random.default_rng(seed).uniform(-1, 2, result.shape))
    return (weights * (result if semiring == "real" else result.masked_fill(result == -math.inf, 0))).sum()


def from_plain(x, semiring):
    if semiring in ("log", "viterbi"):
        return x.masked_fill(x == 0, 1).log().masked_fill(x == 0, -math.inf)
    return x if semiring == "real" else x != 0

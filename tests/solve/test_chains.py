"""Stiff Markov chains keep all their digits, and an answer that does not is never silent."""

import math
import warnings
from fractions import Fraction

import numpy as np
import pytest
import torch
from networks import walk

import patterned as pt

LOG = pt.LogSemiring()


def heads_in_a_row(n, heads=0.5, left=0.75):
    """From the middle, go left or right; then throw n heads in a row to reach that end, or start again."""
    inner = np.delete(np.arange(1, 2 * n), n - 1)
    sources = np.concatenate([[n, n], inner, inner])
    targets = np.concatenate([[n - 1, n + 1], inner + np.sign(inner - n), np.full(len(inner), n)])
    return (sources, targets), np.concatenate([[left, 1 - left], np.repeat([heads, 1 - heads], len(inner))])


def as_weights(x, semiring):
    with np.errstate(divide="ignore"):
        return x if semiring is None else np.log(x)


@pytest.mark.parametrize("semiring", [None, LOG], ids=["real", "log"])
@pytest.mark.parametrize("spelling", ["edges", "patterned", "dense"])
@pytest.mark.parametrize(("n", "heads"), [(14, 0.5), (40, 0.5), (100, 0.3), (500, 0.1)])
def test_the_chance_of_an_end_however_rarely_it_comes(n, heads, spelling, semiring):
    edges, w = heads_in_a_row(n, heads, 0.7)
    x, _, by_goal = walk(
        edges, as_weights(w, semiring), as_weights(np.eye(1, 2 * n + 1)[0], semiring), semiring, spelling
    )
    chances = x if semiring is None else np.exp(x)
    assert chances[n] == pytest.approx(0.7, rel=1e-12 if n < 500 else 1e-10)
    assert by_goal[0] == pytest.approx(chances.sum() if semiring is None else 2 * n, rel=1e-9)


@pytest.mark.parametrize("spelling", ["edges", "dense"])
def test_a_chain_written_forwards(spelling):
    (sources, targets), w = heads_in_a_row(80, 0.3)
    visits = walk((targets, sources), w, np.eye(161)[80], spelling=spelling)[0]
    assert visits[[0, -1]] == pytest.approx([0.75, 0.25], rel=1e-13)
    assert visits[80] == pytest.approx(0.3**-79, rel=1e-13)


@pytest.mark.parametrize("copies", [1, 30])
@pytest.mark.parametrize("semiring", [None, LOG], ids=["real", "log"])
def test_ways_out_that_are_lost_in_the_sum_of_their_rows(semiring, copies, tier):
    sources, targets, w = np.array([2, 2, 3, 3]), np.array([3, 0, 2, 1]), np.array([1, 3e-20, 1, 1e-20])
    edges = tuple((own + 4 * np.arange(copies)[:, None]).ravel() for own in (sources, targets))
    b = np.tile([1.0, 0, 0, 0], copies)
    x, _, by_b = walk(edges, as_weights(np.tile(w, copies), semiring), as_weights(b, semiring), semiring)
    assert (x if semiring is None else np.exp(x)) == pytest.approx(np.tile([1, 0, 0.75, 0.75], copies), rel=1e-13)
    assert by_b[::4] == pytest.approx(2.5 if semiring is None else 3, rel=1e-13)


def test_closed_classes_beside_a_stiff_part():
    (sources, targets), w = heads_in_a_row(60)
    edges, w = (np.append(sources, [0, 120]), np.append(targets, [0, 120])), np.append(w, [1, 1])
    steps = np.where(np.isin(np.arange(121), [0, 120]), 0.0, 1)
    for spelling in "edges", "dense":
        assert walk(edges, w, steps, spelling=spelling)[0][[0, 60]] == pytest.approx([0, 3 * 2.0**59 - 2], rel=1e-13)
        with pytest.warns(pt.CriticalWarning):
            x = walk(edges, w, steps + np.eye(121)[0], spelling=spelling)[0]
        assert np.isposinf(x[:-1]).all() and x[-1] == 0


@pytest.mark.parametrize("semiring", [None, LOG], ids=["real", "log"])
@pytest.mark.parametrize("spelling", ["edges", "dense"])
@pytest.mark.parametrize("n", [10, 25, 35, 42, 60])
def test_a_disguised_chain_is_right_or_warns(n, spelling, semiring):
    edges, w = heads_in_a_row(n)
    units = 2.0 ** np.random.default_rng(n).integers(-3, 4, 2 * n + 1)
    w, b = w * units[edges[0]] / units[edges[1]], np.eye(1, 2 * n + 1)[0] * units
    with warnings.catch_warnings(record=True, action="always", category=pt.CriticalWarning) as warned:
        x = walk(edges, as_weights(w, semiring), as_weights(b, semiring), semiring, spelling)[0][n]
    assert warned or (x if semiring is None else math.exp(x)) == pytest.approx(0.75 * units[n], rel=1.5e-8)
    assert not warned or n > 20


@pytest.mark.parametrize("mask", [-1e4, -1e8, -1e10, -1e30])
@pytest.mark.parametrize("size", [2, 40])
def test_a_mask_does_not_make_a_slow_loop_critical(mask, size, way):
    loops = torch.full((size, size), -math.inf, dtype=torch.float64)
    loops[0, 0], loops[1:, 1:] = math.log(0.5), math.log(0.999999 / (size - 1))
    b = torch.full((size,), mask, dtype=torch.float64).index_fill(0, torch.tensor(0), 0)
    fgg = pt.parse_fgg("Z += X[i]\nX[i] += b[i] + m[i,j] * X[j]", b=b, m=loops)
    assert pt.sum_product(fgg, semiring=LOG, way=way).item() == pytest.approx(math.log(2), rel=1e-14)


@pytest.mark.parametrize(("dtype", "bits"), [(torch.bfloat16, 8), (torch.float16, 11)])
def test_every_narrow_loop_below_one_is_finite(dtype, bits):
    loops = 1 - torch.arange(1, 9) * 2.0**-bits
    x = pt.sum_product(pt.parse_fgg("X[i] += 1 + p[i] * X[i]", p=loops.to(dtype))).to_dense()
    assert torch.equal(x, torch.tensor([float(Fraction(2**bits, k)) for k in range(1, 9)]).to(dtype))
    with pytest.warns(pt.CriticalWarning):
        assert (
            pt.sum_product(pt.parse_fgg("X += 1 + p[i] * X", p=torch.full((3,), 1 / 3, dtype=dtype))).item() == math.inf
        )

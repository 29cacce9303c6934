"""Scalar cells in kernels, against dense algebra, SciPy and the stages that go level by level."""

import dataclasses
import math
import warnings

import networks
import numpy as np
import pytest
import torch
from grammars import random_grammars
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import WALK, chances, dense, expander, grid, islands, ring, walk
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path
from strategies import SEMIRINGS
from tiers import set_tier

import patterned as pt
from patterned import thresholds
from patterned.engine import Schedule
from patterned.query import Evaluation

inf, LOG, MIN_PLUS = math.inf, pt.LogSemiring(), pt.MinPlusSemiring()
SHAPES = [ring, grid, networks.tree, expander, islands]


@pytest.mark.parametrize("spelling", ["edges", "patterned"])
@pytest.mark.parametrize("n", [25, 900])
@pytest.mark.parametrize("shape", SHAPES)
def test_walks_agree_with_a_dense_solve(shape, n, spelling):
    rng = np.random.default_rng(n)
    edges, b = shape(n, rng), rng.random(n)
    w = chances(edges[0], rng, 0.95)
    inverse = np.linalg.inv(np.eye(n) - dense(edges, w, n))
    x, adjoint = inverse @ b, inverse.sum(0)
    for found, expected in zip(
        walk(edges, w, b, None, spelling), (x, adjoint[edges[0]] * x[edges[1]], adjoint), strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-12)
    adjoint = (1 / x) @ inverse
    in_logs = np.log(x), adjoint[edges[0]] * x[edges[1]] * w, adjoint * b
    for found, expected in zip(walk(edges, np.log(w), np.log(b), LOG, spelling), in_logs, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-11)


@pytest.mark.parametrize("semiring", [None, LOG, MIN_PLUS], ids=repr)
def test_the_tiers_give_the_same_bits(semiring, monkeypatch):
    results = []
    for tier in "interpreted", "compiled":
        set_tier(monkeypatch, tier)
        rng = np.random.default_rng(0)
        edges = islands(600, rng, 12)
        w, b = chances(edges[0], rng, 0.9), rng.random(600)
        results.append([x.tobytes() for x in walk(edges, np.log(w) if semiring is LOG else w, b, semiring)])
    assert results[0] == results[1]


@pytest.mark.parametrize("semiring", ["real", "log"])
def test_many_small_cycles_of_every_fate_stay_in_the_kernel(semiring, tier):
    # Regular, absorbing, closed, divergent, branching, and branching without bound.
    plain = {"c": [1, 0, 1, 1, 0.25, 2], "l": [0.5, 1, 1, 1.5], "q": [0.75, 1]}
    given = {
        k: SEMIRINGS[semiring].from_real(torch.tensor(x).double().expand(20, -1)).clone() for k, x in plain.items()
    }
    text = "shape c[B,n], l[B,a], q[B,b], X[B,n]\nX[s,i] += c[s,i] + l[s,i] * X[s,i] + q[s,i-4] * X[s,i] * X[s,i]"
    fgg = pt.parse_fgg(text, **given | {"c": given["c"].requires_grad_()})
    call = pt.SumProduct.prepare(fgg, semiring=SEMIRINGS[semiring], way="cells")
    with pytest.warns(pt.CriticalWarning):
        (x,) = call.run()
    assert len(call.reports()) == 2, "the general solver reports each of its cycles by itself"
    expected = SEMIRINGS[semiring].from_real(torch.tensor([2, 0, inf, inf, 1 / 3, inf], dtype=torch.float64))
    torch.testing.assert_close(x.to_dense(), expected.expand(20, -1), rtol=1e-14, atol=0)
    (slopes,) = torch.autograd.grad(x.to_dense(), given["c"], torch.ones(20, 6, dtype=torch.float64))
    assert slopes[7].tolist() == pytest.approx(
        [2, inf, inf, inf, 2, inf] if semiring == "real" else [1, 0, inf, inf, 1.5, inf]
    )


@pytest.mark.parametrize("has_negatives", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_shortest_paths_agree_with_scipy(shape, has_negatives, tier):
    rng = np.random.default_rng(1)
    edges = tuple(np.unique(np.stack(shape(900, rng)), axis=1))
    w, heights = rng.integers(1, 4, len(edges[0])).astype(float), rng.integers(9, size=900) * has_negatives
    b, tilted = np.where(np.arange(900) == 3, 0, inf), w + heights[edges[0]] - heights[edges[1]]
    expected = shortest_path(csr_array((w, edges[::-1]), (900, 900)), indices=3) + heights - heights[3]
    x, uses, ends = walk(edges, tilted, b, MIN_PLUS)
    assert np.array_equal(x, expected)
    # Among the many ties, the gradient marks one path from each node.
    reached = np.isfinite(x)
    assert (
        uses @ tilted == x[reached].sum() and ends[3] == reached.sum() and np.count_nonzero(uses) == reached.sum() - 1
    )
    assert np.array_equal(walk(edges, np.ones(len(w), bool), b == 0, pt.BoolSemiring())[0], reached)


@pytest.mark.parametrize("semiring", [None, MIN_PLUS], ids=repr)
@pytest.mark.parametrize("shape", SHAPES)
def test_the_code_for_graphs_beyond_the_cache_changes_no_answer(shape, semiring, monkeypatch):
    set_tier(monkeypatch, "interpreted")
    rng = np.random.default_rng(2)
    edges = shape(900, rng)
    given = edges, chances(edges[0], rng, 0.9), 9 * rng.random(900), semiring
    expected = walk(*given)
    pt.clear_caches()
    monkeypatch.setattr(thresholds, "UNCACHED_CELLS", 20)
    monkeypatch.setattr(thresholds, "LONG_HEAP", 6)
    monkeypatch.setattr(thresholds, "QUEUE_BATCH", 8)
    monkeypatch.setattr(thresholds, "LISTED_AT_ONCE", 37)
    for found, own in zip(walk(*given), expected, strict=True):
        np.testing.assert_allclose(found, own, rtol=1e-13)


@pytest.mark.parametrize("degree", [1, 3])
def test_a_large_gradient_is_an_ordinary_tensor_that_keeps_little_alive(degree, monkeypatch):
    monkeypatch.setattr(thresholds, "HUGE_PAGE_BYTES", 64)
    rng, n = np.random.default_rng(0), 900
    edges = expander(n, rng, degree)
    w, b = (torch.tensor(x, requires_grad=True) for x in (chances(edges[0], rng, 0.9), rng.random(n)))
    x = pt.sum_product(pt.parse_fgg(WALK, source=edges[0], target=edges[1], w=w, b=b), way="cells").to_dense()
    adjoint = np.linalg.inv(np.eye(n) - dense(edges, w.detach().numpy(), n)).sum(0)
    expected = adjoint[edges[0]] * x.detach().numpy()[edges[1]], adjoint
    for found, own in zip(torch.autograd.grad(x.sum(), (w, b)), expected, strict=True):
        assert found.untyped_storage().nbytes() <= 2 * own.nbytes
        np.testing.assert_allclose(found.detach_().resize_(9 * n)[: len(own)], own, rtol=1e-12)


@pytest.mark.parametrize("has_negatives", [False, True])
def test_shortest_paths_along_a_long_strip(has_negatives):
    """A plain work list takes quadratic time here."""
    rng, n = np.random.default_rng(0), 200_000
    edges, heights = networks.strip(n), rng.integers(300, size=n) * has_negatives
    w = rng.integers(1, 200, len(edges[0])).astype(float)
    x, _, ends = walk(edges, w + heights[edges[0]] - heights[edges[1]], np.where(np.arange(n), inf, 0), MIN_PLUS)
    assert np.array_equal(x, shortest_path(csr_array((w, edges[::-1])), indices=0) + heights - heights[0])
    assert ends[0] == n


@pytest.mark.parametrize("has_negatives", [False, True])
@pytest.mark.parametrize("lengths", [[0], [1], [0, 1, 10**9], range(1000)], ids=str)
def test_shortest_paths_with_a_long_queue(lengths, has_negatives):
    """The few negative lengths come to light only when many cells have their values."""
    rng, n = np.random.default_rng(0), 30_000
    edges = tuple(np.unique(expander(n, rng), axis=1))
    w, heights = rng.choice(lengths, len(edges[0])).astype(float), 500 * (np.arange(n) % 9000 == 7) * has_negatives
    tilted = w + heights[edges[0]] - heights[edges[1]]
    x, uses, ends = walk(edges, tilted, np.where(np.arange(n), inf, 0), MIN_PLUS)
    assert np.array_equal(x, shortest_path(csr_array((w, edges[::-1])), indices=0) + heights)
    assert ends[0] == n and uses @ tilted == x.sum()


def cheapest_by_rounds(head, left, right, w, b):
    """Whatever still improves after as many rounds as there are nodes is unbounded."""
    x = b.copy()
    for number in range(3 * len(b)):
        after = x.copy()
        with np.errstate(invalid="ignore"):
            np.fmin.at(after, head, w + x[left] + np.append(x, 0)[right])
        x = np.where((after < x) & (number >= len(b)), -inf, after)
    return x


@pytest.mark.parametrize("seed", range(6))
def test_hyperedges_with_gains_agree_with_rounds_of_improvement(seed, tier):
    rng, n = np.random.default_rng(seed), 30
    text = "X[v] += b[v]\nX[h[e]] += w[e] * X[l[e]] * X[r[e]]\nX[h[e]] += w[e] * X[l[e]] if r[e] < 0"
    for _ in range(25):
        head, left, right = rng.integers(n, size=(3, 70))
        right[rng.random(70) < 0.7] = -1
        heights = np.append(rng.integers(20, size=n), 0)
        w = rng.integers(-2, 12, 70) + heights[head] - heights[left] - heights[right] + 0.0
        b = np.where(rng.random(n) < 0.2, heights[:n] + rng.integers(30, size=n), inf)
        leaves = {"w": torch.tensor(w, requires_grad=True), "b": torch.tensor(b, requires_grad=True)}
        tables = dict(zip("hlr", map(torch.tensor, (head, left, right)), strict=True))
        x = pt.sum_product(pt.parse_fgg(text, **leaves, **tables), semiring=MIN_PLUS, way="cells").to_dense()
        assert np.array_equal(x.detach(), cheapest_by_rounds(head, left, right, w, b))
        uses, ends = torch.autograd.grad(total := x[x.isfinite()].sum(), list(leaves.values()))
        assert uses.numpy() @ w + ends.numpy() @ np.nan_to_num(b, posinf=0) == total


@pytest.mark.parametrize("spelling", ["edges", "dense"])
def test_a_negative_cycle_leaves_all_else_exact(spelling, way):
    edges = np.array([0, 1, 2, 3, 4, 4]), np.array([1, 0, 3, 2, 2, 0])
    w, b = np.float32([1e-5, 1e-5, 7000, -7001, 1, 1]), np.float32([2.00001e-5, 1e-5, 0, 0, 0])
    x = walk(edges, w, b, MIN_PLUS, spelling, way=way)[0]
    assert x.tolist() == [np.float32(2e-5), b[1], -inf, -inf, -inf]


@pytest.mark.parametrize("scale", [1, 1e3, 1e7])
@pytest.mark.parametrize("size", [4, 60])
def test_cycles_that_gain_only_rounding_error_gain_nothing(scale, size, way):
    heights = torch.rand(size, dtype=torch.float64, generator=torch.Generator().manual_seed(size)) * scale
    b = torch.full((size,), inf).index_fill(0, torch.tensor(0), 0).requires_grad_()
    fgg = pt.parse_fgg("X[i] += b[i] + c[i,j] * X[j]", b=b, c=(heights[:, None] - heights).float())
    with warnings.catch_warnings(action="ignore", category=pt.CriticalWarning):
        x = pt.sum_product(fgg, semiring=MIN_PLUS, way=way).to_dense()
    torch.testing.assert_close(x.double(), heights - heights[0], rtol=0, atol=3e-7 * scale)
    assert torch.autograd.grad(x.sum(), b)[0][0] == size


@pytest.mark.parametrize("gain", [-1, 0, 1])
def test_a_long_cycle_whose_weights_improve_paths(gain):
    n = 100_000
    w = np.where(np.arange(n) == 0, n - 1 - gain, -1.0)
    x, _, ends = walk(ring(n), w, np.zeros(n), MIN_PLUS)
    assert np.array_equal(x, np.full(n, -inf) if gain > 0 else -(-np.arange(n) % n))
    assert gain > 0 or ends[0] == n


def test_unbounded_paths_between_all_pairs():
    costs = torch.ones(40, 40, dtype=torch.float64)
    costs[:20, 20:], costs[20, 21], costs[21, 20] = inf, 1, -1.5
    for text in "X[i,k] += c[i,k] + c[i,j] * X[j,k]", "X[i,k] += c[i,k] + X[i,j] * X[j,k]":
        x = pt.sum_product(pt.parse_fgg(text, c=costs), semiring=MIN_PLUS).to_dense()
        assert torch.equal(x[:20], costs[:20]) and x[20:].isneginf().all()


def test_hyperedges_and_second_derivatives():
    rng, n = np.random.default_rng(0), 700
    head, left, right = torch.arange(n).repeat(2), *torch.tensor(rng.integers(n, size=(2, 2 * n)))
    b, w = torch.tensor(rng.random(n) / 2), torch.tensor(rng.random(2 * n) / 5, requires_grad=True)
    fgg = pt.parse_fgg("X[v] += b[v]\nX[h[e]] += w[e] * X[l[e]] * X[r[e]]", b=b, w=w, h=head, l=left, r=right)
    assert isinstance(pt.SumProduct.prepare(fgg).program.stages[0], Schedule)
    expected, results = b, []
    for _ in range(80):
        expected = b.index_add(0, head, w * expected[left] * expected[right])
    for x in pt.sum_product(fgg).to_dense(), expected:
        (first,) = torch.autograd.grad(x.square().sum(), w, create_graph=True)
        results.append((x, first, *torch.autograd.grad(first.square().sum(), w)))
    torch.testing.assert_close(*results, rtol=1e-11, atol=1e-13)


def test_an_edge_list_is_listed_even_without_cycles():
    n = 20_000
    tables = {"source": torch.arange(1, n), "target": torch.arange(n - 1)}
    fgg = pt.parse_fgg(WALK, b=torch.ones(n), w=torch.ones(n - 1), **tables)
    assert pt.explain(fgg).ways == ["cells"] and pt.sum_product(fgg).tolist() == list(range(1, n + 1))


@settings(max_examples=settings().max_examples // 2)
@given(data=st.data(), way=st.sampled_from(["cells", "blocks"]))
def test_compiled_joins_find_what_python_does(data, way):
    fgg, results = data.draw(random_grammars("real", recursive=True))[0], []
    for most in inf, -1:
        pt.clear_caches()
        with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
            patch.setattr(thresholds, "INTERPRETED_PRODUCTS", most)
            results.append(pt.sum_product(fgg, way=way))
    assert results[0].pattern == results[1].pattern
    torch.testing.assert_close(results[0].physical, results[1].physical, rtol=1e-9, atol=1e-12)


def test_a_closure_outgrows_the_first_tables_of_the_joins():
    rng = np.random.default_rng(0)
    edges = np.unique(rng.integers(700, size=(2, 1100)), axis=1)
    links = pt.PatternedTensor.from_coordinates(edges, torch.ones(edges.shape[1], dtype=torch.bool), (700, 700))
    fgg = pt.parse_fgg("X[i,k] += same[i,k] + X[i,j] * e[j,k]", e=links, same=pt.PatternedTensor.eye(700).bool())
    x = pt.sum_product(fgg, semiring=pt.BoolSemiring())
    expected = shortest_path(csr_array((np.ones(edges.shape[1]), tuple(edges)), (700, 700))) < inf
    assert np.array_equal(x.to_dense(), expected) and 100_000 < x.physical.numel() == expected.sum()


def test_a_join_that_explodes_is_refused(monkeypatch):
    monkeypatch.setenv("PATTERNED_MEMORY_GB", "1")
    star = pt.PatternedTensor.from_coordinates(
        np.stack(networks.both_ways(np.zeros(29_999, int), np.arange(1, 30_000))), torch.ones(59_998)
    )
    with pytest.raises(pt.LimitError, match=r"lists \d{3},\d{3},\d{3} or more products"):
        pt.sum_product(pt.parse_fgg("X[i,k] += e[i,k] + X[i,j] * e[j,k]", e=star))


HYPEREDGES = "X[v] += b[v]\nX[s[e]] += w[e] * X[t[e]]\nX[h[f]] += q[f] * X[l[f]] * X[r[f]]"


@pytest.mark.parametrize("semiring", ["real", "log", "viterbi"])
@pytest.mark.parametrize("seed", [*range(6), 99])
def test_zeros_infinities_and_gains_agree_with_the_stages_by_levels(seed, semiring):
    rng, n, best = np.random.default_rng(seed), 120, semiring == "viterbi"

    def near(nodes):  # mostly in one group of four, and otherwise in an earlier one
        return torch.tensor(
            np.where(
                rng.random(len(nodes)) < 0.85,
                nodes // 4 * 4 + rng.integers(4, size=len(nodes)),
                rng.integers(nodes + 1),
            )
        )

    def weights(count, high):
        plain = rng.integers(-4, 2, count).astype(float) if best else np.log(rng.uniform(0, high, count))
        logs = torch.tensor(np.choose(rng.choice(3, count, p=[0.895, 0.1, 0.005]), [plain, -inf, inf]))
        return (logs.exp() if semiring == "real" else logs).requires_grad_()

    s, h = rng.integers(n, size=2 * n), rng.integers(n, size=n // 4)
    leaves = {"b": weights(n, 0.5), "w": weights(len(s), 0.6), "q": weights(len(h), 0.3)}
    tables = {"s": torch.tensor(s), "t": near(s), "h": torch.tensor(h), "l": near(h), "r": near(h)}
    call = pt.SumProduct.prepare(
        pt.parse_fgg(HYPEREDGES, **leaves, **tables), semiring=SEMIRINGS[semiring], way="cells"
    )
    by_levels = dataclasses.replace(call.program, stages=[call.program.stages[0].traceable()])
    results = []
    for program in call.program, by_levels:
        call = Evaluation(dataclasses.replace(call.call, program=program), call.storage)
        x = call.run()[0].to_dense()
        gradients = torch.autograd.grad(x[x.isfinite()].sum(), list(leaves.values()))
        # Ties may be broken differently, but any best derivations add up to the values.
        total = sum((g * w)[g != 0].sum() for g, w in zip(gradients, leaves.values(), strict=True))
        results.append((x, total) if best else (x, *gradients))
    torch.testing.assert_close(*results, rtol=1e-10, atol=1e-12)

"""Large linear systems: each is solved by the cheaper of elimination and iteration, within the memory limit."""

import math

import networks
import numpy as np
import pytest
import torch
from networks import chances, dense, expander, grid, ring, walk
from scipy.sparse import csr_array

import patterned as pt
from patterned.kernels.wide_arrays import narrowed, widened
from patterned.solve import Matrix, Sparsity
from patterned.solve.linear import factor
from patterned.solve.sparse import TooCostly, eliminate, plan_elimination

SHAPES = [networks.ring, networks.path, networks.grid, networks.tree, networks.wheel, expander, networks.islands]


def matrix_of(shape, n, stay):
    rng = np.random.default_rng(n)
    edges = shape(n, rng)
    return Matrix(Sparsity(int(edges[0].max()) + 1, *edges), chances(edges[0], rng, stay)), edges, rng


@pytest.mark.parametrize("n", [5, 36, 170])
@pytest.mark.parametrize("shape", SHAPES)
def test_elimination_agrees_with_lapack(shape, n, tier):
    matrix, edges, rng = matrix_of(shape, n, 0.9)
    size, plan = matrix.sparsity.size, plan_elimination(matrix.sparsity, math.inf)
    b, whole, leaks = rng.random(size), np.eye(size) - dense(edges, matrix.values, size), np.full(size, 0.1)
    for known_leaks in None, leaks:
        plain = eliminate(matrix, plan, known_leaks)
        wide = eliminate(
            matrix._replace(values=widened(matrix.values)), plan, known_leaks if known_leaks is None else widened(leaks)
        )
        for transposed in False, True:
            expected = np.linalg.solve(whole.T if transposed else whole, b)
            np.testing.assert_allclose(plain.solve(b, transposed), expected, rtol=1e-13)
            np.testing.assert_allclose(narrowed(wide.solve(widened(b), transposed)), expected, rtol=1e-13)
    assert eliminate(matrix._replace(values=matrix.values * 3), plan) is None


@pytest.mark.parametrize(("shape", "fill"), [(ring, 6), (networks.tree, 4), (networks.wheel, 8), (grid, 50)])
def test_the_order_of_elimination_keeps_sparse_what_can_be(shape, fill):
    sparsity = matrix_of(shape, 10_000, 0.9)[0].sparsity
    assert plan_elimination(sparsity, math.inf).factor_starts[-1] < fill * sparsity.size


def test_fill_is_charged_before_it_is_made(monkeypatch):
    sparsity = matrix_of(expander, 20_000, 0.9)[0].sparsity
    with pytest.raises(TooCostly):
        plan_elimination(sparsity, 1e9)
    monkeypatch.setenv("PATTERNED_MEMORY_GB", "0.05")
    with pytest.raises(pt.LimitError, match="20,000 unknowns .* more memory than the limit"):
        plan_elimination(sparsity, math.inf)


@pytest.mark.parametrize(
    ("shape", "stay", "kind"),
    [
        (expander, 0.9, "matrix-free"),
        (expander, 0.9999, "matrix-free"),
        (grid, 0.5, "matrix-free"),
        (grid, 0.99999, "sparse"),
    ],
)
def test_the_cheaper_solver_is_chosen(shape, stay, kind):
    matrix, edges, rng = matrix_of(shape, 40_000, stay)
    solver, b, theirs = factor(matrix), rng.random(40_000), csr_array((matrix.values, edges))
    for transposed in False, True:
        y = solver.solve(b, transposed)
        np.testing.assert_allclose(b + (theirs.T if transposed else theirs) @ y, y, rtol=1e-13)
    assert solver.kind == kind


def series_from_first(matrix, edges):
    """A constant term at state 0 alone, and the first terms of its series."""
    b, theirs = np.eye(1, matrix.sparsity.size)[0], csr_array((matrix.values, edges))
    total = b
    for _ in range(40):
        total = b + theirs @ total
    return b, total


def test_iteration_gets_the_smallest_entries_right():
    matrix, edges, _ = matrix_of(expander, 2000, 1e-9)
    b, expected = series_from_first(matrix, edges)
    solver = factor(matrix)
    np.testing.assert_allclose(solver.solve(b), expected, rtol=1e-12)
    assert expected.min() < 1e-60 and solver.kind == "matrix-free"


@pytest.mark.parametrize("stay", [1e-38, 1e-52])
def test_iteration_accepts_entries_that_underflow(stay, monkeypatch):
    monkeypatch.setenv("PATTERNED_MEMORY_GB", "0.05")
    matrix, edges, _ = matrix_of(expander, 20_000, stay)
    b, expected = series_from_first(matrix, edges)
    np.testing.assert_allclose(walk(edges, matrix.values, b)[0], expected, rtol=1e-12, atol=1e-320)
    assert expected.min() == 0


@pytest.mark.parametrize("radius", [0.999, 1.001, 1.5])
@pytest.mark.parametrize("shape", [expander, grid, ring])
def test_divergence_is_proved_where_row_sums_say_nothing(shape, radius, monkeypatch):
    monkeypatch.setenv("PATTERNED_MEMORY_GB", "0.05")
    matrix, edges, rng = matrix_of(shape, 22_500, radius)
    units = rng.uniform(1, 5, 22_500)
    x = walk(edges, matrix.values * units[edges[0]] / units[edges[1]], units)[0]
    np.testing.assert_allclose(x, units * (1000 if radius < 1 else math.inf), rtol=1e-10)


@pytest.mark.parametrize("n", [12, 300, 1000, 3000])
def test_a_cycle_whose_elimination_overflows_can_still_diverge(n):
    w = np.full(n, 1e200)
    w[0] = 1e-10
    assert np.isposinf(walk(ring(n), w, np.ones(n))[0]).all()
    assert np.isposinf(walk(ring(n), np.log(w), np.zeros(n), pt.LogSemiring())[0]).all()


def test_divergence_is_proved_where_one_sweep_overflows(monkeypatch):
    monkeypatch.setenv("PATTERNED_MEMORY_GB", "0.05")
    targets, sources = ring(20_000)
    others = np.random.default_rng(0).integers(20_000, size=(2, 60_000))
    x = walk((np.append(sources, others[0]), np.append(targets, others[1])), np.full(80_000, 1.5), np.ones(20_000))[0]
    assert np.isposinf(x).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_closed_chain_too_tangled_to_eliminate_is_critical(dtype, monkeypatch):
    monkeypatch.setenv("PATTERNED_MEMORY_GB", "0.05")
    matrix, edges, _ = matrix_of(expander, 20_000, 1)
    with pytest.warns(pt.CriticalWarning, match="within rounding"):
        assert np.isposinf(walk(edges, matrix.values.astype(dtype), np.ones(20_000, dtype))[0]).all()


@pytest.mark.parametrize("each", [-3.0, -1e-4, 2.0])
def test_a_long_cycle_in_logarithms(each):
    n = 100_000
    b = np.where(np.arange(n) == 0, 0, -math.inf)
    x, _, by_b = walk(ring(n), np.full(n, each), b, pt.LogSemiring())
    if each > 0:
        assert np.isposinf(x).all()
    else:
        np.testing.assert_allclose(
            x, each * (-np.arange(n) % n) - math.log1p(-math.exp(n * each)), rtol=1e-10, atol=1e-10
        )
        assert by_b[0] == pytest.approx(n, rel=1e-6)


@pytest.mark.parametrize(
    ("shape", "n", "stay"), [(grid, 10_000, 1e-3), (networks.path, 100_000, 0.9), (networks.strip, 100_000, 0.9)]
)
def test_one_source_on_a_large_graph_in_logarithms(shape, n, stay):
    matrix, edges, _ = matrix_of(shape, n, stay)
    after = np.where(np.arange(n) == 0, 0, -math.inf)
    x = walk(edges, np.log(matrix.values), after, pt.LogSemiring())[0]
    np.logaddexp.at(after, edges[0], np.log(matrix.values) + x[edges[1]])
    np.testing.assert_allclose(after, x, rtol=1e-13, atol=1e-13)
    assert -math.inf < x.min() < -745


@pytest.mark.parametrize("tilt", [0, 3])
@pytest.mark.parametrize("n", [1600, 12_000])
def test_a_walk_that_turns_often_has_its_closed_form_in_logarithms(n, tilt):
    rng, states = np.random.default_rng(n), np.arange(n)
    (sources, targets), heights, names = networks.path(n), tilt * rng.random(n), rng.permutation(n)
    w, b = (
        math.log(0.4) + heights[sources] - heights[targets],
        np.where(np.arange(n) == names[0], heights[0], -math.inf),
    )
    x, _, by_b = walk((names[sources], names[targets]), w, b, pt.LogSemiring())
    # With w = 0.4, x halves from each state to the next, but for its reflection at the far end.
    expected = math.log(1.25) - states * math.log(2) + np.log1p(-(0.25 ** (n - states))) + heights
    np.testing.assert_allclose(x[names], expected, rtol=1e-14, atol=1e-14)
    assert by_b[names[0]] == pytest.approx(n, rel=1e-11)


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("n", [200, 380, 3000])
def test_many_slow_loops_in_a_row_in_logarithms(n, squared):
    """Each multiplies by 256, so no common unit serves both Newton's start and its first step."""
    stay, order = math.log1p(-1 / 256), torch.tensor(np.random.default_rng(n).permutation(n))
    text = "X[v] += b[v] + stay * X[v]\nX[s[e]] += w[e] * X[t[e]]" + "\nX[v] += faint * X[v] * X[v]" * squared
    w, b = torch.zeros(n).double(), torch.full((n,), -math.inf).double()
    w[0], b[order[0]] = -8.0 * n, 0
    given = {"stay": torch.tensor(stay, dtype=torch.float64)} | ({"faint": w[0].clone()} if squared else {})
    fgg = pt.parse_fgg(text, b=b, w=w, s=order, t=order.roll(1), **given)
    x = pt.sum_product(fgg, semiring=pt.LogSemiring()).to_dense()
    np.testing.assert_allclose(x[order], np.arange(1, n + 1) * math.log(256), rtol=1e-13)


@pytest.mark.parametrize("shape", [ring, networks.path, networks.strip])
def test_entries_that_underflow_raise_no_warning(shape):
    matrix, edges, _ = matrix_of(shape, 80_000, 0.99)
    after = np.eye(1, 80_000)[0]
    x = walk(edges, matrix.values, after)[0]
    np.add.at(after, edges[0], matrix.values * x[edges[1]])
    np.testing.assert_allclose(after, x, rtol=1e-13, atol=1e-320)
    assert x.min() < 1e-320


@pytest.mark.parametrize("last", [-3e5, -1e5])
def test_a_long_cycle_in_logarithms_that_is_fed_everywhere(last):
    n = 100_000
    x = walk(ring(n), np.where(np.arange(n) == n - 1, last, 2.0), np.zeros(n), pt.LogSemiring())[0]
    expected = 2 * np.arange(n)[::-1] + np.log(np.expm1(-2 * np.arange(n, 0, -1)) / np.expm1(-2))
    np.testing.assert_allclose(x, expected if last < -2 * n else np.full(n, math.inf), rtol=1e-12, atol=1e-12)

"""Gauss and Seidel's sweep, row by row and in strips, against its definition in dense matrices."""

import math

import networks
import numpy as np
import pytest
from networks import chances, dense, expander

from patterned import thresholds
from patterned.kernels import strips
from patterned.solve import Matrix, Sparsity
from patterned.solve.linear import factor
from patterned.solve.sweeps import gauss_seidel


@pytest.fixture
def splits(monkeypatch):
    """Makes strips narrow, and lists the sizes of the matrices that are split into them."""
    sizes, split = [], strips.split

    def recorded(matrix, stars, strip_bits):
        sizes.append(len(stars))
        return split(matrix, stars, strip_bits)

    monkeypatch.setattr(thresholds, "LEAST_STRIP_BITS", 4)
    monkeypatch.setattr(thresholds, "MOST_STRIP_BITS", 5)
    monkeypatch.setattr(thresholds, "SCATTER_SAMPLE", 16)
    monkeypatch.setattr(strips, "split", recorded)
    monkeypatch.setattr(strips, "PLACE_BITS", 7)
    return sizes


def with_loops(size, rng, stay):
    """A random graph where some nodes have a loop, or two, and some edges come twice."""
    (sources, targets), loops = expander(size, rng), rng.integers(size, size=size // 2)
    edges = np.concatenate([sources, loops, sources[:9]]), np.concatenate([targets, loops, targets[:9]])
    return Matrix(Sparsity(size, *edges), chances(edges[0], rng, stay)), edges


@pytest.mark.parametrize("size", [30, 128, 203])
def test_a_sweep_solves_the_lower_triangle(size, splits, tier):
    matrix, edges = with_loops(size, rng := np.random.default_rng(size), 0.9)
    sweeps, whole, z = gauss_seidel(matrix), dense(edges, matrix.values, size), rng.normal(size=size)
    assert splits == [size] * (size > 32)
    inverse = np.linalg.inv(np.eye(size) - np.tril(whole))
    step, swept, swept_back = inverse @ np.triu(whole, 1), z.copy(), z.copy()
    sweeps.sweep(swept, False)
    sweeps.sweep(swept_back, True)
    for found, expected in (
        (sweeps.times(z, False, np.ones(size)), whole @ z),
        (sweeps.times(z, True, np.ones(size)), z @ whole),
        (swept, step @ z),
        (swept_back, z @ step),
        (sweeps.at_least(abs(z)), step @ abs(z)),
        (sweeps.finish(sweeps.prepare(z.copy(), False), False), inverse @ z),
        (sweeps.finish(sweeps.prepare(z.copy(), True), True), z @ inverse),
    ):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize("size", [30, 203])
def test_a_lower_bound_on_a_sweep_never_overflows(size, splits, tier):
    matrix, _ = with_loops(size, np.random.default_rng(size), 1e200)
    matrix.values[matrix.sparsity.rows == matrix.sparsity.columns] = 0.25
    assert 1e308 < gauss_seidel(matrix).at_least(np.ones(size)).max() < math.inf


@pytest.mark.parametrize("stay", [0.5, 0.999, 1.01, 3.0])
def test_iteration_in_strips_solves_or_proves_divergence(stay, splits):
    matrix, edges = with_loops(2000, rng := np.random.default_rng(0), stay)
    solver, b = factor(matrix), rng.random(2000)
    assert splits == [2000] and (solver is None) == (stay > 1)
    if solver is not None:
        whole = np.eye(2000) - dense(edges, matrix.values, 2000)
        np.testing.assert_allclose(solver.solve(b), np.linalg.solve(whole, b), rtol=1e-13 / (1 - stay))
        np.testing.assert_allclose(solver.solve(b, True), np.linalg.solve(whole.T, b), rtol=1e-13 / (1 - stay))
        assert solver.kind == "matrix-free"


def test_strips_are_only_for_scattered_entries_that_fit(splits, monkeypatch):
    rng = np.random.default_rng(0)
    edges = networks.strip(10_000, width=100)
    gauss_seidel(Matrix(Sparsity(10_000, *edges), chances(edges[0], rng, 0.9)))
    monkeypatch.setenv("PATTERNED_MEMORY_GB", "0.001")
    gauss_seidel(with_loops(10_000, rng, 0.9)[0])
    assert not splits

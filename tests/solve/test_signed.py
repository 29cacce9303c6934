"""Real weights of both signs, in recursions that are acyclic, or linear and convergent."""

import math

import numpy as np
import pytest
import torch

import patterned as pt
from patterned import tolerances

LINEAR = "x[i] += b[i] + a[i,j] * x[j]"
EDGES = "shape b[n], x[n]\nx[i] += b[i]\nx[row[e]] += w[e] * x[column[e]]"


def draw(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def with_derivatives(x, leaves):
    first = torch.autograd.grad(x.sin().sum(), leaves, create_graph=True)
    return x, first, torch.autograd.grad(sum(own.square().sum() for own in first), leaves)


def with_radius(a, radius):
    return a * radius / torch.linalg.eigvals(a).abs().max()


@pytest.mark.parametrize("size", [1, 3, 40])
@pytest.mark.parametrize("radius", [0.1, 0.97], ids=["so do the sizes", "only with its signs"])
def test_a_convergent_system_has_its_solution(size, radius, way):
    a, b = with_radius(draw(size, size), radius).requires_grad_(), draw(size, seed=1).requires_grad_()
    found = pt.sum_product(pt.parse_fgg(LINEAR, a=a, b=b), way=way).to_dense()
    expected = torch.linalg.solve(torch.eye(size, dtype=a.dtype) - a, b)
    torch.testing.assert_close(*(with_derivatives(x, [a, b]) for x in (found, expected)), rtol=1e-8, atol=1e-8)


def test_many_small_systems(tier):
    a, b = (draw(30, 2, 2) / 4).requires_grad_(), draw(30, 2, seed=1).requires_grad_()
    found = pt.sum_product(pt.parse_fgg("x[k,i] += b[k,i] + a[k,i,j] * x[k,j]", a=a, b=b), way="cells").to_dense()
    expected = torch.linalg.solve(torch.eye(2, dtype=a.dtype) - a, b)
    torch.testing.assert_close(*(with_derivatives(x, [a, b]) for x in (found, expected)))


@pytest.mark.parametrize("scale", [0.1, 0.4], ids=["so do the sizes", "only with its signs"])
def test_a_large_sparse_system(scale, monkeypatch):
    monkeypatch.setattr(tolerances, "SIGNED_DENSE_UNKNOWNS", 100)
    n, rng = 1600, np.random.default_rng(0)
    row, column = np.arange(n).repeat(4), rng.integers(0, n, 4 * n)
    w, b = (scale * draw(4 * n)).requires_grad_(), draw(n, seed=1).requires_grad_()
    found = pt.GrammarModule(EDGES, dense=True)(b=b, w=w, row=row, column=column)
    places = torch.tensor(row), torch.tensor(column)
    expected = torch.linalg.solve(torch.eye(n, dtype=w.dtype).index_put(places, -w, accumulate=True), b)
    torch.testing.assert_close(*([x, torch.autograd.grad(x.sin().sum(), [w, b])] for x in (found, expected)))


@pytest.mark.parametrize(
    ("a", "b"), [([[-1.0]], [1.0]), ([[0, 2.0], [-1, 0]], [1.0, 1]), ([[0, 1.0], [1, 0]], [1.0, -1])]
)
def test_a_series_without_a_limit_is_refused(a, b, way):
    with pytest.raises(pt.PatternedError, match="'x' has weights of both signs and does not converge"):
        pt.sum_product(pt.parse_fgg(LINEAR, a=a, b=b), way=way)


def test_a_series_of_negative_terms_can_be_infinite(way):
    assert pt.sum_product(pt.parse_fgg(LINEAR, a=[[2.0]], b=[-1.0]), way=way).tolist() == [-math.inf]


@pytest.mark.parametrize("way", ["loops", "cells", "blocks"])
def test_an_acyclic_recursion_may_be_nonlinear(way):
    text = "shape w[n], X[n+1,n+1]\nZ += X[0,n]\nX[i,i+1] += w[i]\nX[i,j] += X[i,k] * X[k,j] * split"
    w, split = draw(5).requires_grad_(), tensor(-0.7).requires_grad_()
    found = pt.sum_product(pt.parse_fgg(text, w=w, split=split), way=way).to_dense()
    torch.testing.assert_close(*(with_derivatives(x, [w, split]) for x in (found, 14 * w.prod() * split**4)))


def tensor(x):
    return torch.tensor(x, dtype=torch.float64)


def test_a_nonlinear_cycle_refuses_what_feeds_it_and_no_other(way):
    text = "Z += sign * X + sign * 0.5 * Z\nX += leaf + 0.5 * X * X"
    assert pt.sum_product(pt.parse_fgg(text, sign=-1.0, leaf=0.375), way=way).item() == pytest.approx(-1 / 3)
    with pytest.raises(pt.PatternedError, match="'leaf' has the negative weight -0.375.* 'X'"):
        pt.sum_product(pt.parse_fgg(text, sign=-1.0, leaf=-0.375), way=way)
    with pytest.raises(pt.PatternedError, match="no weight that feeds them can be negative"):
        pt.sum_product(pt.parse_fgg(text.replace("leaf", "{-leaf}"), sign=-1.0, leaf=0.375), way=way)


def test_numbers_may_leave_the_range_of_floats_before_a_signed_cycle(way):
    text = "x += y * big * big + a * x\ny += small * small"
    weights = {"small": tensor(1e-200), "big": tensor(1e200), "a": tensor(-0.5).requires_grad_()}
    z = pt.sum_product(pt.parse_fgg(text, **weights), way=way)
    z.backward()
    assert (z.item(), weights["a"].grad.item()) == pytest.approx((2 / 3, 4 / 9))

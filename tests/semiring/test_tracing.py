"""Users' semirings in compiled loops."""

import math

import numpy as np
import pytest
import torch
from semirings import Bottleneck, SoftMin

import patterned as pt
from patterned.runtime import kernels

GRID = """
shape d[n,m], F[n,m]
Z += F[-1,-1]
F[0,0] += d[0,0]
F[i,j] += d[i,j] * (F[i-1,j] + F[i,j-1] + F[i-1,j-1])
"""


def distances(n=5, m=4):
    return torch.rand(n, m, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).requires_grad_()


def by_hand(semiring, d):
    cells = {}
    for i, j in np.ndindex(*d.shape):
        first, *others = [cells[x] for x in ((i - 1, j), (i, j - 1), (i - 1, j - 1)) if x in cells] or [None]
        for other in others:
            first = semiring.add(first, other)
        cells[i, j] = d[i, j] if first is None else semiring.mul(d[i, j], first)
    return cells[i, j]


def semiring_of(add, mul=lambda x, y: x + y, zero=-math.inf, one=0.0):
    members = {"zero": zero, "one": one, "add": lambda _, x, y: add(x, y), "mul": lambda _, x, y: mul(x, y)}
    return type("Mine", (pt.Semiring,), members)()


TRACED = {
    "bottleneck": Bottleneck(),
    "soft minimum": SoftMin(0.3),
    "where": semiring_of(lambda x, y: torch.where(x >= y, x, y)),
    "log1p": semiring_of(lambda x, y: x.maximum(y) + (-(x - y).abs()).exp().log1p()),
    "expm1": semiring_of(
        lambda x, y: torch.log1p(x.expm1() + y.expm1()), lambda x, y: (x.expm1() * y.expm1()).log1p(), 0.0, math.log(2)
    ),
    "norm": semiring_of(lambda x, y: (x**3 + y**3) ** (1 / 3), torch.mul, 0.0, 1.0),
    "hypot": semiring_of(torch.hypot, torch.mul, 0.0, 1.0),
    "clamp": semiring_of(torch.maximum, lambda x, y: (x + y - 1).clamp(min=0), 0.0, 1.0),
}


@pytest.mark.parametrize("name", TRACED)
def test_loops_compute_what_the_operations_do(name):
    semiring, d = TRACED[name], (distances() / 20 + 0.95 if name == "clamp" else distances())
    assert pt.explain(fgg := pt.parse_fgg(GRID, d=d), semiring=semiring, way="loops").ways == ["loops"]
    found = []
    for z in pt.sum_product(fgg, semiring=semiring, way="loops").to_dense(), by_hand(semiring, d):
        (first,) = torch.autograd.grad(z.square(), d, create_graph=True)
        found.append([z, first, torch.autograd.grad(first.square().sum(), d)])
    torch.testing.assert_close(*found)


def test_a_large_job_is_compiled_by_default():
    d = distances(120, 100).float()
    assert pt.explain(fgg := pt.parse_fgg(GRID, d=d), semiring=Bottleneck()).ways == ["loops"]
    z = pt.sum_product(fgg, semiring=Bottleneck()).to_dense()
    assert z.dtype == torch.float32 and z == by_hand(Bottleneck(), d.detach())
    assert torch.equal(torch.autograd.grad(z, d)[0], (d == z).float())


def test_a_new_temperature_needs_no_new_code(monkeypatch):
    semiring, d = SoftMin(0.3), distances()
    module = pt.GrammarModule(GRID, semiring=semiring, dense=True, way="loops")
    module(d=d)
    semiring.temperature = 0.04
    monkeypatch.setattr(kernels, "write", None)
    torch.testing.assert_close(module(d=d), by_hand(semiring, d))


@pytest.mark.parametrize(
    ("semiring", "why"),
    [
        (
            semiring_of(lambda x, y: torch.stack(torch.broadcast_tensors(x, y)).logsumexp(0)),
            "add uses broadcast_tensors",
        ),
        (semiring_of(torch.maximum, lambda x, y: x + y if (x == x).all() else y), "mul uses all on a comparison"),
        (
            semiring_of(lambda x, y: torch.tensor(np.maximum(x.numpy(), y.numpy()))),
            "add uses numpy",
        ),
        (SoftMin(torch.tensor(0.5, requires_grad=True)), "add has a tensor of its own"),
    ],
)
def test_any_other_semiring_is_listed_and_explain_says_why(semiring, why):
    fgg = pt.parse_fgg(GRID, d=(d := distances(3, 3).detach()))
    assert f"no loops, since the semiring's {why}" in str(pt.explain(fgg, semiring=semiring, way="loops"))
    torch.testing.assert_close(pt.sum_product(fgg, semiring=semiring, way="loops").to_dense(), by_hand(semiring, d))

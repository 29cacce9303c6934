"""A batch whose examples each fit in memory is never refused."""

import itertools

import pytest
import torch

import patterned as pt

#: Each example is a Markov chain of its own, with true cycles.
CHAINS = "X[b,i] += stop[b,i] + move[b,i,j] * X[b,j] * scale[kind[b]]"


def test_a_wide_rule(monkeypatch):
    generator = torch.Generator().manual_seed(0)
    tie = torch.tensor([[1.0, 0.9], [0.9, 1.0]], dtype=torch.float64, requires_grad=True)
    like = {f"e{v}": torch.rand(600, 2, generator=generator, dtype=torch.float64) for v in range(10)}
    factors = [f"tie[x{u},x{v}]" for u, v in itertools.combinations(range(10), 2)] + [
        f"e{v}[b,x{v}]" for v in range(10)
    ]
    fgg, found = pt.parse_fgg(f"Z[b] += {' * '.join(factors)}", tie=tie, **like), []
    for limit in "4", "0.002":
        monkeypatch.setenv("PATTERNED_MEMORY_GB", limit)
        z = pt.sum_product(fgg).to_dense()
        found.append([z, torch.autograd.grad(z.sum(), tie), pt.Distribution(fgg).marginals("e3").to_dense()])
    torch.testing.assert_close(*found)


def test_listed_cycles(monkeypatch):
    generator = torch.Generator().manual_seed(0)
    move = (torch.rand(101, 12, 12, generator=generator, dtype=torch.float64) / 12).requires_grad_()
    stop, scale, kind = torch.ones(101, 12).double(), torch.tensor([0.5, 1.0]).double(), torch.arange(101) % 2
    expected = torch.linalg.solve(torch.eye(12) - move * scale[kind, None, None], stop)
    monkeypatch.setenv("PATTERNED_MEMORY_GB", "0.002")
    module, given = pt.GrammarModule(CHAINS, dense=True, way="cells"), {"move": move, "stop": stop, "scale": scale}
    with pytest.raises(pt.LimitError):
        pt.SumProduct.prepare(module.fgg(**given, kind=kind), way="cells")
    found = module(**given, kind=kind)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), move) for x in (found, expected)))


def test_an_axis_along_which_cells_depend_on_each_other_is_not_cut(monkeypatch):
    monkeypatch.setenv("PATTERNED_MEMORY_GB", "0.002")
    given = {"move": torch.full((1001, 12, 12), 0.01), "stop": torch.ones(1001, 12)}
    with pytest.raises(pt.LimitError):
        pt.sum_product(pt.parse_fgg("X[b,i] += stop[b,i] + move[b,i,j] * (X[b,j] + X[b-1,j])", **given), way="cells")

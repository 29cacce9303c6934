"""A user's semiring needs no care at its zero, and no count of steps."""

import math

import pytest
import torch

import patterned as pt

WARP = "shape c[n,m], D[n,m]\nZ += D[-1,-1]\nD[0,0] += c[0,0]\nD[i,j] += (D[i-1,j-1] + D[i-1,j] + D[i,j-1]) * c[i,j]"


class Soft(pt.Semiring):
    zero, one = -math.inf, 0.0

    def __init__(self, temperature):
        super().__init__()
        self.temperature = temperature

    def add(self, x, y):
        return self.temperature * torch.logaddexp(x / self.temperature, y / self.temperature)

    def mul(self, x, y):
        return x + y


class SoftWithSum(Soft):
    def sum(self, x, dim):
        return self.temperature * (x / self.temperature).logsumexp(dim)


class Norm(pt.Semiring):
    zero, one = 0.0, 1.0

    def add(self, x, y):
        return (x * x + y * y).sqrt()

    def mul(self, x, y):
        return x * y


def costs():
    c = torch.randn(9, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    c[2, 3:5] = c[3, 3] = -math.inf
    return c


@pytest.mark.parametrize("kind", [Soft, SoftWithSum])
def test_gradients_by_weights_and_by_the_semirings_own_parameter(kind):
    c, temperature = leaves = costs().requires_grad_(), torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    scaled = (c.masked_fill(c.isinf(), 0) / temperature).masked_fill(c.isinf(), -math.inf)
    expected = temperature * pt.GrammarModule(WARP, semiring=pt.LogSemiring(), dense=True)(c=scaled)
    found = pt.GrammarModule(WARP, semiring=kind(temperature), dense=True)(c=c)
    torch.testing.assert_close(*((z, *torch.autograd.grad(z, leaves)) for z in (found, expected)))


def test_a_finite_zero_without_a_slope():
    c = costs().exp().requires_grad_()
    expected = pt.GrammarModule(WARP, dense=True)(c=c * c).sqrt()
    found = pt.GrammarModule(WARP, semiring=Norm(), dense=True)(c=c)
    torch.testing.assert_close(*((z, *torch.autograd.grad(z, c)) for z in (found, expected)))


def test_an_einsum_with_a_row_of_zeros():
    a = costs().index_fill(0, torch.tensor(0), -math.inf).requires_grad_()
    found, expected = (pt.einsum("ij,kj->ik", a, a, semiring=x).to_dense()[1:, 1:] for x in (Soft(1), pt.LogSemiring()))
    torch.testing.assert_close(*(torch.autograd.grad(z.sum(), a) for z in (found, expected)))


def test_steps_run_out_in_silence_only_for_a_caller_who_limits_them():
    slow = pt.parse_fgg("X += one + stay * X", stay=torch.tensor(0.9999, dtype=torch.float64))
    with pytest.raises(pt.PatternedError, match="allow more steps"):
        pt.sum_product(slow, semiring=Norm())
    with pytest.warns(pt.ConvergenceWarning):
        assert pt.sum_product(slow, semiring=Norm(), kmax=1).item() == 1


def test_a_value_may_pass_along_a_long_cycle():
    n = 1200
    ring = pt.parse_fgg(f"shape X[{n}]\nX[0] += one + 0 * X[-1]\nX[i+1] += X[i]")
    assert pt.sum_product(ring, semiring=Norm()).tolist() == [1] * n

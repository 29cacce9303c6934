"""The semirings' own operations, which grammars differentiate several times over."""

import math
import weakref

import pytest
import torch
from torch import func
from torch.utils.checkpoint import checkpoint
from torch_tools import TOOLS, direction

import patterned as pt
from patterned import thresholds

inf = math.inf
LOG, VITERBI, REAL = pt.LogSemiring(), pt.ViterbiSemiring(), pt.RealSemiring()
DERIVATIVES = ["grad", "forward_ad", "hvp", "third derivative", "func.hessian", "func.jvp twice", "mapped seeds"]
ROWS = torch.tensor([2, 0, 2, 3, 0, 2])


def logsumexp(x, dim):
    """With a far finite number for −∞, at which torch's own derivatives are NaN."""
    total = x.clamp(min=-1e5).logsumexp(dim)
    return total.masked_fill(total < -1e4, -inf)


def largest(x, dim):
    best = x.max(dim).values
    return best.masked_fill(best == -inf, -inf)


def operations(semiring, total):
    own_rows = torch.arange(4)[:, None] == ROWS
    return {
        "add": (lambda x: semiring.add(x[0], x[1]), lambda x: total(x, 0)),
        "sum": (lambda x: semiring.sum(semiring.mul(x, x[:1]), 1), lambda x: total(x + x[:1], 1)),
        "scatter": (
            lambda x: semiring.scatter(x.T, ROWS, 4),
            lambda x: total(x.T.expand(4, 6, 2).masked_fill(~own_rows[..., None], -inf), 1),
        ),
        "matmul": (
            lambda x: semiring.matmul(x.view(1, 4, 3), x.flip(0).view(1, 3, 4))[0],
            lambda x: total(x.view(4, 3, 1) + x.flip(0).view(3, 4), 1),
        ),
    }


@pytest.mark.parametrize("tool", DERIVATIVES)
@pytest.mark.parametrize("operation", ["add", "sum", "scatter", "matmul"])
@pytest.mark.parametrize(("semiring", "total"), [(LOG, logsumexp), (VITERBI, largest)], ids=["log", "viterbi"])
def test_zeros_and_gaps_of_hundreds_of_nats(semiring, total, operation, tool):
    x = torch.tensor([[0, -inf, -300, -inf, -inf, -650], [-300, -inf, 0, -inf, -700, -650]], dtype=torch.float64)
    ours, twin = (TOOLS[tool](f, x + direction(x)) for f in operations(semiring, total)[operation])
    torch.testing.assert_close(ours, twin, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("differentiate", [func.jacfwd, func.jacrev, None])
@pytest.mark.parametrize(("dtype", "gaps"), [(torch.float32, (20, 42, 50, 80)), (torch.float64, (200, 350, 400, 720))])
def test_four_derivatives_of_a_log_product_on_both_sides_of_underflow(dtype, gaps, differentiate):
    def by_autograd(f):
        return lambda t: torch.autograd.grad(f(t), t, create_graph=True)[0]

    for gap in gaps:
        a, b = torch.tensor([0, -gap], dtype=dtype), torch.tensor([-gap, 0], dtype=dtype)

        def f(t, a=a, b=b):  # log(eᵗ + 1) − gap
            return pt.einsum("i,i->", a + t * torch.tensor([1, 0]), b, semiring=LOG).to_dense()

        for expected in 1 / 2, 1 / 4, 0, -1 / 8:
            f = (differentiate or by_autograd)(f)
            assert f(torch.zeros((), dtype=dtype, requires_grad=True)).item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("tool", ["grad", "hvp", "dual seed", "per-example gradients"])
def test_a_log_product_that_the_wide_kernel_redoes(tool, monkeypatch):
    monkeypatch.setattr(thresholds, "COMPILED_LOG_TERMS", 1)
    x = 9000 * direction(torch.empty(2, 9, 9, dtype=torch.float64))
    ours = TOOLS[tool](lambda x: LOG.mm(x[0], x[1]), x)
    torch.testing.assert_close(ours, TOOLS[tool](lambda x: logsumexp(x[0, :, :, None] + x[1], 1), x))


def test_an_infinite_term_gets_the_gradient_of_a_scattered_log_sum():
    x = torch.tensor([inf, 0, 1], requires_grad=True)
    LOG.scatter(x, torch.tensor([0, 0, 1]), 2).backward(torch.ones(2))
    assert x.grad.tolist() == [1, 0, 1]


@pytest.mark.parametrize("jacobian", [func.jacrev, func.jacfwd])
def test_zero_times_infinity_is_zero_in_derivatives_under_transforms(jacobian):
    b = torch.tensor([[inf, 1], [2, 3]])
    assert jacobian(lambda a: REAL.mv(b, a))(torch.tensor([0.0, 1])).equal(b)
    assert func.vmap(lambda a: REAL.mv(b, a))(torch.eye(2)).equal(b.T)


def test_vmap_over_booleans_and_integers():
    counts = torch.arange(18).view(2, 3, 3) % 4
    assert func.vmap(lambda a: REAL.mm(a, a))(counts).equal(counts @ counts)
    assert func.vmap(lambda a: pt.einsum("ij->i", a).to_dense())(counts).equal(counts.sum(2))
    edges = counts == 3
    assert func.vmap(lambda a: pt.BoolSemiring().mm(a, a))(edges).equal(edges.long() @ edges.long() > 0)


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_product_keeps_its_memo_no_longer_than_autograd_keeps_saved_tensors(checkpointed):
    memos = []

    class Watched(pt.LogSemiring):
        def product(self, a, b):
            result, memo = super().product(a, b)
            memos.append(weakref.ref(memo.sums))
            return result, memo

    a = torch.ones(3, 3, requires_grad=True)
    y = checkpoint(Watched().mm, a, a, use_reentrant=False) if checkpointed else Watched().mm(a, a)
    assert (memos[0]() is None) == checkpointed
    y.sum().backward()
    assert [memo() for memo in memos] == [None] * len(memos) and a.grad.allclose(torch.full((3, 3), 2.0))

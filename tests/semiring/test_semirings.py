import math

import pytest
import torch
import torch_semiring_einsum as general
from grammars import build, solve_by
from hypothesis import given
from hypothesis import strategies as st
from strategies import SEMIRINGS, assert_close

import patterned as pt
from patterned.semiring.builtin import has_kernel
from patterned.semiring.log import _Wide

inf = math.inf
ALL = SEMIRINGS | {"min-plus": pt.MinPlusSemiring()}
LOG, VITERBI = ALL["log"], ALL["viterbi"]
BATCHED = "bij,bjk->bik"
plain_weights = st.lists(st.sampled_from([0, 1, 0.25, 0.5, 3, 1e-30, 1e30, inf]), min_size=3, max_size=3)


class Bottleneck(pt.Semiring):
    zero, one = -inf, inf

    def add(self, x, y):
        return torch.maximum(x, y)

    def mul(self, x, y):
        return torch.minimum(x, y)


class Ordinary(pt.Semiring):
    zero, one = 0, 1

    def add(self, x, y):
        return x + y

    def mul(self, x, y):
        return x * y


def randn(*shape, seed=0, dtype=torch.float64):
    return torch.randn(*shape, dtype=dtype, generator=torch.Generator().manual_seed(seed + sum(shape)))


@pytest.mark.parametrize("name", ALL)
@given(st.tuples(plain_weights, plain_weights, plain_weights))
def test_laws(name, plain):
    s = ALL[name]
    x, y, z, zero, one = (s.from_real(torch.tensor(w, dtype=torch.float64)) for w in (*plain, [0] * 3, [1] * 3))
    assert zero[0] == s.zero and one[0] == s.one
    for operation, unit in (s.add, zero), (s.mul, one):
        assert_close(operation(x, y), operation(y, x))
        assert_close(operation(operation(x, y), z), operation(x, operation(y, z)))
        assert_close(operation(x, unit), x)
    assert_close(s.mul(x, zero), zero)
    assert_close(s.mul(x, s.add(y, z)), s.add(s.mul(x, y), s.mul(x, z)))
    assert_close(s.star(x), s.add(one, s.mul(x, s.star(x))))
    assert_close(s.add(y, s.sub(s.add(x, y), y)), s.add(x, y))
    assert_close(s.add_(x.clone(), y), s.add(x, y))
    assert_close(s.sum(torch.stack([x, y, z]), 0), s.add(s.add(x, y), z))
    assert_close(s.sum(torch.stack([x])[:0], 0), zero)
    a, b = torch.stack([x, y]), torch.stack([y, z, x])
    assert_close(s.mm(a, b), s.sum(s.mul(a[:, :, None], b), 1))
    assert_close(s.mv(s.eye(3).to(x.dtype), x), x)
    assert_close(s.from_int(2).to(x.dtype), s.add(one, one)[0], 1e-7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(1, 3, 4, 5), (2, 67, 91, 45), (3, 300, 40, 9), (1, 1, 700, 400)])
def test_kernels_agree_with_torch_semiring_einsum(shape, dtype):
    batch, m, k, n = shape
    a, b = randn(batch, m, k, dtype=dtype).requires_grad_(), randn(batch, k, n, seed=1, dtype=dtype).requires_grad_()
    equation, seed = general.compile_equation(BATCHED), randn(batch, m, n, dtype=dtype)
    close = {"rtol": 0, "atol": 2000 * torch.finfo(dtype).eps}
    for name, theirs in ("real", general.einsum), ("log", general.log_einsum):
        results = pt.einsum(BATCHED, a, b, semiring=ALL[name]).to_dense(), theirs(equation, a, b, block_size=64)
        torch.testing.assert_close(*[(x, *torch.autograd.grad((x * seed).sum(), (a, b))) for x in results], **close)
    values, places = general.log_viterbi_einsum_forward(equation, a.detach(), b.detach(), block_size=64)
    best, positions = pt.einsum_argmax(BATCHED, a, b)
    assert best.to_dense().equal(values) and positions["j"].to_dense().equal(places[..., 0])
    assert pt.einsum(BATCHED, -a, -b, semiring=ALL["min-plus"]).to_dense().equal(-values)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_log_products_of_rows_that_span_thousands_of_nats(dtype, compiled):
    rows, depth, columns = (240, 250, 230) if compiled else (20, 33, 17)
    # Whole multiples of 1/8 add without rounding, so only the kernel's own error shows.
    a, b = ((randn(*s).round() * 900 + (randn(*s, seed=3) * 8).round() / 8) for s in ((rows, depth), (depth, columns)))
    a[3], b[:, 5], a[7, ::2] = -inf, -inf, -inf
    ours, theirs = ([x.to(kind).clone().requires_grad_() for x in (a, b)] for kind in (dtype, torch.float64))
    assert isinstance(LOG.product(*(x.detach()[None] for x in ours))[1], _Wide) == compiled
    found = pt.einsum("ij,jk->ik", *ours, semiring=LOG).to_dense()
    terms = theirs[0][:, :, None] + theirs[1]
    expected = terms.masked_fill(terms == -inf, -1e9).logsumexp(1)
    alive = expected > -1e8
    assert_close(found, expected.masked_fill(~alive, -inf).to(dtype), 4 * torch.finfo(dtype).eps)
    found[alive].sum().backward()
    expected[alive].sum().backward()
    for x, y in zip(ours, theirs, strict=True):
        torch.testing.assert_close(x.grad, y.grad.to(dtype), rtol=5000 * torch.finfo(dtype).eps, atol=1e-30)


@pytest.mark.parametrize("name", ["log", "viterbi"])
@pytest.mark.parametrize("equation", ["ij,jk->ik", "ij,jk->i", "ij,jk->ijk"])
def test_a_row_of_log_zeros_has_gradient_zero(name, equation):
    a, b = torch.tensor([[-inf, -inf], [0, -inf]], requires_grad=True), torch.eye(2).log().requires_grad_()
    result = pt.einsum(equation, a, b, semiring=ALL[name])
    result.backward(torch.ones(result.shape))
    assert a.grad.tolist() == [[0, 0], [1, 0]] and b.grad.tolist() == [[1, 0], [0, 0]]


def test_argmax_names_one_term_even_when_all_tie():
    differ = torch.tensor([[-inf, 0], [0, -inf]])
    best, at = pt.einsum_argmax("bi,ij,jk->b", torch.tensor([[0, 0], [-inf, -inf]]), differ, differ)
    assert best.tolist() == [0, -inf]
    assert [at[name].tolist() for name in "ijk"] in ([[0, -1], [1, -1], [0, -1]], [[1, -1], [0, -1], [1, -1]])


def test_integer_contraction_is_exact():
    a = torch.tensor([[2**31 + 1, 3], [5, -(2**30)]])
    assert pt.einsum("ij,kj->ik", a, a).tolist()[0] == [(2**31 + 1) ** 2 + 9, 5 * (2**31 + 1) - 3 * 2**30]
    assert pt.einsum("i,i->", *[torch.full((9,), 100, dtype=torch.int8)] * 2).item() == 90_000
    with pytest.raises(pt.LimitError, match="int64"):
        pt.einsum("ij,jk,kl->il", a, a, a)


def test_a_semiring_of_the_user_runs_on_patterns_and_grammars():
    k = pt.PhysicalAxis(4)
    edges = [pt.IndexAxis(ends, [k], 4) for ends in ([0, 0, 1, 2], [1, 2, 3, 3])]
    roads = pt.PatternedTensor(torch.tensor([5.0, 2, 3, 9]), [k], edges, -inf)
    dense = roads.to_dense()
    expected = torch.minimum(dense[:, :, None], dense).amax(1)
    for left, right in (roads, roads), (roads, dense), (dense, dense):
        assert_close(pt.einsum("ij,jk->ik", left, right, semiring=Bottleneck()), expected)
    assert Bottleneck().solve(roads, torch.tensor([-inf, -inf, -inf, inf])).tolist() == [3, 3, 9, inf]


def test_a_semiring_of_the_user_is_differentiable(way):
    a, b = (randn(3, 3).abs() / 9).requires_grad_(), randn(3).abs().requires_grad_()
    assert torch.autograd.gradcheck(lambda a: pt.einsum("ij,jk->k", a, a, semiring=Ordinary()).to_dense(), a)
    fgg = build(["S:i <- b:i :k", "S:i <- a:ij S:j"], {"a": a, "b": b}, {"D": 3})
    results = solve_by(way, fgg, semiring=Ordinary()).to_dense(), torch.linalg.solve(torch.eye(3) - a, 3 * b)
    torch.testing.assert_close(*[(x, *torch.autograd.grad(x.sum(), (a, b))) for x in results])


def test_a_dtype_without_kernels_takes_the_general_path():
    a, b = randn(70, 80).half(), randn(80, 90).half()
    assert not has_kernel(a, b)
    best, at = pt.einsum_argmax("ij,jk->ik", a, b)
    expected = (a[:, :, None] + b).max(1)
    assert best.to_dense().equal(expected.values) and at["j"].to_dense().equal(expected.indices)

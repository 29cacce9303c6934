"""Queries of a text build no graphs, and keep float32 weights in float32 at no cost in precision."""

import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import patterned as pt
from patterned import thresholds
from patterned.grammar.hrg import HRG

LOG = pt.LogSemiring()
CRF = "Z[b] += X[b,-1,y]\nX[b,0,y] += score[b,0,0,y]\nX[b,t,y] += X[b,t-1,x] * move[x,y] * score[b,t,x,y]"
WARP = """
shape cost[B,n,m], D[B,n,m]
Z[b] += D[b,-1,-1]
D[b,0,0] += cost[b,0,0]
D[b,i,j] += (D[b,i-1,j-1] + D[b,i-1,j] + D[b,i,j-1]) * cost[b,i,j]
"""
#: A few last places of float32. Logarithms in float32 would be off by those of the total instead.
CLOSE = {"rtol": 4e-6, "atol": 1e-30}


@pytest.fixture(autouse=True)
def small_jobs_are_scheduled(monkeypatch):
    """Otherwise their loops would compute in float64."""
    monkeypatch.setattr(thresholds, "SCHEDULED_TERMS", 0)


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def crf(way="loops", **weights):
    return pt.GrammarModule(CRF, semiring=LOG, way=way).distribution(**weights)


def chain(score, move, add=torch.logsumexp):
    """The totals, and the rows of the chart, in plain torch."""
    rows = [score[:, 0, 0]]
    for step in score.unbind(1)[1:]:
        rows.append(add(rows[-1][:, :, None] + move + step, 1))
    return add(rows[-1], 1), rows


def warping(cost, add):
    cells = {(0, 0): -cost[:, 0, 0]}
    for i in range(cost.shape[1]):
        for j in range(i == 0, cost.shape[2]):
            before = [cells[at] for at in ((i - 1, j - 1), (i - 1, j), (i, j - 1)) if at in cells]
            cells[i, j] = add(torch.stack(before), 0) - cost[:, i, j]
    return cells[i, j]


def wide(*tensors):
    return [x.detach().double().requires_grad_() for x in tensors]


class LargestFloat64(TorchDispatchMode):
    """Notes the size of the largest float64 tensor that torch makes."""

    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        found = function(*args, **(kwargs or {}))
        if isinstance(found, torch.Tensor) and found.dtype == torch.float64:
            self.elements = max(self.elements, found.numel())
        return found


def test_only_trees_build_graphs(monkeypatch):
    text = "Z += X[-1,s]\nX[0,s] += seen[s,word[0]]\nX[t,s] += X[t-1,r] * move[r,s] * seen[s,word[t]]"
    module = pt.GrammarModule(text, {"seen": randn(2, 3), "move": randn(2, 2)}, semiring=LOG)
    word = torch.tensor([2, 0, 1])
    expected = pt.viterbi(module.fgg(word=word))
    with monkeypatch.context() as patch:
        patch.setattr(HRG, "__init__", None)
        patch.setattr(HRG, "copy", None)
        with pytest.raises(TypeError):
            module.fgg(word=word)
        d = module.distribution(word=word)
        d.log_partition(), d.marginals("X"), d.marginals("move"), d.entropy(), d.kl(module.distribution(word=word))
        for found in d.topk(2), d.sample(2), (best := d.argmax()):
            found.log_weight, found.log_prob, found["seen"], found.labels("X")
    word.zero_()
    tree = best.trees()
    assert [step.values() for step in tree.walk()] == [step.values() for step in expected.walk()]
    assert tree.fgg is d.sample(1).trees()[0].fgg
    torch.testing.assert_close(pt.sum_product(tree.fgg).to_dense(), d.log_partition())


@pytest.mark.parametrize("semiring", [LOG, pt.MinPlusSemiring()], ids=repr)
@pytest.mark.parametrize("mask", [0, -1e9, -math.inf])
def test_loops_read_a_large_input_in_float32(semiring, mask):
    score, move = randn(8, 40, 6, 6), randn(6, 6)
    score[:, :, 1, 2] = mask
    score = (semiring.sign * score).requires_grad_()
    module = pt.GrammarModule(CRF, semiring=semiring, way="loops")
    with LargestFloat64() as largest:
        d = module.distribution(score=score, move=move)
        d.marginals("score"), d.marginals("X")
        (d.log_partition() + d.argmax().log_weight + d.sample(2).log_prob).sum().backward()
    assert 0 < largest.elements < score.numel() / 2
    with LargestFloat64() as largest:
        d.entropy()
    assert largest.elements == score.numel()


@pytest.mark.parametrize("way", ["loops", "listed"])
@pytest.mark.parametrize(("tags", "offset"), [(5, 0), (5, 1000), (40, 1000), (5, 1e6)])
def test_marginals_have_the_precision_of_float32_whatever_the_total(tags, offset, way):
    score, move = randn(8, 10 if way == "listed" else 60, tags, tags) + offset, randn(tags, tags)
    totals, rows = chain(*(leaves := wide(score, move)))
    by_score, by_move, *by_row = torch.autograd.grad(totals.sum(), [*leaves, *rows])
    d = crf(way, score=score, move=move)
    torch.testing.assert_close(d.log_partition(), totals.float(), rtol=2e-7, atol=0)
    for name, expected in {"score": by_score, "move": by_move, "X": torch.stack(by_row, 1)}.items():
        torch.testing.assert_close(d.marginals(name).to_dense(), expected.float(), **CLOSE)


def test_the_warpings_of_float32_costs():
    cost = randn(8, 30, 30).abs() + 2
    d = pt.GrammarModule(WARP, semiring=pt.MinPlusSemiring(), way="loops").distribution(cost=cost)
    (leaf,) = wide(cost)
    totals, best = warping(leaf, torch.logsumexp), warping(leaf, torch.amax)
    (counts,), (path,) = (torch.autograd.grad(-x.sum(), leaf) for x in (totals, best))
    torch.testing.assert_close(d.marginals("cost").to_dense(), counts.float(), **CLOSE)
    torch.testing.assert_close(d.argmax().log_prob, (best - totals).float(), rtol=1e-6, atol=1e-10)
    assert d.argmax()["cost"].to_dense().equal(path.float())


@pytest.mark.parametrize("examples", [1, 8])
def test_small_differences_of_large_totals(examples):
    score, move = randn(examples, 60, 5, 5) + 100, randn(5, 5)
    score[..., 0] += 15
    other = score + 0.01 * randn(*score.shape, seed=1)
    p, q = crf(score=score.requires_grad_(), move=move), crf(score=other, move=move)
    score_less, other_less = wide(score - 115, other - 115)  # which is exact, and changes no probability
    totals, _ = chain(*(leaves := wide(score_less, move)))
    counts = torch.autograd.grad(totals.sum(), leaves[0], create_graph=True)[0]
    entropy = totals - (counts * (leaves[0] + leaves[1])).sum((1, 2, 3)) + (counts[:, 0] * leaves[1]).sum((1, 2))
    kl = chain(other_less, leaves[1])[0] - totals + (counts * (leaves[0] - other_less)).sum((1, 2, 3))
    close = {"rtol": 2e-7, "atol": 1e-10}
    assert entropy.max() < 1 and p.log_partition().min() > 5e3
    torch.testing.assert_close(p.entropy(), entropy.float(), **close)
    torch.testing.assert_close(p.kl(q), kl.float(), **close)
    torch.testing.assert_close(p.argmax().log_prob, (chain(*leaves, torch.amax)[0] - totals).float(), **close)
    found, expected = torch.autograd.grad(p.entropy().sum(), score), torch.autograd.grad(entropy.sum(), leaves[0])
    torch.testing.assert_close(found[0], expected[0].float(), **close)


def test_decoding_and_sampling_see_what_a_float32_total_would_lose():
    score = torch.full((8, 200, 2, 2), -math.inf)
    score[:, :, 0, 0] = score[:, :, 1, 1] = 4000.0
    score[:, 0, 0] = torch.tensor([0, 0.01])
    d = crf(score=score, move=torch.zeros(2, 2))
    assert (d.argmax().labels("X") == 1).all()
    score[:, 1:, 0, 0] = score[:, 1:, 1, 1] = 2.0**20
    score[:, 0, 0, 1] = math.log(3)
    drawn = crf(score=score, move=torch.zeros(2, 2)).sample(100, seed=0).labels("X")
    assert drawn.float().mean() == pytest.approx(0.75, abs=0.06)


def test_a_shared_weight_gets_the_gradient_of_many_uses():
    move = randn(2, 2).requires_grad_()
    drawn = crf(score=randn(4, 100, 2, 2), move=move).sample(500, seed=0)
    (0.1 * drawn.log_weight).sum().backward()
    torch.testing.assert_close(move.grad, 0.1 * drawn["move"].to_dense().sum(0), rtol=3e-7, atol=0)


def test_a_cycle_does_not_magnify_the_rounding_of_loops():
    text = "Z += 0 + X[-1] * Z\nX[0] += s[0]\nX[t] += X[t-1] * s[t]"
    s = randn(20_000) / 100
    s[-1] -= s.double().sum() + 1e-3
    found = pt.GrammarModule(text, semiring=LOG, way="loops").distribution(s=s).marginals("Z")
    assert found.item() == pytest.approx(-1 / math.expm1(s.double().sum()), rel=2e-7)


@pytest.mark.parametrize("semiring", [LOG, pt.MinPlusSemiring(), pt.RealSemiring()], ids=repr)
def test_a_distribution_keeps_the_weights_that_it_was_made_with(semiring):
    w = torch.tensor([1.0, 1.0], requires_grad=True)
    d = pt.GrammarModule("Z += w[i]", semiring=semiring).distribution(w=w)
    with torch.no_grad():
        w[0] = 5
        assert d.entropy().item() == pytest.approx(math.log(2))
    assert d.marginals("w").tolist() == [0.5, 0.5] and d.entropy().requires_grad

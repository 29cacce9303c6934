"""Masks that every derivation must take change the total, and nothing else."""

import itertools

import pytest
import torch

import patterned as pt

LOG = pt.LogSemiring()
CRF = "Z[b] += X[b,-1,y]\nX[b,0,y] += score[b,0,y]\nX[b,t,y] += X[b,t-1,x] * move[x,y] * score[b,t,y]"
MASKS = [-1e4, -1e9, -1e30, torch.finfo(torch.float32).min, 1e9]
PADDED = torch.tensor([[0, 0, 0, 0, 0], [0, 0, 0, 1, 1], [0, 1, 0, 0, 0]], dtype=torch.bool)


def scores(seed, dtype=torch.float64):
    generator = torch.Generator().manual_seed(seed)
    score, move = (torch.randn(shape, generator=generator).to(dtype) for shape in ((3, 5, 3), (3, 3)))
    return score.masked_fill(PADDED[..., None], 0), move


def masked(score, mask):
    """One more cell is masked, which derivations can avoid."""
    score = score.masked_fill(PADDED[..., None], mask)
    score[:, 2, 0] = -abs(mask)
    return score


def enumerated(score, move):
    """Each example's log-weight for each sequence of tags."""
    tags = torch.tensor([x for x in itertools.product(range(3), repeat=5) if x[2]])
    return tags, score[:, range(5), tags].sum(-1) + move[tags[:, :-1], tags[:, 1:]].sum(-1)


@pytest.mark.parametrize("mask", MASKS)
def test_queries_under_forced_masks(mask):
    crf, (score, move), (other_score, other_move) = pt.GrammarModule(CRF, semiring=LOG), scores(0), scores(1)
    p = crf.distribution(score=masked(score, mask), move=move.requires_grad_())
    q = crf.distribution(score=masked(other_score, mask), move=other_move)
    other_score[:, 2, 0] = -torch.inf
    plain = crf.distribution(score=other_score, move=other_move)
    (tags, weights), theirs = enumerated(score, move), enumerated(other_score, other_move)[1].log_softmax(1)
    logs = weights.log_softmax(1)
    entropy = -(logs.exp() * logs).sum(1)
    close = {"rtol": 1e-9, "atol": 1e-9}
    torch.testing.assert_close(p.entropy(), entropy, **close)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sum(), move, retain_graph=True) for x in (p.entropy(), entropy)), **close
    )
    torch.testing.assert_close(
        p.log_partition(), weights.logsumexp(1) + mask * PADDED.sum(1).double(), rtol=1e-14, atol=1e-9
    )
    for other in q, plain:
        torch.testing.assert_close(p.kl(other), (logs.exp() * (logs - theirs)).sum(1), **close)
        torch.testing.assert_close(p.cross_entropy(other), -(logs.exp() * theirs).sum(1), **close)
    torch.testing.assert_close(plain.kl(p), (theirs.exp() * (theirs - logs)).sum(1), **close)
    marginals = torch.einsum("bs,sty->bty", logs.exp(), torch.nn.functional.one_hot(tags).double())
    torch.testing.assert_close(p.marginals("X").to_dense(), marginals, **close)
    best = p.topk(3)
    torch.testing.assert_close(best.log_prob, logs.topk(3).values.T, **close)
    torch.testing.assert_close(best.log_weight, best.log_prob + p.log_partition(), rtol=1e-14, atol=1e-9)
    assert best.labels("X").equal(tags[logs.topk(3).indices.T])


@pytest.mark.parametrize("way", [None, "loops", "blocks"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("semiring", [LOG, pt.ViterbiSemiring(), pt.MinPlusSemiring()], ids=repr)
@pytest.mark.parametrize("mask", MASKS[1:])
def test_gradients_under_forced_masks(mask, semiring, dtype, way):
    score, move = scores(0, dtype)
    weights = enumerated(score.double(), move.requires_grad_().double())[1]
    totals = weights.logsumexp(1) if semiring is LOG else weights.amax(1)
    crf = pt.GrammarModule(CRF, semiring=semiring, dense=True, way=way)
    z = semiring.sign * crf(score=semiring.sign * masked(score, mask), move=semiring.sign * move)
    if abs(mask) < 1e38:
        torch.testing.assert_close(z, (totals + mask * PADDED.sum(1).double()).to(dtype))
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), move) for x in (z, totals)))


def test_a_mask_that_outweighs_large_scores():
    """One mask costs less than 200 scores of -30, until it is large."""
    text = "Z += a[0] * X[-1] + a[0] * a[0]\nX[0] += s[0]\nX[t] += X[t-1] * s[t]"
    a, s = torch.tensor([-1e9], dtype=torch.float64), torch.full((200,), -30.0, dtype=torch.float64)
    assert pt.Distribution(pt.parse_fgg(text, a=a, s=s), LOG).marginals("a").item() == pytest.approx(1, abs=1e-9)


def test_masks_of_two_sizes_are_right_or_refused():
    score, move = scores(0)
    score[1, 3], score[1, 4] = -1e9, -1e30
    distribution = pt.GrammarModule(CRF, semiring=LOG).distribution(score=score, move=move)
    assert distribution.log_partition()[1].item() == -1e30
    for query in distribution.entropy, lambda: distribution.marginals("X"):
        with pytest.raises(pt.PatternedError, match="masks one size"):
            query()


def test_a_cold_distribution_has_no_entropy():
    generator = torch.Generator().manual_seed(0)
    score, move = (1e7 * torch.randn(shape, generator=generator).double() for shape in ((3, 5, 3), (3, 3)))
    assert pt.GrammarModule(CRF, semiring=LOG).distribution(score=score, move=move).entropy().max() < 1e-6

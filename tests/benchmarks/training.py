"""A training step (log-likelihood and backward pass) in the short notation, against torch's autograd."""

import warnings

import torch

import patterned as pt

from .rows import Comparison
from .setting import installed
from .timing import best_times

WORDS = 1000
LOG = pt.LogSemiring()
HMM = """
Z[b] += X[b,-1,s]
X[b,0,s] += start[s] * emit[s,w] * word[b,0,w]
X[b,t,s] += X[b,t-1,r] * move[r,s] * emit[s,w] * word[b,t,w]
"""
PCFG = """
Z[b] += root[A] * X[b,0,-1,A]
X[b,i,i,A] += emit[A,w] * word[b,i,w]
X[b,i,j,A] += rule[A,B,C] * X[b,i,k,B] * X[b,k+1,j,C]
"""


def log_probabilities(*shape):
    return torch.randn(shape[0], *shape[1:]).flatten(1).log_softmax(1).view(shape).requires_grad_()


def shifted(x, dims):
    peak = x.detach().amax(dims, keepdim=True)
    return (x - peak).exp(), peak


def hmm_by_hand(words, start, move, emit):
    scores, (scaled_move, move_peak) = emit.T[words].unbind(1), shifted(move, 0)
    x = start + scores[0]
    for score in scores[1:]:
        scaled, peak = shifted(x, 1)
        x = (scaled @ scaled_move).log() + peak + move_peak + score
    return x.logsumexp(1)


def pcfg_by_hand(words, root, rule, emit):
    """chart[w] holds the spans of w + 1 words, shaped (batch, start, symbol)."""
    length, (scaled_rule, rule_peak) = words.shape[1], shifted(rule.flatten(1).T, 0)
    chart = [emit.T[words]]
    for width in range(1, length):
        count = length - width
        left, left_peak = shifted(torch.stack([chart[k][:, :count] for k in range(width)], 2), 3)
        right, right_peak = shifted(torch.stack([chart[width - 1 - k][:, k + 1 :] for k in range(width)], 2), 3)
        splits, peak = shifted(left_peak + right_peak, 2)
        pairs = ((left * splits).mT @ right).flatten(2)
        chart.append((pairs @ scaled_rule).log() + peak.squeeze(3) + rule_peak)
    return (chart[-1][:, 0] + root).logsumexp(1)


def hmm_by_torch_struct(words, start, move, emit):
    import torch_struct

    scores = emit.T[words]
    edges = move.T + scores[:, 1:, :, None]
    edges = torch.cat([edges[:, :1] + (start + scores[:, 0])[:, None, None], edges[:, 1:]], 1)
    return torch_struct.LinearChain().sum(edges)


def pcfg_by_torch_struct(words, root, rule, emit):
    """Its preterminals are symbols apart, so each of ours appears once in each role."""
    import torch_struct

    batch = len(words)
    return torch_struct.CKY().sum(
        (emit.T[words], rule.repeat(1, 2, 2).expand(batch, -1, -1, -1), root.expand(batch, -1))
    )


def compare(name, text, weights, shape, by_hand, peer):
    words, model = torch.randint(WORDS, shape), pt.GrammarModule(text, semiring=LOG)

    def ours():
        return model(word=pt.PatternedTensor.one_hot(words, WORDS, semiring=LOG), **weights).to_dense()

    def step(likelihood):
        return lambda: torch.autograd.grad(likelihood().sum(), list(weights.values()))

    def theirs():
        return by_hand(words, **weights)

    torch.testing.assert_close(ours(), theirs())
    torch.testing.assert_close(step(ours)(), step(theirs)(), rtol=1e-3, atol=1e-4)
    our_time, hand_time = best_times(step(ours), step(theirs), seconds=2)
    yield Comparison(name, our_time, "a loop in torch", hand_time)
    if installed("torch-struct"):
        torch.testing.assert_close(peer(words[:1], **weights), ours()[:1])
        (peer_time,) = best_times(step(lambda: peer(words[:1], **weights)), least=2)
        yield Comparison("… for each sentence", our_time / len(words), "torch-struct", peer_time)


def measure():
    warnings.filterwarnings("ignore", module="torch_struct")
    weights = {"start": torch.randn(128).log_softmax(0).requires_grad_(), "move": log_probabilities(128, 128)}
    weights["emit"] = log_probabilities(128, WORDS)
    yield from compare("an HMM, 32 × 50 words, 128 states", HMM, weights, (32, 50), hmm_by_hand, hmm_by_torch_struct)
    weights = {"root": torch.randn(30).log_softmax(0).requires_grad_(), "rule": log_probabilities(30, 30, 30)}
    weights["emit"] = log_probabilities(30, WORDS)
    yield from compare("a PCFG, 8 × 25 words, 30 symbols", PCFG, weights, (8, 25), pcfg_by_hand, pcfg_by_torch_struct)

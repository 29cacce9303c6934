"""Chains, by matrix products of rescaled probabilities. The scales cancel, so autograd takes them as constants."""

import torch
from torch.nn.functional import embedding, one_hot, pad


def log_total_at(length, weights, scales):
    """Each example's total at its last step. `weights[t]` is (batch, state), and lacks the scales before step t."""
    totals = torch.stack(weights).sum(2)
    log_scales = pad(torch.cat(scales, 1).log().cumsum(1), (1, 0))
    last = length[:, None] - 1
    return (totals.T.gather(1, last).log() + log_scales.gather(1, last))[:, 0]


def crf(initial, transition, unary, length):
    moves, arriving, weights, scales = transition.exp(), initial.exp(), [], []
    for evidence in unary.exp().unbind(1):
        weights.append(arriving * evidence)
        scales.append(weights[-1].detach().sum(1, keepdim=True))
        arriving = (weights[-1] / scales[-1]) @ moves
    return log_total_at(length, weights, scales)


def hmm(initial, transition, emission, token, length):
    return crf(initial, transition, embedding(token, emission.T), length)


def genome(initial, transition, emission, dna):
    """One long chain of few states. Neighbouring matrices are multiplied in pairs, which halves it at each step."""
    states, bases = emission.shape
    by_base = (transition + emission.T[:, None]).exp()
    # The backward pass of a lookup would add the whole chain into four matrices, one entry after another.
    matrices = (one_hot(dna[1:], bases).to(by_base.dtype) @ by_base.flatten(1)).view(-1, states, states)
    identity = torch.eye(states, dtype=matrices.dtype, device=matrices.device)
    padding = 2 ** (len(matrices) - 1).bit_length() - len(matrices)
    matrices, scales = torch.cat([matrices, identity.expand(padding, -1, -1)]), []
    while len(matrices) > 1:
        products = torch.bmm(*matrices.unflatten(0, (-1, 2)).unbind(1))
        scales.append(products.detach().sum((1, 2), keepdim=True))
        matrices = products / scales[-1]
    first = (initial + emission[:, dna[:1]][:, 0]).exp()
    return (first @ matrices[0]).sum().log() + torch.cat(scales).log().sum()


def segments(initial, transition, span, length):
    """At word t, `opened[b, w]` weighs opening a segment at word t - w, which `by_end[b, t, w]` would close."""
    batch, steps, longest, _ = span.shape
    starts = torch.arange(steps, device=span.device)[:, None] - torch.arange(longest, device=span.device)
    by_end = span.gather(1, starts.clamp(min=0)[:, :, None].expand_as(span)).exp()
    opened = pad(initial.exp().expand(batch, 1, -1), (0, 0, 0, longest - 1))
    moves, closed, scales = transition.exp(), [], []
    for closing in by_end.unbind(1):
        closed.append((opened * closing).sum(1))
        scales.append(closed[-1].detach().sum(1, keepdim=True))
        opened = torch.cat([(closed[-1] @ moves)[:, None], opened[:, :-1]], 1) / scales[-1][:, None]
    return log_total_at(length, closed, scales)

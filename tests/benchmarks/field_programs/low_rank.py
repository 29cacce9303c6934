"""A PCFG whose binary rules are a sum of rank-one terms, against matrix products in torch."""

from functools import partial

import torch

import patterned as pt

from ..recurrences.program import as_tensors, assert_agree, log_chances
from .contest import Contest

RULES = """
shape word[B,n], X[B,n,n+1,S], Left[B,n,n+1,R], Right[B,n,n+1,R], Joined[B,n,n+1,R], parent[S,R]
Z[b] += root[a] * X[b,0,n,a]
X[b,i,i+1,a] += emit[word[b,i],a]
X[b,i,j,a] += parent[a,r] * Joined[b,i,j,r]
Joined[b,i,j,r] += Left[b,i,k,r] * Right[b,k,j,r]
Left[b,i,j,r] += left[r,a] * X[b,i,j,a]
Right[b,i,j,r] += right[r,a] * X[b,i,j,a]
"""


def by_torch(word, root, emit, parent, left, right):
    """Entry w of each list holds the spans of w + 1 words, in plain numbers over a scale for each span."""
    length, rank = word.shape[1], len(left)
    to_symbols, to_children = parent.exp().T, torch.cat([left, right]).exp().T
    leaves = torch.nn.functional.embedding(word, emit)
    log_scale = leaves.detach().amax(2, keepdim=True)
    inside, lefts, rights, log_scales = (leaves - log_scale).exp(), [], [], []
    for _ in range(1, length):
        as_left, as_right = (inside @ to_children).split(rank, 2)
        lefts.append(as_left)
        rights.append(as_right)
        log_scales.append(log_scale)
        split_scales = first_parts(log_scales) + second_parts(log_scales)
        log_scale = split_scales.amax(0)
        joined = (first_parts(lefts) * second_parts(rights) * (split_scales - log_scale).exp()).sum(0)
        peak = joined.detach().amax(2, keepdim=True)
        inside, log_scale = (joined / peak) @ to_symbols, log_scale + peak.log()
    return (inside[:, 0] @ root.exp()).log() + log_scale[:, 0, 0]


def first_parts(chart):
    """For the spans of the next width, what stands before each split: (split, batch, start, …)."""
    starts = chart[-1].shape[1] - 1
    return torch.stack([spans[:, :starts] for spans in chart])


def second_parts(chart):
    starts = chart[-1].shape[1] - 1
    return torch.stack([spans[:, -starts:] for spans in reversed(chart)])


def with_gradients(function, tensors):
    value = function(**tensors)
    return value.detach(), *torch.autograd.grad(value.sum(), [x for x in tensors.values() if x.requires_grad])


def contest(batch=4, length=25, symbols=1500, rank=300, vocabulary=1000):
    module = pt.GrammarModule(RULES, semiring=pt.LogSemiring(), dense=True)

    def draw(rng):
        inputs = {
            "word": rng.integers(vocabulary, size=(batch, length)),
            "root": log_chances(rng, symbols),
            "emit": log_chances(rng, vocabulary, symbols, axis=0),
            "parent": log_chances(rng, symbols, rank),
            "left": log_chances(rng, rank, symbols),
            "right": log_chances(rng, rank, symbols),
        }
        return as_tensors(inputs), as_tensors(inputs)

    job = f"a PCFG of rank {rank}, {symbols:,} symbols, {batch} × {length} words: gradients"
    ours, theirs = partial(with_gradients, module), partial(with_gradients, by_torch)
    return Contest(job, "a loop in torch", draw, ours, theirs, partial(assert_agree, float32_tolerance=1e-4))

"""Sequence models: a CRF, an HMM with many states, an HMM over a genome, and a semi-Markov CRF.

The rivals multiply by the transitions as plain probabilities, and rescale at each step (Rabiner's method).
"""

import math

import numpy as np
from numba import njit

import patterned as pt

from .log_sums import log_sum
from .program import Program, log_chances, logits, ragged, vary


@njit(fastmath=True)
def forward_backward(initial, transition, evidence, length):
    """A batch of chains, by one matrix product for each step. `evidence` is (time, batch, state), and is overwritten.

    Returns the log-likelihoods, the expected counts of the transitions, and the posteriors of the states.
    """
    steps, batch, states = evidence.shape
    value, alpha = np.zeros(batch), np.empty_like(evidence)
    alpha[0] = initial
    for t in range(steps):
        if t > 0:
            np.dot(alpha[t - 1], transition, alpha[t])
        for b in range(batch):
            total = np.float32(0)
            for s in range(states):
                total += alpha[t, b, s] * evidence[t, b, s]
            scale = np.float32(1) / total
            for s in range(states):
                evidence[t, b, s] *= scale
                alpha[t, b, s] *= evidence[t, b, s]
            if t < length[b]:
                value[b] += math.log(total)

    posterior, beta, reverse = np.empty_like(alpha), np.zeros_like(alpha[0]), transition.T.copy()
    for t in range(steps - 1, -1, -1):
        for b in range(batch):
            if t == length[b] - 1:
                beta[b] = 1
            for s in range(states):
                posterior[t, b, s] = alpha[t, b, s] * beta[b, s]
                evidence[t, b, s] *= beta[b, s]
        np.dot(evidence[t], reverse, beta)
    counts = transition * np.dot(alpha[:-1].reshape(-1, states).T, evidence[1:].reshape(-1, states))
    return value, counts, posterior


def draw_crf(rng, batch=32, steps=60, tags=32):
    batch, steps = vary(rng, batch, steps)
    return {
        "initial": logits(rng, tags),
        "transition": logits(rng, tags, tags),
        "unary": logits(rng, batch, steps, tags),
        "length": ragged(rng, batch, steps),
    }


def crf(initial, transition, unary, length):
    peak = unary.max((1, 2))
    evidence = np.exp(unary.swapaxes(0, 1) - peak[:, None], order="C")
    value, counts, posterior = forward_backward(np.exp(initial), np.exp(transition), evidence, length)
    return value + peak * length, posterior[0].sum(0), counts, posterior.swapaxes(0, 1)


CRF = Program(
    name="crf",
    job="a CRF, 32 × 60 words, 32 tags",
    rules="""
    Z[b] += Tag[b,length[b]-1,new]
    Tag[b,0,new] += initial[new] * unary[b,0,new]
    Tag[b,t,new] += Tag[b,t-1,old] * transition[old,new] * unary[b,t,new]
    """,
    semiring=pt.LogSemiring(),
    draw=draw_crf,
    tiny={"batch": 3, "steps": 6, "tags": 3},
    by_hand=crf,
)


def draw_hmm(rng, batch=32, steps=50, states=256, vocabulary=1000):
    batch, steps = vary(rng, batch, steps)
    return {
        "initial": log_chances(rng, states),
        "transition": log_chances(rng, states, states),
        "emission": log_chances(rng, states, vocabulary),
        "token": rng.integers(vocabulary, size=(batch, steps)),
        "length": ragged(rng, batch, steps),
    }


@njit
def count_emissions(posterior, token, vocabulary):
    counts = np.zeros((vocabulary, posterior.shape[2]), posterior.dtype)
    for b, t in np.ndindex(token.shape):
        row = counts[token[b, t]]
        for s in range(len(row)):
            row[s] += posterior[t, b, s]
    return counts.T


def hmm(initial, transition, emission, token, length):
    evidence = np.exp(emission).T.copy().take(token.T, axis=0)
    value, counts, posterior = forward_backward(np.exp(initial), np.exp(transition), evidence, length)
    return value, posterior[0].sum(0), counts, count_emissions(posterior, token, emission.shape[1])


HMM = Program(
    name="hmm",
    job="an HMM, 32 × 50 words, 256 states",
    rules="""
    Z[b] += State[b,length[b]-1,new]
    State[b,0,new] += initial[new] * emission[new,token[b,0]]
    State[b,t,new] += State[b,t-1,old] * transition[old,new] * emission[new,token[b,t]]
    """,
    semiring=pt.LogSemiring(),
    draw=draw_hmm,
    tiny={"batch": 3, "steps": 6, "states": 3, "vocabulary": 5},
    by_hand=hmm,
)


def draw_genome(rng, bases=200_000, states=8):
    return {
        "initial": np.log(rng.dirichlet(np.ones(states))),
        "transition": np.log(rng.dirichlet(np.ones(states), states)),
        "emission": np.log(rng.dirichlet(np.ones(4), states)),
        "dna": rng.integers(4, size=vary(rng, bases)),
    }


@njit(fastmath=True)
def rescaled_genome(first, steps, dna):
    """`steps[base]` moves and then emits. Returns the log-likelihood, the first posterior, and the steps' counts."""
    states = len(first)
    alpha, scales = np.empty((len(dna), states)), np.empty(len(dna))
    value, inward = math.log(first.sum()), steps.transpose(0, 2, 1).copy()
    alpha[0] = first / first.sum()
    for t in range(1, len(dna)):
        total = 0.0
        for new in range(states):
            arriving = 0.0
            for old in range(states):
                arriving += alpha[t - 1, old] * inward[dna[t], new, old]
            alpha[t, new] = arriving
            total += arriving
        value += math.log(total)
        scales[t] = 1 / total
        for new in range(states):
            alpha[t, new] *= scales[t]

    beta, later, counts = np.ones(states), np.empty(states), np.zeros_like(steps)
    for t in range(len(dna) - 1, 0, -1):
        for new in range(states):
            later[new] = beta[new] * scales[t]
        for old in range(states):
            leaving = 0.0
            for new in range(states):
                leaving += steps[dna[t], old, new] * later[new]
                counts[dna[t], old, new] += alpha[t - 1, old] * later[new]
            beta[old] = leaving
    return value, alpha[0] * beta, counts * steps


def genome(initial, transition, emission, dna):
    steps = np.exp(transition + emission.T[:, None], order="C")
    value, d_initial, counts = rescaled_genome(np.exp(initial + emission[:, dna[0]]), steps, dna.astype(np.uint8))
    d_emission = counts.sum(1).T
    d_emission[:, dna[0]] += d_initial
    return value, d_initial, counts.sum(0), d_emission


GENOME = Program(
    name="genome",
    job="an HMM, 200,000 bases, 8 states",
    rules="""
    shape dna[n], initial[states], State[n,states]
    Z += State[n-1,new]
    State[0,new] += initial[new] * emission[new,dna[0]]
    State[t,new] += State[t-1,old] * transition[old,new] * emission[new,dna[t]]
    """,
    semiring=pt.LogSemiring(),
    draw=draw_genome,
    tiny={"bases": 20, "states": 3},
    by_hand=genome,
)


def draw_segments(rng, batch=16, steps=100, longest=10, tags=20):
    """`span[b,t,w,y]` scores the w + 1 words from t on, under the tag y."""
    batch, steps = vary(rng, batch, steps)
    return {
        "initial": logits(rng, tags),
        "transition": logits(rng, tags, tags),
        "span": logits(rng, batch, steps, longest, tags),
        "length": ragged(rng, batch, steps),
    }


@njit(fastmath=True)
def segments(initial, transition, span, length):
    """A segment opens before word t with the log-weight `opens[t]`, and closes after it with `closes[t]`."""
    batch, steps, longest, tags = span.shape
    value, d_span = np.empty(batch), np.zeros_like(span)
    d_initial, counts, weight = np.zeros(tags), np.zeros((tags, tags)), np.exp(transition)
    opens, closes, arriving = np.empty((steps + 1, tags)), np.empty((steps, tags)), np.empty((steps, tags))
    shares = np.empty((steps, tags, longest))
    for b in range(batch):
        for new in range(tags):
            opens[0, new] = initial[new]
        for t in range(length[b]):
            for new in range(tags):
                terms = shares[t, new, : min(longest, t + 1)]
                for w in range(len(terms)):
                    terms[w] = opens[t - w, new] + span[b, t - w, w, new]
                closes[t, new] = log_sum(terms)
            value[b] = log_sum(closes[t])  # from here on, closes[t] holds shares
            for new in range(tags):
                total = 0.0
                for old in range(tags):
                    total += closes[t, old] * weight[old, new]
                arriving[t, new], opens[t + 1, new] = total, value[b] + math.log(total)

        opened = np.zeros((length[b] + 1, tags))
        for t in range(length[b] - 1, -1, -1):
            for new in range(tags):
                opened[t + 1, new] /= arriving[t, new]
            for old in range(tags):
                closed = closes[t, old] if t == length[b] - 1 else 0.0
                for new in range(tags):
                    moved = closes[t, old] * weight[old, new] * opened[t + 1, new]
                    counts[old, new] += moved
                    closed += moved
                for w in range(min(longest, t + 1)):
                    d_span[b, t - w, w, old] = closed * shares[t, old, w]
                    opened[t - w, old] += closed * shares[t, old, w]
        d_initial += opened[0]
    return value, d_initial, counts, d_span


SEGMENTS = Program(
    name="segments",
    job="a semi-Markov CRF, 16 × 100 words, 20 tags",
    rules="""
    Z[b] += Closes[b,length[b]-1,y]
    Opens[b,0,y] += initial[y]
    Opens[b,t,y] += Closes[b,t-1,old] * transition[old,y]
    Closes[b,t,y] += Opens[b,t-w,y] * span[b,t-w,w,y]
    shape span[B,T,W,Y], Opens[B,T,Y], Closes[B,T,Y]
    """,
    semiring=pt.LogSemiring(),
    draw=draw_segments,
    tiny={"batch": 3, "steps": 7, "longest": 3, "tags": 2},
    by_hand=segments,
)

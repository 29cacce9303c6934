"""The inside algorithm, for a dense grammar and for one that lists its rules.

The rivals keep each span as plain probabilities and one log-scale. For each span they first sum every pair of
children over the splits, by a matrix product, and then apply the rules once.
"""

import math

import numpy as np
from numba import njit

import patterned as pt

from .program import Program, log_chances, vary


def draw_pcfg(rng, batch=8, length=25, symbols=32, vocabulary=1000):
    return {
        "top": log_chances(rng, symbols),
        "binary": log_chances(rng, symbols, symbols, symbols, axis=(1, 2)),
        "lexical": log_chances(rng, symbols, vocabulary),
        "token": rng.integers(vocabulary, size=vary(rng, batch, length)),
    }


class Chart:
    """Spans, both by first word and by last, so that the children of all spans of one width are two slices."""

    def __init__(self, batch, length, size):
        self.by_first, self.by_last = np.zeros((2, batch, length, length, size), np.float32)
        self.length = length

    def spans(self, width):
        """Both copies of the spans of that many words, as (batch, span, size)."""
        return self.by_first[:, : self.length - width + 1, width - 1], self.by_last[:, width - 1 :, -width]

    def children(self, width):
        """Their left and right children, as (batch, span, split, size)."""
        return self.by_first[:, : self.length - width + 1, : width - 1], self.by_last[:, width - 1 :, 1 - width :]

    def write(self, width, values):
        for copy in self.spans(width):
            copy[...] = values


def pcfg(top, binary, lexical, token):
    (batch, length), symbols = token.shape, len(top)
    rules, leaves = np.exp(binary).reshape(symbols, -1), np.exp(lexical.T[token])
    inside, log_scale, saved = Chart(batch, length, symbols), Chart(batch, length, 1), {}
    inside.write(1, leaves)
    for width in range(2, length + 1):
        left, right = inside.children(width)
        split_scale = np.add(*log_scale.children(width))
        peak = split_scale.max(2, keepdims=True)
        split_weight = np.exp(split_scale - peak)
        pairs = ((left * split_weight).mT @ right).reshape(-1, symbols**2)
        parents = (pairs @ rules.T).reshape(batch, -1, symbols)
        total = parents.sum(2, keepdims=True)
        inside.write(width, parents / total)
        log_scale.write(width, peak[:, :, 0] + np.log(total))
        saved[width] = split_weight, pairs, total
    rooted = inside.by_first[:, 0, -1] * np.exp(top)
    likelihood = rooted.sum(1, keepdims=True)

    outside, d_rules = Chart(batch, length, symbols), np.zeros_like(rules)
    outside.by_first[:, 0, -1] = np.exp(top) / likelihood
    for width, (split_weight, pairs, total) in reversed(saved.items()):
        d_parents = (np.add(*outside.spans(width)) / total).reshape(-1, symbols)
        d_rules += d_parents.T @ pairs
        d_pairs = (d_parents @ rules).reshape(batch, -1, symbols, symbols)
        (left, right), (d_left, d_right) = inside.children(width), outside.children(width)
        d_left += right @ d_pairs.mT * split_weight
        d_right += left @ d_pairs * split_weight
    d_lexical = np.zeros_like(lexical)
    np.add.at(d_lexical.T, token, np.add(*outside.spans(1)) * leaves)
    value = np.log(likelihood) + log_scale.by_first[:, 0, -1]
    return value[:, 0], (rooted / likelihood).sum(0), (d_rules * rules).reshape(binary.shape), d_lexical


PCFG = Program(
    name="pcfg",
    job="a dense PCFG, 8 × 25 words, 32 symbols",
    rules="""
    Z[b] += top[p] * Span[b,0,-1,p]
    Span[b,i,i,p] += lexical[p,token[b,i]]
    Span[b,i,j,p] += Span[b,i,k-1,l] * Span[b,k,j,r] * binary[p,l,r]
    """,
    semiring=pt.LogSemiring(),
    draw=draw_pcfg,
    tiny={"batch": 2, "length": 5, "symbols": 3, "vocabulary": 4},
    by_hand=pcfg,
)


def draw_treebank(rng, length=28, symbols=150, rules=3000, vocabulary=500):
    """The rules are distinct and sorted by parent. Symbol 0 is the start."""
    chosen = np.sort(rng.choice(symbols**3, rules, replace=False))
    return {
        "binary": rng.normal(size=rules) - 3,
        "parent": chosen // symbols**2,
        "first": chosen // symbols % symbols,
        "second": chosen % symbols,
        "lexical": 2 * rng.normal(size=(vocabulary, symbols)) - 6,
        "token": rng.integers(vocabulary, size=vary(rng, length)),
    }


@njit(fastmath=True)
def rescaled_treebank(weight, parent, children, leaves):
    """`children` numbers each rule's pair. Returns the log-likelihood, and the derivatives by weights and leaves."""
    n, symbols = leaves.shape
    by_first, by_last, log_scale = np.zeros((n, n, symbols)), np.zeros((n, n, symbols)), np.zeros((n, n))
    pairs, matched = np.empty((symbols, symbols)), np.empty((n, n, len(weight)))
    flat_pairs = pairs.reshape(-1)
    for j in range(n):
        by_first[j, j] = by_last[j, j] = leaves[j]
        for i in range(j - 1, -1, -1):
            split_scale = log_scale[i, i:j] + log_scale[i + 1 : j + 1, j]
            peak, span = split_scale.max(), by_first[i, j]
            split_weight = np.exp(split_scale - peak).reshape(-1, 1)
            np.dot((by_first[i, i:j] * split_weight).T, by_last[j, i + 1 : j + 1], pairs)
            for r in range(len(weight)):
                span[parent[r]] += weight[r] * flat_pairs[children[r]]
            total = span.sum()
            for r in range(len(weight)):
                matched[i, j, r] = flat_pairs[children[r]] / total
            span /= total
            by_last[j, i], log_scale[i, j] = span, peak + math.log(total)

    d_by_first, d_by_last = np.zeros_like(by_first), np.zeros_like(by_last)
    d_weight, d_leaves = np.zeros_like(weight), np.empty_like(leaves)
    d_by_first[0, -1, 0] = 1 / by_first[0, -1, 0]
    pairs[:] = 0
    for j in range(n - 1, -1, -1):
        for i in range(j):
            d_span = d_by_first[i, j] + d_by_last[j, i]
            for r in range(len(weight)):
                d_weight[r] += d_span[parent[r]] * matched[i, j, r]
                flat_pairs[children[r]] += d_span[parent[r]] * weight[r]
            split_weight = np.exp(log_scale[i, i:j] + log_scale[i + 1 : j + 1, j] - log_scale[i, j]).reshape(-1, 1)
            d_by_first[i, i:j] += np.dot(by_last[j, i + 1 : j + 1], pairs.T) * split_weight
            d_by_last[j, i + 1 : j + 1] += np.dot(by_first[i, i:j], pairs) * split_weight
            for pair in children:
                flat_pairs[pair] = 0
        d_leaves[j] = d_by_first[j, j] + d_by_last[j, j]
    return math.log(by_first[0, -1, 0]) + log_scale[0, -1], d_weight, d_leaves


def treebank(binary, parent, first, second, lexical, token):
    weight, leaves = np.exp(binary), np.exp(lexical[token])
    children = first * lexical.shape[1] + second
    value, d_weight, d_leaves = rescaled_treebank(weight, parent.astype(np.uint32), children.astype(np.uint32), leaves)
    d_lexical = np.zeros(lexical.shape)
    np.add.at(d_lexical, token, d_leaves * leaves)
    return value, d_weight * weight, d_lexical


TREEBANK = Program(
    name="treebank",
    job="a sparse PCFG, 28 words, 3,000 rules",
    rules="""
    shape token[n], lexical[vocabulary,symbols], Span[n,n,symbols]
    Z += Span[0,-1,0]
    Span[i,i,p] += lexical[token[i],p]
    Span[i,j,parent[r]] += Span[i,k-1,first[r]] * Span[k,j,second[r]] * binary[r]
    """,
    semiring=pt.LogSemiring(),
    draw=draw_treebank,
    tiny={"length": 5, "symbols": 3, "rules": 20, "vocabulary": 4},
    by_hand=treebank,
)

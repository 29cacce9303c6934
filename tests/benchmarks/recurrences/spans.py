"""Cubic sums over spans, with one number for each span: RNA folding and Eisner's dependency parser.

The rivals push the shares of each sum's terms on a `tape`, which the backward pass pops.
"""

import numpy as np
from numba import njit

import patterned as pt

from .log_sums import log_sum
from .program import Program, logits, ragged, vary

HAIRPIN = 3  # the fewest bases inside a pair


def draw_fold(rng, length=300):
    return {"rna": rng.integers(4, size=vary(rng, length)), "bond": 3 * rng.normal(size=(4, 4))}


@njit
def fold(rna, bond):
    """`chart[i, j]` covers the bases from i up to j. The first is free, or pairs with some k."""
    n = len(rna)
    chart, by_end = np.zeros((n + 1, n + 1)), np.zeros((n + 1, n + 1))
    tape, top = np.empty(n**3 // 6 + n**2), 0
    for i in range(n - 1, -1, -1):
        nearest = i + HAIRPIN + 1
        closed = chart[i + 1, nearest:n] + bond[rna[i]][rna[nearest:]]
        for j in range(nearest + 1, n + 1):
            terms, rest = tape[top : top + j - nearest + 1], by_end[j, nearest + 1 :]
            for k in range(j - nearest):
                terms[k] = closed[k] + rest[k]
            terms[-1] = chart[i + 1, j]
            chart[i, j] = by_end[j, i] = log_sum(terms)
            top += len(terms)

    uses, uses_by_end, d_bond = np.zeros_like(chart), np.zeros_like(chart), np.zeros_like(bond)
    uses[0, n] = 1
    for i in range(n):
        nearest = i + HAIRPIN + 1
        closed_uses = np.zeros(n)
        for j in range(n, nearest, -1):
            top -= j - nearest + 1
            shares, rest_uses = tape[top:], uses_by_end[j, nearest + 1 :]
            here = uses[i, j] + uses_by_end[j, i]
            for k in range(j - nearest):
                closed_uses[k] += here * shares[k]
                rest_uses[k] += here * shares[k]
            uses[i + 1, j] += here * shares[j - nearest]
        for k in range(nearest, n):
            uses[i + 1, k] += closed_uses[k - nearest]
            d_bond[rna[i], rna[k]] += closed_uses[k - nearest]
    return chart[0, n], d_bond


FOLD = Program(
    name="fold",
    job="RNA folding, 300 bases",
    rules=f"""
    shape rna[n], Fold[n+1,n+1]
    Z += Fold[0,-1]
    Fold[i,i] += one
    Fold[i,j] += Fold[i+1,j] if i < j
    Fold[i,j] += bond[rna[i],rna[k]] * Fold[i+1,k] * Fold[k+1,j] if i + {HAIRPIN} < k < j
    """,
    semiring=pt.LogSemiring(),
    draw=draw_fold,
    tiny={"length": 14},
    by_hand=fold,
)


def draw_eisner(rng, batch=32, length=40):
    batch, length = vary(rng, batch, length)
    return {"arc": logits(rng, batch, length, length), "words": ragged(rng, batch, length)}


@njit
def eisner(arc, words):
    """`tree[h, e]` is half a tree from its head h to its end e, and `link[h, m]` spans an arc from h to m."""
    value, d_arc = np.empty(len(arc)), np.zeros_like(arc)
    tape = np.empty((arc.shape[1] ** 2 // 2, 3, arc.shape[1]))
    for b in range(len(arc)):
        n, top = words[b], 0
        tree, link = np.zeros((n, n)), np.zeros((n, n))
        for width in range(1, n):
            for left in range(n - width):
                right = left + width
                facing, rightward, leftward = tape[top, 0, :width], tape[top, 1, :width], tape[top, 2, :width]
                top += 1
                for k in range(width):
                    facing[k] = tree[left, left + k] + tree[right, left + k + 1]
                between = log_sum(facing)
                link[left, right], link[right, left] = between + arc[b, left, right], between + arc[b, right, left]
                for k in range(width):
                    rightward[k] = link[left, right - k] + tree[right - k, right]
                    leftward[k] = link[right, left + k] + tree[left + k, left]
                tree[left, right], tree[right, left] = log_sum(rightward), log_sum(leftward)
        value[b] = tree[0, n - 1]

        tree_uses, link_uses = np.zeros((n, n)), d_arc[b]
        tree_uses[0, n - 1] = 1
        for width in range(n - 1, 0, -1):
            for left in range(n - width - 1, -1, -1):
                right = left + width
                top -= 1
                for k in range(width):
                    to_right = tree_uses[left, right] * tape[top, 1, k]
                    link_uses[left, right - k] += to_right
                    tree_uses[right - k, right] += to_right
                    to_left = tree_uses[right, left] * tape[top, 2, k]
                    link_uses[right, left + k] += to_left
                    tree_uses[left + k, left] += to_left
                linked = link_uses[left, right] + link_uses[right, left]
                for k in range(width):
                    tree_uses[left, left + k] += linked * tape[top, 0, k]
                    tree_uses[right, left + k + 1] += linked * tape[top, 0, k]
    return value, d_arc


#: Word 0 is the root.
EISNER = Program(
    name="eisner",
    job="Eisner's parser, 32 × 40 words",
    rules="""
    Z[b] += Tree[b,0,words[b]-1]
    Tree[b,h,h] += one
    Facing[b,l,r] += Tree[b,l,k] * Tree[b,r,k+1] if l <= k < r
    Tree[b,h,e] += Facing[b,h,m] * arc[b,h,m] * Tree[b,m,e] if h < m <= e
    Tree[b,h,e] += Facing[b,m,h] * arc[b,h,m] * Tree[b,m,e] if e <= m < h
    """,
    semiring=pt.LogSemiring(),
    draw=draw_eisner,
    tiny={"batch": 3, "length": 6},
    by_hand=eisner,
)

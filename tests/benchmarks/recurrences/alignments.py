"""Paths through a grid: CTC, a transducer, sequence alignment and time warping.

The rivals keep one or two rows of values, and for each cell only how it was reached.
In a backward pass, a cell's `visits` is the chance that a path goes through it.
"""

import numpy as np
from numba import njit

import patterned as pt

from .log_sums import LOG_ZERO, log_sum2, log_sum3
from .program import Program, log_chances, logits, ragged, vary


def draw_ctc(rng, batch=16, frames=300, labels=50, alphabet=40):
    batch, frames, labels = vary(rng, batch, frames, labels)
    return {
        "p": log_chances(rng, batch, frames, alphabet),
        "target": rng.integers(1, alphabet, (batch, labels)),
        "heard": ragged(rng, batch, frames),
        "said": ragged(rng, batch, labels),
    }


@njit
def ctc(p, target, heard, said):
    """Entry u of a row has u labels behind it, and ends in a blank or in the last of them."""
    value, d_p = np.empty(len(p)), np.zeros_like(p)
    shares = np.empty((p.shape[1], target.shape[1] + 1, 2))
    for b in range(len(p)):
        last, labels = said[b], target[b]
        blank, label = np.full(last + 1, LOG_ZERO), np.full(last + 1, LOG_ZERO)
        blank[0] = 0
        for t in range(heard[b]):
            entering = LOG_ZERO
            for u in range(last + 1):
                either, shares[t, u, 0] = log_sum2(blank[u], label[u])
                if u > 0:
                    label[u], shares[t, u, 1] = log_sum2(label[u], entering)
                    label[u] += p[b, t, labels[u - 1]]
                entering = blank[u] if 0 < u < last and labels[u] == labels[u - 1] else either
                blank[u] = either + p[b, t, 0]

        blank_visits, label_visits = np.zeros(last + 1), np.zeros(last + 1)
        value[b], blank_visits[last] = log_sum2(blank[last], label[last])
        label_visits[last] = 1 - blank_visits[last]
        for t in range(heard[b] - 1, -1, -1):
            d_p[b, t, 0] = blank_visits.sum()
            leaving = 0.0
            for u in range(last, -1, -1):
                after_blank = leaving if 0 < u < last and labels[u] == labels[u - 1] else 0.0
                after_either = blank_visits[u] + leaving - after_blank
                if u > 0:
                    d_p[b, t, labels[u - 1]] += label_visits[u]
                    leaving = label_visits[u] * (1 - shares[t, u, 1])
                    label_visits[u] += after_either * (1 - shares[t, u, 0]) - leaving
                blank_visits[u] = after_either * shares[t, u, 0] + after_blank
    return value, d_p


CTC = Program(
    name="ctc",
    job="CTC, 16 × 300 frames, 50 labels",
    rules="""
    shape p[B,T,V], target[B,U], Blank[B,T+1,U+1], Label[B,T+1,U+1]
    Z[b] += Blank[b,heard[b],said[b]] + Label[b,heard[b],said[b]]
    Blank[b,0,0] += one
    Blank[b,t,u] += (Blank[b,t-1,u] + Label[b,t-1,u]) * p[b,t-1,0]
    Label[b,t,u] += (Label[b,t-1,u] + Blank[b,t-1,u-1]) * p[b,t-1,target[b,u-1]]
    Label[b,t,u] += Label[b,t-1,u-1] * p[b,t-1,target[b,u-1]] if target[b,u-1] != target[b,u-2]
    """,
    semiring=pt.LogSemiring(),
    draw=draw_ctc,
    tiny={"batch": 3, "frames": 15, "labels": 4, "alphabet": 3},
    by_hand=ctc,
)


def draw_transducer(rng, batch=8, frames=200, labels=60):
    batch, frames, labels = vary(rng, batch, frames, labels)
    return {
        "blank": logits(rng, batch, frames, labels) - 1,
        "label": logits(rng, batch, frames, labels) - 1,
        "last_frame": ragged(rng, batch, frames) - 1,
        "last_label": ragged(rng, batch, labels) - 1,
    }


@njit
def transducer(blank, label, last_frame, last_label):
    value, d_blank, d_label = np.empty(len(blank)), np.zeros_like(blank), np.zeros_like(label)
    by_blank = np.zeros(blank.shape[1:])
    for b in range(len(blank)):
        end = last_label[b]
        row = np.zeros(end + 1)
        for u in range(end):
            row[u + 1] = row[u] + label[b, 0, u]
        for t in range(1, last_frame[b] + 1):
            row[0] += blank[b, t - 1, 0]
            for u in range(1, end + 1):
                row[u], by_blank[t, u] = log_sum2(row[u] + blank[b, t - 1, u], row[u - 1] + label[b, t, u - 1])
        value[b] = row[end]

        visits = np.zeros(end + 1)
        visits[end] = 1
        for t in range(last_frame[b], -1, -1):
            for u in range(end, 0, -1):
                by_label = visits[u] * (1 - by_blank[t, u])
                d_label[b, t, u - 1] = by_label
                visits[u - 1] += by_label
                visits[u] -= by_label
            for u in range(end + 1 if t > 0 else 0):
                d_blank[b, t - 1, u] = visits[u]
    return value, d_blank, d_label


TRANSDUCER = Program(
    name="transducer",
    job="a transducer, 8 × 200 frames, 60 labels",
    rules="""
    Z[b] += Path[b,last_frame[b],last_label[b]]
    Path[b,0,0] += one
    Path[b,t,u] += Path[b,t-1,u] * blank[b,t-1,u] + Path[b,t,u-1] * label[b,t,u-1]
    """,
    semiring=pt.LogSemiring(),
    draw=draw_transducer,
    tiny={"batch": 3, "frames": 7, "labels": 5},
    by_hand=transducer,
)


def draw_align(rng, length=1000, other_length=1000, letters=20):
    x, y = (rng.integers(letters, size=size) for size in vary(rng, length, other_length))
    return {"x": x, "y": y, "match": 2 * rng.normal(size=(letters, letters)) - 1, "indel": np.array(-3.0)}


@njit
def align(x, y, match, indel):
    gap = indel.item()
    shares = np.empty((len(x), len(y), 2))
    row = gap * np.arange(len(y) + 1)
    for i in range(len(x)):
        corner = row[0]
        row[0] += gap
        for j in range(len(y)):
            above = row[j + 1]
            cell = log_sum3(corner + match[x[i], y[j]], above + gap, row[j] + gap)
            row[j + 1], shares[i, j, 0], shares[i, j, 1] = cell
            corner = above

    d_match, visits = np.zeros_like(match), np.zeros(len(y) + 1)
    visits[-1] = 1
    for i in range(len(x) - 1, -1, -1):
        diagonal = leftward = 0.0
        for j in range(len(y) - 1, -1, -1):
            here = visits[j + 1] + leftward
            visits[j + 1] = here * shares[i, j, 1] + diagonal
            diagonal = here * shares[i, j, 0]
            leftward = here * (1 - shares[i, j, 0] - shares[i, j, 1])
            d_match[x[i], y[j]] += diagonal
    # Each letter is in a match or faces a gap.
    return row[-1], d_match, len(x) + len(y) - 2 * d_match.sum()


ALIGN = Program(
    name="align",
    job="alignment, 1,000 × 1,000 letters",
    rules="""
    shape x[n], y[m], A[n+1,m+1]
    Z += A[-1,-1]
    A[0,0] += one
    A[i,j] += A[i-1,j-1] * match[x[i-1],y[j-1]] + (A[i-1,j] + A[i,j-1]) * indel
    """,
    semiring=pt.LogSemiring(),
    draw=draw_align,
    tiny={"length": 8, "other_length": 6, "letters": 3},
    by_hand=align,
)


def draw_warp(rng, length=1500):
    return {"distance": rng.uniform(size=vary(rng, length, length))}


@njit
def trace_warp(distance, path):
    """Mark the cheapest path with ones, and return its cost."""
    height, width = distance.shape
    moves = np.empty((height, width), np.uint8)  # 0 from the corner, 1 from above, 2 from the left
    row = np.full(width, np.inf)
    for i in range(height):
        corner, left = 0.0 if i == 0 else np.inf, np.inf
        for j in range(width):
            above = row[j]
            earlier = min(corner, above)
            moves[i, j] = max(2 * (left < earlier), above < corner)
            row[j] = left = min(earlier, left) + distance[i, j]
            corner = above

    i, j = height - 1, width - 1
    while i >= 0:
        path[i, j], move = 1, moves[i, j]
        i, j = i - (move != 2), j - (move != 1)
    return row[-1]


def warp(distance):
    path = np.zeros(distance.shape)  # NumPy, unlike Numba, leaves untouched pages to the system
    return trace_warp(distance, path), path


WARP = Program(
    name="warp",
    job="time warping, 1,500 × 1,500",
    rules="""
    Z += Path[-1,-1]
    Path[0,0] += distance[0,0]
    Path[s,t] += distance[s,t] * (Path[s-1,t] + Path[s,t-1] + Path[s-1,t-1])
    """,
    semiring=pt.MinPlusSemiring(),
    draw=draw_warp,
    tiny={"length": 8},
    by_hand=warp,
)

"""Graphs as (sources, targets), and recurrences over their edges."""

import numpy as np
import torch

import patterned as pt

WALK = "X[v] += b[v]\nX[source[e]] += w[e] * X[target[e]]"


def both_ways(a, b):
    return np.concatenate([a, b]), np.concatenate([b, a])


def ring(n, rng=None):
    return np.arange(n), (np.arange(n) + 1) % n


def path(n, rng=None):
    return both_ways(np.arange(n - 1), np.arange(1, n))


def lattice(cells):
    return both_ways(np.append(cells[1:], cells[:, 1:]), np.append(cells[:-1], cells[:, :-1]))


def grid(n, rng):
    side = round(n**0.5)
    return lattice(rng.permutation(side**2).reshape(side, side))


def strip(n, rng=None, width=8):
    return lattice(np.arange(n).reshape(-1, width))


def tree(n, rng):
    return both_ways(np.arange(1, n), rng.integers(np.arange(1, n)))


def wheel(n, rng):
    return tuple(map(np.append, ring(n), both_ways(np.zeros(n, int), np.arange(n))))


def expander(n, rng, degree=4):
    """A ring keeps it irreducible."""
    return np.arange(n).repeat(degree), np.column_stack([ring(n)[1], rng.integers(n, size=(n, degree - 1))]).ravel()


def islands(n, rng, size=5):
    """Many small cycles, each of which reads some earlier ones."""
    nodes, leaving = np.arange(n - n % size), np.arange(size, n - n % size, 2)
    inside = [nodes - nodes % size + (nodes + step) % size for step in (1, rng.integers(size, size=len(nodes)))]
    return np.concatenate([nodes, nodes, leaving]), np.concatenate([*inside, rng.integers(leaving - leaving % size)])


def chances(sources, rng, stay):
    """Random weights whose sum from each source is `stay`."""
    weights = rng.uniform(0.5, 1, len(sources))
    return weights * stay / np.bincount(sources, weights)[sources]


def walk(edges, w, b, semiring=None, spelling="edges", **options):
    """The solution of `WALK`, and the gradients of its finite entries' sum by w and by b."""
    w, b = (torch.tensor(x, requires_grad=np.asarray(x).dtype != bool) for x in (w, b))
    if spelling == "edges":
        fgg = pt.parse_fgg(WALK, source=torch.tensor(edges[0]), target=torch.tensor(edges[1]), w=w, b=b)
    else:
        m = pt.PatternedTensor.from_coordinates(np.stack(edges), w, (len(b),) * 2, semiring=semiring)
        fgg = pt.parse_fgg("X[i] += b[i] + m[i,j] * X[j]", b=b, m=m.to_dense() if spelling == "dense" else m)
    x = pt.sum_product(fgg, semiring=semiring, **options).to_dense()
    if not x.requires_grad:
        return x.numpy(), None, None
    return x.detach().numpy(), *(g.numpy() for g in torch.autograd.grad(x[x.isfinite()].sum(), (w, b)))


def dense(edges, w, size):
    matrix = np.zeros((size, size))
    np.add.at(matrix, edges, w)
    return matrix

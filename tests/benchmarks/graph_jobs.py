"""Sparse linear systems X = b + w · X in several semirings, given as edge lists."""

import itertools
import math
from typing import NamedTuple

import networks
import numpy as np
import torch

import patterned as pt

TURNS = itertools.count()


class System(NamedTuple):
    source: np.ndarray
    target: np.ndarray
    w: np.ndarray
    b: np.ndarray
    semiring: pt.Semiring = pt.RealSemiring()

    def solve(self):
        """X, and the gradient of its sum by w. Each call plans anew, since two edges have changed places."""
        turn = next(TURNS)
        for column in self.source, self.target, self.w:
            column[[turn, -1]] = column[[-1, turn]]
        tensors = {name: torch.from_numpy(getattr(self, name)) for name in ("source", "target", "w", "b")}
        leaves = tensors["w"].requires_grad_(), tensors["b"].requires_grad_()
        x = pt.GrammarModule(networks.WALK, semiring=self.semiring)(**tensors).to_dense()
        d_w, _ = torch.autograd.grad(x.sum(), leaves)
        return x.detach(), d_w


def only_first(n, zero):
    """The log or min-plus one at state 0, and that semiring's zero elsewhere."""
    return np.where(np.arange(n) == 0, 0, zero)


def square_grid(n):
    side = round(n**0.5)
    return networks.strip(side**2, width=side)


def walk(edges, rng, stay):
    """The expected reward of a chain that goes on with the chance `stay`."""
    return System(*edges, networks.chances(edges[0], rng, stay), rng.random(edges[0].max() + 1))


def random_chain(n, rng, stay=0.9):
    return walk(networks.expander(n, rng, 8), rng, stay)


def grid_walk(n, rng):
    return walk(square_grid(n), rng, 0.9999)


def ruin(n, rng):
    return System(*networks.path(n), np.full(2 * n - 2, 0.5), np.ones(n))


def log_walk(n, rng):
    """On a line, towards one end."""
    edges = networks.path(n)
    return System(*edges, np.log(networks.chances(edges[0], rng, 0.9)), only_first(n, -math.inf), pt.LogSemiring())


def log_queue(n, rng):
    """The mean time until a birth-and-death queue is empty, in logarithms. Arrivals are rarer than services."""
    (source, target), arrival = networks.path(n), rng.uniform(0.45, 0.5, n)
    chances = np.where(target > source, arrival[source], 1 - arrival[source])
    kept = source > 0
    return System(source[kept], target[kept], np.log(chances[kept]), np.zeros(n), pt.LogSemiring())


def log_cycle(n, rng):
    return System(*networks.ring(n), -rng.random(n), only_first(n, -math.inf), pt.LogSemiring())


def best_cycle(n, rng):
    return log_cycle(n, rng)._replace(semiring=pt.ViterbiSemiring())


def shortest_paths(edges, rng):
    lengths = rng.lognormal(size=len(edges[0]))
    return System(*edges, lengths, only_first(edges[0].max() + 1, math.inf), pt.MinPlusSemiring())


def roads(n, rng):
    return shortest_paths(square_grid(n), rng)


def shuffled_roads(n, rng):
    return shortest_paths(networks.grid(n, rng), rng)


def random_routes(n, rng):
    return shortest_paths(networks.expander(n, rng), rng)


def tilted_strip(n, rng):
    """Some lengths are negative, but no cycle is."""
    (source, target), heights = networks.strip(n), 3 * rng.random(n)
    lengths = rng.lognormal(size=len(source)) + heights[source] - heights[target]
    return System(source, target, lengths, only_first(n, math.inf), pt.MinPlusSemiring())

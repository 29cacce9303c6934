"""Large sparse systems: how they grow, and two jobs beside the specialists."""

import itertools
import math
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from timing import Figure, best_times, show

import patterned as pt

sys.path.insert(0, str(Path(__file__).parent.parent))
import networks

TURNS = itertools.count()


def chain(n, rng, stay=0.9):
    edges = networks.expander(n, rng, 8)
    return edges, networks.chances(edges[0], rng, stay), rng.random(n), None


def ruin(n, rng):
    return networks.path(n), np.full(2 * n - 2, 0.5), np.ones(n), None


def log_cycle(n, rng):
    return networks.ring(n), -rng.random(n), np.where(np.arange(n) == 0, 0, -math.inf), pt.LogSemiring()


def best_cycle(n, rng):
    return *log_cycle(n, rng)[:3], pt.ViterbiSemiring()


def roads(n, rng):
    side = round(n**0.5)
    cells = np.arange(side**2).reshape(side, side)
    edges = networks.both_ways(np.append(cells[1:], cells[:, 1:]), np.append(cells[:-1], cells[:, :-1]))
    return edges, rng.lognormal(size=len(edges[0])), np.where(cells.ravel() == 0, 0, math.inf), pt.MinPlusSemiring()


def step(edges, w, b, semiring):
    """Value and gradients. Each call plans anew, since two edges have changed places."""
    turn = next(TURNS)
    for column in *edges, w:
        column[[turn, -1]] = column[[-1, turn]]
    tensors = dict(zip(("source", "target", "w", "b"), map(torch.from_numpy, (*edges, w, b)), strict=True))
    leaves = tensors["w"].requires_grad_(), tensors["b"].requires_grad_()
    x = pt.GrammarModule(networks.WALK, semiring=semiring)(**tensors).to_dense()
    torch.autograd.grad(x.sum(), leaves)
    return x.detach().numpy()


def five_million():
    torch.set_num_threads(1)
    job, start = chain(5_000_000, np.random.default_rng(0)), time.perf_counter()
    step(*job)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def closure(rng):
    import graphblas

    graphblas.ss.config["nthreads"] = 1
    edges = np.unique(rng.integers(1000, size=(2, 4000)), axis=1)

    def ours():
        pt.clear_caches()
        links = pt.PatternedTensor.from_coordinates(edges, torch.ones(edges.shape[1], dtype=torch.bool), (1000, 1000))
        return pt.sum_product(pt.parse_fgg("X[i,k] += e[i,k] + X[i,j] * e[j,k]", e=links), semiring=pt.BoolSemiring())

    def theirs():
        links = graphblas.Matrix.from_coo(*edges, True, nrows=1000, ncols=1000)
        found, new = links.dup(), links.dup()
        while new.nvals:
            new(~found.S, replace=True) << graphblas.semiring.any_pair[bool](new @ links)
            found(new.S) << True
        return found

    assert np.array_equal(ours().to_dense(), theirs().to_dense(False))
    return best_times(ours, theirs)


def beside_storm(rng, n=100_000):
    """The expected reward until a chain stops, which it does with chance 0.01 at each step. Storm's matrix is ready."""
    import stormpy
    from stormpy import models

    edges = tuple(np.unique(np.stack(networks.expander(n, rng, 8)), axis=1))
    w, b = networks.chances(edges[0], rng, 0.99), rng.random(n)
    cells = sorted(
        [*zip(*(x.tolist() for x in (*edges, w)), strict=True), *((v, n, 0.01) for v in range(n)), (n, n, 1.0)]
    )
    builder, labels = stormpy.datastructures.SparseMatrixBuilder[float](), models.StateLabeling(n + 1)
    for cell in cells:
        builder.add_next_value(*cell)
    for label, state in ("init", 0), ("end", n):
        labels.add_label(label)
        labels.add_label_to_state(label, state)
    rewards = {"": models.SparseRewardModel[float](optional_state_reward_vector=[*b.tolist(), 0.0])}
    model = models.SparseDtmc[float](models.SparseModelComponents[float](builder.build(), labels, rewards))
    (question,) = stormpy.parse_properties('R=? [F "end"]')

    def theirs():
        return stormpy.model_checking(model, question)

    np.testing.assert_allclose(list(map(theirs().get_value, range(n))), step(edges, w, b, None), rtol=1e-4)
    return best_times(lambda: step(edges, w, b, None), theirs)


def measure():
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    for name, job in [
        ("a random chain", chain),
        ("a gambler's ruin", ruin),
        ("one cycle, in the log semiring", log_cycle),
        ("one cycle, in the Viterbi semiring", best_cycle),
        ("shortest paths on a grid", roads),
    ]:
        small, large = job(100_000, rng), job(1_000_000, rng)
        first, second = best_times(lambda job=small: step(*job), lambda job=large: step(*job))
        yield Figure(f"{name}, 100,000 states", 1e3 * first, "ms")
        yield Figure("… time at ten times the size", second / first, floor=13, lower_is_better=True)
    converging, diverging = chain(100_000, rng), chain(100_000, rng, 1.05)
    finite, infinite = best_times(lambda: step(*converging), lambda: step(*diverging))
    yield Figure("time to prove that the random chain diverges, over that to solve it", infinite / finite)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, gigabytes = pool.submit(five_million).result()
    yield Figure("a random chain of five million states", seconds, "s")
    yield Figure("… peak memory of the process", gigabytes, "GB", 6, None, True)
    ours, theirs = closure(rng)
    yield Figure("transitive closure of 1,000 nodes", ours, "s")
    yield Figure("python-graphblas ÷ ours, that closure", theirs / ours)
    ours, theirs = beside_storm(rng)
    yield Figure("expected reward of 100,000 states, with gradients", ours, "s")
    yield Figure("Storm, without gradients ÷ ours", theirs / ours)


if __name__ == "__main__":
    show(measure())

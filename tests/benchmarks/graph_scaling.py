"""How the time for a sparse system grows with its size."""

import numpy as np
from scipy.sparse import csr_array

from .graph_jobs import (
    best_cycle,
    grid_walk,
    log_cycle,
    log_walk,
    random_chain,
    random_routes,
    roads,
    ruin,
    shuffled_roads,
    tilted_strip,
)
from .processes import in_new_process, peak_bytes
from .rows import Figure, duration, factor, memory
from .timing import best_times

JOBS = {
    "a random chain": random_chain,
    "shortest paths on a grid": roads,
    "shortest paths on a grid numbered at random": shuffled_roads,
    "shortest paths on a random graph": random_routes,
    "shortest paths on a strip, with negative lengths": tilted_strip,
    "a slow walk on a grid": grid_walk,
    "a gambler's ruin": ruin,
    "a walk on a line in the log semiring": log_walk,
    "one cycle in the log semiring": log_cycle,
    "one cycle in the Viterbi semiring": best_cycle,
}
LARGEST = [random_chain, roads, random_routes]


def five_million(job):
    """The seconds for 500,000 states and for ten times as many, and the peak memory."""
    rng = np.random.default_rng(0)
    return *best_times(job(500_000, rng).solve, job(5_000_000, rng).solve), peak_bytes()


def scipy_product(system):
    matrix = csr_array((system.w, (system.source.astype(np.int32), system.target.astype(np.int32))))
    return lambda: matrix @ system.b


def measure():
    rng = np.random.default_rng(0)
    for name, job in JOBS.items():
        small, large = best_times(job(100_000, rng).solve, job(1_000_000, rng).solve)
        yield Figure(f"{name}, 1,000,000 states", duration(large))
        yield Figure("… over the time for 100,000", factor(large / small))
        if job in LARGEST:
            small, large, peak = in_new_process(five_million, job)
            yield Figure(f"{name}, 5,000,000 states", duration(large))
            yield Figure("… over the time for 500,000", factor(large / small))
            yield Figure("… peak memory", memory(peak))
    small, large = best_times(*(scipy_product(random_chain(n, rng)) for n in (500_000, 5_000_000)))
    yield Figure("SciPy's product with that random chain's matrix, 5,000,000 over 500,000", factor(large / small))
    finite, infinite = best_times(random_chain(100_000, rng).solve, random_chain(100_000, rng, stay=1.05).solve)
    yield Figure("proving that a chain of 100,000 states diverges, over solving one", factor(infinite / finite))

"""How the time for a sparse system grows with its size."""

import numpy as np

from .graph_jobs import best_cycle, log_cycle, random_chain, roads, ruin
from .processes import in_new_process, peak_bytes
from .rows import Figure, duration, factor, memory
from .timing import best_times, timed

JOBS = {
    "a random chain": random_chain,
    "shortest paths on a grid": roads,
    "a gambler's ruin": ruin,
    "one cycle in the log semiring": log_cycle,
    "one cycle in the Viterbi semiring": best_cycle,
}
LARGEST = [random_chain, roads]


def five_million(job):
    """The seconds for 500,000 states and for ten times as many, and the peak memory."""
    rng = np.random.default_rng(0)
    (small,) = best_times(job(500_000, rng).solve, least=2)
    return small, timed(job(5_000_000, rng).solve)[0], peak_bytes()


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
    finite, infinite = best_times(random_chain(100_000, rng).solve, random_chain(100_000, rng, stay=1.05).solve)
    yield Figure("proving that a chain of 100,000 states diverges, over solving one", factor(infinite / finite))

"""Value and gradients of fourteen dynamic programs, against code written for each alone."""

import os
import tempfile
from functools import partial

import numpy as np

from .processes import in_new_process
from .recurrences import BY_NAME, PROGRAMS
from .recurrences.program import assert_agree, by_rules
from .rows import Comparison, Figure, duration, mean_speed
from .timing import median_times, timed

WARM_UPS, BATCHES = 2, 15


def race(name):
    """The seconds of our first call, with nothing on disk to start from, and the comparison once both are warm."""
    program, rng = BY_NAME[name], np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as empty:
        os.environ["PATTERNED_CACHE_DIR"] = empty
        reading, module = timed(program.module)
        ours = partial(by_rules, module)
        first, _ = timed(ours, **program.draw(rng))
        for _ in range(WARM_UPS):
            inputs = program.draw(rng)
            assert_agree(ours(**inputs), program.by_hand(**inputs))
        our_time, their_time = median_times([ours, program.by_hand], (program.draw(rng) for _ in range(BATCHES)))
    return reading + first, Comparison(program.job, our_time, program.peer, their_time)


def measure():
    return races(PROGRAMS)


def races(programs):
    first_calls, comparisons = {}, []
    for program in programs:
        first_calls[program.job], comparison = in_new_process(race, program.name)
        comparisons.append(comparison)
        yield comparison
    yield from mean_speed("against code written by hand", comparisons)
    slowest = max(first_calls, key=first_calls.get)
    yield Figure(f"slowest first call, with nothing compiled ({slowest})", duration(first_calls[slowest]))

"""Wall times of rivals. They take turns, so that a change in the machine's load meets them all."""

import statistics
import time


def timed(function, /, *arguments, **named):
    """The seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = function(*arguments, **named)
    return time.perf_counter() - start, result


def best_times(*functions, seconds=1.0, least=3):
    """Each function's best time, over at least that many seconds and that many rounds."""
    rounds, end = [], time.perf_counter() + seconds
    while len(rounds) < least or time.perf_counter() < end:
        rounds.append([timed(function)[0] for function in functions])
    return [min(times) for times in zip(*rounds, strict=True)]


def median_times(functions, batches):
    """Each function's median time over batches of named inputs. None is repeated, so no cache can have seen it."""
    rounds = [[timed(function, **batch)[0] for function in functions] for batch in batches]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]

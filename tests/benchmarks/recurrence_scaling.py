"""How compiled loops scale with threads and with size, and how soon a new process answers."""

import statistics
import time
from functools import partial

import numpy as np
import torch

from .processes import in_new_process, peak_bytes
from .recurrences import ALIGN, CTC, EISNER
from .recurrences.program import SteadyGenerator, as_tensors, by_rules
from .rows import Figure, duration, factor, memory
from .timing import best_times, timed


def inputs_of(program, **sizes):
    return program.draw(SteadyGenerator(np.random.PCG64(0)), **sizes)


def stepper(program, **sizes):
    """A function that takes value and gradients, with its code already loaded."""
    step = partial(by_rules, program.module(), **inputs_of(program, **sizes))
    step()
    return step


def on_threads(count, step):
    torch.set_num_threads(count)
    return timed(step)[0]


def speed_up(step, seconds=4):
    """The median over pairs of runs. A best time would be that of a moment when the other core was idle."""
    ratios, end = [], time.perf_counter() + seconds
    while len(ratios) < 5 or time.perf_counter() < end:
        two, one = on_threads(2, step), on_threads(1, step)
        ratios.append(one / two)
    return statistics.median(ratios)


def first_alignment(length, other_length, gradients):
    """The seconds to a process's first answer, and its peak memory."""
    inputs, start = inputs_of(ALIGN, length=length, other_length=other_length), time.perf_counter()
    if gradients:
        by_rules(ALIGN.module(), **inputs)
    else:
        ALIGN.module()(**as_tensors(inputs, gradients=False))
    return time.perf_counter() - start, peak_bytes()


def start_and_memory():
    in_new_process(first_alignment, 100, 100, True)  # fills the cache of code
    seconds, idle = in_new_process(first_alignment, 100, 100, True)
    yield Figure("a new process's first alignment, with its code on disk", duration(seconds))
    seconds, peak = in_new_process(first_alignment, 30_000, 30_000, False)
    yield Figure("alignment, 30,000 × 30,000 letters, value alone", duration(seconds))
    yield Figure("… peak memory", memory(peak))
    small, large = (in_new_process(first_alignment, length, 2000, True)[1] - idle for length in (1000, 10_000))
    yield Figure("alignment with gradients, added memory at ten times one length", factor(large / small))


def growth():
    for name, program, size, least in [
        ("alignment, time at ten times one length (linear)", ALIGN, "length", 500),
        ("CTC, time at ten times the frames (linear)", CTC, "frames", 300),
        ("Eisner's parser, time at ten times the length (cubic)", EISNER, "length", 20),
    ]:
        small, large = best_times(*(stepper(program, **{size: n}) for n in (least, 10 * least)))
        yield Figure(name, factor(large / small))


def threads():
    matrices = torch.randn(64, 192, 192)
    for name, step in {
        "CTC, 64 × 800 frames": stepper(CTC, batch=64, frames=800, labels=120),
        "CTC, 16 × 300 frames": stepper(CTC),
        "Eisner's parser, 64 × 100 words": stepper(EISNER, batch=64, length=100),
        "Eisner's parser, 32 × 40 words": stepper(EISNER),
        "`torch.bmm`": partial(torch.bmm, matrices, matrices),
    }.items():
        yield Figure(f"{name}, speed on two threads", factor(speed_up(step)))


def measure():
    yield from start_and_memory()
    yield from growth()
    yield from threads()

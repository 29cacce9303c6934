"""One job on one device: both sides are warmed and compared on every batch, and then timed."""

import warnings
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
import torch

import patterned as pt

from ..recurrences.program import SteadyGenerator, assert_agree
from ..timing import median_times, timed

BATCHES, ROUNDS = 3, 15


class Measurement(NamedTuple):
    """Median seconds of both sides, and those of our first call. Only a GPU counts the bytes of a call."""

    ours: float
    theirs: float
    first_call: float
    peak_bytes: int | None

    @property
    def speed(self):
        return self.theirs / self.ours


def draw_batches(job, scale, device):
    rng = SteadyGenerator(np.random.PCG64(0))
    for _ in range(BATCHES):
        tensors = {name: torch.from_numpy(x).to(device) for name, x in job.draw(rng, **job.sizes(scale)).items()}
        yield {name: tensor.requires_grad_(tensor.is_floating_point()) for name, tensor in tensors.items()}


def step(function, device, /, **tensors):
    """A value and the gradients of its sum. It waits for the device, so the next timed step finds that idle."""
    value = function(**tensors)
    gradients = torch.autograd.grad(value.sum(), [tensor for tensor in tensors.values() if tensor.requires_grad])
    torch.get_device_module(device).synchronize(device)
    return value.detach(), *gradients


def on_host(tensors):
    return [tensor.cpu() for tensor in tensors]


def peak_bytes(function, device):
    """The most that a call takes from torch's allocator, beyond what was held before."""
    if device.type != "cuda":
        return None
    torch.cuda.reset_peak_memory_stats(device)
    held = torch.cuda.memory_allocated(device)
    function()
    return torch.cuda.max_memory_allocated(device) - held


def race(job, scale, device):
    """Raises AssertionError if the answers differ, and any PatternedWarning, such as one of a fall-back to the CPU."""
    with warnings.catch_warnings(action="error", category=pt.PatternedWarning):
        batches, theirs = list(draw_batches(job, scale, device)), partial(step, job.theirs, device)
        for batch in batches:
            theirs(**batch)  # first, so that our first call does not pay for starting the device and autograd
        reading, module = timed(job.program.module)
        ours = partial(step, partial(job.ours, module), device)
        first_call, _ = timed(ours, **batches[0])
        for batch in batches:
            assert_agree(on_host(ours(**batch)), on_host(step(job.reference or job.theirs, device, **batch)))
        our_time, their_time = median_times([ours, theirs], islice(cycle(batches), ROUNDS))
        return Measurement(our_time, their_time, reading + first_call, peak_bytes(partial(ours, **batches[0]), device))

"""How compiled loops scale with threads and with size, and how soon a new process answers."""

import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from operator import truediv

import torch
from timing import Figure, best_times, show

import patterned as pt

LOG = pt.LogSemiring()
ALIGNMENT = """
shape x[n], y[m], A[n+1,m+1]
Z += A[-1,-1]
A[0,0] += one
A[i,j] += A[i-1,j-1] * match[x[i-1],y[j-1]] + (A[i-1,j] + A[i,j-1]) * indel
"""
CTC = """
shape p[B,T,V], target[B,U], Blank[B,T+1,U+1], Label[B,T+1,U+1]
Z[b] += Blank[b,T,U] + Label[b,T,U]
Blank[b,0,0] += one
Blank[b,t,u] += (Blank[b,t-1,u] + Label[b,t-1,u]) * p[b,t-1,0]
Label[b,t,u] += (Label[b,t-1,u] + Blank[b,t-1,u-1]) * p[b,t-1,target[b,u-1]]
Label[b,t,u] += Label[b,t-1,u-1] * p[b,t-1,target[b,u-1]] if target[b,u-1] != target[b,u-2]
"""
EISNER = """
Z[b] += Complete[b,0,-1]
Complete[b,h,h] += one
Open[b,h,m] += Complete[b,h,k] * Complete[b,m,k+1] * arc[b,h,m] if h <= k < m
Open[b,h,m] += Complete[b,h,k+1] * Complete[b,m,k] * arc[b,h,m] if m <= k < h
Complete[b,h,e] += Open[b,h,m] * Complete[b,m,e] if h < m <= e
Complete[b,h,e] += Open[b,h,m] * Complete[b,m,e] if e <= m < h
"""


def sequences(n, m):
    tables = {"x": torch.randint(20, (n,)), "y": torch.randint(20, (m,))}
    return tables | {"match": torch.randn(20, 20), "indel": torch.tensor(-2.0)}


def utterances(frames, batch=16, labels=50):
    return {"p": torch.randn(batch, frames, 40).log_softmax(2), "target": torch.randint(1, 40, (batch, labels))}


def sentences(length, batch=32):
    return {"arc": torch.randn(batch, length, length)}


def stepper(text, tensors, threads=1):
    module, leaves = pt.GrammarModule(text, semiring=LOG), [x for x in tensors.values() if x.is_floating_point()]

    def step():
        torch.set_num_threads(threads)
        torch.autograd.grad(module(**tensors).to_dense().sum(), leaves)

    for leaf in leaves:
        leaf.requires_grad_()
    step()
    return step


def multiplier(threads):
    """Work that has nothing serial in it, to show what the machine allows."""
    matrices = torch.randn(64, 192, 192)

    def step():
        torch.set_num_threads(threads)
        torch.bmm(matrices, matrices)

    return step


def speed_up(make_step, seconds=8):
    """The median over pairs of runs. A best time would be that of a moment when the other core was idle."""
    one, two, ratios, end = make_step(1), make_step(2), [], time.perf_counter() + seconds
    while time.perf_counter() < end:
        ratios.append(truediv(*best_times(one, two, seconds=0, least=1)))
    return statistics.median(ratios)


def alignment(n, m, gradients):
    """The seconds to the first answer, and the process's peak memory in MB."""
    tensors, start = sequences(n, m), time.perf_counter()
    if gradients:
        stepper(ALIGNMENT, tensors)
    else:
        pt.GrammarModule(ALIGNMENT, semiring=LOG)(**tensors)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def in_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(alignment, *arguments).result()


def measure():
    torch.manual_seed(0)
    in_new_process(100, 100, True)  # fills the cache of code
    seconds, idle = in_new_process(100, 100, True)
    yield Figure("from the imports to value and gradients, with code cached", seconds, "s", 1.5, None, True)
    seconds, megabytes = in_new_process(30_000, 30_000, False)
    yield Figure("aligning two sequences of 30,000, without gradients", seconds, "s")
    yield Figure("… peak memory of the process", megabytes, "MB", 600, None, True)
    small, large = (in_new_process(n, 4000, True)[1] - idle for n in (1000, 10_000))
    yield Figure("alignment with gradients, memory at ten times one length", large / small)
    for name, text, tensors in [
        ("CTC on 64 × 800 frames", CTC, utterances(800, 64, 120)),
        ("Eisner on 64 × 100 words", EISNER, sentences(100, 64)),
        ("CTC on 16 × 300 frames", CTC, utterances(300)),
        ("Eisner on 32 × 40 words", EISNER, sentences(40)),
    ]:
        yield Figure(f"{name}, speed-up on two threads", speed_up(partial(stepper, text, tensors)), floor=1.6)
    yield Figure("torch.bmm, speed-up on two threads", speed_up(multiplier))
    for name, text, inputs in [
        ("alignment, time at ten times one length (linear)", ALIGNMENT, (sequences(500, 1000), sequences(5000, 1000))),
        ("CTC, time at ten times the frames (linear)", CTC, (utterances(300), utterances(3000))),
        ("Eisner, time at ten times the length (cubic)", EISNER, (sentences(20), sentences(200))),
    ]:
        small, large = best_times(*(stepper(text, tensors) for tensors in inputs))
        yield Figure(name, large / small)


if __name__ == "__main__":
    show(measure())

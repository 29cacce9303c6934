"""How the command starts up, and how planning and solving grow with the job."""

import multiprocessing
import resource
import subprocess
import sys
import time
from pathlib import Path

import torch
import workloads
from timing import Figure, best_times, show

import patterned as pt

ROOT = Path(__file__).parent.parent.parent


def chain(length):
    document = workloads.chain(length, "sums")
    return lambda: pt.json_to_fgg(document, dtype=torch.float64)


def sequence(length):
    rules = "Z += X[-1,s]\nX[0,s] += e[0,s]\nX[t,s] += X[t-1,r] * m[r,s] * e[t,s]"
    return lambda: pt.parse_fgg(rules, e=torch.ones(length, 32), m=torch.full((32, 32), 1 / 32))


def walk(size):
    ends = torch.arange(size - 1)
    cells = torch.cat([torch.stack([ends, ends + 1]), torch.stack([ends + 1, ends])], 1)
    move = pt.PatternedTensor.from_coordinates(
        cells, torch.full((cells.shape[1],), 0.5, dtype=torch.float64), (size, size)
    )
    return lambda: pt.parse_fgg("X[i] += 1 + m[i,j] * X[j]", m=move)


JOBS = {
    "a chain of 10,000 nonterminals": (chain, 10_000),
    "an HMM over 2,000 steps": (sequence, 2_000),
    "a sparse walk on 20,000 states": (walk, 20_000),
}


def cost(job, size):
    """CPU seconds, and growth of the peak memory, from reading a grammar to its gradients."""
    torch.set_num_threads(1)
    for build in job(size // 5), job(size):  # the first pays for imports
        start = time.process_time()
        fgg = build()
        list(fgg.parameters())
        pt.sum_product(fgg).sum().backward()
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def python(*arguments):
    return lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=True, cwd=ROOT)


def measure():
    small = "sum-product", "-G", "docs/examples/extinction.json"
    commands = python("-c", "import torch"), python("bin/sum_product.py", *small[1:]), python("-m", "patterned", *small)
    bare, script, installed = best_times(*commands, least=5)
    yield Figure("bin/sum_product.py on a small grammar ÷ import torch", script / bare, "×", 1.25, None, True)
    yield Figure("python -m patterned on a small grammar ÷ import torch", installed / bare, "×", 1.25, None, True)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, (job, size) in JOBS.items():
            (seconds, peak), (more_seconds, higher_peak) = (pool.apply(cost, (job, n)) for n in (size, 10 * size))
            yield Figure(f"{name}, planning included", seconds, "s")
            yield Figure("… time at ten times the size", more_seconds / seconds, lower_is_better=True)
            yield Figure("… peak memory of the process at ten times the size", higher_peak / peak, lower_is_better=True)


if __name__ == "__main__":
    show(measure())

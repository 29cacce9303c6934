"""How the command starts up, and how planning and solving grow with the job."""

import subprocess
import sys

import torch

import patterned as pt

from . import made_grammars
from .processes import in_new_process, peak_bytes
from .rows import Figure, duration, factor
from .setting import ROOT
from .timing import best_times, timed


def chain(length):
    document = made_grammars.chain(length)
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


def differentiate(build):
    fgg = build()
    list(fgg.parameters())
    pt.sum_product(fgg).sum().backward()


def cost(job, size):
    """The seconds from building a grammar to its gradients, and the process's peak memory."""
    differentiate(job(size // 5))  # pays for imports
    return timed(differentiate, job(size))[0], peak_bytes()


def python(*arguments):
    return lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=True, cwd=ROOT)


def measure():
    small = "-G", "docs/examples/extinction.json"
    commands = {
        "`python -m patterned sum-product` on a small grammar": python("-m", "patterned", "sum-product", *small),
        "`bin/sum_product.py` on it": python("bin/sum_product.py", *small),
        "`python -c 'import torch'`": python("-c", "import torch"),
    }
    for name, seconds in zip(commands, best_times(*commands.values(), least=10), strict=True):
        yield Figure(name, duration(seconds))
    for name, (job, size) in JOBS.items():
        (seconds, peak), (more_seconds, higher_peak) = (in_new_process(cost, job, n) for n in (size, 10 * size))
        yield Figure(name, duration(seconds))
        yield Figure("… time at ten times the size", factor(more_seconds / seconds))
        yield Figure("… peak memory at ten times the size", factor(higher_peak / peak))

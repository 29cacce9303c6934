"""Value and all gradients of grammars in JSON, against a checkout of diprism/fggs."""

import importlib
import json
import subprocess
import sys
import time
from functools import partial
from typing import NamedTuple

import torch

import patterned as pt

from . import made_grammars
from .processes import NoAnswer, restart_clock, within_limits
from .rows import Comparison, Figure, mean_speed
from .timing import timed

MADE = {
    "an HMM, 256 states": partial(made_grammars.hmm, 256),
    "a dense PCFG, 96 symbols": partial(made_grammars.dense_pcfg, 96),
    "a PCFG of 400 separate rules": partial(made_grammars.listed_pcfg, 20),
}
#: The tolerances of fggs are absolute, so with its default a small sum would have no correct digit.
FGGS_METHODS = [{"method": "newton", "tol": 1e-13}, {"method": "fixed-point", "tol": 0}]
LIMIT_SECONDS, REPEAT_SECONDS, LARGEST_SHOWN = 30, 0.3, 6
PHASES = "from JSON", "with new weights"


class Solved(NamedTuple):
    """The best seconds of each phase, and the start symbol."""

    first: float
    again: float
    value: list


def differentiate(library, fgg, options):
    for factor in fgg.factors.values():
        factor.weights.requires_grad_()
    value = library.sum_product(fgg, **options).to_dense()
    if value.requires_grad:  # a grammar may have no factors
        value.sum().backward()
    return value.tolist()


@torch.no_grad()
def change_weights(fgg):
    """In place, as an optimizer would. They get smaller, so that a sum that converged still does."""
    for stored in (factor.weights.physical for factor in fgg.factors.values()):
        stored.grad = None
        if 0 not in stored.stride():  # torch refuses to write to an expanded tensor
            stored *= 0.9999


def solve(library, document, options):
    firsts, agains, end = [], [], time.perf_counter() + REPEAT_SECONDS
    while time.perf_counter() < end:
        pt.clear_caches()
        restart_clock()
        reading, fgg = timed(library.json_to_fgg, document)
        solving, value = timed(differentiate, library, fgg, options)
        firsts.append(reading + solving)
        change_weights(fgg)
        restart_clock()
        agains.append(timed(differentiate, library, fgg, options)[0])
    return Solved(min(firsts), min(agains), value)


def solve_warm(document):
    """An untimed solve first loads the compiled code that this grammar needs. Its plans are not kept."""
    differentiate(pt, pt.json_to_fgg(document), {})
    return solve(pt, document, {})


def by_better_method(fggs, document, expected):
    """The faster of the methods that agree with us, or else why none does."""
    answers, reasons, limit = [], [], LIMIT_SECONDS
    for options in FGGS_METHODS:
        try:
            solved = within_limits(partial(solve, fggs, document, options), limit)
        except NoAnswer as reason:
            reasons.append(str(reason))
            continue
        if torch.allclose(torch.tensor(solved.value), torch.tensor(expected), rtol=1e-6, atol=0):
            answers.append(solved)
            limit = max(solved.first, solved.again) + REPEAT_SECONDS  # a method that takes longer has lost
        else:
            reasons.append("another value")
    return min(answers, default=" or ".join(dict.fromkeys(reasons)))


def race(name, document, fggs):
    """A comparison for each of `PHASES`."""
    ours = within_limits(partial(solve_warm, document), LIMIT_SECONDS)
    theirs = by_better_method(fggs, document, ours.value) if fggs else "not run"
    their_times = (theirs, theirs) if isinstance(theirs, str) else (theirs.first, theirs.again)
    return [
        Comparison(f"{name}, {phase}", our_time, "fggs", their_time)
        for phase, our_time, their_time in zip(PHASES, (ours.first, ours.again), their_times, strict=True)
    ]


def races(folder, fggs):
    """The grammars that are made here, and then the folder's from the largest down."""
    for name, make in MADE.items():
        yield race(name, make(), fggs)
    for path in sorted(folder.glob("*.json") if folder else [], key=lambda path: -path.stat().st_size):
        try:
            yield race(f"`{path.stem}`", json.loads(path.read_bytes()), fggs)
        except (NoAnswer, ValueError) as reason:
            print(f"{path.name} is skipped, since we have no answer for it: {reason}", flush=True)


def summary(phase, rows, shown):
    """Our worst showing, unless it is among the first rows, which are shown already, and the mean."""
    answered = [row for row in rows if row.speed]
    worst = min(answered, key=lambda row: row.speed, default=None)
    if worst in rows[shown:]:
        yield worst._replace(job=f"{worst.job} (our worst)")
    yield from mean_speed(f"against fggs {phase}", rows)
    if answered:
        yield Figure("… grammars on which fggs is faster", str(sum(row.speed < 1 for row in answered)))


def import_fggs(checkout):
    if checkout is None:
        print("Without --fggs, only our own times are measured.", flush=True)
        return None
    sys.path.insert(0, str(checkout))
    return importlib.import_module("fggs")


def commit_of(checkout):
    command = ["git", "--git-dir", checkout / ".git", "rev-parse", "--short", "HEAD"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def measure(checkout, folder):
    torch.set_default_dtype(torch.float64)
    fggs = import_fggs(checkout)
    # Each solve runs in a copy of this process, which should not have to import anything.
    for library in filter(None, [pt, fggs]):
        for make in MADE.values():
            differentiate(library, library.json_to_fgg(make.func(4)), {})
    finished, shown = [], len(MADE) + LARGEST_SHOWN
    for comparisons in races(folder, fggs):
        finished.append(comparisons)
        if len(finished) <= shown:
            yield from comparisons
    for phase, rows in zip(PHASES, zip(*finished, strict=True), strict=True):
        yield from summary(phase, rows, shown)
    if fggs:
        yield Figure("the commit of fggs", commit_of(checkout))

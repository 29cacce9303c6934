"""Value and all gradients of grammars in JSON, against a checkout of diprism/fggs."""

import importlib
import json
import sys
import time
from functools import partial
from typing import NamedTuple

import torch

import patterned as pt

from . import made_grammars
from .processes import NoAnswer, within_limits
from .rows import Comparison, mean_speed
from .timing import timed

MADE = {
    "an HMM, 512 states": partial(made_grammars.hmm, 512),
    "a dense PCFG, 96 symbols": partial(made_grammars.dense_pcfg, 96),
    "a PCFG of 600 separate rules": partial(made_grammars.listed_pcfg, 30),
}
#: The tolerances of fggs are absolute, so with its default a small sum would have no correct digit.
FGGS_METHODS = [{"method": "newton", "tol": 1e-13}, {"method": "fixed-point", "tol": 0}]
LIMIT_SECONDS, REPEAT_SECONDS, LARGEST_SHOWN = 40, 0.5, 6
PHASES = {"first": "from JSON", "again": "with new weights"}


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
        reading, fgg = timed(library.json_to_fgg, document)
        solving, value = timed(differentiate, library, fgg, options)
        firsts.append(reading + solving)
        change_weights(fgg)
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
            seconds, solved = timed(within_limits, partial(solve, fggs, document, options), limit)
        except NoAnswer as reason:
            reasons.append(str(reason))
            continue
        if torch.allclose(torch.tensor(solved.value), torch.tensor(expected), rtol=1e-6, atol=0):
            answers.append(solved)
            limit = seconds + REPEAT_SECONDS  # a method that takes longer has lost
        else:
            reasons.append("another value")
    return min(answers, default=", ".join(dict.fromkeys(reasons)))


def race(name, document, fggs):
    """A comparison for each phase."""
    ours = within_limits(partial(solve_warm, document), LIMIT_SECONDS)
    theirs = by_better_method(fggs, document, ours.value) if fggs else "not run"
    return {
        phase: Comparison(
            name, getattr(ours, phase), f"fggs, {words}", theirs if isinstance(theirs, str) else getattr(theirs, phase)
        )
        for phase, words in PHASES.items()
    }


def race_folder(folder, fggs):
    """Rows for the largest files and for our worst showing in each phase, and means over all the files."""
    races = []
    for path in sorted(folder.glob("*.json"), key=lambda path: -path.stat().st_size):
        try:
            races.append(race(f"`{path.stem}`", json.loads(path.read_bytes()), fggs))
        except (NoAnswer, ValueError) as reason:
            print(f"{path.name} is skipped, since we have no answer for it: {reason}", flush=True)
            continue
        if len(races) <= LARGEST_SHOWN:
            yield from races[-1].values()
    for phase, words in PHASES.items():
        rows = [phases[phase] for phases in races]
        worst = min((row for row in rows if row.speed), key=lambda row: row.speed, default=None)
        if worst in rows[LARGEST_SHOWN:]:
            yield worst._replace(job=f"{worst.job}, our worst in the folder")
        yield from mean_speed(f"the folder's {len(rows)} grammars, {words}", rows)


def import_fggs(checkout):
    if checkout is None:
        print("Without --fggs, only our own times are measured.", flush=True)
        return None
    sys.path.insert(0, str(checkout))
    return importlib.import_module("fggs")


def measure(checkout, folder):
    torch.set_default_dtype(torch.float64)
    fggs = import_fggs(checkout)
    # Each solve runs in a copy of this process, which should not have to import anything.
    for library in filter(None, [pt, fggs]):
        for make in MADE.values():
            differentiate(library, library.json_to_fgg(make.func(4)), {})
    for name, make in MADE.items():
        yield from race(name, make(), fggs).values()
    if folder:
        yield from race_folder(folder, fggs)

"""Finding a job's program: in the cache, or from the compiler, and as loops once that repays."""

from __future__ import annotations

import math
from collections.abc import Mapping

from .. import thresholds
from ..engine import Observing, Program
from ..errors import PatternedError, brief
from ..lower import Job, absorb_observations, all_in_loops, lower, wants_loops
from ..pattern import Pattern
from ..util import CACHE


def program_for(job: Job, is_frequent: bool) -> Program:
    observed = {name: pattern for name, pattern in job.patterns.items() if pattern.has_runtime_table}
    if not wants_loops(job):
        loops = _loops_if_repaid(job, is_frequent)
    elif observed:
        loops = _loops(job)
    else:
        return _compile(job)
    if loops is not None:
        return loops
    return _absorbing(job, observed) if observed and job.way != "dense" and not job.rules.is_mixed else _planned(job)


def _loops(job: Job) -> Program | None:
    """A program of loops alone, if there is one. They read run-time tables as they are, and are never cached."""
    _check_shapes(job)
    return all_in_loops(job)


def _loops_if_repaid(job: Job, is_frequent: bool) -> Program | None:
    """A job that is too small for loops repays compiling once it is frequent, or has been listed for many shapes."""
    if not wants_loops(job := job._replace(is_frequent=True)):
        return None
    listings = _listings(job)
    if listings[0] < (0 if is_frequent else thresholds.LOOP_LISTINGS):
        return None
    if (program := _loops(job)) is None:
        listings[0] = -math.inf
    return program


def _listings(job: Job) -> list[float]:
    """How often its rules have been listed, or −∞ if no loops can run them."""
    return CACHE.get("listings", list, [0], owner=job.rules)


def _absorbing(job: Job, observed: Mapping[str, Pattern]) -> Program:
    """A program that is planned without a look at the run-time tables, after a stage that takes them in."""
    _check_shapes(job)
    dims = {name: tuple(dim for dim, x in enumerate(own.axes) if x.is_runtime) for name, own in observed.items()}
    rules, derived = CACHE.get(("absorbed", *dims.items()), absorb_observations, job.rules, dims, owner=job.rules)
    stage = Observing(derived, job.patterns)
    patterns = {name: x for name, x in {**job.patterns, **stage.patterns}.items() if name in rules.terminals}
    return _planned(job._replace(rules=rules, patterns=patterns)).after(stage)


def _planned(job: Job) -> Program:
    return _compile(job) if wants_loops(job) else CACHE.get(job.key, _counted, job, owner=job.rules)


def in_cells(job: Job) -> Program:
    return _planned(job._replace(way="cells", by_levels=False))


def _counted(job: Job) -> Program:
    _listings(job)[0] += job.rules.has_expressions
    return _compile(job)


def _compile(job: Job) -> Program:
    _check_shapes(job)
    return lower(job)


def _check_shapes(job: Job) -> None:
    size_of = job.sizes.__getitem__
    for name, pattern in job.patterns.items():
        if pattern.shape != (shape := tuple(map(size_of, job.rules.shapes[name]))):
            raise PatternedError(f"factor {brief(name)} has shape {pattern.shape}, but its domains give {shape}")

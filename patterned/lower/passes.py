"""The compiler: which passes run, and in what order.

Each pass is a function from one form to the next, and its docstring says what it guarantees. Each form prints, and
its `check` asserts what holds of every value of that form.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ..engine import Program
from .contractions import plan_contractions
from .ground import ground
from .layout import choose_layout
from .levels import order_by_dependence
from .normalize import bypass_aliases, normalize
from .simplify import drop_unneeded, fuse_chains
from .slots import assign_slots
from .stages import build_stages
from .tabulate import tabulate
from .ways import Job, Segment, choose_ways

Pass = Callable[[Any], Any]

DENSE: tuple[Pass, ...] = (
    tabulate,  # Segment → Network
    normalize,
    plan_contractions,  # → Contraction
)
LISTED: tuple[Pass, ...] = (
    tabulate,  # Segment → Network
    normalize,
    bypass_aliases,
    choose_layout,
    ground,  # → Circuit
    drop_unneeded,
    fuse_chains,
    order_by_dependence,  # → Levels
    assign_slots,  # → Slots
    build_stages,  # → Listing
)
PASSES = {"dense": DENSE, "listed": LISTED, "cells": LISTED, "blocks": LISTED}


def lower(job: Job) -> Program:
    """One stage for each segment, planned from the patterns of the terminals and of earlier stages' results."""
    components = job.rules.components(job.targets)
    stages, patterns = [], dict(job.patterns)
    for segment in choose_ways(job, components):
        form: Any = segment._replace(patterns=patterns)
        for step in PASSES[segment.way]:
            form = step(form)
        stages.append(form)
        patterns = patterns | dict(form.patterns)
    fed = job.rules.recursions_fed(components)
    return Program(stages, patterns, {name: fed.get(name) for name in job.patterns})


def forms(segment: Segment) -> Iterator[tuple[str, Any]]:
    """The name and the result of each pass that `lower` runs on a segment, for reading and for tests."""
    form: Any = segment
    for step in PASSES[segment.way]:
        yield step.__name__, (form := step(form))

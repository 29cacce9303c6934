"""The compiler: which passes run, and in what order.

Each pass is a function from one form to the next, and its docstring says what it guarantees. Each form prints, and
its `check` asserts what holds of every value of that form.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..engine import Program, TensorStage
from ..util import CACHE
from .contractions import plan_contractions
from .ground import ground
from .layout import choose_layout
from .levels import order_by_dependence
from .looped import NoLoops, obstacles, plan_loops
from .normalize import bypass_aliases, normalize
from .simplify import drop_unneeded, fuse_chains
from .slots import assign_slots
from .stages import build_stages
from .tabulate import tabulate
from .ways import Job, Segment, choose_ways, wants_loops, why_not_loops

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
    """One stage for each segment, planned from the patterns of the terminals and of earlier stages' results.

    Loops take all the components if they can. Otherwise they take the recursive ones that they can order.
    """
    components = job.rules.components(job.targets)
    if not wants_loops(job):
        return _program(job, components, looped=())
    if (program := all_in_loops(job)) is not None:
        return program
    reasons = obstacles(job, components, plan_segment)
    ordered = [
        component for component in components if job.rules.is_recursive(component) and component[0] not in reasons
    ]
    with suppress(NoLoops):
        return _program(job, components, [name for component in ordered for name in component], reasons)
    return _program(job, components, (), reasons)


def all_in_loops(job: Job) -> Program | None:
    with suppress(NoLoops):
        return _program(job, job.rules.components(job.targets), looped=job.rules.nonterminals)
    return None


def plan_segment(segment: Segment) -> TensorStage:
    """Loops are quick to fit to each call. Any other stage beside them is kept for calls with the same structure."""
    if segment.way == "loops":
        return plan_loops(segment, plan_segment)
    if not wants_loops(segment.job):
        return _last_form(segment)
    key = segment.job._replace(patterns=segment.patterns, targets=segment.outputs).key, segment.components[0][0]
    return CACHE.get(key, _last_form, segment, owner=segment.job.rules)


def _program(
    job: Job, components: Sequence[Sequence[str]], looped: Collection[str], reasons: Mapping[str, str] | None = None
) -> Program:
    stages, patterns = [], dict(job.patterns)
    for segment in (segments := choose_ways(job, components, looped)):
        stages.append(plan_segment(segment._replace(patterns=patterns)))
        patterns = patterns | dict(stages[-1].patterns)
    fed = job.rules.recursions_fed(components)
    weights = {name: fed.get(name) for name in job.patterns}
    return Program(stages, [x.components for x in segments], patterns, weights, why_not_loops(job), reasons or {})


def _last_form(segment: Segment) -> TensorStage:
    ((_, stage),) = deque(forms(segment), maxlen=1)
    return stage


def forms(segment: Segment) -> Iterator[tuple[str, Any]]:
    """The name and the result of each pass on a segment. Those of the loops are in `loops.plan`."""
    form: Any = segment
    for step in PASSES[segment.way]:
        yield step.__name__, (form := step(form))

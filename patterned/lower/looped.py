"""The way of loops: which components can take it, and its one pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ..engine import TensorStage
from ..pattern import Pattern
from ..semiring import Trace
from .edges import is_edge_list
from .ways import Job, Segment


class NoLoops(Exception):
    """No loops can run a segment. The argument says why."""


def plan_loops(segment: Segment, plan_otherwise: Callable[[Segment], TensorStage]) -> TensorStage:
    """Loops that write each cell before they read it. Their code is compiled when they first run."""
    from .. import runtime

    job, charts = segment.job, [name for component in segment.components for name in component]
    how = (
        job.is_real,
        job.has_matrices,
        job.is_narrow,
        job.for_gradients,
        job.schedule,
        job.gpu,
        job.trace if isinstance(job.trace, Trace) else None,
        lambda: job.way is None and is_edge_list(segment),
    )
    request = runtime.Request(job.rules, charts, segment.outputs, job.sizes, job.tables, segment.patterns, *how)
    try:
        return runtime.plan_loops(request, partial(plan_otherwise, segment._replace(way="listed")))
    except runtime.Unordered as error:
        raise NoLoops(str(error)) from None


def obstacles(
    job: Job, components: Sequence[Sequence[str]], plan_otherwise: Callable[[Segment], TensorStage]
) -> dict[str, str]:
    """For each recursive component that no loops can run by itself, under its first nonterminal, the reason."""
    rules, found = job.rules, {}
    whole = {name: Pattern.dense(tuple(job.sizes[size] for size in rules.shapes[name])) for name in rules.nonterminals}
    for component in components:
        try:
            plan_loops(Segment(job, "loops", [component], component, {**whole, **job.patterns}), plan_otherwise)
        except NoLoops as error:
            found[component[0]] = str(error)
    return found

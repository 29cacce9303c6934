"""The compiler: which passes run, and in what order.

Each pass is a function from one form to the next, and its docstring says what it guarantees. Each form prints, and
its `check` asserts what holds of every value of that form.
"""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ..engine import Hopeful, Program, TensorStage
from ..util import CACHE
from ..util.devices import HOST
from .contractions import plan_contractions
from .edges import is_edge_list, list_edges
from .ground import ground
from .layout import choose_layout
from .levels import order_by_dependence
from .looped import NoLoops, obstacles, plan_loops
from .mixed import drop_underived, order_terms
from .normalize import bypass_aliases, normalize
from .processes import dense_process
from .scalars import gather_sums, schedule
from .simplify import drop_unneeded, fuse_chains
from .slots import assign_slots
from .stages import build_stages
from .tabulate import tabulate
from .terms import list_terms
from .ways import Job, Segment, choose_ways, wants_loops, why_not_loops

Pass = Callable[[Any], Any]

DENSE: tuple[Pass, ...] = (
    tabulate,  # Segment → Network
    normalize,
    plan_contractions,  # → Contraction
)
MIXED: tuple[Pass, ...] = (
    list_terms,  # Segment → MixedTerms
    drop_underived,
    order_terms,  # → Mixed
)
GROUNDING: tuple[Pass, ...] = (
    tabulate,  # Segment → Network
    normalize,
    bypass_aliases,
    choose_layout,
    ground,  # → Circuit
    drop_unneeded,
    fuse_chains,
)
BY_LEVELS: tuple[Pass, ...] = (
    order_by_dependence,  # Circuit → Levels
    assign_slots,  # → Slots
    build_stages,  # → Listing
)


def forms(segment: Segment) -> Iterator[tuple[str, Any]]:
    """The name and the result of each pass on a segment. Those of the loops are in `analysis.plan`."""
    form: Any = segment

    def run(*passes: Pass) -> Iterator[tuple[str, Any]]:
        nonlocal form
        for step in passes:
            yield getattr(step, "func", step).__name__, (form := step(form))

    if segment.is_mixed and (process := dense_process(segment)) is not None:
        yield "dense_process", Hopeful(process, _replanning(segment, way="listed"))
    elif segment.is_mixed:
        yield from run(*MIXED)
    elif segment.way == "dense":
        yield from run(*DENSE)
    elif not segment.job.by_levels and is_edge_list(segment):
        yield from run(list_edges, _scheduling(segment))  # Segment → Scalars → Schedule
    else:
        yield from run(*GROUNDING)
        is_scalar = not segment.job.by_levels and len(form.banks) == 1
        yield from run(gather_sums, _scheduling(segment)) if is_scalar else run(*BY_LEVELS)


def _scheduling(segment: Segment) -> Pass:
    return partial(schedule, is_selective=not segment.job.has_matrices, by_levels=_replanning(segment, by_levels=True))


def _replanning(segment: Segment, **changes: Any) -> Callable[[], TensorStage]:
    """A stage is cached for as long as the rules live, so it may hold only a copy of them."""
    job = segment.job._replace(rules=copy.copy(segment.job.rules), **changes)
    return partial(_last_form, segment._replace(job=job))


def lower(job: Job) -> Program:
    """One stage for each segment, planned from the patterns of the terminals and of earlier stages' results.

    Loops take all the components if they can. Otherwise they take the recursive ones that they can order.
    """
    components = job.rules.components(job.targets)
    if not wants_loops(job):
        return _program(job, components, looped=())
    try:
        return _program(job, components, looped=job.rules.nonterminals)
    except NoLoops as error:
        recursive = list(filter(job.rules.is_recursive, components))
        together = {component[0]: str(error) for component in recursive}
    job = job if job.gpu == HOST else job._replace(gpu=None, is_frequent=True)
    if not job.is_native:  # the other stages run under autograd, which loops cannot join
        return _program(job, components, (), together)
    reasons = together if len(recursive) == 1 else obstacles(job, recursive, plan_segment)
    with suppress(NoLoops):
        return _program(job, components, [name for own in recursive if own[0] not in reasons for name in own], reasons)
    return _program(job, components, (), together | reasons)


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
    return Program(stages, [x.components for x in segments], patterns, why_not_loops(job), reasons or {})


def _last_form(segment: Segment) -> TensorStage:
    ((_, stage),) = deque(forms(segment), maxlen=1)
    return stage

"""Choosing the program and the schedule that suit a call, and making its stage."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .. import thresholds
from ..analysis import Program, Tabled, Unordered, Variant, exposed_values, outline, plan_program, steps_in
from ..engine import TensorStage
from ..pattern import Pattern
from ..rules import RuleSet, Tables
from ..schedule import Nest, Schedule, Traits, choose, estimate, examples_at_once, tasks_name
from ..targets import host
from ..util import CACHE
from .kernels import Compiled
from .passes import Setting, Work
from .stage import Loops
from .tasks import order_tasks


class Request(NamedTuple):
    rules: RuleSet
    #: The nonterminals to compute, dependencies first, and those of them that are wanted.
    charts: Sequence[str]
    outputs: Sequence[str]
    sizes: Mapping[str, int]
    tables: Tables
    #: The patterns of the tensors that the rules read.
    patterns: Mapping[str, Pattern]
    #: Those of `Traits`.
    is_real: bool
    has_matrices: bool
    is_narrow: bool
    for_gradients: bool
    #: One to take in place of the best.
    schedule: Schedule | None
    #: Tells whether the rules are no more than a list of edges.
    lists_quickly: Callable[[], bool]


def plan_loops(request: Request, traceable: Callable[[], TensorStage]) -> Loops:
    """Raises `Unordered` if no loops can run the rules with these tables."""
    rules, sizes, tables = request.rules, dict(request.sizes), dict(request.tables)
    read = dict.fromkeys(name for chart in request.charts for name in rules.reads(chart) if name not in request.charts)
    structured = {name: request.patterns[name] for name in read if not request.patterns[name].is_dense}
    for name, pattern in structured.items():
        own_sizes, own_tables = exposed_values(name, pattern)
        sizes, tables = (
            sizes | own_sizes,
            tables | {x: np.require(own, np.int64, ["C", "W"]) for x, own in own_tables.items()},
        )
    outlines = tuple([(name, outline(pattern)) for name, pattern in structured.items()])
    variant = _informed(request, Variant(tuple(request.charts), tuple(request.outputs), outlines))
    if any(not _has_free_axes(x) for x in _tabled(_required(rules, variant).program)) and request.lists_quickly():
        raise Unordered("the tables order its cells one by one, which listing does as quickly")

    def stage(variant: Variant) -> Loops:
        traits = Traits(host.host().vector_bytes, request.is_real, request.has_matrices, request.is_narrow)
        schedule = request.schedule or choose_for(rules, variant, sizes, traits)
        compiled = program_for(rules, variant, schedule)
        setting = setting_for(compiled, nest := compiled.nest(schedule), sizes, tables, work_of(compiled, nest, sizes))
        patterns = {
            name: Pattern.dense(tuple([sizes[size] for size in rules.shapes[name]])) for name in request.outputs
        }
        return Loops(rules, compiled, variant, traits, schedule, setting, patterns, request.for_gradients, traceable)

    try:
        return stage(variant)
    except Unordered:
        if _required(rules, variant).program.examples is None:
            raise
    return stage(variant._replace(has_examples=False))  # no one order serves all examples


def rough_sizes(sizes: Mapping[str, int]) -> tuple[int, ...]:
    """All from one power of 2 to the next count as the one midway, so that like calls share a schedule."""
    return tuple([n if n <= thresholds.SHORT_AXIS else 3 << (n - 1).bit_length() - 2 for n in sizes.values()])


def choose_for(rules: RuleSet, variant: Variant, sizes: Mapping[str, int], traits: Traits) -> Schedule:
    def plan(for_matrices: bool, by_wavefronts: bool) -> Program | None:
        found = _compiled(rules, variant._replace(for_matrices=for_matrices, by_wavefronts=by_wavefronts))
        return None if isinstance(found, str) else found.program

    rough = dict(zip(sizes, rough_sizes(sizes), strict=True))
    return CACHE.get((variant, *rough.items(), traits), choose, plan, rough, traits, owner=rules)


def program_for(rules: RuleSet, variant: Variant, schedule: Schedule) -> Compiled:
    return _required(
        rules, variant._replace(for_matrices=bool(schedule.matrices), by_wavefronts=schedule.lanes == "wavefront")
    )


def work_of(compiled: Compiled, nest: Nest, sizes: Mapping[str, int]) -> Work:
    """It is kept for like sizes, since estimating takes longer than a small call."""
    rough = dict(zip(sizes, rough_sizes(sizes), strict=True))

    def estimated() -> Work:
        return Work(estimate(compiled.program, nest.schedule, rough), examples_at_once(nest, rough))

    return CACHE.get((nest.schedule, *rough.items()), estimated, owner=compiled)


def setting_for(compiled: Compiled, nest: Nest, sizes: Mapping[str, int], tables: Tables, work: Work) -> Setting:
    """With what must be worked out from the tables."""
    for inverse in nest.inverses:
        more_sizes, more_tables = inverse.values(sizes, tables)
        sizes, tables = {**sizes, **more_sizes}, {**tables, **more_tables}
    for number, loop in enumerate(nest.tasks):
        rows = order_tasks(loop, compiled.needs(nest, number), nest.arrays, sizes, tables)
        sizes, tables = {**sizes, tasks_name(number): len(rows)}, {**tables, tasks_name(number): rows}
    return Setting(sizes, tables, work)


def _informed(request: Request, variant: Variant) -> Variant:
    """With what is known of the tables' least entries, if loops then need no order from the tables."""
    if isinstance(compiled := _compiled(request.rules, variant), str) or _tabled(compiled.program):
        least = {name: min(int(table.min(initial=1)), 1) for name, table in request.tables.items()}
        informed = variant._replace(least_entries=tuple(sorted(item for item in least.items() if item[1] >= 0)))
        if not isinstance(better := _compiled(request.rules, informed), str) and not _tabled(better.program):
            return informed
    return variant


def _tabled(program: Program) -> list[Tabled]:
    return [step for step in steps_in(program.steps) if isinstance(step, Tabled)]


def _has_free_axes(loop: Tabled) -> bool:
    return any(len(x.out.indices) > len(loop.axes[piece.name]) for piece in loop.body for x in piece.statements)


def _required(rules: RuleSet, variant: Variant) -> Compiled:
    if isinstance(compiled := _compiled(rules, variant), str):
        raise Unordered(compiled)
    return compiled


def _compiled(rules: RuleSet, variant: Variant) -> Compiled | str:
    """The program of a variant, or why there is none."""

    def attempt() -> Compiled | str:
        try:
            return Compiled(plan_program(rules, variant))
        except Unordered as error:
            return str(error)

    return CACHE.get(variant, attempt, owner=rules)

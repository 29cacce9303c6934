"""Making the stage for a call: which variant of the rules serves its patterns and tables."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from ..analysis import Program, Tabled, Unordered, Variant, exposed_values, outline, steps_in
from ..emit import PARAMETERS
from ..engine import TensorStage
from ..errors import brief
from ..pattern import Pattern
from ..rules import RuleSet, Tables
from ..schedule import Schedule, Traits
from ..semiring import Trace
from ..targets import host
from .choice import attempt, choice_for, compiled_for, with_bands
from .compiled import Compiled
from .gpu.devices import gpu_for
from .stage import Loops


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
    #: The CUDA device to run on, or the host for the emulator, or None for the CPU.
    gpu: torch.device | None
    #: That of a user's semiring.
    trace: Trace | None
    #: Tells whether the rules are no more than a list of edges.
    lists_quickly: Callable[[], bool]


def plan_loops(request: Request, traceable: Callable[[], TensorStage]) -> Loops:
    """Raises `Unordered` if no loops can run the rules with these tables."""
    rules, sizes, tables = request.rules, dict(request.sizes), dict(request.tables)
    read = dict.fromkeys(name for chart in request.charts for name in rules.reads(chart) if name not in request.charts)
    structured = {name: request.patterns[name] for name in read if not request.patterns[name].is_dense}
    for name in rules.read_whole.intersection(structured):
        raise Unordered(f"the zeros of {brief(name)} count, but it was computed without them")
    if request.trace is not None:
        tables[PARAMETERS] = np.array(request.trace.parameters, np.float64).view(np.int64)
    for name, pattern in structured.items():
        own_sizes, own_tables = exposed_values(name, pattern)
        sizes = sizes | own_sizes
        tables = tables | {x: np.require(own, np.int64, ["C", "W"]) for x, own in own_tables.items()}
    outlines = tuple([(name, outline(pattern)) for name, pattern in structured.items()])
    gpu = None if request.gpu is None else gpu_for(request.gpu, request.for_gradients)
    variant = Variant(tuple(request.charts), tuple(request.outputs), outlines, is_flat=request.trace is not None)
    variant = _informed(request, variant, gpu is not None)
    if any(not _has_free_axes(x) for x in _tabled(compiled_for(rules, variant).program)) and request.lists_quickly():
        raise Unordered("the tables order its cells one by one, which listing does as quickly")

    def stage(variant: Variant) -> Loops:
        traits = Traits(host.host().vector_bytes, request.is_real, request.has_matrices, request.is_narrow)
        traits = traits if gpu is None else traits._replace(processors=gpu.processors)
        all_sizes, all_tables = with_bands(compiled_for(rules, variant).program, sizes, tables)
        setting = choice_for(rules, variant, all_sizes, traits, request.schedule, gpu).setting(all_sizes, all_tables)
        patterns = {
            name: Pattern.dense(tuple([sizes[size] for size in rules.shapes[name]])) for name in request.outputs
        }
        return Loops(
            rules, setting, patterns, request.for_gradients, traceable, request.trace and request.trace.operations
        )

    try:
        return stage(variant)
    except Unordered:
        if compiled_for(rules, variant).program.examples is None:
            raise
    return stage(variant._replace(has_examples=False))  # no one order serves all examples


def _informed(request: Request, variant: Variant, is_on_gpu: bool) -> Variant:
    """With what is known of the tables' least entries, if loops then need no order from them, or know a direction."""
    if (plain := _without_tabled(request.rules, variant)) is None:
        least = {name: min(int(table.min(initial=1)), 1) for name, table in request.tables.items()}
    elif is_on_gpu:  # where a direction is of no use
        return variant
    else:
        least = {name: int(table.min(initial=0)) for name, table in request.tables.items() if name in plain.steps}
    informed = variant._replace(least_entries=tuple(sorted(item for item in least.items() if item[1] >= 0)))
    return variant if _without_tabled(request.rules, informed) is None else informed


def _without_tabled(rules: RuleSet, variant: Variant) -> Compiled | None:
    return None if isinstance(compiled := attempt(rules, variant), str) or _tabled(compiled.program) else compiled


def _tabled(program: Program) -> list[Tabled]:
    return [step for step in steps_in(program.steps) if isinstance(step, Tabled)]


def _has_free_axes(loop: Tabled) -> bool:
    return any(len(x.out.indices) > len(loop.axes[piece.name]) for piece in loop.body for x in piece.statements)

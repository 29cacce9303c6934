"""Choosing the variant of the loops that suits a call, and making its stage."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from .. import thresholds
from ..engine import TensorStage
from ..limits import memory_limit
from ..pattern import Pattern
from ..rules import RuleSet, Tables
from ..util import CACHE
from .compiled import Compiled
from .expose import exposed_values, outline
from .layout import lay_out
from .order import Unordered
from .plan import Variant, plan_nest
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
    #: Whether the semiring's matrix products are those of plain numbers, once they are scaled.
    has_matrices: bool
    for_gradients: bool
    #: Tells whether the rules are no more than a list of edges.
    lists_quickly: Callable[[], bool]


def plan_loops(request: Request, traceable: Callable[[], TensorStage]) -> Loops:
    """Raises `Unordered` if no loops can run the rules with these tables."""
    rules, sizes, tables = request.rules, dict(request.sizes), dict(request.tables)
    read = dict.fromkeys(name for chart in request.charts for name in rules.reads(chart) if name not in request.charts)
    structured = {name: request.patterns[name] for name in read if not request.patterns[name].is_dense}
    for name, pattern in structured.items():
        own_sizes, own_tables = exposed_values(name, pattern)
        sizes, tables = sizes | own_sizes, tables | own_tables
    outlines = tuple([(name, outline(pattern)) for name, pattern in structured.items()])
    variant = Variant(tuple(request.charts), tuple(request.outputs), outlines, uses_matrices=request.has_matrices)

    compiled = _compiled(rules, variant)
    if isinstance(compiled, str) or compiled.task_lists:
        least = {name: min(int(table.min(initial=1)), 1) for name, table in request.tables.items()}
        informed = variant._replace(least_entries=tuple(sorted(item for item in least.items() if item[1] >= 0)))
        if not isinstance(better := _compiled(rules, informed), str) and not better.task_lists:
            variant, compiled = informed, better
    if isinstance(compiled, str):
        raise Unordered(compiled)
    blocks = [product.block(statement, sizes) for own in compiled.products for statement, product in own.items()]
    if variant.uses_matrices and max(blocks, default=0) < thresholds.LOOP_MATRIX_ENTRIES:
        variant = variant._replace(uses_matrices=False)

    compiled = _required(rules, variant)
    if not request.for_gradients:
        elements = sum(lay_out(x, sizes, False).size for x in compiled.nest.arrays.values() if x.kind != "input")
        if 16 * elements > min(thresholds.STREAMED_BYTES, memory_limit() / 2):
            compiled = _required(rules, variant._replace(streams=True))
    if any(not any(x.free for x in own.statements) for own in compiled.task_lists) and request.lists_quickly():
        raise Unordered("the tables order its cells one by one, which listing does as quickly")
    tasks = [order_tasks(own, compiled.nest.arrays, sizes, tables) for own in compiled.task_lists]
    patterns = {name: Pattern.dense(tuple([sizes[size] for size in rules.shapes[name]])) for name in request.outputs}
    return Loops(compiled, sizes, tables, tasks, patterns, request.for_gradients, traceable)


def _required(rules: RuleSet, variant: Variant) -> Compiled:
    if isinstance(compiled := _compiled(rules, variant), str):
        raise Unordered(compiled)
    return compiled


def _compiled(rules: RuleSet, variant: Variant) -> Compiled | str:
    """The nest of a variant, or why there is none."""

    def attempt() -> Compiled | str:
        try:
            return Compiled(plan_nest(rules, variant))
        except Unordered as error:
            return str(error)

    return CACHE.get(variant, attempt, owner=rules)

"""From the terms of rules with braces or other aggregators to the steps that compute their cells."""

from __future__ import annotations

from functools import partial
from math import prod

import numpy as np

from ..calculation import Calculation
from ..engine import Aggregation, Knot, Mixed, terms_of
from ..errors import PatternedError
from ..kernels.graphs import Groups, activated, graph_of, levels_of, strong_components
from ..kernels.tiers import Ints, ints
from ..pattern import Pattern, grouped
from ..rules import SUM
from .grids import Terms, by_cell
from .knots import Cycles, knot_of, show_cycle
from .terms import MixedTerms, name_of


def drop_underived(form: MixedTerms) -> MixedTerms:
    """Without the terms of sums that read a cell which has no derivation. They could close a cycle that is none."""
    charts = [span for span in form.spans if span.owners is None]
    counts = [prod(span.shape) for span in charts]
    is_sum, is_derived = (np.repeat([span.kind == kind for span in charts], counts) for kind in (SUM, "*"))
    count = sum(counts)
    groups = [group for group in form.groups if len(group.targets)]
    are_bound = [
        bool(x.targets[0] < count and is_sum[x.targets[0]] and (x.factors[:, 0] < count).any()) for x in groups
    ]
    for (targets, _), is_bound in zip(groups, are_bound, strict=True):
        if not is_bound and targets[0] < count:
            is_derived[targets] = True
    if is_derived.all() or not any(are_bound):
        return form
    read, readers, needs = list[Ints](), list[Ints](), [(~is_derived).astype(np.int32)]
    for targets, factors in (group for group, is_bound in zip(groups, are_bound, strict=True) if is_bound):
        terms, own = sum(map(len, needs)) + np.arange(len(targets)), factors[factors[:, 0] < count]
        read, readers = [*read, *own, terms], [*readers, *[terms] * len(own), targets]
        needs.append(np.full(len(targets), len(own)))
    fired = activated(
        graph_of(sum(map(len, needs)), np.concatenate(read), np.concatenate(readers)), np.concatenate(needs)
    )
    masks = iter(np.split(fired, np.cumsum(list(map(len, needs))))[1:])
    kept = (
        Terms(x.targets[mask := next(masks)], x.factors.compress(mask, 1)) if is_bound else x
        for x, is_bound in zip(groups, are_bound, strict=True)
    )
    return form._replace(groups=list(kept))


def order_terms(form: MixedTerms) -> Mixed:
    """Just the cells that the outputs read, each after those that it reads but for its own cycle."""
    count, name, sums = form.computed, partial(name_of, form.spans), by_cell(form.groups, form.computed)
    outputs = {x.name: x for x in form.spans if x.owners is None and x.name in form.outputs}
    roots = np.concatenate([np.zeros(0, np.int64), *(x.first + np.arange(prod(x.shape)) for x in outputs.values())])
    starts, read = sums.graph
    graph = Groups(np.append(starts, starts[-1]), np.minimum(read, count))  # one node stands for all that is given
    components = strong_components(graph, roots)
    kinds = list(dict.fromkeys(span.kind for span in form.spans))
    kind_of = np.repeat([*(kinds.index(x.kind) for x in form.spans), -1], [*(prod(x.shape) for x in form.spans), 1])
    cells, owners, sizes = components.members.astype(np.int64), components.numbers(), np.diff(components.starts)
    reads_itself = np.zeros(count + 1, bool)
    reads_itself[graph.members[graph.members == graph.numbers()]] = True
    is_cyclic = (sizes > 1)[owners] | reads_itself[cells]
    is_calculated = np.array([*(isinstance(kind, Calculation) for kind in kinds), False])[kind_of[cells]]
    for owner in owners[is_cyclic & is_calculated][:1]:
        braces, others = (cells[(owners == owner) & own] for own in (is_calculated, ~is_calculated))
        raise PatternedError(
            f"{show_cycle(others, name)} through {name(braces[0])}; "
            "braces cannot stand in a cycle, so give the tensor an index that counts the rounds"
        )
    signs = np.array([*({"max": 1, "min": -1}.get(str(kind), 0) for kind in kinds), 0])[kind_of]
    # The cycles of a level are solved together, if they have the same choosers.
    choosers = sum(bit * (np.bincount(owners, signs[cells] == sign) > 0) for bit, sign in ((1, 1), (2, -1)))
    keys = levels_of(graph, components)[cells] * np.int64(len(kinds) + 4)
    keys += np.where(is_cyclic, len(kinds) + np.asarray(choosers)[owners], kind_of[cells])
    steps, places = list[Aggregation | Knot](), ints(count + 1, -1)
    is_product = np.array([*(kind == "*" for kind in kinds), False])[kind_of]
    is_read_once = np.bincount(graph.members, minlength=count + 1) == 1
    is_read_once[roots] = False
    for key, own in grouped(keys[cells < count], cells[cells < count]):
        if (kind := key % (len(kinds) + 4)) < len(kinds):
            steps.append(Aggregation.of(kinds[kind], own, terms_of(sums, own)))
        else:
            cycles = Cycles.of(own, terms_of(sums, own), is_product[own], signs[own])
            steps.append(knot_of(cycles, is_read_once, places, name))
    firsts, patterns = (
        {x: own.first for x, own in outputs.items()},
        {x: Pattern.dense(own.shape) for x, own in outputs.items()},
    )
    return Mixed(steps, count, form.numbers, form.inputs, firsts, patterns, name)

"""Grouping statements into phases, and ordering each."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ..kernels.graphs import Groups, strong_components
from ..rules import Affine
from .matrices import as_matrix_product
from .nest import EXAMPLE, FIRST, STOP, Clear, Loop, Node, Phase, Tasks, Window, statements_in, walk
from .order import at_time, best_times, dependences, order
from .statements import Statement, at


class OrderedPhase(NamedTuple):
    """A phase, with what it decides about the arrays."""

    phase: Phase
    arrays: Sequence[str]
    examples: Mapping[str, int]
    windows: Mapping[str, Window]


def find_phases(
    statements: Sequence[Statement],
    shapes: Mapping[str, tuple[str, ...]],
    partials: Collection[str],
    uses_matrices: bool,
    streamed_but: Collection[str] | None,
) -> list[OrderedPhase]:
    """A phase for each strong component of the arrays that are written, dependencies first.

    With `streamed_but`, arrays other than those are kept in windows where that can be done.
    """
    arrays = list(dict.fromkeys(statement.out.array for statement in statements))
    reads = [
        [arrays.index(y.array) for x in statements if x.out.array == name for y in x.factors if y.array in arrays]
        for name in arrays
    ]
    waiting, phases = list(statements), []
    for members in strong_components(Groups.of(reads), range(len(arrays))).tolist():
        own = [arrays[number] for number in sorted(members)]
        mine, waiting = [x for x in waiting if x.out.array in own], [x for x in waiting if x.out.array not in own]
        streamed = None if streamed_but is None else _streamed(own, mine, waiting, partials, streamed_but)
        if streamed is None:
            examples = _example_axes(own, mine)
            body, windows = order(mine, examples), dict[str, Window]()
        else:
            body, examples, windows, taken = streamed
            waiting = [statement for statement in waiting if statement not in taken]
        size = next((shapes[array][axis] for array, axis in examples.items()), None)
        phases.append(OrderedPhase(_with_examples(body, examples, size, uses_matrices), own, examples, windows))
    return phases


def _example_axes(arrays: Sequence[str], statements: Sequence[Statement]) -> dict[str, int]:
    """An axis of each array on which every statement has one variable alone, or nothing if there are none."""
    for first in range(len(statements[0].out.indices)) if statements else ():
        axes = {statements[0].out.array: first}
        for _ in arrays:
            for statement in statements:
                accesses = [x for x in (statement.out, *statement.factors) if x.array in arrays]
                for index in [x.indices[axes[x.array]] for x in accesses if x.array in axes][:1]:
                    axes = {x.array: x.indices.index(index) for x in accesses if index in x.indices} | axes
        if axes.keys() == set(arrays) and all(_example_of(statement, axes) is not None for statement in statements):
            return axes
    return {}


def _example_of(statement: Statement, axes: Mapping[str, int]) -> int | None:
    indices = {x.indices[axes[x.array]] for x in (statement.out, *statement.factors) if x.array in axes}
    return next((v for v in range(len(statement.names)) if indices == {Affine.of(v)}), None)


def _with_examples(body: Sequence[Node], axes: Mapping[str, int], size: str | None, uses_matrices: bool) -> Phase:
    """Limit each statement to a thread's examples.

    One example at a time keeps its chart in cache. But a matrix product or a task is faster for all at once, and so
    is a chain in which each term waits for the last.
    """
    if size is None:
        return Phase(body)
    statements, changing = statements_in(body), frozenset(axes)
    examples = [Affine.of(_example_of(statement, axes) or 0) for statement in statements]
    products = [as_matrix_product(x, changing) if uses_matrices else None for x in statements]
    batched = any(x and example.terms[0][0] in x.rows for x, example in zip(products, examples, strict=True))
    loops = [node for node in walk(body) if isinstance(node, Loop)]
    chained = any(all(len(x.free) <= 1 for x in statements_in(loop.body)) for loop in loops)
    one_by_one = bool(loops) and Tasks not in map(type, walk(body)) and not batched and not chained

    def limited(node: Node) -> Node:
        if isinstance(node, Loop):
            return node._replace(body=list(map(limited, node.body)))
        if isinstance(node, Tasks):
            return node._replace(statements=list(map(within_thread, node.statements)))
        return within_thread(node) if isinstance(node, Statement) else node

    def within_thread(statement: Statement) -> Statement:
        variable = _example_of(statement, axes) or 0
        statement = statement.bounded(
            [Affine(0, ((variable, 1), (FIRST, -1))), Affine(-1, ((STOP, 1), (variable, -1)))]
        )
        return statement.fixing(variable, Affine.of(EXAMPLE)) if one_by_one else statement

    places: dict[str, set[int | None]] = {}
    for statement, example in zip(statements, examples, strict=True):
        for array, indices in statement.factors:
            places.setdefault(array, set()).add(indices.index(example) if example in indices else None)
    shared = tuple(array for array, own in places.items() if array not in axes and (None in own or len(own) > 1))
    inner = list(map(limited, body))
    return Phase([Loop(EXAMPLE, inner)] if one_by_one else inner, size, shared)


def _streamed(
    arrays: Sequence[str],
    statements: Sequence[Statement],
    later: Sequence[Statement],
    partials: Collection[str],
    kept_whole: Collection[str],
) -> tuple[list[Node], dict[str, int], dict[str, Window], list[Statement]] | None:
    """One loop around a whole recursion, with the later statements that read it, so that old rows can be dropped.

    Returns the body, the axes of the examples, the windows, and the later statements that it took in.
    """
    takers = [x for x in later if any(access.array in arrays for access in x.factors)]
    unfinished = {x.out.array for x in later}
    if any(x.out.array in partials or any(y.array in unfinished for y in x.factors) for x in takers):
        return None
    examples = _example_axes(list(dict.fromkeys([*arrays, *(x.out.array for x in takers)])), [*statements, *takers])
    found = dependences(statements)
    if not found or (times := best_times(statements, found, examples or _example_axes(arrays, statements))) is None:
        return None
    moments = [{at(times[y.array], y.indices) for y in x.factors if y.array in arrays} for x in takers]
    if any(len(own) > 1 for own in moments):
        return None

    now, windows, clears = Affine.of(-2), {}, list[Node]()
    for array, (shift, terms) in times.items():
        lags = [x.pairs.maximum(x.delay(times)) for x in found if x.written.out.array == array]
        if array not in kept_whole and len(terms) == 1 and max(lags, default=0) < math.inf:
            ((axis, sign),) = terms
            assert isinstance(axis, int)
            windows[array] = Window(axis, 1 << int(max(lags, default=0)).bit_length())
            clears += [Clear(array, Affine().plus(now.plus(-shift), sign))] * (array not in partials)
    if not windows:
        return None
    inner = order([at_time(statement, times, 1) for statement in statements], examples, 2)
    last = [x.where_zero(moment.plus(now, -1)) for x, (moment,) in zip(takers, moments, strict=True)]
    return [Loop(-2, [*clears, *inner, *last])], examples, windows, takers

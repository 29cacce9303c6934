"""How each array lies in memory, now that the loops are known."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations

from ..rules import Affine, coefficient, variables_in
from .clears import with_clears
from .nest import Array, Band, Loop, Node, Phase, Tasks, statements_in, walk
from .phases import OrderedPhase
from .statements import Statement
from .support import Supports


def arrange(
    ordered: Sequence[OrderedPhase],
    shapes: Mapping[str, tuple[str, ...]],
    partials: Collection[str],
    supports: Supports,
    outputs: Collection[str],
) -> tuple[dict[str, Array], list[Phase]]:
    """Every array that a statement touches, and the phases with each chart cleared before it is added to.

    Examples come first in memory, and then the axes of the loops from the outermost in.
    """
    arrays: dict[str, Array] = {}
    phases, added_early = [], set[str]()
    for phase, own, examples, windows in ordered:
        statements = statements_in(phase.body)
        places = {name: axes for x in walk(phase.body) if isinstance(x, Tasks) for name, axes in x.axes.items()}
        for name in own:
            writers, window = [x for x in statements if x.out.array == name], windows.get(name)
            if name in places and window is None:  # a task takes all examples, so they should lie together
                array = Array("chart", shapes[name], _by_loops(len(shapes[name]), writers, places[name]))
                added_early.add(name)
            else:
                order = _by_loops(len(shapes[name]), writers, [examples.get(name), window and window.axis])
                array = Array("chart", shapes[name], order, examples.get(name), window)
            array = array._replace(is_cleared_early=name in added_early)
            if name in partials and _is_set_once(name, phase.body):
                array = _as_partial(name, array, phase.body, shapes)
            elif name not in outputs and window is None:
                array = array._replace(band=_band(array, supports.get(name) or ()))
            arrays[name] = array
        added_early.update(x.out.array for x in statements if x.out.array not in own)
        body = phase.body
        for name in own:
            if arrays[name].kind == "chart" and name not in added_early:
                body = with_clears(body, name, arrays[name])
        phases.append(phase._replace(body=body))

    # The statement with the most variables decides the order of an input's axes.
    for statement in sorted((x for phase in phases for x in statements_in(phase.body)), key=lambda x: -_depth(x)):
        out = statement.out
        fastest = [x for axis in arrays[out.array].order[-1:] for x in variables_in([out.indices[axis]]) if x >= 0]
        for name, indices in statement.factors:
            along = [any(coefficient(index, x) == 1 for x in fastest) for index in indices]
            arrays.setdefault(
                name, Array("input", shapes[name], tuple(sorted(range(len(along)), key=along.__getitem__)))
            )
    return arrays, phases


def _depth(statement: Statement) -> int:
    return len(variables_in(index for access in (statement.out, *statement.factors) for index in access.indices))


def _by_loops(axes: int, writers: Sequence[Statement], first: Sequence[int | None]) -> tuple[int, ...]:
    def rank(axis: int) -> tuple[int, int]:
        loops = [-x for writer in writers for x in variables_in([writer.out.indices[axis]]) if x < 0]
        return first.index(axis) if axis in first else len(first), max(loops, default=2**10)

    return tuple(sorted(range(axes), key=rank))


def _is_set_once(name: str, body: Sequence[Node]) -> bool:
    """Whether the whole sum of each cell of a partial product is taken in one go, and not by several tasks."""
    pairs = (zip(x.statements, x.variables, strict=True) for x in walk(body) if isinstance(x, Tasks))
    return all(set(own) <= set(x.out.variables) for some in pairs for x, own in some if x.out.array == name)


def _as_partial(name: str, array: Array, body: Sequence[Node], shapes: Mapping[str, tuple[str, ...]]) -> Array:
    """It is recomputed if it is larger than what it goes into, as the pairs of a chart parser are."""
    array = array._replace(kind="partial", is_cleared_early=False)
    for siblings in _bodies(body):
        statements = [node for node in siblings if isinstance(node, Statement)]
        writers = [x for x in statements if x.out.array == name]
        readers = [(x, access) for x in statements for access in x.factors if access.array == name]
        if writers and readers and array.window is None:
            (reader, read), written = readers[0], writers[0].out.indices
            fixed = [axis for axis, index in enumerate(written) if max(variables_in([index]), default=-1) < 0]
            if all(written[axis] == read.indices[axis] for axis in fixed):
                passing = tuple(axis for axis in fixed if axis != array.examples and axis != array.order[-1])
                larger = len(array.sizes) > len(shapes[reader.out.array])
                return array._replace(passing=passing, is_recomputed=larger and bool(passing))
    return array


def _bodies(body: Sequence[Node]) -> Iterator[Sequence[Node]]:
    return (node.body for node in walk(body) if isinstance(node, Loop))


def _band(array: Array, support: Sequence[Affine]) -> Band | None:
    """Two axes whose difference the support bounds from both sides."""

    def rest(axis: int, other: int) -> Affine | None:
        """Some r for which axis − other + r is at least 0."""
        difference = Affine(0, ((axis, 1), (other, -1)))
        return next((x for bound in support if not variables_in([x := bound.plus(difference, -1)])), None)

    for along, axis in combinations([x for x in array.order if x != array.examples], 2):
        below, above = rest(axis, along), rest(along, axis)
        if below is not None and above is not None:
            return Band(axis, along, Affine().plus(below, -1), above)
    return None

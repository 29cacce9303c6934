"""Where a chart is set to zero. Row by row is best, since a row is then still in cache when it is added to."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..rules import Affine
from .nest import EXAMPLE, Array, Clear, Loop, Node, statements_in
from .polyhedra import Polyhedron


def with_clears(body: Sequence[Node], name: str, array: Array) -> list[Node]:
    """A phase's body, in which each cell of a chart is cleared once, and before any statement touches it."""
    if len(body) == 1 and isinstance(body[0], Loop) and body[0].variable == EXAMPLE:
        return [Loop(EXAMPLE, with_clears(body[0].body, name, array))]
    if array.window is not None or array.band is not None or len(array.order) - (array.examples is not None) < 2:
        return [Clear(name), *body]
    found: list[Node] = []
    for position, node in enumerate(body):
        now = Affine.of(node.variable) if isinstance(node, Loop) else Affine()
        rows = [
            Polyhedron.of(statement.bounds).maximum(access.indices[array.row_axis].plus(now, -1))
            for statement in statements_in([node])
            for access in (statement.out, *statement.factors)
            if access.array == name
        ]
        if (ahead := max(rows, default=-math.inf)) == math.inf:
            return [*found, Clear(name), *body[position:]]
        clears = [Clear(name, now.plus(int(ahead)))] if math.isfinite(ahead) else []
        found += [node._replace(body=[*clears, *node.body])] if isinstance(node, Loop) else [*clears, node]
    return [*found, Clear(name)]

"""The loops of one statement: which variable goes where, and which constraint each loop sees to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .. import thresholds
from ..rules import Affine, Condition, coefficient, looked_up_with, variables_in
from .nest import Array
from .polyhedra import pruned
from .statements import Access, Statement


class Range(NamedTuple):
    """A loop over the values that some bounds allow. Those that fail a guard are passed over."""

    variable: int
    bounds: Sequence[Affine]
    guards: Sequence[Condition]
    is_vector: bool = False
    #: A cell with a flag that moves with the loop. Values at which that is not set may be passed over.
    only_flagged: Access | None = None


def ranges_of(
    statement: Statement, variables: Sequence[int], context: Sequence[Affine], vector: int | None = None
) -> tuple[list[Condition], list[Range]]:
    """The guards to pass before any loop, and a range for each variable, the outermost first.

    Each constraint goes to the last variable that it has. `context` is what the enclosing loops make true.
    """

    def level(expression: Affine) -> int:
        return max((variables.index(x) for x in variables_in([expression]) if x in variables), default=-1)

    known, found = list(context), []
    for position in range(-1, len(variables)):
        own = pruned([bound for bound in statement.bounds if level(bound) == position], known)
        known += own
        variable = variables[position] if position >= 0 else None
        bounds = [x for x in own if variable is not None and variable not in looked_up_with([x])]
        guards = [Condition(x, ">=") for x in own if x not in bounds]
        guards += [test for test in statement.tests if level(test.difference) == position]
        found.append(Range(variable or 0, bounds, guards, variable is not None and variable == vector))
    return list(found[0].guards), found[1:]


def loop_order(statement: Statement, arrays: Mapping[str, Array]) -> tuple[list[int], list[int], int | None]:
    """The variables of the left side, those summed over, and the one whose values go into vector lanes, if any."""
    out, summed = statement.out, statement.summed
    in_memory_order = variables_in(out.indices[axis] for axis in arrays[out.array].order)
    kept = [variable for variable in in_memory_order if variable in statement.free]
    scopes = [set(variables_in([constraint])) for constraint in statement.constraints]
    # All lanes run the loops inside theirs together.
    candidates = [x for x in reversed(kept) if not any(x in scope and scope.intersection(summed) for scope in scopes)]

    def cost(variable: int) -> int:
        steps = [step_along(access, variable, arrays[access.array]) for access in (out, *statement.factors)]
        return sum(thresholds.GATHER_COST if step is None else 1 for step in steps)

    vector = min([*candidates, *reversed(summed)], key=cost, default=None)
    return sorted(kept, key=lambda x: x == vector), sorted(summed, key=lambda x: x == vector), vector


def step_along(access: Access, variable: int, array: Array) -> int | None:
    """0 if an address does not move with a variable, 1 if it moves to the next element, and None otherwise."""
    moving = [axis for axis, index in enumerate(access.indices) if variable in variables_in([index])]
    if not moving:
        return 0
    index = access.indices[moving[0]]
    steady = coefficient(index, variable) == 1 and variable not in looked_up_with([index])
    wraps = array.window is not None and array.window.axis == moving[0]
    return 1 if steady and moving == [array.order[-1]] and not wraps else None

"""Sparse elimination as a tree of dense fronts. Each leaves on a stack what it adds to its border."""

from typing import NamedTuple

from .fronts import eliminate, substitute_back, substitute_forward
from .graphs import Groups
from .ordering import Fronts
from .tiers import Floats, Ints, Kernel


class Entries(NamedTuple):
    """A matrix's entries, with rows and columns as places in the order of elimination."""

    #: Those that each front is the first to need.
    by_front: Groups
    rows: Ints
    columns: Ints

    def transposed(self) -> "Entries":
        return Entries(self.by_front, self.columns, self.rows)


class Factors(NamedTuple):
    #: Those of front f begin at `starts[f]`, in the layout that `substitute_forward` takes.
    starts: Ints
    values: Floats
    pivots: Floats


class Room(NamedTuple):
    front: Floats
    front_leaks: Floats
    #: For each place, its row in the current front.
    rows: Ints
    #: The fronts that wait for their parents, after their number. What front f left begins at `stack_starts[f]`.
    waiting: Ints
    stack_starts: Ints
    stack: Floats


@Kernel
def plan_stack(fronts: Fronts, waiting: Ints, stack_starts: Ints) -> int:
    """Returns the greatest height."""
    depth, height, greatest = 0, 0, 0
    for number in range(len(fronts.parents)):
        while depth and fronts.parents[waiting[depth - 1]] == number:
            depth -= 1
            height = stack_starts[waiting[depth]]
        border = fronts.border_starts[number + 1] - fronts.border_starts[number]
        waiting[depth], stack_starts[number] = number, height
        depth, height = depth + 1, height + border * border
        greatest = max(greatest, height)
    return greatest


@Kernel
def factor(
    fronts: Fronts,
    first: int,
    stop: int,
    entries: Entries,
    weights: Floats,
    leaks: Floats,
    factors: Factors,
    room: Room,
    has_leaks: bool,
) -> int:
    """Eliminate a run of fronts, or fail as `eliminate` does. `leaks` are by place, and are used up."""
    front, rows, waiting = room.front, room.rows, room.waiting
    for number in range(first, stop):
        place, border = fronts.pivot_starts[number], _border(fronts, number)
        count = fronts.pivot_starts[number + 1] - place
        size = count + len(border)
        for row in range(size):
            rows[place + row if row < count else border[row - count]] = row
        for cell in range(size * size):
            front[cell] = 0.0
        for turn in range(entries.by_front.starts[number], entries.by_front.starts[number + 1]):
            entry = entries.by_front.members[turn]
            cell = rows[entries.rows[entry]] * size + rows[entries.columns[entry]]
            front[cell] += weights[entry]
        while waiting[0] and fronts.parents[waiting[waiting[0]]] == number:
            child = waiting[waiting[0]]
            _add_left_over(room.stack[room.stack_starts[child] :], _border(fronts, child), rows, front, size)
            waiting[0] -= 1

        if has_leaks:
            _gather(fronts, number, leaks, room.front_leaks)
        if not eliminate(front, size, factors.pivots[place : place + count], room.front_leaks, has_leaks, False):
            return False
        if has_leaks:
            _scatter(fronts, number, room.front_leaks, leaks)

        kept, left_over = factors.values[factors.starts[number] :], room.stack[room.stack_starts[number] :]
        _copy(front[: count * size], kept)
        for row in range(len(border)):
            own = front[(count + row) * size : (count + row + 1) * size]
            _copy(own[:count], kept[count * (size + row) :])
            _copy(own[count:], left_over[row * len(border) :])
        waiting[0] += 1
        waiting[waiting[0]] = number
    return True


@Kernel
def solve(fronts: Fronts, factors: Factors, y: Floats, room: Floats, transposed: bool) -> None:
    """In place, on a vector by place."""
    count = len(fronts.parents)
    for turn in range(2 * count):
        number = turn if turn < count else 2 * count - 1 - turn
        pivots = factors.pivots[fronts.pivot_starts[number] : fronts.pivot_starts[number + 1]]
        own, values = room[: len(pivots) + len(_border(fronts, number))], factors.values[factors.starts[number] :]
        _gather(fronts, number, y, own)
        if turn < count:
            substitute_forward(values, pivots, own, transposed, False)
        else:
            substitute_back(values, pivots, own, transposed, False)
        _scatter(fronts, number, own, y)


def _border(fronts: Fronts, number: int) -> Ints:
    return fronts.borders[fronts.border_starts[number] : fronts.border_starts[number + 1]]


def _add_left_over(left_over: Floats, border: Ints, rows: Ints, front: Floats, size: int) -> None:
    for i in range(len(border)):
        row, added = front[rows[border[i]] * size :], left_over[i * len(border) :]
        for j in range(len(border)):
            row[rows[border[j]]] += added[j]


def _copy(source: Floats, target: Floats) -> None:
    for k in range(len(source)):
        target[k] = source[k]


def _gather(fronts: Fronts, number: int, by_place: Floats, own: Floats) -> None:
    pivots, border = by_place[fronts.pivot_starts[number] : fronts.pivot_starts[number + 1]], _border(fronts, number)
    _copy(pivots, own)
    for k in range(len(border)):
        own[len(pivots) + k] = by_place[border[k]]


def _scatter(fronts: Fronts, number: int, own: Floats, by_place: Floats) -> None:
    pivots, border = by_place[fronts.pivot_starts[number] : fronts.pivot_starts[number + 1]], _border(fronts, number)
    _copy(own[: len(pivots)], pivots)
    for k in range(len(border)):
        by_place[border[k]] = own[len(pivots) + k]

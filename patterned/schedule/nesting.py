"""From a program's steps to a nest: each piece gets its loops, its lanes and its tree, and each array its layout."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from ..analysis import (
    Access,
    Piece,
    Polyhedron,
    Program,
    Statement,
    Step,
    Tabled,
    Timed,
    at,
    both_ways,
    canonical,
    has_lookup,
    pieces_in,
    pruned,
)
from ..rules import Affine, Condition, coefficient, looked_up_with, solve_for, variables_in
from .copies import copy_of
from .fusion import Term, fuse, ranges_of
from .interior import interior_of
from .inverses import Inverse, terms_at
from .lanes import coordinates, lane_axis
from .matrices import Roles, roles_in
from .nest import EXAMPLE, Branch, Define, Loop, Nest, Node, Prepare, Product, Range, Tasks, defines_in
from .schedule import Schedule


class Frame(NamedTuple):
    """A piece's cell, as the enclosing loops see it. Axes that they leave `free` stand for themselves."""

    cell: tuple[Affine, ...]
    free: tuple[int, ...]
    #: The times that fix the other axes, the outermost first.
    times: tuple[Affine, ...] = ()
    #: What else the loops require of the cell.
    bounds: tuple[Affine, ...] = ()

    @staticmethod
    def of(axes: int, examples: int | None) -> Frame:
        cell = tuple(Affine.of(EXAMPLE if axis == examples else axis) for axis in range(axes))
        return Frame(cell, tuple(axis for axis in range(axes) if axis != examples))

    def at_time(self, time: Affine, variable: int) -> Frame:
        difference = at(time, self.cell).plus(Affine.of(variable), -1)
        solutions = (solve_for(difference, [axis]) for axis in reversed(self.free))
        is_plain = all(isinstance(atom, int) for atom, _ in time.terms) and len(time.terms) <= 2
        if not is_plain or (solved := next(filter(None, solutions), None)) is None:
            return self._replace(bounds=(*self.bounds, *both_ways(difference)))

        def fixed(x: Affine) -> Affine:
            return canonical(x.substituted(lambda atom: solved[1] if atom == solved[0] else Affine.of(atom)))

        free = tuple(axis for axis in self.free if axis != solved[0])
        return Frame(tuple(map(fixed, self.cell)), free, (*self.times, time), tuple(map(fixed, self.bounds)))


def nest_of(program: Program, schedule: Schedule) -> Nest:
    """Steps are taken from the last, so that an array can be laid out for the lanes of those that read it."""
    nester, shared, body = _Nester(program, schedule), list[Node](), list[Node]()
    for step in reversed(program.steps):
        is_shared = program.examples is not None and program.arrays[pieces_in([step])[0].array].examples is None
        nodes = nester.top(step)
        prepared = [Prepare(x) for x in defines_in(nodes) if x.product is not None and x.product.is_fixed]
        if program.examples is None or is_shared:
            (shared if is_shared else body)[:0] = [*prepared, *nodes]
        else:
            body[:0], nester.prepared[:0] = nodes, prepared
    outputs = [name for name, array in program.arrays.items() if array.kind == "output"]
    return Nest(
        nester.arrays,
        [*shared, *nester.prepared],
        body,
        schedule,
        program.examples,
        nester.tasks,
        nester.inverses,
        outputs,
    )


class _Nester:
    def __init__(self, program: Program, schedule: Schedule) -> None:
        self.arrays, self._schedule, self._keys = dict(program.arrays), schedule, count()
        self._program = program._replace(arrays=self.arrays)
        self.tasks, self.inverses, self.prepared = list[Tabled](), list[Inverse](), list[Node]()
        self._spread = {*schedule.spread, *map(copy_of, schedule.spread)} - schedule.matrices
        reads = (read for statement in program.statements for read in statement.factors)
        self._looked_up = {(x.array, axis) for x in reads for axis, index in enumerate(x.indices) if has_lookup(index)}
        self._short = {size for size, length in schedule.constants if 2 * length <= schedule.width}
        #: For each array, the depth of its heaviest reader whose lanes move along its axes, and how far along each.
        self._directions: dict[str, tuple[int, tuple[int, ...]]] = {}
        #: The arrays that the step at hand writes, and for each chart so far, how many loops its layout follows.
        self._changing, self._laid_out = set[str](), dict[str, int]()

    def top(self, step: Step) -> list[Node]:
        pieces = pieces_in([step])
        self._changing = {piece.array for piece in pieces}
        frames = {x.name: Frame.of(len(own.sizes), own.examples) for x in pieces for own in [self.arrays[x.array]]}
        if isinstance(step, Piece) and len(moves := self._moves(step)) == 2:  # it is read along its diagonals
            (a, along_a), (b, along_b) = moves.items()
            step = Timed({step.name: Affine(0, ((a, along_b), (b, -along_a)))}, [step])
        batched = self.arrays[pieces[0].array].examples is not None
        context = [Affine.of(EXAMPLE), at(self._program.box([self._program.examples or ""])[1], [Affine.of(EXAMPLE)])]
        return self._nodes([step], frames, context * batched, EXAMPLE - 1)

    def _nodes(
        self, steps: Sequence[Step], frames: dict[str, Frame], context: list[Affine], variable: int
    ) -> list[Node]:
        """`variable` is that of the next loop."""
        nodes: list[Node] = []
        for step in steps:
            if isinstance(step, Piece):
                nodes.append(self._define(step, frames[step.name], context))
            elif isinstance(step, Tabled):
                self.tasks.append(step)
                body = [
                    self._define(x, _at_place(frames[x.name], step.axes[x.name], variable), context) for x in step.body
                ]
                nodes.append(Tasks(len(self.tasks) - 1, variable, dict(enumerate(body))))
            else:
                inner = {name: frames[name].at_time(time, variable) for name, time in step.times.items()}
                shadows = [self._shadow(piece, inner[piece.name], variable) for piece in pieces_in(step.body)]
                spans = [[bound for bound in own if coefficient(bound, variable)] for own in shadows]
                if spans := list(dict.fromkeys(tuple(own) for own in spans if own)):
                    common = [x for x in spans[0] if all(Polyhedron.of(own).minimum(x) >= 0 for own in spans[1:])]
                    nodes.append(
                        Loop(variable, spans, self._nodes(step.body, inner, [*context, *common], variable - 1))
                    )
        return nodes

    def _bounds(self, piece: Piece, frame: Frame) -> list[Affine]:
        own = (at(bound, frame.cell) for bound in (*self.arrays[piece.array].domain, *piece.region))
        return list(map(canonical, (*own, *frame.bounds)))

    def _shadow(self, piece: Piece, frame: Frame, variable: int) -> list[Affine]:
        """The bounds that a piece puts on a loop's variable, given the sizes and the loops outside it."""
        cells = Polyhedron.of(self._bounds(piece, frame))
        return cells.projected(lambda x: isinstance(x, str) or (isinstance(x, int) and variable <= x < EXAMPLE))

    def _moves(self, piece: Piece) -> dict[int, int]:
        """The step that the lanes of its heaviest reader take along each axis, if those are one or two unit steps."""
        _, steps = self._directions.get(piece.array, (0, ()))
        moves = {axis: step for axis, step in enumerate(steps) if step}
        is_whole = piece.name == piece.array and piece.array not in self._laid_out
        return moves if is_whole and len(moves) <= 2 and set(moves.values()) <= {1, -1} else {}

    def _define(self, piece: Piece, frame: Frame, context: Sequence[Affine]) -> Define:
        array, schedule = self.arrays[piece.array], self._schedule
        in_examples = schedule.lanes == "examples" and array.examples is not None
        is_top = len(self._changing) == 1 and not any(
            x.array == piece.array for y in piece.statements for x in y.factors
        )
        is_top = is_top and piece.name == piece.array and piece.array not in self._laid_out
        wanted = [axis for axis in self._moves(piece) if axis in frame.free] if is_top else []
        is_spread = is_top and not wanted and array.examples is None and piece.array in self._spread
        lane = (
            None
            if in_examples or is_spread
            else wanted[0]
            if wanted
            else lane_axis(piece, array, frame.free, self._short)
        )
        free = sorted(frame.free, key=lambda axis: axis == lane)
        if array.kind == "chart" and len(frame.times) > self._laid_out.get(piece.array, -1):
            self._laid_out[piece.array] = len(frame.times)
            order = coordinates(array, frame.times, free)
            if not array.window:  # a sum then runs through one stretch of memory for each entry of a table
                picked = [Affine.of(axis) for axis in free[:-1] if (piece.array, axis) in self._looked_up]
                order = tuple(sorted(order, key=lambda x: x.position not in picked))
            array = array._replace(coordinates=order)
        self.arrays[piece.array] = array._replace(has_lane_gradients=is_spread and array.kind == "chart")

        names, bounds = _axis_names(piece, len(array.sizes)), self._bounds(piece, frame)
        terms = [terms_at(x, frame.cell, names, self._program, self.inverses) for x in piece.statements]
        terms = [x for x in terms if not Polyhedron.of([*bounds, *x.bounds]).is_empty]
        cells = [EXAMPLE] * (array.examples is not None and not in_examples) + free
        roles = None
        if piece.array in schedule.matrices and len(terms) == 1 and not in_examples:
            limits = pruned([*bounds, *terms[0].bounds], context)
            roles = roles_in(terms[0], cells, limits, self._unchanging(terms[0]))
        if roles is not None:
            cells, lane = [*roles.outer, *roles.rows, *roles.columns], roles.columns[-1]
        guards, loops = _cell_loops(Access(piece.array, frame.cell), bounds, cells, context)
        loops = [x._replace(in_lanes=x.variable == lane) for x in loops]
        if lane is not None:
            terms = [_following(term, lane) for term in terms]
        in_sums = lane is None and not in_examples and not is_spread
        summed = [Term.of(term, in_sums) for term in terms]
        for term in summed:
            self._note_directions(term, term.summed[-1] if term.in_lanes else lane)
        value = fuse(summed, [*context, *bounds], self._keys)
        product = None if roles is None else self._product(roles, terms[0], loops, value)
        own_names = max((x.names for x in terms), key=len, default=names)
        has_interior = schedule.has_interiors and lane is not None and not loops[-1].guards and array.kind == "chart"
        interior = interior_of(value, loops[-1], [*context, *bounds]) if has_interior else ()
        return Define(Access(piece.array, frame.cell), guards, loops, value, own_names, product, interior)

    def _unchanging(self, term: Statement) -> list[str]:
        """The factors that are complete before the loops at hand start, and are the same for all examples."""
        return [
            x.array for x in term.factors if x.array not in self._changing and self.arrays[x.array].examples is None
        ]

    def _product(self, roles: Roles, term: Statement, loops: Sequence[Range], value: Branch) -> Product | None:
        branches = list(value.walk())
        depth = [x.loop for x in branches if x.loop is not None]
        outer, rows, columns = ([x for x in loops if x.variable in own] for own in roles[2:])
        if any(x.guards for x in (*branches, *depth, *rows, *columns)):
            return None
        if any(
            set(variables_in(x.bounds)) & {y.variable for y in (*rows, *columns) if y is not x}
            for x in (*rows, *depth, *columns)
        ):
            return None
        own = [bound for x in (*depth, *columns) for bound in x.bounds]
        needed = [at(bound, roles.right.indices) for bound in self.arrays[roles.right.array].domain]
        is_alone = set(variables_in([*own, *needed, *roles.right.indices])) <= {x.variable for x in (*depth, *columns)}
        is_fixed = roles.right.array in self._unchanging(term) and is_alone and not pruned(needed, own)
        sizes = {x.variable: term.sizes[x.variable] for x in (*rows, *depth, *columns) if x.variable != EXAMPLE}
        return (
            Product(roles.left, roles.right, outer, rows, depth, columns, sizes, is_fixed) if rows or is_fixed else None
        )

    def _note_directions(self, term: Term, lane: int | None) -> None:
        for read in term.statement.factors if lane is not None else ():
            steps, depth = tuple(coefficient(x, lane) for x in read.indices), len(term.statement.space)
            if any(steps) and lane not in looked_up_with(read.indices):
                self._directions[read.array] = max(
                    self._directions.get(read.array, (-1, ())), (depth, steps), key=lambda x: x[0]
                )


def _at_place(frame: Frame, axes: Sequence[int], variable: int) -> Frame:
    for number, axis in enumerate(axes):
        frame = frame.at_time(Affine.of(axis), variable - number)
    return frame


def _cell_loops(
    cell: Access, bounds: Sequence[Affine], variables: Sequence[int], context: Sequence[Affine]
) -> tuple[list[Condition], list[Range]]:
    """What must hold before the loops over a piece's cells, and those loops. Each has bounds that keep it tight."""
    plain, tight = Polyhedron.of([x for x in bounds if not has_lookup(x)]), list(bounds)
    for level in range(len(variables) - 1):
        inner = variables[level + 1 :]
        tight += plain.projected(lambda atom, inner=inner: atom not in inner)  # type: ignore[misc]
    statement = Statement(cell, (), (), (), (), (), ()).bounded(tight)
    guards = pruned([x for x in statement.bounds if set(variables).isdisjoint(variables_in([x]))], context)
    return [Condition(x, ">=") for x in guards], ranges_of(statement, variables, [*context, *guards])


def _following(term: Statement, lane: int) -> Statement:
    """With each summed variable whose range moves with the lanes counted from where they are, so that all lanes share it."""
    for variable in term.free:
        own = pruned([x for x in term.bounds if not has_lookup(x)], ())
        shifts = [{-coefficient(x, lane) * side for x in own if coefficient(x, variable) == side} for side in (1, -1)]
        for shift in sorted((shifts[0] & shifts[1]) - {0})[:1]:
            moved = Affine(0, ((variable, 1), (lane, shift)))
            term = term.changed(
                lambda atom, moved=moved, variable=variable: moved if atom == variable else Affine.of(atom)
            )  # type: ignore[misc]
    return term


def _axis_names(piece: Piece, axes: int) -> tuple[str, ...]:
    """Those of the variables that the rules put on them."""
    used = [[x.names[v] for x in piece.statements for v in variables_in([x.out.indices[axis]])] for axis in range(axes)]
    return tuple(max(own, key=own.count, default=f"a{axis}") for axis, own in enumerate(used))

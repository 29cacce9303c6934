"""Choosing the schedule for some sizes. The number of threads plays no part, so it cannot change a result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import NamedTuple

from .. import thresholds, tolerances
from ..analysis import Access, Program, Statement, has_lookup, pieces_in
from ..ir import FLOAT32, FLOAT64, Type
from ..rules import lookups_in, variables_in
from .cost import across_rows, cells_of, estimate, terms_of, timed_pieces, with_lane_axes
from .lanes import is_band
from .schedule import Schedule

#: Gives the program with or without matrix products and wavefronts, if loops can run it.
Planner = Callable[[bool, bool], "Program | None"]

# Copying an element so that it suits the lanes costs about this share of gathering it.
_TURNING = 0.25
# An input is converted beforehand if it is read this often, on average.
_READS_OF_A_COPY = 4
# Lanes get gradients of their own if this many vectors are added to each element.
_ADDITIONS_TO_SPREAD = 4
# The cycles that it takes to keep a vector of cells in memory and fetch it back.
_FETCHED = 60
# Plain numbers take so little arithmetic that loops cost as much. With this many vectors of examples, two go together.
_MANY_VECTORS = 8
# A wavefront gives matrix products more rows, so it wins a near tie.
_WAVEFRONT_ROWS = 0.75


class Traits(NamedTuple):
    """What the choice knows of a call besides its sizes."""

    vector_bytes: int
    #: Whether the numbers are plain ones, whether sums add rather than choose, and whether float32 may serve.
    is_real: bool
    has_matrices: bool
    is_narrow: bool


def choose(plan: Planner, sizes: Mapping[str, int], traits: Traits) -> Schedule:
    plain = plan(False, False)
    assert plain is not None
    inputs = frozenset(name for name, array in plain.arrays.items() if array.kind == "input")
    work = sum(terms_of(x, sizes) for x in plain.statements) + sum(_elements(plain, name, sizes) for name in inputs)
    if work < thresholds.SCHEDULED_TERMS:
        return Schedule("axis", traits.vector_bytes // 8, FLOAT64, copied=inputs, has_interiors=False)
    short = {x.sizes[v] for x in plain.statements for v in x.summed if sizes[x.sizes[v]] <= thresholds.SHORT_AXIS}
    constants = tuple(
        (size, sizes[size]) for size in sorted(short - {plain.examples}) if work > thresholds.SPECIALIZED_TERMS
    )

    def costed(lanes: str, for_matrices: bool) -> Iterator[tuple[float, Schedule]]:
        if (program := plan(for_matrices, lanes == "wavefront")) is not None:
            schedule = _completed(Schedule(lanes, 0, FLOAT64, constants=constants), program, sizes, traits)
            if bool(schedule.matrices) == for_matrices:
                yield (
                    estimate(program, schedule, sizes)
                    * (_WAVEFRONT_ROWS if for_matrices and lanes == "wavefront" else 1),
                    schedule,
                )

    found = [*costed("axis", False), *(costed("examples", False) if plain.examples else ())]
    if traits.has_matrices and any(x.summed and len(x.factors) > 1 for x in plain.statements):
        found += costed("axis", True)
    if _may_have_wavefronts(plain):
        found += costed("wavefront", bool(min(found)[1].matrices))
    cycles, best = min(found)
    program = plan(bool(best.matrices), best.lanes == "wavefront")
    return _with_recomputing(best, cycles, program, sizes) if program and traits.has_matrices else best


def _with_recomputing(schedule: Schedule, cycles: float, program: Program, sizes: Mapping[str, int]) -> Schedule:
    """Where what a backward pass needs would leave the cache, and computing it again is quicker than fetching it."""
    charts = {name: _elements(program, name, sizes) for name, x in program.arrays.items() if x.kind == "chart"}
    if (cells := sum(charts.values())) < thresholds.CACHED_CELLS:
        return schedule
    groups = sizes[program.examples] / schedule.width if program.examples and schedule.lanes == "examples" else 1
    if cells / groups < thresholds.CACHED_CELLS / 4 and cycles < _FETCHED * cells / schedule.width:
        return schedule._replace(recomputes_groups=True)
    large = [x for x in program.statements if x.out.array in schedule.matrices]
    outer_products = (
        x.out.array
        for x in large
        if all(charts[x.out.array] > 8 * _elements(program, y.array, sizes) for y in x.factors)
    )
    return schedule._replace(recomputed=frozenset(outer_products))


def _may_have_wavefronts(program: Program) -> bool:
    """Those of a band are too short."""
    nested = [
        (program.arrays[x.array], variables_in(times)) for x, times in timed_pieces(program.steps, {}) if len(times) > 1
    ]
    return bool(nested) and not any(len(axes) > 1 and is_band(array, *axes[:2]) for array, axes in nested)


def _completed(schedule: Schedule, program: Program, sizes: Mapping[str, int], traits: Traits) -> Schedule:
    """With all that follows from what fills the lanes."""
    matrices = frozenset(
        x.out.array for x in program.statements if _block(x, program, sizes) >= thresholds.LOOP_MATRIX_ENTRIES
    )
    # How often each array is read, and how often apart from matrix products, which add up many flows at once.
    reads, single_reads = Counter[str](), Counter[str]()
    for piece in pieces_in(program.steps):
        own, own_single = Counter[str](), Counter[str]()
        for statement in piece.statements:  # they mostly share what they read of one array
            accesses = [*statement.factors, *map(Access.of, set(lookups_in(statement.expressions)))]
            own |= Counter({x.array: terms_of(statement, sizes) for x in accesses})
            own_single |= (
                Counter({x.array: cells_of(x, statement, sizes) for x in accesses}) if piece.array in matrices else own
            )
        reads, single_reads = reads + own, single_reads + own_single
    per_cell = {name: count / max(1, _elements(program, name, sizes)) for name, count in single_reads.items()}
    longest = max(terms_of(x, sizes) / max(1, cells_of(x.out, x, sizes)) for x in program.statements)
    in_products = max(
        (reads[x] / max(1, _elements(program, x, sizes)) / thresholds.LOOP_MATRIX_ROWS for x in reads), default=0
    )
    is_narrow = (
        traits.is_narrow
        and max(longest, in_products, *(x / 8 for x in per_cell.values())) <= tolerances.FLOAT32_ADDITIONS
    )
    scalar = FLOAT32 if is_narrow else FLOAT64
    width, arrays = traits.vector_bytes // Type(scalar).itemsize, program.arrays
    if traits.is_real and schedule.lanes == "examples" and sizes[program.examples or ""] >= _MANY_VECTORS * width:
        width *= 2
    given = [name for name in per_cell if arrays[name].kind != "chart"]
    across = [
        x for x in given if schedule.lanes == "examples" and arrays[x].examples not in (None, len(arrays[x].sizes) - 1)
    ]
    inputs = [name for name in given if arrays[name].kind == "input"]
    rows = with_lane_axes(program, schedule._replace(width=width)) if schedule.lanes != "examples" else ()
    columns = {x.array for statement, axes in rows for x in across_rows(statement, axes) if has_lookup(x.indices[-1])}
    often = [x for x in inputs if per_cell[x] >= (_TURNING if x in columns else _READS_OF_A_COPY)]
    copied = frozenset(name for name in often if not _is_read_once_by_lanes(name, program, schedule))
    shared = [
        name for name in per_cell if arrays[name].examples is None and (name in copied or arrays[name].kind == "chart")
    ]
    return schedule._replace(
        width=width,
        scalar=scalar,
        turned=frozenset(name for name in across if per_cell[name] >= _TURNING),
        copied=copied,
        spread=frozenset(
            x
            for x in shared
            if per_cell[x] >= _ADDITIONS_TO_SPREAD * width and _elements(program, x, sizes) <= thresholds.SPREAD_CELLS
        ),
        matrices=matrices,
    )


def _is_read_once_by_lanes(name: str, program: Program, schedule: Schedule) -> bool:
    """Whether each lane reads its own weights, once for a cell. Converting them there beats fetching two parts."""
    reads = [(x, y) for x in program.statements for y in x.factors if y.array == name]
    is_batched = schedule.lanes == "examples" and program.arrays[name].examples is not None
    return is_batched and all(set(y.variables).isdisjoint(x.summed) for x, y in reads)


def _block(statement: Statement, program: Program, sizes: Mapping[str, int]) -> int:
    """The entries of a matrix product that one example has to itself."""
    example = variables_in(filter(None, [program.example_of(statement)]))
    own = {variable for block in statement.blocks for variable in block}.difference(example)
    return prod(sizes[statement.sizes[variable]] for variable in own)


def _elements(program: Program, name: str, sizes: Mapping[str, int]) -> int:
    return prod(sizes[size] for size in program.arrays[name].sizes)

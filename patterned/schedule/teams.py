"""How many of a GPU's threads an example should have, by a rough count of cycles.

The costs are orders of magnitude from NVIDIA's documentation. None has been fitted to a measurement.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import ceil, prod
from typing import NamedTuple

from .. import thresholds
from ..analysis import Piece, Program, Statement
from ..ir import WARP
from ..rules import variables_in
from .cost import cells_of, operations_of, terms_of, timed_pieces
from .schedule import Schedule

#: The fewest threads of a block that every kernel has registers for, and the most that a block can have.
BLOCK_THREADS = 256, 1024

# A thread's cycles for each factor of a term, and a team's for a barrier.
_FACTOR, _BARRIERS = 60, {"warp": 30, "block": 40, "blocks": 3000}
# With this many threads a processor is never idle.
_BUSY_THREADS = 512
# The cycles that the host takes to launch a matrix product with the kernels around it, or to wait for a table.
_HOST = 80_000
# The terms of a matrix product that a processor does in a cycle.
_MULTIPLY_ADDS = 32


class Team(NamedTuple):
    cycles: float
    threads: int
    kind: str


class _Work(NamedTuple):
    """What one example does for a statement, in each of some steps."""

    steps: int
    terms: float
    #: The most threads that can share those terms, and the cycles for one.
    threads: float
    cycles: int

    def cycles_with(self, threads: int, has_company: bool) -> float:
        """If there are other pieces, and threads for two, about half of them run side by side."""
        overlap = 0.75 if has_company and threads >= 2 * max(WARP, self.threads) else 1
        return self.steps * ceil(self.terms / min(threads, self.threads)) * self.cycles * overlap


def teams_for(
    program: Program, schedule: Schedule, sizes: Mapping[str, int], processors: int, is_common: bool = False
) -> Iterator[Team]:
    """Each that could serve an example, or else the work that `is_common` to all examples."""
    count = 1 if is_common or program.examples is None else max(1, sizes[program.examples])
    works, rows, steps, besides = list[_Work](), list[str](), 0, _HOST * bool(program.bands)
    for piece, times in timed_pieces(program.steps, {}):
        array = program.arrays[piece.array]
        if is_common == (program.examples is not None and array.examples is None):
            own = max(1, prod(sum(sizes[array.sizes[axis]] for axis in variables_in([time])) for time in times))
            works += (_work(x, own, count, piece, schedule, sizes) for x in piece.statements)
            steps += own
            rows += [piece.name] * (0 < len(times) < len(array.loop_axes))
            if piece.array in schedule.matrices:
                besides += _HOST * own + terms_of(piece.statements[0], sizes) // (_MULTIPLY_ADDS * processors)
    options = [("warp" if 2**bits <= WARP else "block", 2**bits) for bits in range(BLOCK_THREADS[1].bit_length())]
    if (blocks := processors // count) > 1:
        counts = {blocks >> bits for bits in range(blocks.bit_length() - 1)}
        options += [("blocks", own * threads) for own in counts for threads in BLOCK_THREADS]
    for kind, threads in options:
        alone = sum(x.cycles_with(threads, len(rows) > 1) for x in works)
        crowd = count * threads / (_BUSY_THREADS * (count if kind == "block" and count < processors else processors))
        scattering = 1 + 2 / min(threads, WARP)  # the threads of a small team fetch lines that they hardly use
        yield Team((alone * scattering + steps * _BARRIERS[kind]) * max(1, crowd) + besides, threads, kind)


def team_sizes(program: Program, schedule: Schedule, sizes: Mapping[str, int], processors: int) -> tuple[int, int]:
    """The threads for an example, in the schedule's kind of team, and those for what is common to all."""
    own = [x for x in teams_for(program, schedule, sizes, processors) if x.kind == schedule.team]
    common = min(teams_for(program, schedule, sizes, processors, is_common=True)).threads
    copies = (program.arrays[name] for name in schedule.copied if name in program.arrays)
    copied = max((prod(sizes[size] for size in x.sizes) for x in copies if x.examples is None), default=0)
    return min(own).threads if own else BLOCK_THREADS[0], max(common, min(copied, processors * BLOCK_THREADS[0]))


def fixed_products(program: Program, sizes: Mapping[str, int]) -> frozenset[str]:
    """The arrays that are a product with one matrix, which is the same for all examples and at all times."""
    timed = {piece.array for piece, times in timed_pieces(program.steps, {}) if times}
    fixed = {name for name, array in program.arrays.items() if array.examples is None and name not in timed}
    products = (x for x in program.statements if x.blocks and any(y.array in fixed for y in x.reads))
    large = (x for x in products if all(cells_of(y, x, sizes) >= thresholds.GPU_MATRIX_ENTRIES for y in x.reads))
    return frozenset(x.out.array for x in large)


def _work(x: Statement, steps: int, count: int, piece: Piece, schedule: Schedule, sizes: Mapping[str, int]) -> _Work:
    cells = cells_of(x.out, x, sizes)
    if piece.array in schedule.matrices:  # only its rows are packed and unpacked
        entries = max(1, (cells + max(cells_of(y, x, sizes) for y in x.reads)) / count / steps)
        return _Work(steps, entries, entries, 4 * _FACTOR)
    cells_at_once, terms = max(1, cells / count / steps), terms_of(x, sizes) / count / steps
    sharing = min(WARP, max(1, terms / cells_at_once / 4))
    return _Work(steps, terms, cells_at_once * sharing, _FACTOR * (1 + operations_of(x)))

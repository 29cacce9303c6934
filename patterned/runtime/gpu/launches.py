"""Starting a pass on a GPU. All its memory is torch's, and nothing here waits.

The blocks of a `Pass` are those of its planes, and then its status. The tables of its share are on the GPU.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...emit.gpu import Launch, Multiply, Operand, Step, Turns, status
from ...ir import WARP
from ...schedule import BLOCK_THREADS
from ...targets.gpu import Grid
from ..arguments import point
from ..choice import Setting
from ..kernels import FIRST, ROOM, TRAIL
from ..passes import Pass
from .room import Room, gpu_of


class Cue(NamedTuple):
    """When a pass runs, and what it is told of earlier ones by their status."""

    #: If there is one, the pass runs only if that was doubtful, or else only if it was not.
    first: Tensor | None = None
    if_doubtful: bool = False
    #: That whose largest result says how far masks are scaled down.
    totals: Tensor | None = None
    #: The largest result that leaves no doubt.
    trusted: float = math.inf
    checks_tables: bool = False


ALWAYS = Cue()


def resident(setting: Setting) -> Setting:
    """With all its tables on the GPU. Those of the host go there in one copy."""
    if not (arrays := {name: x for name, x in setting.tables.items() if isinstance(x, np.ndarray)}):
        return setting
    whole = gpu_of(setting).uploaded(torch.from_numpy(np.concatenate([x.ravel() for x in arrays.values()])))
    parts = zip(arrays.items(), whole.split([x.size for x in arrays.values()]), strict=True)
    return setting._replace(tables={**setting.tables, **{name: part.view(x.shape) for (name, x), part in parts}})


def forward(room: Room, inputs: Sequence[Tensor], cue: Cue = ALWAYS, results: Sequence[Tensor] | None = None) -> Pass:
    """It may write to the `results` of an earlier pass."""
    kernel, setting, table = room[:3]
    if results is None:
        shapes = (list(map(setting.sizes.__getitem__, sizes)) for sizes in kernel.output_sizes)
        kinds = zip(shapes, kernel.output_types, strict=True)
        results = [torch.empty(shape, dtype=dtype, device=room.gpu.device) for shape, dtype in kinds]
    blocks = _allocated(room)
    point(table, kernel.blocks[False], blocks)
    point(table, kernel.outputs, results)
    checks = [kernel.check] if cue.checks_tables and kernel.check is not None else []
    _Launcher(room, cue, blocks, blocks, [*inputs, *results]).run([*checks, *kernel.steps])
    return Pass(kernel.form, setting, [room.share], 1, blocks, results, False)


def backward(
    room: Room,
    solved: Pass,
    inputs: Sequence[Tensor],
    seeds: Sequence[Tensor],
    cue: Cue = ALWAYS,
    results: Sequence[Tensor] | None = None,
) -> Pass:
    """It may add to the `results` of an earlier pass. If it leaves a trail, that must be given as its one result."""
    kernel, setting, table = room[:3]
    if results is None:
        names = [name for name, _ in kernel.form.inputs] * (1 + kernel.form.is_dual)
        wanted = (x for name, x in zip(names, inputs, strict=True) if name in (kernel.nest.flowing or ()))
        kinds = zip(wanted, kernel.gradient_types, strict=True)
        results = [torch.zeros(x.shape, dtype=dtype, device=x.device) for x, dtype in kinds]
    blocks = _allocated(room)
    point(table, kernel.blocks[False], solved.blocks)
    point(table, kernel.blocks[True], blocks)
    point(table, kernel.outputs, seeds)
    point(table, kernel.gradients, results)
    if kernel.nest.leaves_trail:
        table[TRAIL], table[ROOM] = results[0].data_ptr(), len(results[0])
    _Launcher(room, cue, solved.blocks, blocks, [*inputs, *seeds, *results]).run(kernel.steps)
    return Pass(solved.form, setting, [room.share], 1, blocks[-1:], results, False)


def _allocated(room: Room) -> list[Tensor]:
    device, make = room.gpu.device, torch.zeros if room.cleared == room.nbytes else torch.empty
    blocks = [make(room.nbytes, dtype=torch.uint8, device=device) for _ in range(1 + room.kernel.form.is_dual)]
    for block in blocks if 0 < room.cleared < room.nbytes else ():
        block[: room.cleared].zero_()
    return [*blocks, torch.zeros(status.BARRIERS + room.gpu.processors, dtype=torch.int64, device=device)]


class _Launcher:
    def __init__(
        self, room: Room, cue: Cue, forward: Sequence[Tensor], blocks: Sequence[Tensor], others: Sequence[Tensor]
    ) -> None:
        """It has the blocks of the `forward` pass and its own, and some `others` whose addresses are in the table."""
        self._room, self._kernels, self._blocks = room, room.loaded.kernels, (forward[0], blocks[0])
        (kernel, setting, table), place = room[:3], room.kernel.place
        earlier = [x for x in (cue.first, cue.totals) if x is not None]
        self._tensors = [*forward, *blocks, *others, *setting.tables.values(), *earlier]
        zero = blocks[-1].data_ptr() + 8 * status.ZERO

        def word(of: Tensor | None, number: int) -> int:
            return zero if of is None else of.data_ptr() + 8 * number

        for number, x in zip(kernel.table_places, map(setting.tables.__getitem__, kernel.tables), strict=True):
            table[number] = x.data_ptr() if x.numel() else zero  # code may read the first entry even so
        table[place("gate")], table[place("opens")] = word(cue.first, status.IS_DOUBTFUL), cue.if_doubtful
        table[place("has NaN")] = word(cue.first, status.HAS_NAN)
        table[place("largest total")] = word(cue.totals, status.LARGEST)
        table[place("status")] = blocks[-1].data_ptr()
        (table[place("trusted")],) = struct.unpack("q", struct.pack("d", cue.trusted))

    def run(self, steps: Sequence[Step]) -> None:
        for action in map(self._action, steps):
            action()

    def _action(self, step: Step) -> Callable[[], object]:
        """All that can be is worked out once, since a loop may take the step many times."""
        if isinstance(step, Launch):
            return partial(self._launch, step.kernel, *self._grid(step))
        if isinstance(step, Multiply):
            target, a, b = map(self._matrix, step[:3])
            return partial(target.addmm_, a, b, beta=int(step.adds))
        return partial(self._turns, step, list(map(self._action, step.body)))

    def _launch(self, name: str, grid: Grid, size: int, planned: int, teams: int) -> None:
        table, place = self._room.table, self._room.kernel.place
        table[place("size")], table[place("planned")], table[place("teams")] = size, planned, teams
        self._kernels.launch(name, grid, table, self._tensors)

    def _turns(self, loop: Turns, body: Sequence[Callable[[], object]]) -> None:
        kernel, _, table = self._room[:3]
        kernel.function(loop.ends)(table.buffer_info()[0])
        times = range(table[FIRST], table[kernel.place("last")] + 1)
        for time in times if kernel.nest.flowing is None else reversed(times):
            table[kernel.place(("time", loop.variable))] = time
            for action in body:
                action()

    def _grid(self, launch: Launch) -> tuple[Grid, int, int, int]:
        """With the threads of a team, those that were planned, and the number of teams."""
        room, planned = self._room, self._room.setting.choice.teams[launch.is_common]
        kind, teams = ("blocks", 1) if launch.is_common else (room.kernel.nest.schedule.team, room.teams)
        if kind == "warp":
            grid = Grid(-(-teams // room.teams_in_block), room.teams_in_block * planned, room.chip)
            return grid, planned, planned, teams
        most = 2 ** (self._kernels.most_threads(launch.kernel).bit_length() - 1)
        threads = min(most, max(WARP, 2 ** (planned - 1).bit_length()))
        if kind == "block":
            return Grid(teams, threads, room.chip), threads, planned, teams
        free, (narrow, wide) = max(1, room.gpu.processors // teams), BLOCK_THREADS
        threads = min(threads, narrow if planned <= free * narrow else wide)
        blocks = min(free, -(-planned // threads))
        return Grid(teams * blocks, threads, 0, launch.has_barriers and blocks > 1), blocks * threads, planned, teams

    def _matrix(self, operand: Operand) -> Tensor:
        kernel, setting, table = self._room[:3]
        rows, columns = (math.prod(map(setting.sizes.__getitem__, x)) for x in (operand.rows, operand.columns))
        start = table[kernel.place(("start", operand.key))]
        matrix = self._blocks[operand.is_backward][start : start + 8 * rows * columns].view(torch.float64)
        return matrix.view(rows, columns).T if operand.is_turned else matrix.view(rows, columns)

"""Where the planes of a pass lie on a GPU, and how many teams it has."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from torch import Tensor

from ... import thresholds
from ...emit.planes import CLEARED, GRADIENTS, GROUP, SCRATCH, THREAD
from ...errors import LimitError
from ...ir import TANGENTS_ON_CHIP, WARP
from ...limits import format_bytes
from ...schedule import defines_in
from ...targets.gpu import ON_CHIP_BYTES, Gpu
from ..arguments import enter_all_but_tables
from ..choice import Setting
from ..kernels import Form, Kernel
from ..thrift import Plan
from .kernels import GpuKernel

_OF_A_TEAM = THREAD, GRADIENTS, SCRATCH
# Memory is fetched in sectors of this many bytes. Pools start at multiples of the second number, as matrices should.
_SECTOR, _POOL_ALIGNMENT = 32, 256
# Small teams share blocks of this many threads, once there are enough of those for every processor.
_SHARED_BLOCK = 128
# What a thread can have on chip while its processor runs as many as it can.
_CHIP_BYTES_OF_A_THREAD = 32


class Room(NamedTuple):
    kernel: GpuKernel
    #: The table of arguments, which lacks the addresses of tables, results and blocks.
    table: array[int]
    teams: int
    #: The bytes of its block, and those at the start which must be zeros.
    nbytes: int
    cleared: int
    #: How many teams a block of threads has, and its bytes on chip.
    teams_in_block: int
    chip: int


def gpu_of(setting: Setting) -> Gpu:
    assert setting.choice.gpu is not None
    return setting.choice.gpu


def lean(form: Form) -> Form:
    """It keeps checkpoints at most, and computes each example again."""
    return form._replace(
        schedule=form.schedule._replace(matrices=frozenset(), has_checkpoints=True, recomputes_groups=True)
    )


def forward_room(kernel: Kernel, setting: Setting, inputs: Sequence[Tensor], passing: float | None = None) -> Room:
    """That of a leaner kernel, if this one would keep much. Teams have about `passing` bytes to themselves in all."""
    assert isinstance(kernel, GpuKernel)
    room, gpu, parts = (
        _room(kernel, kernel.blank[:], setting, inputs, passing),
        gpu_of(setting),
        1 + kernel.form.is_dual,
    )
    if parts * room.nbytes > gpu.nbytes * thresholds.GPU_KEPT_SHARE and (leaner := lean(kernel.form)) != kernel.form:
        return forward_room(setting.choice.compiled.kernel(leaner), setting, inputs, passing)
    results = sum(8 * prod(map(setting.sizes.__getitem__, sizes)) for sizes in kernel.output_sizes)
    _check(parts * room.nbytes + results, gpu)
    return room


def backward_room(
    kernel: GpuKernel, forward: array[int], setting: Setting, tensors: Sequence[Tensor], passing: float | None = None
) -> Room:
    """Its table goes on from that of the `forward` pass. `tensors` are the inputs and the seeds."""
    room = _room(kernel, forward + kernel.blank, setting, tensors, passing)
    _check((1 + kernel.form.is_dual) * room.nbytes, gpu_of(setting))
    return room._replace(cleared=room.nbytes)


def plan_on_gpu(form: Form, setting: Setting) -> Plan:
    """For `explain`."""
    room = forward_room(setting.choice.compiled.kernel(form), setting, ())
    adjoints = [room.kernel.adjoint((True,) * len(form.inputs))] if form.keeps else []
    nbytes = room.nbytes + sum(backward_room(x, room.table, setting, ()).nbytes for x in adjoints)
    return Plan(room.kernel.form, setting, 1, nbytes)


def _room(
    kernel: GpuKernel, table: array[int], setting: Setting, tensors: Sequence[Tensor], passing: float | None
) -> Room:
    enter_all_but_tables(kernel, table, setting.sizes, tensors)
    kernel.function("measure")(table.buffer_info()[0])
    gpu, nest, threads, parts = gpu_of(setting), kernel.nest, setting.choice.teams[0], 1 + kernel.form.is_dual
    count = 1 if nest.examples is None else max(1, setting.sizes[nest.examples])
    in_block = max(1, (_SHARED_BLOCK if count * threads > _SHARED_BLOCK * gpu.processors else WARP) // threads)
    in_block = in_block if nest.schedule.team == "warp" else 1
    fair = max(_CHIP_BYTES_OF_A_THREAD * threads, 2 * ON_CHIP_BYTES * gpu.processors // count)
    spare = min(fair, ON_CHIP_BYTES // in_block) // parts - 16 if kernel.has_chip else 0
    pitches, chip, in_pools = dict.fromkeys(kernel.pools, 0), 0, []
    for nbytes, pool, start in sorted([(table[place], pool, start) for pool, place, start in kernel.planes]):
        if pool in _OF_A_TEAM and chip + nbytes < spare:
            table[start], chip = -1 - chip, chip + _rounded_up(nbytes, 8)
        else:
            in_pools.append((pool, start, pitches[pool]))
            pitches[pool] += _rounded_up(nbytes, _SECTOR)
    own, teams = parts * sum([pitches.get(pool, 0) for pool in _OF_A_TEAM]), count
    if count * own > (passing := passing or gpu.nbytes * thresholds.GPU_PASSING_SHARE) and not _outlasts_launches(
        kernel
    ):
        teams = max(1, int(passing // own))
    starts, end = {}, 0
    for pool, pitch in pitches.items():
        starts[pool], table[kernel.place(("pitch", pool))] = end, min(pitch, 2**62)
        end += _rounded_up(pitch * (teams if pool in _OF_A_TEAM else count if pool == GROUP else 1), _POOL_ALIGNMENT)
    for pool, start, offset in in_pools:
        table[start] = min(starts[pool] + offset, 2**62)
    chip = chip | 8 if chip else 0  # an odd number of words spreads the teams of a warp over the banks
    table[kernel.place(("pitch", "chip"))], table[kernel.place(TANGENTS_ON_CHIP)] = chip, chip * in_block
    return Room(kernel, table, teams, end, pitches.get(CLEARED, 0), in_block, chip * in_block * parts)


def _outlasts_launches(kernel: GpuKernel) -> bool:
    """Whether a team's planes do, so that it can have only one example."""
    return any(x.product is not None for x in defines_in(kernel.nest.body))


def _check(nbytes: int, gpu: Gpu) -> None:
    if nbytes > gpu.nbytes:
        raise LimitError(f"these loops need {format_bytes(nbytes)}, and {gpu.name} has {format_bytes(gpu.nbytes)}")


def _rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple

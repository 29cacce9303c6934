"""Running a call in less memory: by computing again, then with fewer threads, and then an example at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from math import prod
from typing import NamedTuple

import torch

from .. import thresholds
from ..limits import check_memory, memory_limit
from .arguments import enter
from .choice import Choice, Setting
from .formats import fitted
from .kernels import Form
from .shares import deal


class Plan(NamedTuple):
    form: Form
    setting: Setting
    threads: int
    #: What the blocks of both passes take.
    nbytes: int


def thriftiest(form: Form, setting: Setting, taken: int) -> Plan:
    """The quickest plan that keeps little, or else that fits. Some bytes are `taken` already. No loop is compiled."""
    limit, least = memory_limit() - taken, math.inf
    for choice in _choices(setting.choice):
        for threads in _halved(torch.get_num_threads()):
            plans: list[Plan] = []
            for own, at in _leaner(form, choice, setting):
                plans.append(Plan(own, at, threads, _bytes(own, at, threads)))
                if plans[-1].nbytes <= min(limit, thresholds.KEPT_BYTES):
                    return plans[-1]
            least = min(least, fewest := min(plan.nbytes for plan in plans))
            if fewest <= limit:
                return next(plan for plan in plans if plan.nbytes <= min(limit, 2 * fewest))
    charts = (x.sizes for x in setting.choice.nest.arrays.values() if x.kind in ("chart", "output"))
    check_memory(least + taken, f"a chart of {max(prod(setting.sizes[size] for size in x) for x in charts):,} cells")
    return plans[-1]


def _choices(first: Choice) -> Iterator[Choice]:
    """The second is planned only if it is needed."""
    yield first
    yield from filter(None, [first.alone])


def _halved(count: int) -> list[int]:
    return [count >> bits for bits in range(count.bit_length())]


def _leaner(form: Form, first: Choice, setting: Setting) -> Iterator[tuple[Form, Setting]]:
    """A choice as it is, and then in ways that keep ever less."""
    for streams in False, True:
        if (choice := first.streaming if streams else first) is None:
            return
        own, nest = fitted(form, choice.schedule), choice.nest
        at, schedule = setting if choice is setting.choice else choice.setting(*setting[1:]), own.schedule
        has_groups = form.keeps and nest.examples is not None and setting.sizes[nest.examples] > 1
        has_loops = form.keeps and any(array.window for array in nest.arrays.values())
        options = product({schedule.has_checkpoints, has_loops}, {schedule.recomputes_groups, has_groups})
        for checkpoints, groups in sorted(options):
            yield own._replace(schedule=schedule._replace(has_checkpoints=checkpoints, recomputes_groups=groups)), at


def _bytes(form: Form, setting: Setting, threads: int) -> int:
    shares = deal(setting.choice.compiled.kernel(form._replace(only_measures=True)), setting, (), threads)
    total = sum(share.nbytes for share in shares)
    for kernel, own, table, _ in shares if form.keeps else ():
        adjoint = kernel.adjoint((True,) * len(form.inputs))
        enter(adjoint, table := table + adjoint.blank, own.sizes, own.tables, ())
        total += adjoint.measure(table)
    return total * (1 + form.is_dual)

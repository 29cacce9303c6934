"""Random schedules for random programs."""

import random

import torch

import patterned as pt
from patterned.runtime import choice
from patterned.schedule import LANES, TEAMS, Schedule, choose


def random_schedule(draw, program, semiring, dtype):
    def some(names):
        chance = draw.choice([0, 0.5, 1])
        return frozenset(name for name in names if draw.random() < chance)

    is_narrow = isinstance(semiring, pt.LogSemiring) and dtype != torch.float64 and draw.random() < 0.8
    partials = [f"<{number}>" for number in range(1, 40)]
    return Schedule(
        draw.choice(LANES),
        draw.choice([4, 8]) * (1 + (is_narrow or (semiring.is_real and draw.random() < 0.3))),
        "float32" if is_narrow else "float64",
        turned=some(program.shapes),
        copied=some(program.shapes),
        spread=some([*program.shapes, *partials]),
        matrices=some(partials * (not getattr(semiring, "selective", True))),
        has_windows=draw.random() < 0.8,
        overwrites_rows=draw.random() < 0.7,
        has_interiors=draw.random() < 0.6,
        recomputed=some([*program.shapes, *partials]),
        recomputes_groups=draw.random() < 0.25,
        has_checkpoints=draw.random() < 0.35,
        ignores_bands=draw.random() < 0.2,
        dots=frozenset(name for name in (*program.charts, *partials) if sum(map(ord, name + program.text)) % 5 == 0),
    )


def on_a_gpu(schedule, draw):
    """The same for a team, with the threads for an example and those for what is common."""
    team, multiplies = draw.choice(TEAMS), schedule.matrices and draw.random() < 0.6
    own = schedule._replace(
        lanes=draw.choice(LANES[1:]), width=1, dots=frozenset(), team=team, turned=frozenset(), recomputed=frozenset()
    )
    own = own._replace(overwrites_rows=False, has_interiors=False, matrices=own.matrices if multiplies else frozenset())
    own = own._replace(scalar="float64", recomputes_groups=False, has_checkpoints=False) if multiplies else own
    own = own._replace(holds_rows=team == "warp" and draw.random() < 0.8)
    threads = {"warp": [1, 2, 4, 8, 16, 32, 32], "block": [64, 64, 128], "blocks": [32, 512, 768]}[team]
    return own, (draw.choice(threads), draw.choice([1, 64, 512]))


def force_on_a_gpu(monkeypatch, request, schedule, seed):
    """Warm calls take it too, which the option `schedule` would rule out."""
    request.addfinalizer(pt.clear_caches)
    schedule, threads = on_a_gpu(schedule, random.Random(seed))
    print(repr(schedule), threads)
    monkeypatch.setattr(choice, "choose", lambda *own: schedule if own[-1].processors else choose(*own))
    monkeypatch.setattr(choice, "team_sizes", lambda *_: threads)

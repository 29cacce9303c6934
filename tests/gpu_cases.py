"""Programs and schedules for the tests of a GPU's kernels, whether those run in the emulator or on a device."""

import numpy as np
import torch
from benchmarks.recurrences.program import SteadyGenerator, as_tensors

import patterned as pt
from patterned import thresholds
from patterned.runtime import choice
from patterned.schedule import choice as choosing
from patterned.schedule import teams

LOG, REAL, VITERBI = pt.LogSemiring(), pt.RealSemiring(), pt.ViterbiSemiring()
CRF = """
Z[b] += X[b,length[b]-1,y]
X[b,0,y] += score[b,0,y]
X[b,t,y] += X[b,t-1,x] * move[x,y] * score[b,t,y]
"""
#: Each kind of team, with a size.
TEAMS = [("warp", 1), ("warp", 8), ("block", 64), ("blocks", 512)]


def weights(*shape, dtype=torch.float64):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape)), dtype=dtype)


def chain(dtype=torch.float64, steps=6, tags=5):
    score, move = weights(3, steps, tags, dtype=dtype), weights(tags, tags, dtype=dtype)
    return {"score": score, "move": move, "length": torch.tensor([steps, 2, steps - 1])}


def tiny(program, seed=0):
    return as_tensors(program.draw(SteadyGenerator(np.random.PCG64(seed)), **program.tiny), gradients=False)


def solved(module, given, device="cpu"):
    """The value and the gradients, for seeds that differ between examples."""
    own = {name: x.to(device, copy=True).requires_grad_(x.is_floating_point()) for name, x in given.items()}
    z = module(**own)
    z = z if isinstance(z, torch.Tensor) else z.to_dense()
    seeds = torch.linspace(1, 2, z.numel(), dtype=z.dtype, device=z.device).view(z.shape)
    return [z.detach(), *torch.autograd.grad(z, [x for x in own.values() if x.requires_grad], seeds)]


def force_team(monkeypatch, request, kind, threads):
    """Matrix products and wavefronts are taken wherever they are considered."""

    def only_one(_, schedule, *__):
        return [teams.Team(-bool(schedule.matrices) - (schedule.lanes == "wavefront"), threads, kind)]

    request.addfinalizer(pt.clear_caches)
    pt.clear_caches()
    monkeypatch.setattr(choosing, "teams_for", only_one)
    monkeypatch.setattr(choice, "team_sizes", lambda *_: (threads, 512))


def force_matrix_products(monkeypatch):
    """It needs `force_team` too."""
    monkeypatch.setattr(thresholds, "GPU_MATRIX_TERMS", 0)
    monkeypatch.setattr(thresholds, "GPU_MATRIX_ENTRIES", 2)

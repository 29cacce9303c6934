"""What is chosen for large jobs, and that it gives what the plainest schedule does at sizes beyond one vector."""

import numpy as np
import pytest
import torch
from benchmarks.recurrences import BY_NAME
from benchmarks.recurrences.program import SteadyGenerator, as_tensors, assert_agree, by_rules

import patterned as pt
from patterned.grammar import bound_rules
from patterned.query.sum_product import prepare_with
from patterned.schedule import Schedule

PLAINEST = Schedule("axis", 4, "float64", has_windows=False, has_interiors=False)


@pytest.mark.parametrize(
    ("name", "lanes", "scalar", "has_matrices"),
    [
        ("transducer", "examples", "float32", False),
        ("eisner", "examples", "float32", False),
        ("warp", "wavefront", "float64", False),
        ("knapsack", "axis", "float64", False),
        ("hmm", "axis", "float32", True),
        ("pcfg", "wavefront", "float32", True),
        ("phylogeny", "examples", "float64", False),
    ],
)
def test_large_jobs(name, lanes, scalar, has_matrices):
    program = BY_NAME[name]
    inputs, module = program.draw(SteadyGenerator(np.random.PCG64(0))), program.module()
    (stage,) = prepare_with(bound_rules(module.fgg(**as_tensors(inputs))), semiring=program.semiring).program.stages
    stage.check()
    schedule = stage.choice.schedule
    assert (schedule.lanes, schedule.scalar, bool(schedule.matrices)) == (lanes, scalar, has_matrices)
    assert_agree(by_rules(module, **inputs), by_rules(program.module(schedule=PLAINEST), **inputs), 2e-5)


def test_a_gradient_with_very_many_additions_gets_float64():
    text = "Z += X[-1,y]\nX[0,y] += score[0,y]\nX[t,y] += X[t-1,x] * move[x,y] * score[t,y]"
    for steps, scalar in (5_000, "float32"), (500_000, "float64"):
        fgg = pt.parse_fgg(text, score=torch.zeros(steps, 6), move=torch.zeros(6, 6))
        assert f"in {scalar}" in str(pt.explain(fgg, semiring=pt.LogSemiring()))


@pytest.mark.parametrize("words", [20, 70])
def test_look_ups_in_short_and_long_rows(words):
    """Lanes shuffle a row of up to four vectors, and gather from a longer one."""
    text = "shape word[B,T], X[B,T+1]\nZ[b] += X[b,T]\nX[b,0] += one\nX[b,t+1] += X[b,t] * score[word[b,t]]"
    generator = torch.Generator().manual_seed(0)
    score, word = torch.randn(words, generator=generator), torch.randint(words, (21, 9), generator=generator)
    schedule = Schedule("examples", 16, "float32")
    module = pt.GrammarModule(text, semiring=pt.LogSemiring(), dense=True, way="loops", schedule=schedule)
    torch.testing.assert_close(module(score=score, word=word), score[word].sum(1))


def test_the_best_path_through_diagonals_that_wrap_round():
    text = "Z += W[-1,-1]\nW[0,0] += gain[0,0]\nW[i,j] += gain[i,j] * (W[i-1,j-1] + W[i-1,j] + W[i,j-1])"
    gain, paths = torch.randn(23, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64), []
    for options in (
        {"way": "listed"},
        {"way": "loops", "schedule": Schedule("wavefront", 4, "float64", has_windows=False)},
    ):
        z = pt.GrammarModule(text, semiring=pt.ViterbiSemiring(), dense=True, **options)(gain=gain.requires_grad_())
        paths += torch.autograd.grad(z, gain)
    torch.testing.assert_close(*paths)

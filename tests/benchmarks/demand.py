"""What ragged batches, bands and very long examples cost, beside the work that they need."""

from functools import partial

import numpy as np
import torch

import patterned as pt

from .processes import in_new_process, peak_bytes
from .recurrence_scaling import first_alignment
from .recurrences import CTC
from .recurrences.program import as_tensors, by_rules, log_chances, logits
from .rows import Figure, duration, factor, memory
from .timing import best_times, timed

PARSER = """
Z[b] += S[b,0,length[b]-1]
S[b,i,i] += span[b,i,i]
S[b,i,j] += S[b,i,k] * S[b,k+1,j] * span[b,i,j]
"""
GUIDED = """
shape x[n,D], y[n,D], W[n,n]
Z += W[-1,-1]
Gain[i,j] += x[i,d] * y[j,d]
W[0,0] += Gain[0,0]
W[i,j] += Gain[i,j] * (W[i-1,j-1] + W[i-1,j] + W[i,j-1]) if {}
"""
TRANSDUCER = """
shape score[B,T,N,V], text[B,U], X[B,T+1,N]
Z[b] += X[b,T,U]
X[b,0,0] += one
X[b,t,u+1] += X[b,t,u] * score[b,t,u,text[b,u]]
X[b,t+1,u] += X[b,t,u] * score[b,t,u,0]
"""


def log_module(rules):
    return pt.GrammarModule(rules, semiring=pt.LogSemiring())


def ratio(*steps):
    for step in steps:
        step()
    ours, theirs = best_times(*steps)
    return factor(ours / theirs)


def shares_of_work(rng):
    parse, short = partial(by_rules, log_module(PARSER), span=logits(rng, 64, 100, 100)), np.full(64, 20)
    short[37] = 100
    steps = (partial(parse, length=length) for length in (short, np.full(64, 100)))
    yield Figure("a parser, one sentence of 100 words and 63 of 20 ÷ 64 of 100", ratio(*steps))

    features = {name: logits(rng, 20_000, 8) for name in "xy"}
    by_table = partial(by_rules, log_module(GUIDED.format("low[i] <= j <= low[i]+40")), low=np.arange(20_000) - 20)
    straight = partial(by_rules, log_module(GUIDED.format("i-20 <= j <= i+20")))
    steps = (partial(step, **features) for step in (by_table, straight))
    yield Figure("time warping, 20,000 × 20,000, in a band that follows a table ÷ a straight one", ratio(*steps))

    score, text = torch.randn(4, 150, 41, 500), torch.randint(1, 500, (4, 40))
    transducer, places = log_module(TRANSDUCER), torch.nn.functional.pad(text[..., None], (1, 0, 0, 1))[:, None]

    def step(gathers):
        own = score.requires_grad_().gather(3, places.expand(-1, 150, -1, -1)) if gathers else score.requires_grad_()
        torch.autograd.grad(transducer(score=own, text=torch.ones_like(text) if gathers else text).sum(), score)

    yield Figure(
        "a transducer that reads 2 of 500 scores ÷ one after `gather`", ratio(partial(step, False), partial(step, True))
    )


def forced_alignment(frames, labels):
    """The seconds for the best score and for the best path, and the process's peak memory."""
    rng, module = np.random.default_rng(0), CTC.module(semiring=pt.ViterbiSemiring())
    given = {"p": log_chances(rng, 1, frames, 32), "target": rng.integers(1, 32, (1, labels))}
    tensors = as_tensors(given | {"heard": np.array([frames]), "said": np.array([labels])}, gradients=False)
    forward, score = timed(module, **tensors)
    decoding, best = timed(lambda: module.distribution(**tensors).argmax())
    torch.testing.assert_close(best.log_weight, score.to_dense())
    said = best.labels("Label")[0]
    assert said[said >= 0].unique_consecutive().tolist() == list(range(1, labels + 1))
    return forward, decoding, peak_bytes()


def long_examples():
    forward, decoding, peak = in_new_process(forced_alignment, 270_000, 60_000)
    yield Figure("forced alignment by CTC, 270,000 frames and 60,000 labels: best score", duration(forward))
    yield Figure("… best path, as a multiple of that", factor(decoding / forward))
    yield Figure("… peak memory of both", memory(peak))
    seconds, peak = in_new_process(first_alignment, 30_000, 30_000, True)
    yield Figure("alignment, 30,000 × 30,000 letters, with gradients", duration(seconds))
    yield Figure("… peak memory with gradients", memory(peak))


def measure():
    yield from shares_of_work(np.random.default_rng(0))
    yield from long_examples()

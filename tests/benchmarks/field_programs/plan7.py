"""The Forward scores of proteins under a Plan7 profile, local and with any number of hits, against HMMER."""

import numpy as np
import torch
from pyhmmer import easel, plan7

import patterned as pt

from ..recurrences.program import ragged
from . import hmmer
from .contest import Contest

RULES = """
shape x[B,L], match[K,A], M[B,L+1,K], I[B,L+1,K], D[B,L+1,K]
shape N[B,L+1], Begin[B,L+1], E[B,L+1], J[B,L+1], C[B,L+1]
Z[b] += C[b,length[b]] * move[b]
N[b,0] += one
N[b,i+1] += N[b,i] * loop[b] if i < length[b]
Begin[b,i] += (N[b,i] + J[b,i]) * move[b]
M[b,i+1,k] += (M[b,i,k-1] * mm[k-1] + I[b,i,k-1] * im[k-1] + D[b,i,k-1] * dm[k-1] + Begin[b,i] * enter[k]) *
              match[k,x[b,i]]
I[b,i+1,k] += M[b,i,k] * mi[k] + I[b,i,k] * ii[k] if i < length[b]
D[b,i,k] += M[b,i,k-1] * md[k-1] + D[b,i,k-1] * dd[k-1]
E[b,i] += M[b,i,k] + D[b,i,k]
J[b,i] += J[b,i-1] * loop[b] + E[b,i] * half
C[b,i] += C[b,i-1] * loop[b] + E[b,i] * half
"""
AMINO = easel.Alphabet.amino()
NATS_TOLERANCE = 2e-4  # scores reach 100, where float32 has steps of 1e-5


def random_residues(rng, *shape):
    frequencies = np.asarray(plan7.Background(AMINO).residue_frequencies, dtype=float)
    return rng.choice(AMINO.K, shape, p=frequencies / frequencies.sum())


def profile_of(query):
    """As `phmmer` builds it. Random transitions would make runs of deletions likely, which slows HMMER."""
    sequence = easel.DigitalSequence(AMINO, name="query", sequence=query.astype(np.uint8).tobytes())
    _, _, optimized = plan7.Builder(AMINO).build(sequence, plan7.Background(AMINO))
    return optimized


def plant_hits(rng, residues, query):
    """Write a piece of the query into each half of a sequence, with half of its residues kept."""
    for half in np.array_split(residues, 2):
        size = min(len(half), len(query)) // 2
        source, target = rng.integers(len(query) - size), rng.integers(len(half) - size)
        np.copyto(half[target : target + size], query[source : source + size], where=rng.random(size) < 0.5)


def assert_same(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=NATS_TOLERANCE, equal_nan=False)


def contest(batch=128, longest=360, nodes=200):
    query = random_residues(np.random.default_rng(1), nodes)
    profile = profile_of(query)
    weights = hmmer.log_weights(profile) | {"half": torch.tensor(0.5).log()}
    module = pt.GrammarModule(RULES, semiring=pt.LogSemiring(), dense=True)

    def draw(rng):
        x, lengths = random_residues(rng, batch, longest), ragged(rng, batch, longest)
        x[np.arange(longest) >= lengths[:, None]] = -1
        sequences = [row[:length] for row, length in zip(x, lengths, strict=True)]
        for residues in sequences[::4]:
            plant_hits(rng, residues, query)
        return (torch.from_numpy(x), torch.from_numpy(lengths)), list(map(hmmer.digital, sequences))

    def ours(inputs):
        x, length = inputs
        move = 3 / (length + 3)  # the three flanking states share the sequence's length
        return module(x=x, length=length, move=move.log(), loop=(-move).log1p(), **weights)

    job = f"a Plan7 profile, {nodes} nodes, {batch} × {longest - longest // 6} residues: value alone"
    return Contest(job, "HMMER's Forward", draw, ours, hmmer.Forward(profile, longest), assert_same)

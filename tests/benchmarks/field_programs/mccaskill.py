"""McCaskill's partition function of an RNA and the probabilities of its base pairs, against ViennaRNA."""

import math

import numpy as np
import RNA
import torch

import patterned as pt

from . import turner
from .contest import Contest

#: Every rule that closes a pair has the factor `pair`, which is one. Its gradient is the pair's probability.
RULES = """
shape s[n], before[n], after[n], Q[n+1], P[n,n], M[n,n], M1[n,n], hairpin[n], bulge[31], interior[31,31]
Z += Q[n]
Q[0] += one
Q[j+1] += Q[j] + Q[i] * P[i,j] * exterior[kind[s[i],s[j]],before[i],after[j]]
P[i,j] += pair[i,j] * hairpin[j-i-1] * mismatchH[kind[s[i],s[j]],s[i+1],s[j-1]] if j > i+3
P[i,j] += pair[i,j] * P[i+1,j-1] * stack[kind[s[i],s[j]],kind[s[j-1],s[i+1]]]
P[i,j] += pair[i,j] * P[i+2,j-1] * bulge[1] * stack[kind[s[i],s[j]],kind[s[j-1],s[i+2]]]
P[i,j] += pair[i,j] * P[i+1,j-2] * bulge[1] * stack[kind[s[i],s[j]],kind[s[j-2],s[i+1]]]
P[i,j] += pair[i,j] * P[i+1+u,j-1] * bulge[u] * au[kind[s[i],s[j]]] * au[kind[s[j-1],s[i+1+u]]] if u > 1
P[i,j] += pair[i,j] * P[i+1,j-1-u] * bulge[u] * au[kind[s[i],s[j]]] * au[kind[s[j-1-u],s[i+1]]] if u > 1
P[i,j] += pair[i,j] * P[i+2,j-2] * int11[kind[s[i],s[j]],kind[s[j-2],s[i+2]],s[i+1],s[j-1]]
P[i,j] += pair[i,j] * P[i+2,j-3] * int21[kind[s[i],s[j]],kind[s[j-3],s[i+2]],s[i+1],s[j-2],s[j-1]]
P[i,j] += pair[i,j] * P[i+3,j-2] * int21[kind[s[j-2],s[i+3]],kind[s[i],s[j]],s[j-1],s[i+1],s[i+2]]
P[i,j] += pair[i,j] * P[i+3,j-3] * int22[kind[s[i],s[j]],kind[s[j-3],s[i+3]],s[i+1],s[i+2],s[j-2],s[j-1]]
P[i,j] += pair[i,j] * P[k,l] * interior[k-i-1,j-l-1] *
          mismatchI[sort[k-i-1,j-l-1],kind[s[i],s[j]],s[i+1],s[j-1]] *
          mismatchI[sort[k-i-1,j-l-1],kind[s[l],s[k]],s[l+1],s[k-1]] if k-i-1 + j-l-1 <= 30
P[i,j] += pair[i,j] * M[i+1,k-1] * M1[k,j-1] * closing * branch[kind[s[j],s[i]],s[j-1],s[i+1]]
M1[i,j] += P[i,j] * branch[kind[s[i],s[j]],before[i],after[j]] + M1[i,j-1] * unpaired
M[i,j] += M[i,k-1] * M1[k,j] + M1[k,j] * run[k-i]
"""
TOLERANCE = 1e-9  # of a probability, and of the logarithm of the partition function


def their_fold(compound):
    compound.pf()
    return compound


def assert_same(ours, compound):
    """`pf` rounds its free energy to float32, so the partition function is read from its chart."""
    log_partition, probabilities = ours
    bases = compound.length
    expected = math.log(compound.exp_matrices.q[compound.iindx[1] - bases])
    expected += bases * math.log(compound.exp_params.pf_scale)
    np.testing.assert_allclose(log_partition, expected, rtol=0, atol=TOLERANCE, equal_nan=False)
    np.testing.assert_allclose(probabilities, np.array(compound.bpp())[1:, 1:], rtol=0, atol=TOLERANCE, equal_nan=False)


def contest(bases=300):
    model = turner.log_weights(bases) | {"kind": turner.pair_kinds(), "sort": turner.interior_sorts()}
    module = pt.GrammarModule(RULES, semiring=pt.LogSemiring(), dense=True)

    def draw(rng):
        codes = rng.integers(len(turner.BASES), size=bases)
        letters = "".join(turner.BASES[code] for code in codes)
        return torch.from_numpy(codes + 1), RNA.fold_compound(letters, turner.model_details(), RNA.OPTION_PF)

    def ours(s):
        padded = torch.nn.functional.pad(s, (1, 1))
        pair = torch.zeros(bases, bases, dtype=torch.float64, requires_grad=True)
        log_partition = module(s=s, before=padded[:-2], after=padded[2:], pair=pair, **model)
        return log_partition.detach(), *torch.autograd.grad(log_partition, pair)

    job = f"McCaskill's folding, {bases} bases: pair probabilities"
    return Contest(job, "ViennaRNA", draw, ours, their_fold, assert_same)

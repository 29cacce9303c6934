"""The same dynamic programs against the packages that people use for them.

A peer is a function of a program's inputs. It gives what `by_rules` does, or the part of that which it can.
"""

import logging
import string
import warnings
from functools import partial

import numpy as np
import torch

import patterned as pt

from .recurrences import ALIGN, CRF, CTC, EISNER, GENOME, HMM
from .recurrences.losses import ctc_by_rules, ctc_by_torch
from .recurrences.program import as_tensors, assert_agree, by_rules
from .rows import Comparison
from .setting import installed
from .timing import median_times

WARM_UPS, BATCHES = 2, 7


def compare(program, computed, ours, peer, theirs):
    rng = np.random.default_rng(0)
    for _ in range(WARM_UPS):
        inputs = program.draw(rng)
        assert_agree(ours(**inputs), theirs(**inputs))
    our_time, their_time = median_times([ours, theirs], (program.draw(rng) for _ in range(BATCHES)))
    return Comparison(f"{program.job}: {computed}", our_time, peer, their_time)


def value_alone(module, **inputs):
    return [module(**as_tensors(inputs, gradients=False)).to_dense()]


def by_autograd(function, **inputs):
    """The value of a function of tensors, and the gradients of its sum."""
    tensors = as_tensors(inputs)
    value = function(**tensors)
    return value.detach(), *torch.autograd.grad(value.sum(), [x for x in tensors.values() if x.requires_grad])


def beside_torch_ctc():
    ours, theirs = partial(ctc_by_rules, CTC.module()), ctc_by_torch
    yield compare(CTC, "gradients", partial(by_autograd, ours), "torch's ctc_loss", partial(by_autograd, theirs))


def beside_pytorch_crf():
    import torchcrf

    def theirs(initial, transition, unary, length):
        """Only the normalizer: its public `forward` would also score given tags."""
        peer = torchcrf.CRF(len(initial))
        peer.start_transitions.data, peer.transitions.data = torch.from_numpy(initial), torch.from_numpy(transition)
        peer.end_transitions.data.zero_()
        scores, mask = torch.from_numpy(unary).requires_grad_(), np.arange(unary.shape[1])[:, None] < length
        value = peer._compute_normalizer(scores.transpose(0, 1), torch.from_numpy(mask))
        return value.detach(), *torch.autograd.grad(value.sum(), [peer.start_transitions, peer.transitions, scores])

    yield compare(CRF, "gradients", partial(by_rules, CRF.module()), "pytorch-crf", theirs)


def beside_torch_struct():
    import torch_struct

    warnings.filterwarnings("ignore", module="torch_struct")

    def chain(initial, transition, unary, length):
        edges = transition.T + unary[:, 1:, :, None]
        edges = torch.cat([edges[:, :1] + (initial + unary[:, 0])[:, None, None], edges[:, 1:]], 1)
        return torch_struct.LinearChain().sum(edges, length)

    def tree(arc, words):
        """It takes the arcs from the root on the diagonal."""
        return torch_struct.DepTree().sum(arc[:, 1:, 1:].diagonal_scatter(arc[:, 0, 1:], 0, 1, 2), words - 1)

    for program, theirs in (CRF, chain), (EISNER, tree):
        ours = partial(by_rules, program.module())
        yield compare(program, "gradients", ours, "torch-struct", partial(by_autograd, theirs))


def beside_hmmlearn():
    """Its `fit` normalizes the expected counts, which are our gradients."""
    from hmmlearn.hmm import CategoricalHMM

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)  # it objects to having more weights than words

    def model_and_data(initial, transition, emission, dna=None, token=None, length=None):
        states, symbols = emission.shape
        model = CategoricalHMM(states, n_features=symbols, n_iter=1, init_params="", implementation="scaling")
        model.startprob_, model.transmat_, model.emissionprob_ = (
            np.exp(weights, dtype=float) for weights in (initial, transition, emission)
        )
        sequence = dna if token is None else token[np.arange(token.shape[1]) < length[:, None]]
        return model, sequence[:, None], length

    def their_value(**inputs):
        model, *data = model_and_data(**inputs)
        return [model.score(*data)]

    def their_step(**inputs):
        model, *data = model_and_data(**inputs)
        model.fit(*data)
        return model.startprob_, model.transmat_, model.emissionprob_

    def our_value(module, **inputs):
        return [value_alone(module, **inputs)[0].sum()]

    def our_step(module, **inputs):
        return [counts / counts.sum(-1, keepdim=True) for counts in by_rules(module, **inputs)[1:]]

    for program in HMM, GENOME:
        yield compare(program, "value alone", partial(our_value, program.module()), "hmmlearn", their_value)
        yield compare(program, "a step of EM", partial(our_step, program.module()), "hmmlearn", their_step)


def beside_biopython():
    """It finds the best alignment, and has no sum over all of them."""
    from Bio.Align import PairwiseAligner, substitution_matrices

    module = ALIGN.module(semiring=pt.ViterbiSemiring())

    def aligner_and_words(x, y, match, indel):
        letters = string.ascii_uppercase[: len(match)]
        matrix = substitution_matrices.Array(letters, 2, match)
        words = ((word + ord("A")).astype(np.uint8).tobytes().decode() for word in (x, y))
        return PairwiseAligner(mode="global", substitution_matrix=matrix, gap_score=float(indel)), *words

    def their_score(**inputs):
        aligner, *words = aligner_and_words(**inputs)
        return [aligner.score(*words)]

    def their_path(**inputs):
        aligner, *words = aligner_and_words(**inputs)
        return [aligner.align(*words)[0].score]

    def our_path(**inputs):
        return by_rules(module, **inputs)[:1]

    yield compare(ALIGN, "best score", partial(value_alone, module), "Biopython", their_score)
    yield compare(ALIGN, "best score and path", our_path, "Biopython", their_path)


PEERS = {
    "torch": beside_torch_ctc,
    "pytorch-crf": beside_pytorch_crf,
    "torch-struct": beside_torch_struct,
    "hmmlearn": beside_hmmlearn,
    "biopython": beside_biopython,
}


def measure():
    for package, comparisons in PEERS.items():
        if installed(package):
            yield from comparisons()

"""The queries of a `Distribution` beside torch-struct and pytorch-crf. Each starts from the scores."""

import warnings

import torch

import patterned as pt

from .rows import Comparison
from .setting import installed
from .timing import best_times

LOG, SAMPLES, BEST = pt.LogSemiring(), 20, 10
CRF = """
Z[b] += X[b,length[b]-1,y]
X[b,0,y] += start[y] * score[b,0,y]
X[b,t,y] += X[b,t-1,x] * move[x,y] * score[b,t,y]
"""
#: Words have symbols of their own, as in torch-struct: the last ones on the last two axes of `rule`.
PCFG = """
shape word[B,n,P], root[N], rule[N,N+P,N+P], X[B,n,n,N+P]
Z[b] += root[A] * X[b,0,-1,A]
X[b,i,i,N+p] += word[b,i,p]
X[b,i,j,A] += rule[A,L,R] * X[b,i,k,L] * X[b,k+1,j,R]
"""
#: Word 0 is the root.
EISNER = """
Z[b] += Right[b,0,-1]
Right[b,i,i] += one
Left[b,i,i] += one
Both[b,i,j] += Right[b,i,k] * Left[b,k+1,j] if i <= k < j
ToRight[b,i,j] += Both[b,i,j] * arc[b,i,j]
ToLeft[b,i,j] += Both[b,i,j] * arc[b,j,i]
Right[b,i,j] += ToRight[b,i,k] * Right[b,k,j] if i < k <= j
Left[b,i,j] += Left[b,i,k] * ToLeft[b,k,j] if i <= k < j
"""


def beside_torch_struct(name, ours, theirs, leaf, counted):
    """`ours` and `theirs` make a distribution, and `counted` is the factor whose uses both give."""
    torch.testing.assert_close(ours().log_partition(), theirs().partition)
    torch.testing.assert_close(ours().argmax().log_weight, theirs().max)
    torch.testing.assert_close(ours().topk(BEST).log_weight, theirs().kmax(BEST))
    torch.testing.assert_close(ours().entropy(), theirs().entropy, rtol=1e-3, atol=0)
    queries = {
        "marginals": (lambda: ours().marginals(counted), lambda: theirs().marginals),
        "argmax": (lambda: ours().argmax()[counted], lambda: theirs().argmax),
        f"{SAMPLES} samples": (lambda: ours().sample(SAMPLES)[counted], lambda: theirs().sample((SAMPLES,))),
        f"{BEST} best": (lambda: ours().topk(BEST)[counted], lambda: theirs().topk(BEST)),
        "entropy and its gradient": (
            lambda: torch.autograd.grad(ours().entropy().sum(), leaf),
            lambda: torch.autograd.grad(theirs().entropy.sum(), leaf),
        ),
    }
    for query, (our_query, their_query) in queries.items():
        (our_time,) = best_times(our_query, seconds=0.5)
        (their_time,) = best_times(their_query, least=1)  # its k best take many seconds
        yield Comparison(f"{name}: {query}", our_time, "torch-struct", their_time)


def pcfg(batch=4, length=20, phrases=10, words=20):
    import torch_struct

    class SentenceCFG(torch_struct.SentCFG):
        def sample(self, shape):
            """Its own method fails on a tuple of scores. These are its passes, each of which draws ten samples."""
            struct = self._struct(torch_struct.MultiSampledSemiring)
            return [struct.marginals(self.log_potentials) for _ in range(0, shape[0], 10)]

    symbols, module = phrases + words, pt.GrammarModule(PCFG, semiring=LOG)
    word, root = torch.randn(batch, length, words, requires_grad=True), torch.randn(phrases, requires_grad=True)
    rule = torch.randn(phrases, symbols, symbols, requires_grad=True)
    yield from beside_torch_struct(
        f"a PCFG, {batch} × {length} words, {symbols} symbols",
        lambda: module.distribution(word=word, root=root, rule=rule),
        lambda: SentenceCFG((word, rule.expand(batch, -1, -1, -1), root.expand(batch, -1))),
        word,
        "word",
    )


def eisner(batch=32, length=40):
    import torch_struct

    arc, module = torch.randn(batch, length, length, requires_grad=True), pt.GrammarModule(EISNER, semiring=LOG)

    def theirs():
        """It takes the arcs from the root on the diagonal."""
        return torch_struct.DependencyCRF(arc[:, 1:, 1:].diagonal_scatter(arc[:, 0, 1:], 0, 1, 2), multiroot=True)

    name = f"Eisner's parser, {batch} × {length} words"
    yield from beside_torch_struct(name, lambda: module.distribution(arc=arc), theirs, arc, "arc")


@torch.no_grad()
def crf(batch=32, length=60, tags=32):
    import torchcrf

    peer, module = torchcrf.CRF(tags, batch_first=True), pt.GrammarModule(CRF, semiring=LOG)
    score, lengths = torch.randn(batch, length, tags), torch.randint(2 * length // 3, length + 1, (batch,))
    peer.end_transitions.zero_()
    given = {"start": peer.start_transitions, "move": peer.transitions, "score": score, "length": lengths}

    def ours():
        return module.distribution(**given).argmax().labels("X")

    def theirs():
        return peer.decode(score, torch.arange(length) < lengths[:, None])

    assert [row[row >= 0].tolist() for row in ours()] == theirs()
    our_time, their_time = best_times(ours, theirs)
    yield Comparison(f"a CRF, {batch} × {length} words, {tags} tags: decoding", our_time, "pytorch-crf", their_time)


def measure():
    warnings.filterwarnings("ignore", module="torch_struct|torch.distributions")
    if installed("pytorch-crf"):
        yield from crf()
    if installed("torch-struct"):
        yield from eisner()
        yield from pcfg()

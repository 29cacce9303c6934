"""Each of torch's standard tools gives through our functions what it gives through their twins in plain torch."""

import math
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
from devices import DEVICE, accelerator
from grammar_subjects import grammar_subjects
from torch.nn.functional import pad
from torch_tools import IN_FLOAT32, TOOLS, direction

import patterned as pt

inf = math.inf
#: Stands for an infinity in a twin, where torch's own derivatives would be NaN.
FAR = 1e4


class Subject(NamedTuple):
    ours: Callable
    twin: Callable
    x: torch.Tensor


class OwnLog(pt.Semiring):
    zero, one = -FAR, 0.0

    def add(self, x, y):
        return torch.stack(torch.broadcast_tensors(x, y)).logsumexp(0).clone()

    def mul(self, x, y):
        return x + y


def randn(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, device="cpu", generator=torch.Generator().manual_seed(seed))


def near(x):
    return x.clamp(-FAR, FAR)


def far(x):
    return torch.where(x.abs() > FAR / 2, x.detach().sign() * inf, x)


SEMIRINGS = {
    "real": (pt.RealSemiring(), lambda a, b: (a[:, :, None] * b).sum(1)),
    "log": (pt.LogSemiring(), lambda a, b: far((near(a)[:, :, None] + near(b)).logsumexp(1))),
    "viterbi": (pt.ViterbiSemiring(), lambda a, b: far((near(a)[:, :, None] + near(b)).max(1).values)),
    "min-plus": (pt.MinPlusSemiring(), lambda a, b: far((near(a)[:, :, None] + near(b)).min(1).values)),
    "own": (OwnLog(), lambda a, b: (a[:, :, None] + b).logsumexp(1).clone()),
}
CELLS = torch.tensor([[0, 2, 0, 1, 2, 2], [1, 0, 2, 1, 2, 1]])
WORDS = torch.tensor([2, 0, 2, 1])


def scattered(values, zero, size=3):
    return values.new_full((size, size), zero).index_put(tuple(CELLS), values)


def einsum_subjects(semiring, mm):
    """A function of two 3 × 3 matrices for each kind of plan."""

    def ours(equation, *operands, **options):
        return pt.einsum(equation, *operands, semiring=semiring, **options).to_dense()

    def listed(x):
        return pt.PatternedTensor.from_coordinates(CELLS, x.flatten()[:6], (3, 3), semiring=semiring)

    def looked_up(x):
        row = pt.PhysicalAxis(4)
        word = pt.IndexAxis(WORDS, [row], 3, runtime=True)
        return pt.PatternedTensor(x.flatten()[:4], [row], [row, word], semiring.zero)

    def table(x):
        return x.new_full((4, 3), semiring.zero).index_put((torch.arange(4, device="cpu"), WORDS), x.flatten()[:4])

    return {
        "dense": (lambda x: ours("ij,jk,kl->il", x[0], x[1], x[0]), lambda x: mm(mm(x[0], x[1]), x[0])),
        "outer and vector": (
            lambda x: ours("ji,j->i", ours("i,k->ik", x[0, 0], x[0, 1]), x[1, 0]),
            lambda x: mm(x[1, :1], mm(x[0, :1].T, x[0, 1:2]))[0],
        ),
        "listed": (
            lambda x: ours("ij,jk->ik", listed(x[0]), x[1]),
            lambda x: mm(scattered(x[0].flatten()[:6], semiring.zero), x[1]),
        ),
        "run-time table": (
            lambda x: ours("ti,tj,jk->ik", looked_up(x[0]), looked_up(x[0].T), x[1]),
            lambda x: mm(mm(table(x[0]).T, table(x[0].T)), x[1]),
        ),
        "sliced": (
            lambda x: ours("ij,jk->ik", x[0], x[1], memory_budget=100),
            lambda x: mm(x[0], x[1]),
        ),
    }


def large_product(semiring, mm, scale=1):
    """Enough terms for the compiled kernels, from few inputs and to few outputs."""
    a, b = scale * randn(66, 64), scale * randn(64, 65, seed=1)
    ramp_a, ramp_b = randn(66, 64, seed=2), randn(64, 65, seed=3)

    def operands(x):
        return a.to(x) + x[0] * ramp_a.to(x), b.to(x) + x[1] * ramp_b.to(x)

    def twin(x):
        left, right = operands(x)
        return mm(left[::33], right[:, ::32])

    def ours(x):
        return pt.einsum("ij,jk->ik", *operands(x), semiring=semiring).to_dense()[::33, ::32]

    return Subject(ours, twin, randn(2))


def tensor_operations(default):
    """Functions that take a patterned matrix or its dense twin, and a plain matrix."""
    if default:
        return {
            "log-weights": lambda x, y: [
                x.logsumexp(1),
                x.log_softmax(1).exp(),
                x.amax(0),
                x[2].logaddexp(y),
                x + y[0, 0],
            ],
        }
    return {
        "elementwise": lambda x, y: [x.exp() * y, x / y.exp(), x + y[0, 0], x.where(y > 0, x.T), x.clamp(max=0.3)],
        "reductions": lambda x, y: [x.sum(0), x.cos().prod(1), x.exp().mean(), x.logsumexp(1), x.norm(), x.trace()],
        "extremes": lambda x, y: [x.amax(1), x.min(0).values, x.argmax(1) * y[0], x.softmax(0)],
        "pieces": lambda x, y: [x[1:, ::2], x[[2, 0]], x.diagonal(1), x.flip([0]), torch.cat([x, x.T]), x.repeat(2, 1)],
        "in place": lambda x, y: [x.clone().mul_(y).add_(x), written(x.clone(), y)],
    }


def written(x, y):
    x[2, 1:] = y[0, :2]
    x[0].neg_()
    return x


def tensor_subject(operations, default):
    def joined(results):
        return torch.cat([(x if isinstance(x, torch.Tensor) else x.to_dense()).flatten() for x in results])

    def ours(x):
        patterned = pt.PatternedTensor.from_coordinates(CELLS, x[0].flatten()[:6], (3, 3), default=default)
        return joined(operations(patterned, x[1]))

    def twin(x):
        return far(joined(operations(near(scattered(x[0].flatten()[:6], default)), x[1])))

    return Subject(ours, twin, randn(2, 3, 3))


def structures(x):
    diagonal, row = pt.PatternedTensor.from_diagonal(x[0, 0]), pt.PatternedTensor(x[1, :1])
    blocks = pt.PatternedTensor.block_diagonal([diagonal[1:], pt.PatternedTensor.triangular(x[1])])
    return (blocks[:, 1:4] @ row.expand(3, 3)[:, 1:] + pt.einsum("ii->", x[0])).to_dense()


def plain_structures(x):
    blocks = torch.cat([pad(torch.diag_embed(x[0, 0])[1:], (0, 3)), pad(x[1].tril(), (3, 0))])
    return blocks[:, 1:4] @ x[1, :1].expand(3, 3)[:, 1:] + x[0].diagonal().sum()


def best_terms(x):
    best, at = pt.einsum_argmax("ij,jk->ik", x[0], x[1])
    return best.to_dense() + at["j"].to_dense()


# A row and a column of zeros, and entries whose two best terms lie hundreds of nats below the operands' peaks.
GAPS = randn(2, 3, 3) + torch.tensor(
    [[[0, -400, -inf], [-inf, -inf, -inf], [0, -800, -30]], [[-400, -inf, -800], [0, -inf, 0], [-inf, -inf, -770]]]
)

SUBJECTS = {
    **{
        f"{name}, {plan}": Subject(*functions, randn(2, 3, 3))
        for name, pair in SEMIRINGS.items()
        for plan, functions in einsum_subjects(*pair).items()
        if name != "min-plus" or plan == "listed"  # it shares its code with the Viterbi semiring
    },
    **{f"{name}, large": large_product(*SEMIRINGS[name]) for name in ("log", "viterbi")},
    **{
        f"{name}, {plan}, zeros and gaps": Subject(*einsum_subjects(*SEMIRINGS[name])[plan], GAPS)
        for name in ("log", "viterbi")
        for plan in ("dense", "listed")
    },
    **{
        f"tensor, {name}": tensor_subject(operations, default)
        for default in (0, -inf)
        for name, operations in tensor_operations(default).items()
    },
    "tensor, structures": Subject(structures, plain_structures, randn(2, 3, 3)),
    "einsum_argmax": Subject(best_terms, lambda x: sum((x[0][:, :, None] + x[1]).max(1)), randn(2, 3, 3)),
    **{name: Subject(*parts) for name, parts in grammar_subjects(randn).items()},
}


#: Compiling takes a second or so, and never looks inside our functions. So these subjects stand for those that share
#: their prefix.
COMPILED = {
    "real,": ["real, listed"],
    "log,": ["log, run-time table"],
    "viterbi,": ["viterbi, large"],
    "min-plus,": [],
    "own,": [],
    "recurrence,": ["recurrence, log, loops"],
    "query,": ["query, entropy, loops"],
    "cycle,": ["cycle, real, cells"],
    "tensor,": ["tensor, in place"],
}


def is_tried(subject, tool):
    return not tool.startswith("compile") or subject in COMPILED.get(subject.split()[0], [subject])


@pytest.mark.parametrize(("subject", "tool"), [(s, t) for s in SUBJECTS for t in TOOLS if is_tried(s, t)])
def test_a_tool_gives_what_it_gives_in_plain_torch(subject, tool):
    ours, twin, x = SUBJECTS[subject]
    if subject.startswith("derivation") and ("vmap" in tool or tool == "per-example gradients"):
        with pytest.raises(pt.PatternedError, match="cannot differ between the examples of vmap"):
            TOOLS[tool](ours, x)
        return
    found = TOOLS[tool](ours, x)
    if tool.startswith("compile"):
        torch.testing.assert_close(found, TOOLS["grad"](twin, x), rtol=1e-9, atol=1e-9)
    elif tool in IN_FLOAT32:  # bfloat16 would be off by one part in a few hundred
        torch.testing.assert_close(found, IN_FLOAT32[tool](twin, x.float()), rtol=2e-4, atol=2e-4)
    else:
        torch.testing.assert_close(found, TOOLS[tool](twin, x), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("subject", SUBJECTS)
def test_results_stay_on_an_accelerator(subject):
    ours, twin, x = SUBJECTS[subject]
    with accelerator():
        there = x.to(DEVICE).requires_grad_()
        y = ours(there)
        (gradient,) = torch.autograd.grad(y, there, direction(y).to(DEVICE).masked_fill(y.isinf(), 0))
        assert y.device == gradient.device == DEVICE
        found = y.detach().cpu(), gradient.cpu()
    y = twin(x := x.clone().requires_grad_())
    torch.testing.assert_close(found, (y, *torch.autograd.grad(y, x, direction(y).masked_fill(y.isinf(), 0))))

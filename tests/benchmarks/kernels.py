"""Semiring products through `einsum`, in float32, as ratios to their rivals."""

import warnings

import torch
import torch_semiring_einsum as general
import tropical_gemm
from timing import Figure, best_times, show

import patterned as pt

REAL, LOG, VITERBI = pt.RealSemiring(), pt.LogSemiring(), pt.ViterbiSemiring()
SHAPES = {"512×512×512": (1, 512, 512, 512), "300×700×450": (1, 300, 700, 450), "8 of 256×256×256": (8, 256, 256, 256)}
TARGETS = {"real": (REAL, 1.2, 1.05), "log": (LOG, 3, 2), "Viterbi": (VITERBI, 3.5, 2.2)}


def product(a, b, semiring):
    equation = "ij,jk->ik" if a.dim() == 2 else "bij,bjk->bik"
    return lambda: pt.einsum(equation, a, b, semiring=semiring).to_dense()


def with_backward(forward, *leaves):
    def run():
        for leaf in leaves:
            leaf.grad = None
        forward().sum().backward()

    return run


def against_blas(threads):
    for shape, (batch, m, k, n) in SHAPES.items() if threads == 1 else list(SHAPES.items())[:1]:
        a, b = torch.randn(batch, m, k).squeeze(0), torch.randn(batch, k, n).squeeze(0)
        blas, *ours = best_times(lambda a=a, b=b: a @ b, *(product(a, b, target[0]) for target in TARGETS.values()))
        for (name, (_, floor, aim)), time in zip(TARGETS.items(), ours, strict=True):
            targets = (floor, aim) if threads == 1 else (None, None)
            yield Figure(f"{name} ÷ torch.mm, {shape}, {threads} thread(s)", time / blas, "×", *targets, True)


def wide_and_tropical():
    a, b = torch.randn(512, 512), torch.randn(512, 512)
    blas, wide, viterbi, peer = best_times(
        lambda: a @ b,
        product(a * 1000, b * 1000, LOG),
        product(a, b, VITERBI),
        lambda: tropical_gemm.maxplus_matmul(a.numpy(), b.numpy()),
    )
    yield Figure("log ÷ torch.mm, rows that span thousands of nats", wide / blas, lower_is_better=True)
    yield Figure("tropical-gemm ÷ Viterbi", peer / viterbi, floor=1)


def against_the_general_engine():
    a, b = torch.randn(512, 512, requires_grad=True), torch.randn(512, 512, requires_grad=True)
    equation, plain = general.compile_equation("ij,jk->ik"), (a.detach(), b.detach())
    theirs = {
        "real, forward and backward": with_backward(
            lambda: general.einsum(equation, a, b, block_size=general.AUTOMATIC_BLOCK_SIZE), a, b
        ),
        "log, forward and backward": with_backward(
            lambda: general.log_einsum(equation, a, b, block_size=general.AUTOMATIC_BLOCK_SIZE), a, b
        ),
        "Viterbi, their argmax against our backward": lambda: general.log_viterbi_einsum_forward(equation, *plain),
    }
    ours = [with_backward(product(a, b, semiring), a, b) for semiring in (REAL, LOG, VITERBI)]
    for (name, rival), run in zip(theirs.items(), ours, strict=True):
        ratio = best_times(rival, least=2)[0] / best_times(run, seconds=0.5)[0]
        yield Figure(f"torch-semiring-einsum ÷ ours, {name}", ratio, floor=50, aim=200)


def small():
    a, b = torch.randn(4, 4), torch.randn(4, 4)

    def repeated(einsum):
        return lambda: [einsum("ij,jk->ik", a, b) for _ in range(200)]

    ours, theirs = best_times(repeated(pt.einsum), repeated(torch.einsum))
    yield Figure("a cached 4×4 product ÷ torch.einsum", ours / theirs, "×", 3, 1.5, True)


def sparse(size, per_row, columns):
    places = torch.randint(size * size, (size * per_row,)).unique()
    indices, values = torch.stack([places // size, places % size]), torch.randn(len(places))
    k, dense = pt.PhysicalAxis(len(places)), torch.randn(size, columns, requires_grad=True)
    x = pt.PatternedTensor(values.clone(), [k], [pt.IndexAxis(index, [k], size) for index in indices]).requires_grad_()
    coo = torch.sparse_coo_tensor(indices, values, (size, size), check_invariants=True).coalesce()
    rivals = [
        with_backward(lambda matrix=matrix: torch.sparse.mm(matrix, dense), matrix, dense)
        for matrix in (coo.clone().requires_grad_(), coo.to_sparse_csr().requires_grad_())
    ]
    ours, *theirs = best_times(with_backward(lambda: pt.einsum("ij,jk->ik", x, dense).to_dense(), x, dense), *rivals)
    name = f"sparse × dense, both passes ÷ torch.sparse, {size}², {per_row} a row, {columns} columns"
    return Figure(name, ours / min(theirs), "×", 1.1, 0.5, True)


def measure():
    torch.manual_seed(0)
    warnings.filterwarnings("ignore", "Sparse")
    torch.set_num_threads(2)
    yield from against_blas(2)
    torch.set_num_threads(1)
    for group in against_blas(1), wide_and_tropical(), small():
        yield from group
    yield from (sparse(*shape) for shape in [(512, 5, 512), (4096, 16, 128), (4096, 16, 4)])
    yield from against_the_general_engine()


if __name__ == "__main__":
    show(measure())

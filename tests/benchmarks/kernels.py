"""Semiring products through `einsum`, in float32, against other products."""

import warnings

import torch
import torch_semiring_einsum as general

import patterned as pt

from .rows import Comparison
from .setting import installed
from .timing import best_times

REAL, LOG, VITERBI = pt.RealSemiring(), pt.LogSemiring(), pt.ViterbiSemiring()
SEMIRINGS = {"real": REAL, "log": LOG, "Viterbi": VITERBI}


def product(a, b, semiring):
    equation = "ij,jk->ik" if a.dim() == 2 else "bij,bjk->bik"
    return lambda: pt.einsum(equation, a, b, semiring=semiring).to_dense()


def with_backward(forward, *leaves):
    def run():
        for leaf in leaves:
            leaf.grad = None
        forward().sum().backward()

    return run


def against_blas(shape, m, k, n, batch=()):
    a, b = torch.randn(*batch, m, k), torch.randn(*batch, k, n)
    blas, *ours = best_times(lambda: a @ b, *(product(a, b, semiring) for semiring in SEMIRINGS.values()))
    for name, seconds in zip(SEMIRINGS, ours, strict=True):
        yield Comparison(f"{name}, {shape}", seconds, "torch's real product", blas)


def wide_range():
    a, b = torch.randn(512, 512), torch.randn(512, 512)
    ours, blas = best_times(product(a * 1000, b * 1000, LOG), lambda: a @ b)
    return Comparison("log, 512³, rows that span thousands of nats", ours, "torch's real product", blas)


def against_tropical_gemm():
    import tropical_gemm

    a, b = torch.randn(512, 512), torch.randn(512, 512)
    ours, theirs = best_times(product(a, b, VITERBI), lambda: tropical_gemm.maxplus_matmul(a.numpy(), b.numpy()))
    return Comparison("Viterbi, 512³", ours, "tropical-gemm", theirs)


def against_the_general_engine():
    a, b = torch.randn(512, 512, requires_grad=True), torch.randn(512, 512, requires_grad=True)
    equation, plain = general.compile_equation("ij,jk->ik"), (a.detach(), b.detach())
    theirs = {
        "real": with_backward(lambda: general.einsum(equation, a, b, block_size=general.AUTOMATIC_BLOCK_SIZE), a, b),
        "log": with_backward(lambda: general.log_einsum(equation, a, b, block_size=general.AUTOMATIC_BLOCK_SIZE), a, b),
        "Viterbi": lambda: general.log_viterbi_einsum_forward(equation, *plain),
    }
    for name, semiring in SEMIRINGS.items():
        (our_time,) = best_times(with_backward(product(a, b, semiring), a, b), seconds=0.5)
        (their_time,) = best_times(theirs[name], least=2)
        yield Comparison(f"{name}, 512³, with gradients", our_time, "torch-semiring-einsum", their_time)


def small(calls=200):
    a, b = torch.randn(4, 4), torch.randn(4, 4)

    def repeated(einsum):
        return lambda: [einsum("ij,jk->ik", a, b) for _ in range(calls)]

    ours, theirs = best_times(repeated(pt.einsum), repeated(torch.einsum))
    return Comparison("real, 4³, planned before", ours / calls, "torch.einsum", theirs / calls)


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
    name = f"sparse {size:,}², {per_row} in a row, times {columns} columns, with gradients"
    return Comparison(name, ours, "torch.sparse", min(theirs))


def measure():
    warnings.filterwarnings("ignore", "Sparse")
    yield from against_blas("512³", 512, 512, 512)
    yield from against_blas("300 × 700 × 450", 300, 700, 450)
    yield from against_blas("8 of 256³", 256, 256, 256, batch=[8])
    yield wide_range()
    yield small()
    yield from (sparse(*shape) for shape in [(512, 5, 512), (4096, 16, 128), (4096, 16, 4)])
    if installed("tropical-gemm"):
        yield against_tropical_gemm()
    yield from against_the_general_engine()
    torch.set_num_threads(2)
    yield from against_blas("512³, two threads", 512, 512, 512)

"""Large sparse systems against the specialists."""

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import bicgstab, splu

import patterned as pt

from .graph_jobs import grid_walk, log_queue, random_chain, roads
from .recurrences.program import assert_agree
from .rows import Comparison
from .setting import installed
from .timing import best_times

STATES = 100_000


def by_dijkstra(system):
    """The distances to state 0, and no gradients."""
    return [dijkstra(sp.csr_array((system.w, (system.target, system.source))), indices=0)]


def identity_less_weights(system):
    size = len(system.b)
    return sp.eye_array(size, format="csr") - sp.csr_array((system.w, (system.source, system.target)), (size, size))


def with_gradient(system, x, adjoint):
    return x, adjoint[system.source] * x[system.target]


def by_bicgstab(system):
    matrix = identity_less_weights(system)
    x, _ = bicgstab(matrix, system.b, rtol=1e-13)
    adjoint, _ = bicgstab(matrix.T, np.ones_like(x), rtol=1e-13)
    return with_gradient(system, x, adjoint)


def sparse_lu(system):
    """The matrix is diagonally dominant, so SuperLU may keep to the diagonal and order it for less fill."""
    matrix = identity_less_weights(system).tocsc()
    return splu(matrix, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def by_sparse_lu(system):
    factors = sparse_lu(system)
    return with_gradient(system, factors.solve(system.b), factors.solve(np.ones_like(system.b), trans="T"))


def by_sparse_lu_of_exponentials(system):
    plain = system._replace(w=np.exp(system.w), b=np.exp(system.b))
    x = (factors := sparse_lu(plain)).solve(plain.b)
    return np.log(x), plain.w * with_gradient(plain, x, factors.solve(1 / x, trans="T"))[1]


def beside_scipy(job, system, peer, solve):
    found, expected = system.solve(), solve(system)
    assert_agree(found[: len(expected)], expected)
    ours, theirs = best_times(system.solve, lambda: solve(system))
    return Comparison(job, ours, peer, theirs)


def beside_storm(rng, stay=0.99):
    """Storm's chain has one more state, in which it has stopped."""
    import stormpy
    from stormpy import models

    system, end = random_chain(STATES, rng, stay), STATES
    moves = sp.coo_array((system.w, (system.source, system.target)))
    moves.sum_duplicates()
    cells = [*zip(moves.row.tolist(), moves.col.tolist(), moves.data.tolist(), strict=True), (end, end, 1.0)]
    builder, labels = stormpy.datastructures.SparseMatrixBuilder[float](), models.StateLabeling(end + 1)
    for cell in sorted(cells + [(state, end, 1 - stay) for state in range(end)]):
        builder.add_next_value(*cell)
    for label, state in ("init", 0), ("end", end):
        labels.add_label(label)
        labels.add_label_to_state(label, state)
    rewards = {"": models.SparseRewardModel[float](optional_state_reward_vector=[*system.b.tolist(), 0.0])}
    model = models.SparseDtmc[float](models.SparseModelComponents[float](builder.build(), labels, rewards))
    (question,) = stormpy.parse_properties('R=? [F "end"]')

    def check():
        return stormpy.model_checking(model, question)

    np.testing.assert_allclose(list(map(check().get_value, range(end))), system.solve()[0], rtol=1e-4)
    ours, theirs = best_times(system.solve, check)
    return Comparison(f"a random chain that stops with chance {1 - stay:.2g}", ours, "Storm, value alone", theirs)


def beside_graphblas(rng, nodes=1000):
    import graphblas

    graphblas.ss.config["nthreads"] = 1
    edges = np.unique(rng.integers(nodes, size=(2, 4 * nodes)), axis=1)

    def ours():
        pt.clear_caches()
        links = pt.PatternedTensor.from_coordinates(edges, torch.ones(edges.shape[1], dtype=torch.bool), (nodes, nodes))
        return pt.sum_product(pt.parse_fgg("X[i,k] += e[i,k] + X[i,j] * e[j,k]", e=links), semiring=pt.BoolSemiring())

    def theirs():
        links = graphblas.Matrix.from_coo(*edges, True, nrows=nodes, ncols=nodes)
        found, new = links.dup(), links.dup()
        while new.nvals:
            new(~found.S, replace=True) << graphblas.semiring.any_pair[bool](new @ links)
            found(new.S) << True
        return found

    assert np.array_equal(ours().to_dense(), theirs().to_dense(False))
    our_time, their_time = best_times(ours, theirs)
    return Comparison(f"the transitive closure of {nodes:,} nodes", our_time, "python-graphblas", their_time)


def measure():
    rng = np.random.default_rng(0)
    yield beside_scipy("shortest paths on a grid", roads(STATES, rng), "SciPy's Dijkstra, value alone", by_dijkstra)
    yield beside_scipy("a slow walk on a grid", grid_walk(STATES, rng), "SciPy's sparse LU", by_sparse_lu)
    queue = log_queue(STATES, rng)
    yield beside_scipy(
        "a queue, in logarithms", queue, "SciPy's sparse LU, in plain numbers", by_sparse_lu_of_exponentials
    )
    chain = random_chain(STATES, rng)
    yield beside_scipy("a random chain that stops with chance 0.1", chain, "SciPy's BiCGSTAB", by_bicgstab)
    if installed("stormpy"):
        yield beside_storm(rng)
    if installed("python-graphblas"):
        yield beside_graphblas(rng)

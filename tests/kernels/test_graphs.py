import networks
import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, shortest_path

from patterned import thresholds
from patterned.kernels.graphs import breadth_first, graph_of, levels_of, strong_components


@pytest.mark.parametrize(("count", "degree"), [(1, 0), (1, 2), (30, 0.7), (30, 1.5), (400, 1.2), (20_000, 1.3)])
@pytest.mark.parametrize("near_share", [0, 0.7])
def test_searches_agree_with_scipy(count, degree, near_share, tier, monkeypatch):
    monkeypatch.setattr(thresholds, "UNCACHED_CELLS", 20)
    rng = np.random.default_rng(count)
    sources, targets = rng.integers(count, size=(2, int(degree * count)))
    near = (sources + rng.choice([-1, 1], len(sources))) % count
    targets = np.where(rng.random(len(sources)) < near_share, near, targets)
    graph, theirs = (
        graph_of(count, sources, targets),
        csr_array((np.ones(len(sources)), (sources, targets)), (count,) * 2),
    )
    distances = shortest_path(theirs, indices=0, unweighted=True)
    assert distances[breadth_first(graph, np.array([0]))].tolist() == sorted(distances[distances < np.inf])

    found, labels = strong_components(graph, range(count)), connected_components(theirs, connection="strong")[1]
    rank = np.empty(count, int)
    rank[found.members] = found.numbers()
    assert len(set(zip(rank, labels, strict=True))) == len(set(rank)) == len(set(labels))
    assert (rank[sources] >= rank[targets]).all()

    levels, between = levels_of(graph, found), rank[sources] != rank[targets]
    below = np.zeros(count, int)
    np.maximum.at(below, rank[sources[between]], levels[targets[between]])
    assert np.array_equal(levels, 1 + below[rank])


def test_a_large_grid_is_searched_along_its_rows(tier, monkeypatch):
    monkeypatch.setattr(thresholds, "UNCACHED_CELLS", 20)
    cells = np.arange(60).reshape(6, 10)
    found = strong_components(graph_of(60, *networks.lattice(cells)), [0])
    cells[1::2] = cells[1::2, ::-1]
    assert found.members[::-1].tolist() == cells.ravel().tolist()

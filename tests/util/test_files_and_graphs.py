import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, shortest_path

import patterned as pt
from patterned.util import open_text, reachable, replace_file, strong_components, successor_lists


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_text_opens_as_it_was_saved(tmp_path, encoding, pack):
    (path := tmp_path / "a").write_bytes(pack("1 é\r\n2\r3\n".encode(encoding)))
    with open_text(path, "a") as file:
        assert file.read() == "1 é\n2\n3\n"


def test_damage_is_named(tmp_path):
    for data, words in (b"caf\xe9 au lait", "not utf-8 text"), (gzip.compress(b"some text")[:-9], "damaged gzip"):
        (path := tmp_path / "a").write_bytes(data)
        with pytest.raises(pt.FormatError, match=f"menu is .*{words}"), open_text(path, "menu") as file:
            file.read()


def test_a_replaced_file_keeps_its_mode_and_leaves_no_draft(tmp_path):
    replace_file(path := tmp_path / "a", b"old")
    path.chmod(0o640)
    replace_file(path, b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777, list(tmp_path.iterdir())) == (b"new", 0o640, [path])


@given(st.integers(0, 999), st.integers(1, 150), st.sampled_from([0.5, 1.5, 4]))
def test_graph_searches_agree_with_scipy(seed, count, degree):
    sources, targets = np.random.default_rng(seed).integers(count, size=(2, int(degree * count)))
    graph = csr_array((np.ones(len(sources)), (sources, targets)), (count, count))
    assert np.array_equal(reachable(count, sources, targets, np.array([0])), shortest_path(graph, indices=0) < np.inf)
    found = list(strong_components(count, successor_lists(count, sources, targets), range(count)))
    labels = connected_components(graph, connection="strong")[1]
    assert sorted(map(sorted, found)) == sorted(np.flatnonzero(labels == label).tolist() for label in set(labels))
    rank = {node: number for number, members in enumerate(found) for node in members}
    assert all(rank[source] >= rank[target] for source, target in zip(sources, targets, strict=True))

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from patterned.pattern import GrowingJoin, Relation, match_rows, pack_rows, unpack_rows

pairs = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), unique=True)


def columns_of(rows):
    return list(np.array(rows, np.int64).reshape(-1, 2).T)


@given(pairs, pairs)
def test_sorted_joins_agree_with_a_double_loop(left, right):
    expected = [(i, j) for i, j in itertools.product(range(len(left)), range(len(right))) if left[i][1] == right[j][0]]
    assert sorted(zip(*match_rows(columns_of(left)[1:], columns_of(right)[:1]), strict=True)) == expected


@pytest.mark.parametrize("length", [4, 2**62])
@given(edges=pairs)
def test_a_growing_join_finds_a_closure_and_each_match_once(length, edges):
    edges = [(length - 1 - a, length - 1 - b) for a, b in edges]
    rows = pack_rows(columns_of(edges), [length] * 2, len(edges)).tolist()
    paths, matches = Relation(rows, list(range(len(rows))), dict(zip(rows, itertools.count()))), []
    i, j, k = ((name, length) for name in range(3))
    join = GrowingJoin((paths, paths, paths), ((i, k), (i, j), (j, k)), (matches, matches), (True, True))
    closure = set(edges)
    for _ in range(5):
        join.advance(len(paths.rows), lambda count: None)
        closure |= {(a, d) for a, b in closure for c, d in closure if b == c}
    assert sorted(zip(*unpack_rows(np.array(paths.rows, object), [length] * 2), strict=True)) == sorted(closure)
    assert len(matches) == 3 * sum(b == c for _, b in closure for c, _ in closure)

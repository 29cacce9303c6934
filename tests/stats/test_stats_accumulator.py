import itertools
import json
import math
import pickle
import tracemalloc
import warnings

import mpmath
import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from stats_data import NAMES, TRUE_BIAS, bits, dense_fit, exact_fit, fractions, molecules

import patterned as pt
from patterned import thresholds
from patterned.stats import Meter, RankWarning, ReduStatAccumulator, gram, sums

seeds = st.integers(0, 2**32)
HAND_COUNTS, HAND_LABELS = [[1, 2], [2, 1], [1, 1]], [4, 5, 3.3]


def filled(counts, labels, **options):
    accumulator = ReduStatAccumulator(np.shape(counts)[-1], **options)
    accumulator.add(counts, labels)
    return accumulator


def quietly(accumulator, *arguments):
    with warnings.catch_warnings(action="ignore", category=RankWarning):
        return accumulator.solve(*arguments)


def sparse_counts(random, frames, ntypes, largest=9):
    counts = random.integers(1, largest + 1, (frames, ntypes)) * (random.random((frames, ntypes)) < 2 / ntypes)
    counts[np.arange(frames), random.integers(1, ntypes, frames)] += 1
    return counts


@pytest.mark.parametrize(
    ("options", "assigned", "bias", "std"),
    [
        ({}, None, [2.0272727, 1.0272727], 0.1542778),
        ({}, [2, None], [2, 1.05], 0.1545603),
        ({"intensive": True}, None, [5.6, 2.6], 0.5656854),
        ({"type_blind": True}, [2, None], [1.55, 1.55], 0.1533575),
        ({"type_blind": True, "intensive": True}, None, [4.1, 4.1], np.std(HAND_LABELS)),
        ({"type_blind": True, "exclude": [1]}, None, [9.8 / 3] * 2, np.std([4, 2.5, 3.3])),
    ],
)
def test_small_example(options, assigned, bias, std):
    fit = filled(HAND_COUNTS, HAND_LABELS, **options).solve(assigned)
    np.testing.assert_allclose([*fit.bias, fit.std], [*bias, std], atol=1e-7)
    assert (fit.frames, fit.observed) == (3, [0, 1])


@pytest.mark.parametrize(
    ("intensive", "exclude", "assign", "fractional"), list(itertools.product([False, True], repeat=4))
)
@settings(max_examples=12)
@given(seed=seeds)
def test_agrees_with_dense_least_squares(intensive, exclude, assign, fractional, seed):
    random = np.random.default_rng(seed)
    frames, ntypes = random.choice([1, 3, 40, 200]), random.choice([2, 5, 9, 40])
    shape, rcond = [(), (1,), (3,), (2, 2)][random.integers(4)], [None, 1e-9, 0.2137][random.integers(3)]
    counts = sparse_counts(random, frames, ntypes)
    if random.random() < 0.3:
        counts[:, 0] = 2 * counts[:, -1]
    if fractional:
        counts = counts * random.choice([1, 0.375, 1.25], (frames, 1))
    labels = random.normal(size=(frames, *shape)) * 10 - 100
    options = {"intensive": intensive, "exclude": [0] * exclude}
    assigned = {int(random.integers(ntypes)): random.normal(size=shape)} if assign else None
    accumulator = ReduStatAccumulator(ntypes, **options)
    for rows in np.array_split(np.arange(frames), 3):
        accumulator.add(counts[rows], labels[rows])
    fit = quietly(accumulator, assigned, rcond)
    bias, std, rank = dense_fit(counts, labels, assigned=assigned, rcond=rcond, **options)
    assert (fit.bias.shape, fit.std.shape, fit.rank) == (bias.shape, std.shape, rank)
    assert fit.observed == np.flatnonzero(counts.any(0)).tolist()
    np.testing.assert_allclose(fit.bias, bias, atol=1e-10 * abs(bias).max(), rtol=0)
    np.testing.assert_allclose(fit.std, std, atol=1e-9, rtol=0)

    x = counts * (np.arange(ntypes) >= exclude)
    a = np.column_stack([x / x.sum(1, keepdims=True) if intensive else x, labels.reshape(frames, -1), np.ones(frames)])
    r = accumulator.r_factor()
    assert r.shape == (a.shape[1],) * 2 and not np.tril(r, -1).any()
    norms = np.linalg.norm(a, axis=0)
    assert (abs(r.T @ r - a.T @ a) <= 1e-13 * np.outer(norms, norms)).all()


@pytest.mark.parametrize("intensive", [False, True])
@pytest.mark.parametrize("scale", [10, 10**4, 10**7, 10**11])
@settings(max_examples=5)
@given(seed=seeds)
def test_ill_conditioned_data_gets_the_rounded_exact_answer(intensive, scale, seed):
    random = np.random.default_rng(seed)
    counts = np.outer(random.integers(1, 4, 30), [1, 2, 3]) * scale + random.integers(0, 3, (30, 3))
    x = fractions(counts) / (fractions(counts).sum(1, keepdims=True) if intensive else 1)
    labels = x.astype(float) @ TRUE_BIAS[:3] + 1e-3 * random.normal(size=30)
    fit = filled(counts, labels, intensive=intensive).solve()
    bias, variance = exact_fit(x, fractions(labels))
    assert fit.bias.tolist() == bias.astype(float).tolist()
    assert fit.std == pytest.approx(math.sqrt(variance), rel=1e-15)


@pytest.mark.parametrize("ntypes", [3, 40])
@pytest.mark.parametrize("intensive", [False, True])
@settings(max_examples=8)
@given(labels=st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=8), seed=seeds)
def test_sums_are_exact_for_any_floats(ntypes, intensive, labels, seed):
    labels = np.column_stack([labels, np.roll(labels, 1) * 0.3])
    counts = sparse_counts(np.random.default_rng(seed), len(labels), ntypes)
    summed = gram.Gram.from_json(filled(counts, labels, intensive=intensive).state_dict()["sums"])
    x = fractions(counts) / (fractions(counts).sum(1, keepdims=True) if intensive else 1)
    a = np.column_stack([x, fractions(labels), fractions(np.ones(len(x)))])
    assert (summed.numerators == a.T @ a * np.outer(summed.denominators, summed.denominators)).all()


@pytest.mark.parametrize("ntypes", [2, 40])
@pytest.mark.parametrize("count", [2**18 - 1, 2**18, 2**40 + 1])
def test_a_full_block_of_the_widest_numbers_does_not_round(ntypes, count):
    frames, label = gram.BLOCK_FRAMES + 1, 2.0**53 - 1
    counts = np.zeros((frames, ntypes), np.int64)
    counts[:, :2] = count
    summed = gram.Gram.from_json(filled(counts, np.full(frames, label)).state_dict()["sums"])
    row = np.array([count, count, *[0] * (ntypes - 2), int(label), 1], object)
    assert (summed.numerators == frames * np.outer(*[row * summed.denominators] * 2)).all()


@pytest.mark.parametrize("options", [{}, {"intensive": True, "exclude": [0]}, {"type_blind": True}])
@settings(max_examples=6)
@given(seed=seeds)
def test_same_bits_for_any_order_batch_size_and_sharding(options, seed):
    random = np.random.default_rng(seed)
    ntypes = random.choice([4, 30])
    counts = sparse_counts(random, 300, ntypes)
    labels = random.normal(size=(300, 2)) * 10.0 ** random.integers(-6, 6, (300, 2))
    whole = filled(counts, labels, **options)
    shards = [ReduStatAccumulator(ntypes, **options) for _ in range(4)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sums, "BLOCK_FRAMES", 37)
        patch.setattr(thresholds, "FIT_TABLE_CELLS", 3 * ntypes**2)
        for rows in np.split(random.permutation(300), np.sort(random.integers(0, 300, 9))):
            shards[random.integers(3)].add(counts[rows].astype(random.choice(["i2", "u1", "f4"])), labels[rows])
    merged = pickle.loads(pickle.dumps(shards.pop(1)))
    for shard in shards:
        merged.merge(ReduStatAccumulator.from_state_dict(json.loads(json.dumps(shard.state_dict()))))
    assert bits(quietly(merged)) == bits(quietly(whole))
    assert merged.r_factor().tobytes() == whole.r_factor().tobytes()


@pytest.mark.parametrize("frames", [1, 50])
@pytest.mark.parametrize("runtime", [False, True])
def test_every_kind_of_counts_gives_the_same_bits(frames, runtime):
    random = np.random.default_rng(0)
    types = np.array([random.permutation(30)[:3] for _ in range(frames)])
    values, labels = random.integers(0, 9, types.shape), random.normal(size=frames)
    f, s = pt.PhysicalAxis(frames), pt.PhysicalAxis(3)
    listed = pt.PatternedTensor(values, [f, s], [f, pt.IndexAxis(types, [f, s], 30, runtime=runtime)])
    dense = listed.to_dense()
    rows, columns = np.nonzero(dense.numpy().T)[::-1]
    k = pt.PhysicalAxis(len(rows))
    cells = pt.PatternedTensor(
        dense[rows, columns], [k], [pt.IndexAxis(rows, [k], frames), pt.IndexAxis(columns, [k], 30)]
    )
    expected = bits(quietly(filled(dense.numpy(), labels)))
    tensor_labels = torch.tensor(labels, requires_grad=True)
    for counts in (
        listed,
        cells,
        dense,
        dense.bfloat16(),
        dense.to_sparse(),
        scipy.sparse.csr_array(dense),
        dense.tolist(),
    ):
        accumulator = ReduStatAccumulator(30)
        accumulator.add(counts, tensor_labels)
        assert bits(quietly(accumulator)) == expected


@pytest.mark.parametrize("intensive", [False, True])
def test_one_composition_may_be_given_once(intensive):
    labels, composition = np.random.default_rng(0).normal(size=20_000), torch.tensor([2, 0, 1])
    expected = bits(quietly(filled(composition.repeat(20_000, 1), labels, intensive=intensive)))
    for counts in composition, pt.PatternedTensor(composition.expand(20_000, 3)):
        assert bits(quietly(filled(counts, labels, intensive=intensive))) == expected


def test_sums_go_through_einsum_on_patterned_counts(monkeypatch):
    stored = []
    monkeypatch.setattr(gram, "einsum", lambda equation, *xs: stored.append(xs[0]) or pt.einsum(equation, *xs))
    filled(np.eye(50, dtype=int), np.arange(50.0)).solve()
    assert any(isinstance(x, pt.PatternedTensor) and x.pattern.count == 50 < math.prod(x.shape) for x in stored)


def test_an_element_in_one_late_frame_gets_its_true_bias():
    counts = np.random.default_rng(0).integers(1, 9, (100_000, 4)) * [1, 1, 1, 0]
    counts[-1, 3] = 1
    fit = filled(counts, counts @ [-13.5, -1029.25, -1484.0, -2041.75]).solve()
    assert (fit.bias.tolist(), fit.std, fit.rank) == ([-13.5, -1029.25, -1484.0, -2041.75], 0, 4)


def test_warns_about_just_the_elements_that_cannot_be_separated():
    counts, labels = [[2, 1, 0, 1], [4, 0, 0, 2], [2, 3, 0, 1]], [15.0, 10.0, 35.0]
    accumulator = filled(counts, labels, type_map=NAMES)
    with (
        pytest.warns(RankWarning, match="no fitted frame has N,"),
        pytest.warns(RankWarning, match=r"separate H, O \(rank 2\)"),
    ):
        fit = accumulator.solve()
    assert (fit.bias.tolist(), fit.observed) == ([2, 10, 0, 1], ["H", "C", "O"])
    assert accumulator.solve({"H": 0.5, "N": 3}).bias.tolist() == [0.5, 10, 3, 4]


def test_rcond_cuts_singular_values_of_the_counts_and_its_default_counts_frames():
    counts = np.array([[10**6, 10**6 + 1], [10**6 + 1, 10**6 + 2]])
    large, small = map(float, mpmath.svd_r(mpmath.matrix(counts.tolist()), compute_uv=False))
    few, many = filled(counts, [1.0, 2.0]), filled(np.tile(counts, (5000, 1)), [1.0, 2.0] * 5000)
    assert 2 * 2.0**-52 < small / large < 10_000 * 2.0**-52
    assert [quietly(few, None, x * small / large).rank for x in (0.9, 1.1)] == [2, 1]
    assert [quietly(x).rank for x in (few, many)] == [2, 1]
    assert [many.solve(None, rcond).rank for rcond in (0, -1, 1)] == [2, 2, 2]


def test_a_partly_nan_row_is_not_assigned():
    accumulator = filled(HAND_COUNTS, np.column_stack([HAND_LABELS] * 2))
    assert bits(accumulator.solve(np.array([[2, np.nan], [np.nan, np.nan]]))) == bits(accumulator.solve())


def test_delta_fit_gives_the_bias_of_a_full_fit():
    _, counts, labels = molecules(50)
    old, accumulator = TRUE_BIAS + 3, ReduStatAccumulator(4)
    accumulator.add(counts, labels, prediction=counts @ old)
    fit = accumulator.solve({0: -13.6}, old_bias=old)
    bias, std, _ = dense_fit(counts, labels, assigned={0: -13.6})
    np.testing.assert_allclose([*fit.bias, fit.std], [*bias, std], rtol=1e-11)
    assert fit.bias[0] == -13.6


def test_per_atom_figures_win_and_the_frame_fit_fills_the_gaps():
    types, counts, _ = molecules(40)
    labels = np.random.default_rng(1).normal(size=(*types.shape, 3))
    totals = (labels * (types >= 0)[..., None]).sum(1)
    types[types == 2] = -1
    labels[types < 0] = np.nan
    accumulator = ReduStatAccumulator(4)
    accumulator.add_atoms(types, labels)
    with pytest.warns(RankWarning, match="no fitted frame has type 2,"):
        fit = accumulator.solve()
    for number in 0, 1, 3:
        own = labels[types == number]
        np.testing.assert_allclose([fit.bias[number], fit.std[number]], [own.mean(0), own.std(0)], rtol=1e-12)
    assert np.isnan([fit.bias[2], fit.std[2]]).all() and fit.frames == 40
    accumulator.add(counts, totals)
    both, (bias, std, _) = accumulator.solve(), dense_fit(counts, totals)
    np.testing.assert_allclose([both.bias[2], both.std[2]], [bias[2], std], rtol=1e-10)
    assert (both.bias[[0, 1, 3]] == fit.bias[[0, 1, 3]]).all()


@pytest.mark.parametrize(
    ("counts", "labels", "message"),
    [
        ([[1, 1], [1, 2]], [1, math.nan], "frame 1 .* finite, not nan"),
        ([[1, 1], [1, 2]], [math.inf, 1], "frame 0 .* finite"),
        ([[1, 1], [1, -2]], [1, 2], "frame 1 .* count is -2"),
        ([[1, 1], [1, math.nan]], [1, 2], "frame 1 .* count is nan"),
        ([[1, 1], [0, 0]], [1, 2], "frame 1 .* no counted atoms"),
        ([[1, 1, 1]], [1], r"shape \(1, 3\)"),
        ([[1, 1]], [1, 2], "2 labels"),
        ([[1, 1]], [[1, 2]], "earlier ones"),
        ([[1, 1]], ["a"], "real numbers"),
        ([[1, 1]], [1j], "real numbers"),
        ([[1, 1], [1]], [1, 2], "array of numbers"),
    ],
)
def test_a_rejected_batch_changes_nothing(counts, labels, message):
    accumulator = filled(HAND_COUNTS, HAND_LABELS, intensive=True)
    with pytest.raises(pt.PatternedError, match=message):
        accumulator.add(counts, labels)
    assert accumulator.state_dict() == filled(HAND_COUNTS, HAND_LABELS, intensive=True).state_dict()


def test_a_batch_may_be_overwritten_once_it_is_added():
    counts, labels = np.array(HAND_COUNTS, float), np.array(HAND_LABELS)
    accumulator = filled(counts, labels)
    counts[:], labels[:] = 7, 7
    assert bits(accumulator.solve()) == bits(filled(HAND_COUNTS, HAND_LABELS).solve())


def test_misuse_is_named():
    full, empty = filled(HAND_COUNTS, HAND_LABELS), filled(np.zeros((0, 2)), [])
    for call, message in [
        (empty.solve, "empty"),
        (empty.r_factor, "empty"),
        (lambda: full.merge(ReduStatAccumulator(2, intensive=True)), "intensive"),
        (lambda: full.merge(filled([[1, 1]], [[1, 2]])), "shape"),
        (lambda: full.solve([1, 2, 3]), "3 entries for 2 types"),
        (lambda: full.solve({0: [1, 2]}), "shape"),
        (lambda: full.solve(rcond=math.nan), "rcond"),
        (lambda: full.add_atoms([0, 2], [1, 1]), "from -1 to 1"),
        (filled([[0.5]] * 9, [1e308] * 9).solve, "too large"),
        (lambda: ReduStatAccumulator(2, exclude=[2]), "types are 0 to 1"),
    ]:
        with pytest.raises(pt.PatternedError, match=message):
            call()


@pytest.mark.parametrize("unit", [1, 0.5])
def test_memory_does_not_grow_with_the_frames(unit):
    _, counts, labels = molecules(5000)

    def peak(batches):
        accumulator = ReduStatAccumulator(4)
        tracemalloc.start()
        for _ in range(batches):
            accumulator.add(counts * unit, labels)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(150) < 1.1 * peak(15)


def test_meter_matches_numpy_where_sums_of_squares_would_not():
    meter, values = Meter(), 1e9 + np.random.default_rng(0).normal(size=1000)
    meter.add([])
    assert (meter.num_seen, meter.min_val, meter.max_val, meter.mean_val, meter.std) == (0, None, None, None, None)
    meter.add(values[0])
    meter.add(torch.tensor(values[1:]).reshape(-1, 3))
    assert (meter.num_seen, meter.min_val, meter.max_val) == (1000, values.min(), values.max())
    assert meter.mean_val == pytest.approx(values.mean(), rel=1e-15)
    assert meter.std == pytest.approx(values.std(), rel=1e-7)


def test_a_meter_is_reduced_once():
    meter = Meter()
    meter.add(2)
    assert meter.reduce() == [] and meter.mean_val == 2
    for call in meter.reduce, lambda: meter.add(1):
        with pytest.raises(pt.PatternedError, match="reduced"):
            call()

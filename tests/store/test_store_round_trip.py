import math
import pickle
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from store_samples import all_bits, bits, molecule, tiny, write
from torch.utils.data import DataLoader

from patterned import PatternedTensor
from patterned.errors import PatternedError
from patterned.store import Frame, Store, StoreWriter, chunks, inflate, verify

NUMBERS = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
NAMES = ["energy", "Energy", "a/b", "..", "", "zarr.json", "é \0\udc80", "x" * 300]


def random_array(random, dtype, shape):
    """Random bits, so that NaNs of every payload, infinities and subnormals turn up."""
    if dtype == "?":
        return np.asarray(random.random(shape) < 0.5)
    if dtype == "U":
        return np.array(random.choice(["", "ab", "a\0b", "π😀", "\udc80"], shape), f"U{random.integers(3, 6)}")
    dtype = np.dtype(dtype)
    return np.frombuffer(random.bytes(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def random_frames(seed):
    random = np.random.default_rng(seed)
    # Each field keeps to two dtypes, so that frames share columns.
    fields = [
        (kind, str(name), random.choice(NUMBERS + ["U", "S3"] * 3 * (kind in ("values", "arrays")), 2))
        for kind in ("values", "arrays", "pairs", "matrices")
        for name in random.choice(NAMES, random.integers(3), replace=False)
    ]
    for position in range(random.integers(1, 7)):
        n = int(random.integers(4))
        frame = Frame(source=str(random.choice(["a.xyz", "é\udc80"])), position=position)
        if random.random() < 0.7:
            frame.species = [str(name) for name in random.choice(["H", "OW", "é"], n)]
        if frame.species is None or random.random() < 0.2:
            frame.types = random.integers(5, size=n).astype(random.choice(["i8", "u1"]))
        for kind, name, dtypes in fields:
            if random.random() < 0.25:
                continue
            dtype, shape = random.choice(dtypes), tuple(random.integers(3, size=random.integers(2)).tolist())
            if kind == "pairs":
                k = int(random.integers(5)) * (n > 0)
                value = random.integers(max(n, 1), size=(k, 2), dtype="i4"), random_array(random, dtype, (k, *shape))
            elif kind == "matrices":
                value = random_array(random, dtype, (random.integers(4),) * 2)
                value = np.where(np.tri(len(value), dtype=bool), value, value.T) if random.random() < 0.6 else value
            else:
                value = random_array(random, dtype, (n,) * (kind == "arrays") + shape)
            getattr(frame, kind)[name] = value
        yield frame


@settings(max_examples=settings().max_examples // 7)
@given(st.integers(0, 2**32), st.sampled_from([3, 100]), st.sampled_from([24, 2**16]))
def test_random_frames_keep_their_bits(seed, shard_frames, chunk_bytes):
    frames = list(random_frames(seed))
    with tempfile.TemporaryDirectory() as directory, mock.patch.object(chunks, "CHUNK_BYTES", chunk_bytes):
        path = write(Path(directory), frames, shard_frames=shard_frames)
        store = Store(path)
        assert all_bits(store) == list(map(bits, frames))
        report = verify(path, parser=lambda source: [frame for frame in frames if frame.source == source])
        assert (report.problems, report.matched) == ([], len(frames))
        for item, frame in zip(store, frames, strict=True):
            assert item.counts.physical.sum() == item.natoms
            for name, matrix in frame.matrices.items():
                assert item.matrices[name].numpy().tobytes() == matrix.tobytes()
            for name, (_, values) in frame.pairs.items():
                assert item.pairs[name].shape == (item.natoms, item.natoms, *values.shape[1:])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(write(tmp_path_factory.mktemp("store"), map(molecule, range(7)), shard_frames=4))


def test_counts_pairs_and_triangles_are_patterned(store):
    for position, item in enumerate(store):
        frame = molecule(position)
        assert item.counts.tolist() == [frame.species.count(name) for name in store.type_map]
        assert item.counts.physical.numel() == len(set(frame.species))
        indices, values = frame.pairs["bond"]
        expected = np.zeros((item.natoms, item.natoms))
        expected[tuple(indices.T)] = values
        assert item.pairs["bond"].tolist() == expected.tolist()
        triangle, n = item.triangles["hessian"], 3 * item.natoms
        assert isinstance(triangle, PatternedTensor) and triangle.physical.shape == (n * (n + 1) // 2,)
        assert triangle.tolist() == np.tril(frame.matrices["hessian"]).tolist()
        assert inflate(triangle).tolist() == item.matrices["hessian"].tolist() == frame.matrices["hessian"].tolist()


def test_inflate_has_a_gradient(store):
    triangle = store[0].triangles["hessian"].requires_grad_()
    inflate(triangle).sum().backward()
    rows, columns = np.tril_indices(6)
    assert triangle.physical.grad.tolist() == np.where(rows == columns, 1, 2).tolist()
    with pytest.raises(PatternedError, match="square"):
        inflate(store[0].counts)


def test_absent_is_not_zero(store):
    assert store[0].values["dipole"].tolist() == [0, 0, 0]
    assert "dipole" not in store[1].values


def test_indexing(store):
    assert [store[index].position for index in (-1, np.int64(4), torch.tensor(3))] == [6, 4, 3]
    for index in 7, -8:
        with pytest.raises(IndexError):
            store[index]


def test_changing_what_was_read_leaves_the_store_alone(store):
    store[2].arrays["force"].zero_()
    assert bits(store[2].to_frame()) == bits(molecule(2))


def test_loader_workers(store):
    copy = pickle.loads(pickle.dumps(store))  # as workers that are spawned get it
    items = [item for batch in DataLoader(copy, batch_size=3, shuffle=True, num_workers=2) for item in batch]
    assert sorted(item.position for item in items) == list(range(7))
    for item in items:
        assert item.matrices["hessian"].tolist() == molecule(item.position).matrices["hessian"].tolist()


def test_plain_zarr_reads_the_documented_layout(store):
    root = zarr.open_group(store.path, mode="r")
    assert root.metadata.zarr_format == 3 and root.attrs["patterned_store"]["version"] == 1
    assert sorted(root["shards"].group_keys()) == ["000000", "000001"]
    shard, frame = root["shards/000001"], molecule(5)
    start, stop = shard["matrices/hessian/offsets"][1:3]
    assert (
        shard["matrices/hessian/data"][start:stop].tolist() == frame.matrices["hessian"][np.tril_indices(12)].tolist()
    )
    assert shard["values/dipole/present"][:].tolist() == [True, False, True]
    assert shard["origin/position"][:].tolist() == [4, 5, 6]


def test_only_exactly_symmetric_matrices_are_packed(tmp_path):
    matrices = {
        "exact": np.array([[1, math.nan], [math.nan, 2]]),
        "near": np.array([[1, 0.1], [math.nextafter(0.1, 1), 2]]),
        "zeros": np.array([[1, 0.0], [-0.0, 2]]),
        "huge": np.array([[5e-324, 1.5e308], [1.7e308, 2]]),
        "hermitian": np.array([[1, 1j], [-1j, 2]]),
    }
    frames = [Frame(matrices=matrices, source="s")]
    store = Store(write(tmp_path / "whole", frames))
    assert store[0].triangles.keys() == {"exact"} and all_bits(store) == [bits(frames[0])]

    store = Store(write(tmp_path / "symmetrized", frames, symmetrize=True))
    assert store[0].triangles.keys() == matrices.keys() - {"hermitian"}
    assert store[0].matrices["huge"].tolist() == [[5e-324, 1.6e308], [1.6e308, 2]]
    assert verify(store.path, parser=lambda source: frames).matched == 1


def test_repeated_pairs_are_kept_and_add_up_in_the_tensor(tmp_path):
    frame = Frame(
        ["H", "H"], pairs={"images": (np.array([[0, 1], [1, 1], [0, 1]]), np.array([[1, 2], [3, 4], [5, 6]]))}
    )
    store = Store(write(tmp_path, [frame]))
    assert all_bits(store) == [bits(frame)]
    assert store[0].pairs["images"].tolist() == [[[0, 0], [6, 8]], [[0, 0], [3, 4]]]


def test_python_values_and_reused_buffers(tmp_path):
    buffer = np.zeros(1, ">f4")
    with StoreWriter(tmp_path) as writer:
        for number in range(2):
            buffer[:] = number
            values = {"x": buffer, "name": "water", "ok": True, "n": torch.tensor(3), "none": None}
            writer.add(Frame(types=[2, 0, 2], values=values))
    first, second = Store(tmp_path)
    assert first.values == {"x": 0, "name": "water", "ok": True, "n": 3} and second.values["x"] == 1
    assert first.counts.tolist() == [1, 0, 2]


BAD_FRAMES = {
    "not a row for each of 1 atoms": Frame(["He"], arrays={"force": np.zeros((2, 3))}),
    "must index the 1 atoms": Frame(["He"], pairs={"p": ([[0, 1]], [1.0])}),
    "k numeric values": Frame(["He"], pairs={"p": ([[0, 0]], [1.0, 2.0])}),
    "must be square": Frame(["He"], matrices={"m": np.zeros((2, 3))}),
    "dtype object": Frame(["He"], values={"v": {}}),
    "is not an array": Frame(["He"], values={"v": [[1], [1, 2]]}),
    "must be strings": Frame(["He"], values={1: 1}),
    "a name for each atom": Frame(["He", 8]),
    "species must be a list": Frame("He"),
    "non-negative integers": Frame(types=np.array([0, -1])),
    "1 species but 2 types": Frame(["He"], np.array([0, 0])),
    "its position a count": Frame(["He"], position=-1),
    "takes Frame objects": {"species": ["He"]},
}


def test_a_rejected_frame_changes_nothing(tmp_path):
    with StoreWriter(tmp_path) as writer:
        writer.add(tiny(0))
        for message, frame in BAD_FRAMES.items():
            with pytest.raises(PatternedError, match=message):
                writer.add(frame)
        writer.add(tiny(1))
    store = Store(tmp_path)
    assert all_bits(store) == [bits(tiny(0)), bits(tiny(1))] and store.type_map == ["H"]
    assert verify(tmp_path, sample=0).ok

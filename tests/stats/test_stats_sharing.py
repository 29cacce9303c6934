"""Many readers of one source at once: in forked workers, in threads, and one after another."""

from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import lmdb
import pytest
from stats_data import WRITERS, molecules, write_lmdb
from torch.utils.data import DataLoader, IterableDataset

import patterned as pt
from patterned import thresholds
from patterned.stats import read_frames
from patterned.store import pack

TYPES, _, ENERGIES = molecules(150)
EXPECTED = ENERGIES.tolist()


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(thresholds, "XYZ_CHUNK_BYTES", 300)
    monkeypatch.setattr(thresholds, "DEEPMD_SLICE_FRAMES", 4)
    monkeypatch.setattr(thresholds, "FETCHED_ITEMS", 16)


@pytest.fixture(scope="module", params=[*(name for name in WRITERS if name[-2:] not in ("xz", "z2")), "store"])
def frames(request, tmp_path_factory):
    """A function that starts a new pass over one source."""
    name, folder = request.param, tmp_path_factory.mktemp("source")
    if name == "store":
        return pack(WRITERS["a.xyz"](folder / "a.xyz", TYPES, ENERGIES), folder / name, shard_frames=80).__iter__
    path = WRITERS[name](folder / name, TYPES, ENERGIES)
    sources = [f"{path}#/systems/{number:04}" for number in range(150)] if name == "a.hdf5" else [str(path)]
    return lambda: (frame for source in sources for frame in read_frames(source))


def energies(frames):
    return [frame.values["energy"].item() for frame in frames]


class Once(IterableDataset):
    def __init__(self, work):
        self.work = work

    def __iter__(self):
        yield self.work()


def in_two_workers(work):
    return list(DataLoader(Once(work), batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=60))


def test_workers_read_a_source_that_their_parent_is_partway_through(frames):
    first = energies(islice(begun := frames(), 5))
    assert in_two_workers(lambda: energies(frames())) == [EXPECTED] * 2
    assert in_two_workers(lambda: energies(begun)) == [EXPECTED[5:]] * 2
    assert first + energies(begun) == EXPECTED


def test_threads_read_one_source_at_once_and_take_over_each_others_passes(frames):
    first = energies(islice(begun := frames(), 5))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: energies(frames()), range(4))) == [EXPECTED] * 4
        assert first + pool.submit(energies, begun).result() == EXPECTED


def test_an_lmdb_is_let_go_by_its_last_reader(tmp_path):
    path = str(write_lmdb(tmp_path / "a", TYPES, ENERGIES))
    one, other = read_frames(path), read_frames(path)
    assert energies([next(one), next(other), *one]) == [EXPECTED[0], *EXPECTED]
    other.close()
    write_lmdb(tmp_path / "a", TYPES[:2], [1.0, 2.0])
    assert energies(read_frames(path)) == [1, 2]
    with lmdb.open(path, readonly=True) as environment:
        assert environment.stat()["entries"] == 151


def test_an_lmdb_that_is_replaced_is_not_blended_with_the_new_one(tmp_path, monkeypatch):
    monkeypatch.setattr(thresholds, "LMDB_MAPPED_BYTES", 0)
    old, new = (write_lmdb(tmp_path / name, TYPES, x) for name, x in (("a", ENERGIES), ("b", -ENERGIES)))
    next(begun := read_frames(str(old)))
    (new / "data.mdb").replace(old / "data.mdb")
    with pytest.raises(pt.FormatError, match="replaced while it was being read"):
        next(begun)
    assert energies(read_frames(str(old))) == (-ENERGIES).tolist()

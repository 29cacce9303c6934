"""What earlier releases stored about files still opens, and never brings back what it misread."""

import hashlib
import json
from pathlib import Path

import pytest

import patterned as pt
from patterned.stats import ReduStatScanner
from patterned.stats import cache as cache_module
from patterned.stats.readers import open_source

HERE = Path(__file__).parent
AWKWARD = HERE.parent / "data" / "awkward"


def write_released_cache(cache, path):
    """A cache with the keys that the release wrote, for the files at `path`, but with the sums of one H2."""
    ReduStatScanner([{"species": ["H", "H"], "energy": 7.0}], cache=cache, fingerprint="").scan()
    header, body = map(json.loads, cache.read_text().splitlines())
    body = {key: body[key] for key in ("accumulator", "meters", "frames", "unlabelled", "one_atom_frames", "sample")}
    del header["readers"], header["sha256"]
    stamps = [(str(path), open_source(str(path)).fingerprint())]
    header["data"] = sha256(repr((stamps, None)))
    text = json.dumps(body | {"from_cache": True}) + "\n"
    cache.write_text(json.dumps(header | {"sha256": sha256(json.dumps(header) + text)}) + "\n" + text)
    return cache


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.parametrize(
    ("name", "trusted"),
    [("formats/data.traj", True), ("flat-array", True), ("type-ids.xyz", False), ("find-energy.lmdb", False)],
)
def test_a_released_cache_is_used_unless_its_data_may_have_been_misread(tmp_path, name, trusted):
    path = (AWKWARD / name).resolve()
    scan = ReduStatScanner(path, cache=write_released_cache(tmp_path / "sums", path)).scan()
    assert (scan.from_cache, scan.frames) == ((True, 1) if trusted else (False, 4))


def test_a_released_cache_does_not_hide_an_error_and_says_what_it_lacks(tmp_path, command):
    broken, sound = ((AWKWARD / name).resolve() for name in ("type-raw-length/s3", "flat-array"))
    with pytest.raises(pt.FormatError, match="type.raw lists 4 atoms"):
        ReduStatScanner(broken, cache=write_released_cache(tmp_path / "a", broken)).scan()
    _, out, err = command(
        "fit-stats", sound, "--label", "energy", "--cache", write_released_cache(tmp_path / "b", sound)
    )
    assert out.splitlines()[-1].split() == ["?", "?", str(sound)] and "from an earlier release" in err


@pytest.mark.parametrize(
    ("name", "revision", "trusted"),
    [("find-energy.lmdb", 2, True), ("outlier.xyz", 2, False), ("flat-array", 99, False)],
)
def test_a_cache_of_other_readers_is_used_if_they_read_its_data_alike(tmp_path, monkeypatch, name, revision, trusted):
    def is_cached():
        return ReduStatScanner(AWKWARD / name, cache=tmp_path / "sums").scan().from_cache

    with monkeypatch.context() as patch:
        patch.setattr(cache_module, "READERS", revision)
        is_cached()
    assert [is_cached(), is_cached()] == [trusted, True]

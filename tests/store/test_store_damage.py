import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import zarr
from store_samples import molecule, tiny, write, write_xyz

from patterned.store import Store, StoreError, builder, chunks, pack, verify

CHUNK = "shards/000001/arrays/force/data/c/0/0"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write(tmp_path_factory.mktemp("original"), map(molecule, range(6)), shard_frames=3)


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def flip(file, at):
    data = bytearray(file.read_bytes())
    data[at] ^= 1
    file.write_bytes(data)


def replace_text(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def rewrite(array, index, value):
    zarr.open_array(array, mode="r+")[index] = value


FORCE = "shard 000001, frame 3, field arrays/force: arrays/force/data: "
DAMAGE = {
    "deleted chunk": (lambda p: (p / CHUNK).unlink(), FORCE + "the chunk file is missing"),
    "truncated chunk": (lambda p: (p / CHUNK).write_bytes((p / CHUNK).read_bytes()[:-9]), FORCE + "the chunk file has"),
    "altered chunk": (lambda p: flip(p / CHUNK, 30), FORCE + "chunk 0 does not match its checksum"),
    "altered index": (lambda p: flip(p / CHUNK, -6), FORCE + "chunk 0 does not match its checksum"),
    "rewritten value": (lambda p: rewrite(p / "shards/000001/arrays/force/data", (0, 0), 1), FORCE),
    "deleted array": (lambda p: shutil.rmtree(p / "shards/000001/arrays/force/data"), FORCE),
    "deleted flags": (
        lambda p: (p / "shards/000001/values/dipole/present/c/0").unlink(),
        "shard 000001, frame 3, field values/dipole",
    ),
    "wrong offsets": (
        lambda p: rewrite(p / "shards/000001/arrays/force/offsets", 1, 7),
        "shard 000001, frame 4, field arrays/force: the offsets decrease from 7 to 5",
    ),
    "lost shard": (
        lambda p: shutil.rmtree(p / "shards/000001"),
        "shard 000001: the shard is missing; it held frames 3",
    ),
    "copied shard": (
        lambda p: shutil.copytree(p / "shards/000000", p / "shards/000001", dirs_exist_ok=True),
        "shard 000001: the shard's manifest does not match",
    ),
    "altered root": (lambda p: replace_text(p / "zarr.json", '"H"', '"N"'), "does not match its checksum"),
    "truncated root": (lambda p: (p / "zarr.json").write_text('{"zarr_'), "the list of shards cannot be read"),
    "deleted root": (lambda p: (p / "zarr.json").unlink(), "the list of shards is missing"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_verify_and_reads_both_notice(kind, path, command):
    damage, expected = DAMAGE[kind]
    damage(path)
    status, out, err = command("store", "verify", path, "--sample", 0)
    assert (status, err) == (1, "") and expected in out and "shard 000000" not in out
    with pytest.raises(StoreError):
        list(Store(path))


def test_damage_that_only_other_readers_would_meet(path):
    flip(path / CHUNK, -1)
    replace_text(path / "shards/000000/values/energy/data/zarr.json", "float64", "int64")
    (path / "shards/000000/pairs/zarr.json").unlink()
    (path / "shards/zarr.json").unlink()
    (path / "shards/000002").mkdir()
    found = {(problem.shard, problem.field) for problem in verify(path, sample=0).problems}
    assert found == {
        ("000001", "arrays/force"),
        ("000000", "values/energy"),
        ("000000", None),
        (None, None),
        ("000002", None),
    }


def test_a_damaged_chunk_is_traced_to_its_frames(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 16)
    write(tmp_path, map(tiny, range(6)))
    file = tmp_path / "shards/000000/values/e/data/c/0"
    flip(file, int(np.frombuffer(file.read_bytes()[-20:-12], "<u8")[0]))  # where the last of three chunks starts
    assert [problem[:3] for problem in verify(tmp_path, sample=0).problems] == [("000000", 4, "values/e")]
    assert Store(tmp_path)[3].values["e"] == 0.75


def changed(index, value):
    def change(array):
        array[index] = value
        return array

    return change


# A faulty writer leaves checksums that match. Each of these is in a field of its own, so one shard holds several.
FAULTS = [
    {
        "arrays/force/offsets": (changed(1, 3), 0, "give it 3 rows, and it has 2 atoms"),
        "matrices/hessian/offsets": (changed(2, 65), 1, "span 44 entries, not the 45 of a packed triangle"),
        "pairs/bond/indices": (changed((3, 0), 3), 1, "a pair index is 3, outside 0 to 2"),
        "values/dipole/present": (changed(2, False), 2, "flagged absent"),
        "values/energy/offsets": (lambda offsets: offsets[:-1], None, "not (4,)"),
        "origin/source": (changed(1, 1), 1, "its source is number 1 of 1"),
        "counts/types": (changed((1, 0), 7), 1, "not those of its atoms"),
    },
    {
        "arrays/force/offsets": (lambda offsets: offsets + 1, 0, "start at 1"),
        "matrices/hessian/data": (lambda data: data[:-1], 2, "the offsets end at 144, and the data at 143"),
        "pairs/bond/indices": (changed((4, 1), -1), 2, "a pair index is -1"),
        "values/dipole/present": (changed(1, True), 1, "span 0 entries, not the 1"),
        "values/energy/present": (lambda present: present[:-1], None, "present has 2 rows for 3 frames"),
        "atoms/species/data": (changed(2, 3), 1, "an atom's type is 3, outside 0 to 2"),
    },
    {"counts/values": (changed((2, 0), 9), 2, "the counts add up to")},
]


@pytest.mark.parametrize("faults", FAULTS)
def test_broken_rules_behind_good_checksums(faults, tmp_path, monkeypatch):
    def write_array(directory, values):
        for name, (change, _, _) in faults.items():
            values = change(values.copy()) if directory.as_posix().endswith(name) else values
        return chunks.write_array(directory, values)

    monkeypatch.setattr(builder, "write_array", write_array)
    report = verify(write(tmp_path, map(molecule, range(3))), parser=lambda source: map(molecule, range(3)))
    found = {problem.field: problem for problem in report.problems}
    assert len(report.problems) == len(faults) and not report and not report.matched
    for name, (_, frame, message) in faults.items():
        problem = found[name.rpartition("/")[0]]
        assert problem.frame == frame and message in problem.message


def test_every_field_is_compared_with_the_users_parser(original):
    frames = list(map(molecule, range(6)))
    frames[0].values["energy"] = np.nextafter(frames[0].values["energy"], 9)
    frames[0].values["dipole"] = -frames[0].values["dipole"]
    frames[1].values["dipole"] = np.zeros(3)
    frames[1].arrays["force"] = frames[1].arrays["force"].astype(float)
    frames[2].pairs["bond"][0][0, 1] = 2
    frames[2].species[0] = "N"
    frames[3].matrices["hessian"][0, 1] = np.nan
    del frames[3].pairs["bond"]
    report = verify(original, parser=lambda source: frames[:5])
    assert (report.sampled, report.matched) == (6, 1)
    assert {problem[:3] for problem in report.problems} == {
        ("000000", 0, "values/energy"),
        ("000000", 0, "values/dipole"),
        ("000000", 1, "values/dipole"),
        ("000000", 1, "arrays/force"),
        ("000000", 2, "pairs/bond"),
        ("000000", 2, "atoms/species"),
        ("000001", 3, "matrices/hessian"),
        ("000001", 3, "pairs/bond"),
        ("000001", 5, None),
    }


def test_nan_equals_nan(tmp_path):
    frame = replace(tiny(0), values={"e": np.array(np.nan)})
    assert verify(write(tmp_path, [frame]), parser=lambda _: [replace(frame, values={"e": -np.array(np.nan)})]).matched


def test_the_sample_follows_its_seed(tmp_path):
    write(tmp_path, map(tiny, range(100)))

    def sampled(**options):
        report = verify(tmp_path, parser=lambda source: 1 / 0, **options)
        assert "ZeroDivisionError" in report.problems[0].message
        return [problem.frame for problem in report.problems]

    assert len(set(sampled())) == 30 and sampled(sample=5, seed=1) == sampled(sample=5, seed=1) != sampled(sample=5)


def test_changed_and_moved_sources(tmp_path, command):
    source = write_xyz(tmp_path / "a.xyz", [float(number) for number in range(400)])
    path = pack(source, tmp_path / "store").path
    assert verify(path, sample=3).matched == 3
    replace_text(source, "energy=7.0", "energy=7.5")
    status, out, _ = command("store", "verify", path, "--sample", 400)
    assert status == 1 and "399 of 400" in out
    assert "shard 000000, frame 7, field values/energy: the store has 7.0 and the source 7.5" in out
    source.rename(tmp_path / "b.xyz")
    status, out, _ = command("store", "verify", path)
    assert status == 1 and "the source has moved" in out and "0 of 30" in out


def test_a_newer_version_is_refused(path, command, tmp_path):
    document = json.loads((path / "zarr.json").read_text())
    document["attributes"]["patterned_store"]["version"] = 2
    (path / "zarr.json").write_text(json.dumps(document))
    source = write_xyz(tmp_path / "a.xyz", [1.0])
    for arguments in ["verify"], ["info"], ["pack", source, "--append", "--out"]:
        status, _, err = command("store", *arguments, path)
        assert status == 1 and "layout version 2" in err and "upgrade" in err

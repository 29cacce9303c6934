"""A search says what it read, and what looks like data and was not read."""

import json
import shutil

import h5py
import lmdb
import numpy as np
import pytest
from stats_data import molecules, write_hdf5, write_system, write_trajectory, write_xyz

from patterned import FormatError, PatternedWarning
from patterned.stats import find_sources
from patterned.store import pack

TYPES, _, ENERGIES = molecules(12)


def without_types(path):
    (write_system(path, [0], energy=[1.0]) / "type.raw").unlink()


def other_hdf5(path):
    with h5py.File(path, "w") as file:
        file["water/conformers/energies"] = [1.0]


def other_lmdb(path):
    with lmdb.open(str(path), subdir=False) as environment, environment.begin(write=True) as transaction:
        transaction.put(b"0", b"a pickle")


@pytest.fixture
def folder(tmp_path):
    write_xyz(tmp_path / "a.xyz", TYPES, [None, *ENERGIES[1:]])
    for name in "README.md", "notes.txt", "input.json", "metadata.npz", "a.aselmdb-lock", ".hidden.xyz":
        (tmp_path / name).write_text("12\nframes were computed\n")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "make", "reason"),
    [
        ("system", without_types, "has no type.raw"),
        ("ani.h5", other_hdf5, "neither DeePMD's nor MACE's"),
        ("oc20.lmdb", other_lmdb, "it is an LMDB with neither"),
        ("Thumbs.db", lambda path: path.write_text("x"), "not a database of ASE's"),
        ("amber.traj", lambda path: path.write_text("x"), "not a trajectory of ASE's"),
        ("b.h5.gz", lambda path: path.write_text("x"), "does not read this kind"),
        ("link", lambda path: path.symlink_to("gone"), "a link to nothing"),
        ("b.xyz", lambda path: path.touch(), "it is empty"),
        ("b.traj", lambda path: path.touch(), "it is empty"),
        ("b.h5", lambda path: path.touch(), "it is empty"),
        ("md17.npz", lambda path: np.savez(path, E=[1.0]), "does not read this kind"),
        ("b.xyz.zst", lambda path: path.write_bytes(b"\x28\xb5"), "does not read this kind"),
        ("OUTCAR", lambda path: path.write_text("vasp"), "does not read this kind"),
        ("train.txt", lambda path: write_xyz(path, TYPES, ENERGIES), "does not read this kind"),
        ("store", lambda path: pack(path.parent / "a.xyz", path), "it is a store"),
    ],
)
def test_what_is_passed_over_is_named_once(folder, command, name, make, reason):
    make(folder / name)
    status, out, err = command("fit-stats", folder, "--label", "energy", "--format", "json")
    (entry,) = json.loads(out)["passed_over"]
    assert status == 0 and entry["path"] == str(folder / name) and reason in entry["reason"]
    assert err.count("passed over") == 1 and f"warning: passed over {entry['path']}: {entry['reason']}" in err
    with pytest.warns(PatternedWarning, match=reason):
        find_sources(folder)


@pytest.mark.parametrize(("name", "target"), [("b.xyz", "b.xyz"), ("b.aselmdb", "gone")])
def test_a_missing_part_of_the_data_is_refused(folder, name, target):
    (folder / name).symlink_to(target)
    with pytest.raises(FormatError, match=f"{name} is a link to nothing"):
        find_sources(folder)


def test_each_source_is_listed_with_its_frames(folder, command):
    write_trajectory(folder / "b.traj", TYPES[:3], ENERGIES[:3])
    (folder / "c.xyz").write_text("\n\n")
    arguments = "fit-stats", folder, "--label", "energy", "--cache", folder / "sums"
    expected = [(str(folder / "a.xyz"), 11, 12), (str(folder / "b.traj"), 3, 3), (str(folder / "c.xyz"), 0, 0)]
    _, table, err = command(*arguments)
    assert [line.split() for line in table.splitlines()[-3:]] == [[str(a), str(b), x] for x, a, b in expected]
    assert err.count("passed over") == 1 and "c.xyz: it holds no frames" in err
    _, out, again = command(*arguments, "--format", "json")
    assert [tuple(row.values()) for row in json.loads(out)["sources"]] == expected and again == err


def test_files_inside_a_system_are_read_only_if_named(tmp_path):
    system = write_system(tmp_path / "a", TYPES, energy=ENERGIES)
    inner = write_xyz(system / "original.xyz", TYPES, ENERGIES)
    with pytest.warns(PatternedWarning, match="original.xyz: it lies inside a system"):
        assert find_sources(tmp_path) == [str(system)]
    assert find_sources([tmp_path, inner]) == [str(system), str(inner)]


def test_the_groups_of_an_hdf5_file(tmp_path):
    with h5py.File(path := write_hdf5(tmp_path / "a.h5", TYPES[:2], ENERGIES[:2]), "a") as file:
        del file["systems/0001/type.raw"]
        file["systems/link"], file["other/deep/x"] = h5py.SoftLink("/gone"), [1]
    with pytest.warns(PatternedWarning) as caught:
        assert find_sources(path) == [f"{path}#/systems/0000"]
    assert [str(x.message).split("#")[1].split(":")[0] for x in caught] == ["/other", "/systems/0001", "/systems/link"]


def test_many_of_a_kind_make_one_warning_and_explain_an_empty_search(tmp_path, command):
    without_types(tmp_path / "0")
    for number in range(1, 20):
        shutil.copytree(tmp_path / "0", tmp_path / str(number))
    status, _, err = command("fit-stats", tmp_path, "--label", "energy")
    assert status == 1 and "and 12 more: it looks like a DeePMD system, and has no type.raw" in err


def test_pack_warns_too_but_not_of_its_own_store(folder, command):
    (folder / "b.traj").touch()
    for _ in range(2):
        status, _, err = command("store", "pack", folder, "--out", folder / "store")
        assert (status, err) == (0, f"warning: passed over {folder / 'b.traj'}: it is empty\n")

"""Sources that move or differ in format, and verifying with the user's own code."""

import shutil
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from store_samples import all_bits, files, molecule, tiny, write, write_xyz

from patterned import thresholds
from patterned.stats import ReduStatScanner, read_frames
from patterned.store import Frame, Store, StoreError, builder, fit_sources, pack, verify


def energies(store):
    return [item.energy.item() for item in store]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "store"


def test_a_moved_folder_is_not_added_again_and_is_found_by_verify(tmp_path, out):
    work = shutil.copytree(Path(__file__).parents[1] / "data/awkward/moved/a", tmp_path / "a")
    before = all_bits(pack(work, out))
    untouched, work = files(out), work.rename(tmp_path / "b")
    assert all_bits(pack(work, out)) == before and files(out) == untouched and not verify(out).ok
    for place in "c", "a":
        work = work.rename(tmp_path / place)
        assert all_bits(pack(work, out, append=True)) == before and verify(out).matched == len(before)
        assert ReduStatScanner(fit_sources(out), outliers=1).solve().outliers[0].source == str(work / "x.xyz")
    (out / "zarr.json").write_text((out / "zarr.json").read_text().replace("/c/", "/d/"))
    with pytest.raises(StoreError, match="moved sources does not match its checksum"):
        Store(out)


def test_a_source_that_moved_and_grew_while_its_old_name_was_reused(tmp_path, out):
    pack(current := write_xyz(tmp_path / "run.xyz", [1.0, 2.0]), out)
    older = write_xyz(current.rename(tmp_path / "run1.xyz"), [1.0, 2.0, 3.0])
    write_xyz(current, [1.0, 5.0])
    for _ in range(2):
        assert energies(pack([older, current], out, append=True)) == [1, 2, 3, 1, 5]
    assert verify(out).matched == 5


def test_a_new_source_that_only_begins_like_a_lost_one_is_added(tmp_path, out):
    pack(lost := write_xyz(tmp_path / "a.xyz", [1.0, 2.0]), out)
    lost.unlink()
    assert energies(pack(write_xyz(tmp_path / "b.xyz", [1.0, 4.0]), out, append=True)) == [1, 2, 1, 4]


def test_an_unfinished_pack_resumes_from_a_moved_source(tmp_path, out):
    source = write_xyz(tmp_path / "a.xyz", [1.0, 2.0, 3.0])
    with pytest.raises(ZeroDivisionError):
        pack(source, out, shard_frames=2, progress=lambda done: 1 / (2 - done))
    assert energies(pack(source.rename(tmp_path / "b.xyz"), out)) == [1, 2, 3] and verify(out).matched == 3


def test_a_matrix_that_an_older_reader_made_still_matches_its_source(tmp_path, out, monkeypatch):
    monkeypatch.setattr(builder, "READERS", 1)
    (source := tmp_path / "a.xyz").write_text('1\nREF_hessian="1 2 2 3"\nH 0 0 0\n')
    (frame,) = read_frames(str(source))
    frame.matrices["REF_hessian"] = frame.values.pop("REF_hessian").reshape(2, 2)
    assert verify(write(out, [frame])).matched == 1
    source.write_text(source.read_text().replace("2 3", "2 4"))
    assert verify(out).problems[0].field == "matrices/REF_hessian"


def test_placeholders_in_an_older_store_are_not_labels(out):
    write(out, [Frame(["H"], values={"energy": x, "find_energy": float(x != 0)}) for x in (4.0, 0.0)])
    assert ReduStatScanner(fit_sources(out)).solve().bias.tolist() == [4] and Store(out)[1].energy is None


def test_the_sample_is_spread_over_the_shards(out):
    write(out, (tiny(number, "large") for number in range(300)))
    write(out, (tiny(number, f"small{number}") for number in range(3)), shard_frames=1, append=True)

    def sampled(sample, seed):
        """With a parser that gives nothing, each sampled frame is a problem."""
        return verify(out, sample=sample, seed=seed, parser=lambda source: []).problems

    for seed in range(3):
        assert sorted(int(problem.shard) for problem in sampled(5, seed)) == [0, 0, 1, 2, 3]
        assert sorted(int(problem.shard) // 2 for problem in sampled(2, seed)) == [0, 1]
    assert sorted(problem.frame for problem in sampled(999, 0)) == list(range(303))


def test_the_users_checks_run_on_every_frame(out, monkeypatch):
    def asserting(frame):
        if frame.position == 1:
            raise AssertionError("it did not converge")

    def complaining(frame):
        yield from ["one", "two"] * (frame.position == 2)

    def always(frame):
        return "no"

    checks = [
        asserting,
        complaining,
        lambda frame: np.bool_(frame.position != 3),
        lambda frame: 1 / (frame.position - 4) < 9,
    ]
    report = verify(write(out, map(molecule, range(5)), shard_frames=3), sample=0, checks=checks)
    assert report.checked == 5 and [(x.frame, x.message.removesuffix(" of memory)")) for x in report.problems] == [
        (1, "asserting: it did not converge (frame 1"),
        (2, "complaining: one (frame 2"),
        (2, "complaining: two (frame 2"),
        (3, "<lambda>: the frame fails it (frame 3"),
        (4, "<lambda>: it raised ZeroDivisionError('division by zero') (frame 4"),
    ]
    monkeypatch.setattr(thresholds, "LISTED_FAILURES", 2)
    assert str(verify(out, sample=0, checks=always).problems[2]) == "store: always: 3 more frames fail it"


USERS_MODULE = """
from pathlib import Path
from patterned.store import Frame

def parse(source):
    method = Path(source).read_text()
    yield Frame(["H"], values={"unrestricted": method == "UHF"}, matrices={"fock_beta": [[1.0]]})

def beta_only_if_unrestricted(frame):
    return frame.values["unrestricted"] or "fock_beta" not in frame.matrices
"""


def test_the_command_takes_the_users_parser_and_checks(tmp_path, out, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, text in {"users_jobs.py": USERS_MODULE, "a.log": "UHF", "b.log": "RHF"}.items():
        Path(name).write_text(text)
    parser = "--parser", "users_jobs:parse"
    assert command("store", "pack", "a.log", "b.log", "--out", out, *parser)[0] == 0
    assert "2 of 2 sampled" in command("store", "verify", out, *parser)[1]
    status, text, _ = command("store", "verify", out, *parser, "--check", "users_jobs:beta_only_if_unrestricted")
    assert status == 1 and "frame 1: beta_only_if_unrestricted: the frame fails it" in text and "1 problem:" in text
    for name in "users_jobs", "users_jobs:absent", "no_such_module:f":
        status, _, err = command("store", "verify", out, "--parser", name)
        assert status == 2 and "MODULE:FUNCTION" in err.splitlines()[-1]


def test_a_mixed_store_has_one_set_of_names(tmp_path, out):
    positions, cell = np.arange(6.0).reshape(2, 3), np.array([[9.0, 0, 0], [1, 8, 0], [2, 3, 7]])
    atoms = Atoms("OH", positions, cell=cell, pbc=True)
    atoms.calc = SinglePointCalculator(atoms, energy=-2.5, forces=-positions)
    for name in "a.xyz", "b.traj", "c.db":
        ase.io.write(tmp_path / name, atoms)
    renamed = (tmp_path / "a.xyz").read_text().replace("energy", "REF_energy").replace("forces", "REF_forces")
    (tmp_path / "d.xyz").write_text(renamed.replace("Lattice", "lattice"))
    for system in tmp_path / "e", tmp_path / "f":
        (system / "set.000").mkdir(parents=True)
        (system / "type.raw").write_text("0 1")
        for name, value in {"coord": positions, "force": -positions, "box": cell, "energy": np.array(-2.5)}.items():
            np.save(system / f"set.000/{name}.npy", value.reshape(1, -1))
    (tmp_path / "f/nopbc").touch()
    *periodic, isolated = store = pack(tmp_path, out)
    assert energies(store) == [-2.5] * 6 and [item.cell.tolist() for item in periodic] == [cell.tolist()] * 5
    assert all(item.positions.tolist() == (-item.forces).tolist() == positions.tolist() for item in store)
    assert isolated.cell is None and set(isolated.arrays) == {"coord", "force"} and verify(out).matched == 6
    bare = Store(write(tmp_path / "bare", [tiny(0)]))[0]
    assert (bare.positions, bare.cell, bare.energy, bare.forces) == (None,) * 4

"""Each reader against its format's own rules, and against ASE where ASE reads the format rightly."""

import gzip
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import ase.build
import ase.db
import ase.io
import h5py
import numpy as np
import pytest
from ase.calculators.emt import EMT
from stats_data import (
    NAMES,
    as_atoms,
    bits,
    frames_of,
    molecules,
    write_lmdb,
    write_system,
    write_trajectory,
    write_xyz,
)

import patterned as pt
from patterned import thresholds
from patterned.stats import RankWarning, ReduStatAccumulator, ReduStatScanner

TYPES, COUNTS, ENERGIES = molecules(12)


def expected_bits(rows=slice(None)):
    accumulator = ReduStatAccumulator(4, type_map=NAMES)
    accumulator.add(COUNTS[rows], ENERGIES[rows])
    return bits(accumulator.solve())


def test_atoms_and_rows_are_datasets(tmp_path):
    images = as_atoms(TYPES, ENERGIES)
    trajectory = ase.io.Trajectory(write_trajectory(tmp_path / "a.traj", TYPES, ENERGIES))
    rows = list(ase.db.connect(write_trajectory(tmp_path / "a.db", TYPES, ENERGIES)).select())
    for data in images, trajectory, rows:
        assert bits(ReduStatScanner(data).solve()) == expected_bits()
    labelled = as_atoms(TYPES, [None] * 12, [{"REF_energy": x} for x in [None, *ENERGIES[1:]]])
    assert bits(ReduStatScanner(labelled, "REF_energy").solve()) == expected_bits(slice(1, None))
    assert ReduStatScanner(as_atoms([[0, 0]], [3.0])[0]).solve().bias.tolist() == [1.5]


def test_a_shared_calculator_labels_only_the_atoms_that_it_last_saw():
    images, calculator = [ase.build.molecule(name) for name in ("O2", "H2")], EMT()
    for atoms in images:
        atoms.calc = calculator
        energy = atoms.get_potential_energy()
    scanner = ReduStatScanner(images)
    with pytest.warns(RankWarning, match="no fitted frame has O,"):
        assert (scanner.solve().bias.tolist(), scanner.scan().unlabelled) == ([energy / 2], 1)


@pytest.mark.parametrize("name", ["a.db", "a.json"])
def test_a_database_with_deleted_rows_keys_and_data(tmp_path, name):
    database = ase.db.connect(path := tmp_path / name)
    for atoms in as_atoms(TYPES, ENERGIES):
        database.write(atoms, level="pbe", data={"charge": -1, "warnings": [], "nested": {"a": 1}, "gap": None})
    database.delete([1, 5])
    before = path.read_bytes()
    assert bits(ReduStatScanner(path).solve()) == expected_bits(np.delete(np.arange(12), [0, 4]))
    for frame, row in zip(frames_of(path), database.select(), strict=True):
        assert frame.species == row.symbols and (frame.arrays["forces"] == row.forces).all()
        values = {key: frame.values[key].tolist() for key in ("level", "charge", "warnings", "nested")}
        assert values == {"level": "pbe", "charge": -1, "warnings": [], "nested": '{"a": 1}'}
        assert "gap" not in frame.values
    assert path.read_bytes() == before


def test_an_aselmdb_that_ase_wrote_and_deleted_rows_from():
    """Row n is Hn with the energy -n, the key level=pbe and the data spin=n % 2. Rows 2 and 12 were deleted."""
    path = Path(__file__).parents[1] / "data/awkward/deleted-rows.aselmdb"
    assert [len(frame.species) for frame in frames_of(path)] == [1, *range(3, 12)]
    fit = ReduStatScanner(path, where={"spin": 0, "level": "pbe"}).solve()
    assert (fit.bias.tolist(), fit.frames) == ([-1], 4)
    assert ReduStatScanner(path, "q", per_atom=True).solve().bias.tolist() == [0.5]


def test_a_database_that_is_not_ases_is_refused_and_untouched(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "a.db")) as connection:
        connection.execute("CREATE TABLE mine (x)")
    before = path.read_bytes()
    with pytest.raises(pt.FormatError, match="not a database of ASE's"):
        ReduStatScanner(path).scan()
    assert path.read_bytes() == before


@pytest.mark.parametrize(("name", "kind"), [("run@1.traj", "traj"), ("md", "traj"), ("b", "bundletrajectory")])
def test_ase_files_under_any_name(tmp_path, name, kind):
    ase.io.write(tmp_path / "written", as_atoms([[0, 0]] * 2, [3.0, 5.0]), format=kind)
    assert ReduStatScanner((tmp_path / "written").rename(tmp_path / name)).solve().bias.tolist() == [2]


def test_other_formats_of_ase(tmp_path):
    packed = gzip.compress(write_trajectory(tmp_path / "a.traj", TYPES, ENERGIES).read_bytes())
    (tmp_path / "b.traj.gz").write_bytes(packed)
    assert bits(ReduStatScanner(tmp_path / "b.traj.gz").solve()) == expected_bits()
    ase.io.write(tmp_path / "POSCAR", crystal := ase.build.bulk("NaCl", "rocksalt", 5.6))
    (frame,) = frames_of(tmp_path / "POSCAR")
    assert frame.species == ["Na", "Cl"] and np.allclose(frame.values["cell"], crystal.cell)
    header = "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n2\nITEM: BOX BOUNDS pp pp pp\n" + "0 9\n" * 3
    (tmp_path / "md.dump").write_text(header + "ITEM: ATOMS id type x y z\n1 1 0 0 0\n2 2 1 1 1\n")
    assert frames_of(tmp_path / "md.dump")[0].species == ["1", "2"]


def test_xyz_needs_no_ase_and_ases_formats_say_what_to_install(tmp_path, monkeypatch):
    paths = write_xyz(tmp_path / "a.out", TYPES, ENERGIES), write_trajectory(tmp_path / "a.traj", TYPES, ENERGIES)
    for module in [module for module in sys.modules if module.split(".")[0] == "ase"]:
        monkeypatch.setitem(sys.modules, module, None)
    assert bits(ReduStatScanner(paths[0]).solve()) == expected_bits()
    with pytest.raises(ImportError, match="'data' extra"):
        ReduStatScanner(paths[1]).scan()


def test_maces_older_layout_and_its_placeholders(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        for number, (energy, weight) in enumerate([(4.0, 1), (0.0, 0), ("None", 1), (0.0, 1)]):
            group = file.create_group(f"config_batch_0/config_{number}")
            group["atomic_numbers"], group["energy"], group["energy_weight"] = [8, 8], energy, weight
            group["head"], group["forces"] = "pbe", np.ones((2, 3))
    scanner = ReduStatScanner(path, where={"head": "pbe"})
    assert (scanner.solve().bias.tolist(), scanner.scan().unlabelled) == ([1], 2)
    assert frames_of(path)[0].arrays["forces"].shape == (2, 3)


def test_lmdb_flags_and_names(tmp_path):
    zero = {"type": "float32", "shape": [1], "data": bytes(4)}
    extra = [{"find_energy": 1.0, "find_force": False}, {"find_energies": zero}, {"atom_names": [b"O", "H"]}]
    path = write_lmdb(tmp_path / "a", np.zeros((3, 2), int), [2.0, 0.0, 16.0], extra=extra)
    fit = ReduStatScanner(path).solve()
    assert (fit.type_map, fit.bias.tolist(), fit.frames) == (["H", "O"], [1, 8], 2)
    assert [("energy" in x.values, "force" in x.arrays) for x in frames_of(path)] == [(1, 0), (0, 1), (1, 1)]


@pytest.mark.parametrize("shape", [(-1,), (1, -1), (-1, 3), (2, 5, -1)])
def test_deepmd_arrays_of_any_shape_are_cut_into_frames(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(thresholds, "DEEPMD_SLICE_FRAMES", 7)
    coord, energy = np.arange(180.0).reshape(30, 2, 3), np.arange(30.0)
    path = write_system(tmp_path / "a", [0, 0], coord=coord)
    np.save(path / "set.000/force.npy", np.asfortranarray(-coord.reshape(shape)))
    np.save(path / "set.000/energy.npy", energy.reshape(shape))
    assert [frame.arrays["force"].tolist() for frame in frames_of(path)] == (-coord).tolist()
    assert ReduStatScanner(path).solve().bias.tolist() == [7.25]
    np.save(path / "set.000/energy.npy", np.arange(60.0))
    with pytest.raises(pt.FormatError, match=r"energy.npy has shape \(60,\)"):
        ReduStatScanner(path).scan()


@pytest.mark.parametrize(("types", "sets"), [([0, 0, 0], 2), ([0], 0), ([[0, 0, 0]] * 2, 1)])
def test_types_must_be_those_of_the_coordinates(tmp_path, types, sets):
    path = write_system(tmp_path / "a", types, sets=sets, coord=np.zeros((2, 6)), energy=[1.0, 2.0])
    with pytest.raises(pt.FormatError, match=r"lists \d atoms, but .* which is 2 atoms"):
        ReduStatScanner(path).scan()


def test_xyz_that_ase_wrote_has_the_values_that_ase_reads(tmp_path):
    info = {"n": 2**62 + 1, "x": 0.1, "on": True, "s": 'a "b" [c]', "v": np.arange(4.0), "m": np.eye(2), "none": None}
    ase.io.write(path := tmp_path / "a.xyz", as_atoms(TYPES, ENERGIES, [info] * 12))
    for frame, atoms in zip(frames_of(path), ase.io.read(path, ":"), strict=True):
        assert {key: frame.values[key].tolist() for key in info} == {
            k: np.array(x).tolist() for k, x in atoms.info.items()
        }
        assert frame.species == list(atoms.symbols) and (frame.arrays["forces"] == atoms.get_forces()).all()


@pytest.mark.parametrize(
    ("pair", "value"),
    [
        *(
            (f'x="{text}"', text)
            for text in ["[1]", "[1, 2]", "{T}", "007", "T", "12e4", "nan", "1,000", "+1", "", "."]
        ),
        *((f"x={text}", text) for text in ["[Na+].[Cl-]", "[H]", "[[1],[2,3]]", "9" * 30, "[1,a]"]),
        *((f"formula={text}", text) for text in ["F", "InF", "NaN", "[F]"]),
        ("x=18446744073709551615", 2**64 - 1),
        ("x=-9223372036854775807", 1 - 2**63),
        ('x="12"', 12),
        ('x="-1.50"', -1.5),
        ('x="T F"', [True, False]),
        ("x=[ [T, F] , [F, T] ]", [[True, False], [False, True]]),
        ("x=[[1 2.5D0] [3 4]]", [[1.0, 2.5], [3.0, 4.0]]),
        ("x=[[[[1, 2]]], [[[3, 4]]]]", [[[[1, 2]]], [[[3, 4]]]]),
        ('fock_energies="1 2 3 4"', [1, 2, 3, 4]),
        ('properties="none yet"', "none yet"),
    ],
)
def test_xyz_values(tmp_path, pair, value):
    (path := tmp_path / "a.xyz").write_text(f"1\n{pair} energy=2\nH 0 0 0\n")
    values = {key: repr(x.tolist()) for key, x in frames_of(path)[0].values.items()}
    assert values == {pair.partition("=")[0]: repr(value), "energy": "2"}
    assert ReduStatScanner(path).solve().bias.tolist() == [2]


@pytest.mark.parametrize(
    "line",
    [
        "PROPERTIES=q:r:1:Species:s:1",
        'flag properties="q:R:1:species:S:1"',
        "Properties=q:R:1:species:S:1 properties=species:S:1:q:R:1",
    ],
)
def test_properties_in_any_letter_case(tmp_path, line):
    (path := tmp_path / "a.xyz").write_text(f"1\n{line} energy=2\n0.5 O\n")
    assert ReduStatScanner(path).solve().type_map == ["O"] and frames_of(path)[0].arrays["q"].tolist() == [0.5]


def test_a_label_in_quoted_brackets_is_still_fitted(tmp_path):
    (path := tmp_path / "a.xyz").write_text('1\ndipole="[1.0, 2.0]"\nH 0 0 0\n')
    assert ReduStatScanner(path, "dipole").solve().bias.tolist() == [[1, 2]]


def numbered_xyz(path, *frames):
    path.write_text("".join(f"{len(x)}\nenergy={sum(x)}\n" + "".join(f"{n} 0 0 0\n" for n in x) for x in frames))
    return path


@pytest.mark.parametrize("numbers", [(0, 1), (1, 2), (1, 8)])
def test_numbers_are_named_by_the_only_reading_that_fits(tmp_path, monkeypatch, numbers):
    monkeypatch.setattr(thresholds, "XYZ_CHUNK_BYTES", 10)  # The first chunk alone would leave a choice.
    frames = [[1, 1], [numbers[0]] * 2, [numbers[1]] * 2]
    items = [{"species": np.array([*x, -1]), "energy": sum(x)} for x in frames]
    for data in numbered_xyz(tmp_path / "a.xyz", *frames), items:
        assert ReduStatScanner(data, type_map=["H", "O"]).solve().bias.tolist() == list(numbers)
        assert ReduStatScanner(data).solve().type_map == list(map(str, numbers))


def test_numbers_that_could_mean_two_things_must_be_spelled_out(tmp_path, command):
    path = numbered_xyz(tmp_path / "a.xyz", [1, 1], [2, 2])
    with pytest.raises(pt.FormatError, match="could mean 1=C,2=O or 1=H,2=C"):
        ReduStatScanner(path, type_map=["H", "C", "O"]).scan()
    with pytest.raises(pt.FormatError, match="do not fit the names H;"):
        ReduStatScanner(path, type_map=["H"]).scan()
    assert command("fit-stats", path, "--label", "energy", "--format", "mace", "--type-map", "2=H,1=O")[1] == (
        '{"1": 2.0, "8": 1.0}\n'
    )
    assert ReduStatScanner(path, type_map={1: "H", 2: "H"}).solve().bias.tolist() == [1.5]
    assert ReduStatScanner(path, "pos", per_atom=True, type_map={1: "O", 2: "H"}).solve().observed == ["H", "O"]
    unnamed = write_system(tmp_path / "b", [1, 1], None, energy=[4.0])
    assert ReduStatScanner(unnamed, type_map={1: "H", 0: "O"}).solve({"O": 5}).bias.tolist() == [2, 5]

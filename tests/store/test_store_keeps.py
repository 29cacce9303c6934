"""A store keeps what its sources have, and one that earlier readers packed still knows its sources."""

import json
from dataclasses import replace

import ase.db
import ase.io
import h5py
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator, SinglePointDFTCalculator, SinglePointKPoint
from ase.constraints import FixAtoms, FixBondLengths, FixCartesian, FixedPlane, FixScaled, Hookean, dict2constraint
from ase.io.jsonio import decode

import patterned as pt
from patterned.stats import ReduStatScanner, read_frames
from patterned.stats.readers.atoms import frame_of_atoms
from patterned.store import StoreError, builder, pack, sources, verify

ASE_FILES = "a.traj", "a.db", "a.json"


def slab(*constraints, **arrays):
    cell = [[5, 0, 0], [2, 5, 0], [0, 1, 9]]
    return Atoms("Cu3", np.arange(9.0).reshape(3, 3) / 2, cell=cell, pbc=True, constraint=constraints, **arrays)


def packed(path):
    """The values and arrays of a source's only frame, as lists."""
    (item,) = store = pack(path, f"{path}.zarr")
    assert verify(store.path).matched == 1
    frame = item.to_frame()
    return tuple({name: value.tolist() for name, value in kind.items()} for kind in (frame.values, frame.arrays))


def written(path, atoms):
    ase.io.write(path, atoms)
    return path


@pytest.mark.parametrize("name", [*ASE_FILES, "a.xyz"])
@pytest.mark.parametrize(
    ("constraints", "mask"),
    [
        ([], None),
        ([FixAtoms([0]), FixAtoms([2])], [False, True, False]),
        (
            [FixAtoms([0]), FixCartesian([1], [0, 0, 1]), FixCartesian([1], [1, 0, 0])],
            [[0, 0, 0], [0, 1, 0], [1, 1, 1]],
        ),
    ],
)
def test_fixed_atoms_are_kept_as_xyz_has_them(tmp_path, name, constraints, mask):
    values, arrays = packed(written(tmp_path / name, slab(*constraints)))
    assert arrays.get("move_mask") == mask and "constraints" not in values


@pytest.mark.parametrize("name", [*ASE_FILES, "POSCAR", "slab.vasp"])
def test_selective_dynamics_is_along_the_cells_vectors(tmp_path, name):
    _, arrays = packed(written(tmp_path / name, slab(FixAtoms([0]), FixScaled([2], [1, 0, 1]))))
    assert arrays["move_mask"] == [0, 1, 1] and arrays["scaled_move_mask"] == [[1, 1, 1], [1, 1, 1], [0, 1, 0]]


@pytest.mark.parametrize("name", ASE_FILES)
def test_ase_can_rebuild_any_other_constraint(tmp_path, name):
    constraints = FixBondLengths([[0, 1]]), FixedPlane([2], [0, 0, 1]), Hookean(0, 2, k=3.0, rt=1.5)
    values, _ = packed(written(tmp_path / name, slab(*constraints)))
    assert [dict2constraint(x).todict() for x in decode(values["constraints"])] == [x.todict() for x in constraints]


@pytest.mark.parametrize("name", ASE_FILES)
def test_the_atoms_own_arrays_and_the_calculators_settings(tmp_path, name):
    atoms = slab(tags=[1, 2, 3], momenta=np.eye(3), masses=[63, 64, 65], magmoms=[1, 0, -1], charges=[0.5, 0, -0.5])
    atoms.calc = EMT(asap_cutoff=True)
    forces = atoms.get_forces()
    values, arrays = packed(written(tmp_path / name, atoms))
    assert all(arrays[key] == array.tolist() for key, array in atoms.arrays.items() if key != "numbers")
    assert (values["calculator"], arrays["forces"]) == ("emt", forces.tolist())
    assert json.loads(values["calculator_parameters"]) == {"asap_cutoff": True}


def test_two_values_under_one_name_are_both_kept(tmp_path):
    atoms = slab(info={"energy": -1.0, "free_energy": -3.0, "mixed": ["a", 1]})
    atoms.calc = SinglePointCalculator(atoms, energy=-2.0, free_energy=-3.0)
    values, _ = packed(written(tmp_path / "a.traj", atoms))
    assert (values["energy"], values["info.energy"], json.loads(values["mixed"])) == (-2, -1, ["a", 1])
    assert "info.free_energy" not in values and "calculator" not in values
    ase.db.connect(tmp_path / "a.db").write(atoms, level="pbe", data={"energy": -1.0, "level": "hse"})
    values, _ = packed(tmp_path / "a.db")
    assert [values[key] for key in ("energy", "data.energy", "level", "data.level")] == [-2, -1, "pbe", "hse"]


def test_the_bands_of_a_dft_programs_output():
    atoms, bands = slab(celldisp=[1, 2, 3]), np.arange(12.0).reshape(2, 2, 3)
    kpoints = [SinglePointKPoint((1 + 2 * k) / 4, s, k, bands[s, k], -bands[s, k]) for k in (0, 1) for s in (0, 1)]
    atoms.calc = SinglePointDFTCalculator(atoms, efermi=4.5, kpts=kpoints, energy=-1.0)
    values = {name: value.tolist() for name, value in frame_of_atoms(atoms, "", 0).values.items()}
    assert (values["eigenvalues"], values["occupations"]) == (bands.tolist(), (-bands).tolist())
    assert (values["fermi_level"], values["kpoint_weights"], values["celldisp"]) == (4.5, [0.25, 0.75], [1, 2, 3])


def dump(path, columns, *atoms, newline="\n"):
    box = "ITEM: BOX BOUNDS pp pp pp\n" + "0 9\n" * 3
    header = f"ITEM: TIME\n0.5\nITEM: TIMESTEP\n7\nITEM: NUMBER OF ATOMS\n{len(atoms)}\n{box}ITEM: ATOMS {columns}\n"
    path.write_text(header + "\n".join([*atoms, ""]), newline=newline)
    return path


def test_a_lammps_dump_keeps_its_columns_and_gets_no_energy_or_masses(tmp_path):
    atoms = "10 2 4 1 1 1 1 2 3 0.5 0 0 -1", "9 1 3 0 0 0 4 5 6 0.25 0 0 2"
    values, arrays = packed(path := dump(tmp_path / "a.dump", "id type mol x y z fx fy fz vx vy vz ix", *atoms))
    assert [arrays[key] for key in ("id", "mol", "ix", "vx")] == [[9, 10], [3, 4], [2, -1], [0.25, 0.5]]
    assert arrays["forces"] == [[4, 5, 6], [1, 2, 3]] and "momenta" not in arrays
    assert values["time"] == 0.5 and "energy" not in values
    with pytest.raises(pt.PatternedError, match="no frame has the label 'energy'"):
        ReduStatScanner(path).scan()


@pytest.mark.parametrize(("column", "words", "species"), [("mol", "11", ["1", "1"]), ("element", "HH", ["H", "H"])])
def test_lammps_types_are_elements_only_if_the_dump_says_so(tmp_path, column, words, species):
    path = dump(tmp_path / "a.dump", f"type x y z {column}", *(f"1 0 0 0 {word}" for word in words), newline="\r\n")
    assert pack(path, tmp_path / "store")[0].species == species


def test_maces_weights(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        config = file.create_group("config_batch_0/config_0")
        config["atomic_numbers"] = [1]
        for name, weight in ("energy", 0.25), ("charge", 1.0):
            config[f"properties/{name}"], config[f"property_weights/{name}"] = 2.0, weight
    assert packed(path)[0] == {"energy": 2, "energy_weight": 0.25, "charge": 2}


def test_deepmds_files_beside_the_sets(tmp_path):
    (path := tmp_path / "a").joinpath("set.000").mkdir(parents=True)
    np.save(path / "set.000/energy.npy", [1.0])
    for name, text in {"type": "0 0", "energy": "1", "bonds": "# begin, end, order\n0 1 2"}.items():
        (path / f"{name}.raw").write_text(text)
    assert packed(path)[0] == {"energy": 1, "bonds": [[0, 1, 2]]}
    (path / "virial.raw").write_text("0 " * 9)
    with pytest.raises(pt.FormatError, match="virial.raw would be lost"):
        pack(path, tmp_path / "other")


@pytest.fixture
def pack_as_before(monkeypatch):
    """Packs as the earlier readers did, given what they made of a frame."""

    def run(source, out, earlier):
        with monkeypatch.context() as patch:
            patch.setattr(builder, "READERS", 2)
            patch.setattr(sources, "read_frames", lambda *arguments: map(earlier, read_frames(*arguments)))
            pack(source, out)
        return out

    return run


def test_an_earlier_store_knows_its_source_and_verify_names_what_it_lacks(tmp_path, pack_as_before):
    text = "1\ni = 1, energy: -1.5\nH 0 0 0 0.25\n"
    (source := tmp_path / "a.xyz").write_text(text)
    values = {"i": np.array("1,"), "energy:": np.array(True), "-1.5": np.array(True)}
    out = pack_as_before(
        source, tmp_path / "store", lambda x: replace(x, values=values, arrays={"pos": x.arrays["pos"]})
    )
    assert {problem.field for problem in verify(out).problems} == {"values/i", "values/energy", "arrays/extra_columns"}
    (moved := source.rename(tmp_path / "b.xyz")).write_text(text * 2)
    assert [item.energy for item in pack(moved, out, append=True)] == [None, -1.5]
    moved.write_text(text.replace("H 0", "H 1") * 3)
    with pytest.raises(StoreError, match="has changed since it was packed"):
        pack(moved, out, append=True)


def test_an_earlier_store_that_lacks_only_remarks_is_sound(tmp_path, pack_as_before):
    (source := tmp_path / "a.xyz").write_text("1\nhydrogen\nH 0 0 0\n")
    out = pack_as_before(source, tmp_path / "store", lambda x: replace(x, values={"hydrogen": np.array(True)}))
    assert verify(out).matched == 1

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stats_data import NAMES, WRITERS, bits, frames_of, molecules, write_hdf5, write_lmdb, write_system, write_xyz

import patterned as pt
from patterned import thresholds
from patterned.stats import ReduStatAccumulator, ReduStatScanner, find_sources
from patterned.stats.readers import open_source, read_frames_at, xyz_text


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(thresholds, "XYZ_CHUNK_BYTES", 300)
    monkeypatch.setattr(thresholds, "DEEPMD_SLICE_FRAMES", 4)
    monkeypatch.setattr(thresholds, "LMDB_MAPPED_BYTES", 0)


def rows_of(blocks):
    """Each frame's position, composition and label."""
    for block in blocks:
        counts = np.broadcast_to(block.counts, (len(block.positions), block.counts.shape[-1]))
        for number, position in enumerate(block.positions):
            composition = {block.names[t]: n for t, n in enumerate(counts[number]) if n}
            yield position, composition, block.labels[0][number].tolist()


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_frames_and_the_same_bits(tmp_path, name):
    types, counts, energies = molecules(30)
    WRITERS[name](tmp_path / name, types, energies)
    expected = ReduStatAccumulator(4, type_map=NAMES)
    expected.add(counts, energies)
    assert bits(ReduStatScanner(tmp_path, "energy").solve()) == bits(expected.solve())
    frames = frames_of(tmp_path)
    assert [frame.species for frame in frames] == [[NAMES[t] for t in row if t >= 0] for row in types]
    assert [frame.values["energy"].tolist() for frame in frames] == energies.tolist()
    if name != "a.hdf5":
        assert [(f.position, f.values["energy"]) for f in frames_of(tmp_path, 17)] == list(enumerate(energies))[17:]
        source = open_source(*find_sources(tmp_path))
        picked = read_frames_at(source.name, [0, 1, 18, 29, 30])
        assert [frame.values["energy"] for frame in picked] == energies[[0, 1, 18, 29]].tolist()
        parts = [[row[0] for row in rows_of(source.shared_blocks(["energy"], part, 3))] for part in range(3)]
        assert all(parts) and sorted(sum(parts, [])) == list(range(30))


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "a.db"])  # SQLite stores NaN as no value.
def test_a_bad_label_names_its_file_and_frame(tmp_path, name):
    types, _, energies = molecules(30)
    energies[23] = np.nan
    WRITERS[name](tmp_path / name, types, energies)
    where = "#/systems/0023, frame 0" if name == "a.hdf5" else ", frame 23"
    with pytest.raises(pt.FormatError, match=f"{name}{where}: energy must be finite"):
        ReduStatScanner(tmp_path, "energy").scan()
    with pytest.raises(pt.PatternedError, match="no frame has the label 'Energy'; the keys found are: .*energy"):
        ReduStatScanner(tmp_path, "Energy").scan()


def test_frames_without_the_label_are_left_out_and_counted(tmp_path):
    types, _, energies = molecules(30)
    some = [None if number % 3 else energy for number, energy in enumerate(energies.tolist())]
    write_xyz(tmp_path / "a.xyz", types, some)
    write_lmdb(tmp_path / "b", types, some)
    (write_system(tmp_path / "c", types, sets=3, energy=energies) / "set.001/energy.npy").unlink()
    scan = ReduStatScanner(tmp_path, "energy").scan()
    assert (scan.frames, scan.unlabelled) == (40, 50)


def test_systems_are_joined_by_name_and_found_once(tmp_path):
    write_system(tmp_path / "a", [1, 0, 0], ["H", "O", "unused"], energy=np.float32([5, 5]))
    inner = write_system(tmp_path / "a/b", [0, 0], ["O"], energy=[[6.0]])
    np.savetxt(inner / "energy.raw", [99.0])
    (tmp_path / "loop").symlink_to(tmp_path)
    fit = ReduStatScanner([tmp_path, inner], "energy", type_map=["O", "H"]).solve()
    assert (fit.bias.tolist(), fit.frames) == ([3, 1], 3)
    with pytest.raises(pt.FormatError, match=r"frame 0: it has H, which is not in the type map \(O\)"):
        ReduStatScanner(tmp_path, "energy", type_map=["O"]).scan()


def test_a_system_without_names_needs_a_type_map(tmp_path):
    path = write_system(tmp_path / "a", [1, 1], None, energy=[4.0])
    assert ReduStatScanner(path, type_map=["H", "O"]).solve({"H": 5}).bias.tolist() == [5, 2]
    assert frames_of(path)[0].types.tolist() == [1, 1]
    for type_map, message in (None, "a type map must be given"), (["H"], "only 1 names"):
        with pytest.raises(pt.FormatError, match=message):
            ReduStatScanner(path, type_map=type_map).scan()


def test_deepmd_fields_keep_their_dtype_and_lose_their_padding(tmp_path):
    hessian, coord = np.arange(81.0).reshape(9, 9), np.arange(9, dtype=np.float32)
    fields = {"coord": [coord], "box": [coord], "hessian": [hessian.ravel()], "atom_ener": [[1.0, 2.0, 3.0]]}
    (frame,) = frames_of(write_system(tmp_path / "a", [[3, -1, 0]], **fields))
    assert frame.species == ["O", "H"] and frame.values["box"].shape == (9,)
    assert frame.arrays["coord"].dtype == np.float32 and frame.arrays["coord"].tolist() == [[0, 1, 2], [6, 7, 8]]
    assert frame.arrays["atom_ener"].tolist() == [1, 3]
    assert (frame.matrices["hessian"] == np.delete(np.delete(hessian, [3, 4, 5], 0), [3, 4, 5], 1)).all()


def test_a_set_of_one_flat_frame(tmp_path):
    path = write_system(tmp_path / "a", [0], coord=np.zeros(3), dipole=[1.0, 2.0, 3.0])
    assert ReduStatScanner(path, "dipole").solve().bias.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_raw_text_as_editors_save_it(tmp_path, encoding, newline):
    path, mark = write_system(tmp_path / "a", [0], sets=0), "\ufeff" * encoding.endswith("be")
    text = mark + "# eV\n" + "".join(f"{n}.0D0\n\n" for n in range(11))
    (path / "energy.raw").write_text(text, encoding, newline=newline)
    assert [frame.values["energy"].tolist() for frame in frames_of(path)] == list(range(11))


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])


def scramble(path):
    data = path.read_bytes()
    path.write_bytes(data[:40] + bytes(20) + data[60:])


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("sets", lambda p: cut_short(p / "set.001/energy.npy"), "set.001/energy.npy is damaged"),
        ("sets", lambda p: np.save(p / "set.001/energy.npy", [1.0]), r"shape \(1,\), but .* has 10 frames"),
        ("sets", lambda p: (p / "set.001/real_atom_types.npy").unlink(), "set.001 lacks"),
        ("sets", lambda p: np.save(p / "set.001/real_atom_types.npy", [[0, 4]] * 10), "frame 10: atom 1 has type 4"),
        ("sets", lambda p: np.save(p / "set.002/real_atom_types.npy", [[-2]] * 10), "frame 20: atom 0 has type -2"),
        ("sets", lambda p: (p / "type.raw").write_text("H H"), "type.raw must hold integers"),
        ("raw", lambda p: (p / "energy.raw").write_text("1\n" * 29 + "x\n"), "energy.raw, frame 29: expected numbers"),
        ("raw", lambda p: (p / "energy.raw").write_text("1\n" * 29 + "1 2\n"), "frame 29: 2 values"),
        ("a.xyz.gz", cut_short, "damaged gzip"),
        ("a.xyz.xz", cut_short, "damaged xz"),
        ("a.xyz.xz", scramble, "damaged xz"),
        ("a.extxyz.bz2", cut_short, "damaged bzip2"),
        ("a.extxyz.bz2", scramble, "damaged bzip2"),
        ("a.aselmdb", cut_short, "cut short"),
        ("a.db", cut_short, "ASE cannot read it"),
        ("a.traj", cut_short, "ASE cannot read it"),
        ("mace.h5", cut_short, "cannot be read as HDF5"),
        ("a.hdf5", cut_short, "cannot be read as HDF5"),
        ("a.lmdb", lambda p: cut_short(p / "data.mdb"), "cut short"),
    ],
)
def test_damaged_files(tmp_path, name, damage, message):
    types, _, energies = molecules(30)
    damage(WRITERS[name](tmp_path / name, types, energies))
    for read in ReduStatScanner(tmp_path, "energy").scan, lambda: frames_of(tmp_path):
        with pytest.raises(pt.FormatError, match=message):
            read()


def test_lmdb_with_a_missing_record(tmp_path):
    types, _, energies = molecules(5)
    with pytest.raises(pt.FormatError, match="frame 3: the record 000003 is missing"):
        ReduStatScanner(write_lmdb(tmp_path / "a", types, energies, skip=[3])).scan()


def test_an_hdf5_group_can_be_addressed(tmp_path):
    types, _, energies = molecules(5)
    path = write_hdf5(tmp_path / "a.h5", types, energies)
    assert [frame.values["energy"] for frame in frames_of(f"{path}#/systems/0002")] == [energies[2]]
    with pytest.raises(pt.FormatError, match="no group /other"):
        find_sources(f"{path}#other")


@pytest.mark.parametrize(
    ("line", "energy"),
    [
        ("energy=-15", -15),
        ('free_energy=1 cut_off_energy="650 eV" energy=2 note="its energy=3"', 2),
        ("note='energy=3 \\' energy=4' flag energy = 2.5", 2.5),
        ("energy=1 energy=-1.5D+01", -15),
        ('energy="7.5"', 7.5),
        ("empty= energy=3 rest={energy=9 a}", 3),
        ('"energy"=4\tpbc=[T, T, F]', 4),
        ('energy="1 2 3"', [1, 2, 3]),
        ("energy=[1, 2.5]", [1, 2.5]),
        ("energy={1 2}", [1, 2]),
        ("energy=[[1, 2], [3, 4]]", [[1, 2], [3, 4]]),
        ('energy="_JSON [[1.5, 2]]"', [[1.5, 2]]),
    ],
)
def test_xyz_pairs(tmp_path, line, energy):
    (path := tmp_path / "a.xyz").write_text(f"1\n{line}\nH 0 0 0\n")
    assert ReduStatScanner(path).solve().bias.tolist() == [energy]
    assert frames_of(path)[0].values["energy"].tolist() == energy


@given(st.lists(st.sampled_from(["e", "e=", "ee=", "=", " ", " ", '"', "'", "1", "2 ", "\\", "{", "}", "e=3 "])))
def test_the_quick_pattern_never_disagrees_with_the_tokeniser(parts):
    line = "".join(parts).encode()
    found = xyz_text.plain_line(["e"]).fullmatch(line)
    assert found is None or (found[1] and found[1].decode()) == xyz_text.split_pairs(line).get("e")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_xyz_layouts(tmp_path, encoding, newline):
    text = """
 2
Properties=pos:R:3:species:S:1 energy=1 unit=Å
  0 0 0\tZN
  0 0 1 a_long_type_name

2
energy=2 Properties=species:S:1:Z:I:1
X 8
X 1
0
energy=3
1
energy=4
6 0 0 0 extra"""
    (path := tmp_path / "a.xyz").write_text(text, encoding, newline=newline)
    species = [["Zn", "a_long_type_name"], ["O", "H"], [], ["6"]]
    assert [frame.species for frame in frames_of(path)] == species
    expected = [(number, dict.fromkeys(names, 1), number + 1) for number, names in enumerate(species)]
    assert list(rows_of(open_source(str(path)).blocks(["energy"]))) == expected


def test_an_xyz_frame_longer_than_a_chunk(tmp_path):
    path = write_xyz(tmp_path / "a.xyz", [[0] * 200, [1] * 300, [0]], [200.0, 600.0, 1.0])
    assert ReduStatScanner(path).solve().bias.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ("3\nenergy=1\nH 0 0 0\n", "the file ends after 1 of its 3 atoms"),
        ("1\nenergy=1\nH 0 0", "atom 0 has 3 columns"),
        ("2\nenergy=1\nH 0 0 0\n1\nenergy=1\nH 0 0 0\n", "atom 1 has 1 columns"),
        ("H 0 0 0\n", "expected the number of atoms"),
        ("1\nenergy=high\nH 0 0 0\n", "energy is 'high', not a number"),
        ("1\nenergy=1,5\nH 0 0 0\n", "energy is '1,5', not a number"),
        ("1\nenergy=1_5\nH 0 0 0\n", "energy is '1_5', not a number"),
        ("1\nenergy=F\nH 0 0 0\n", "energy is False, not a number"),
        ('1\nenergy="1 2"\nH 0 0 0\n', r"energy has shape \(2,\)"),
        ("1\nenergy=1 Properties=pos:R:3\n0 0 0\n", "Properties has neither"),
        ("1\nenergy=1 Properties=species:S\nH\n", "Properties must list"),
        ("1\nenergy=1 Properties=Z:I:1\n200\n", "no element has the atomic number 200"),
    ],
)
def test_bad_xyz_frames(tmp_path, frame, message):
    (path := tmp_path / "a.xyz").write_text("1\nenergy=1\nH 0 0 0\n" * 20 + frame)
    with pytest.raises(pt.FormatError, match=f"a.xyz, frame 20: {message}"):
        ReduStatScanner(path).scan()

"""The comment lines that programs write in plain XYZ files."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stats_data import frames_of

import patterned as pt
from patterned.stats import ReduStatScanner
from patterned.stats.readers import xyz_text
from patterned.store import pack


def hydrogen(path, *lines):
    path.write_text("".join(f"2\n{line}\nH 0 0 0\nH 0.74 0 0\n" for line in lines))
    return path


@pytest.mark.parametrize(
    ("line", "label", "others"),
    [
        (" energy: -1.5 gnorm: 0.0003 xtb: 6.5.1 (abcdef)", "energy", {"gnorm": 0.0003, "xtb": "6.5.1"}),
        ("energy:-0.15D+01 gnorm:.1", "energy", {"gnorm": 0.1}),
        ("        -1.50000000   0.731 !CONF1", "energy", {}),
        ("Coordinates from ORCA-job /tmp/x_1 E -1.5", "E", {}),
        (
            "# ORCA AIMD Position Step 26, t=2.5 fs, E_Pot=-1.5 Hartree, Unit is Angstrom",
            "E_Pot",
            {"Step": 26, "t": 2.5},
        ),
        (" i =        1, time =        0.500, E =       -1.5000000000", "E", {"i": 1, "time": 0.5}),
        ("E=-1.5,i=1;pbc=[T, F], name='a b'", "E", {"i": 1, "pbc": [True, False], "name": "a b"}),
        ("E=-1.5, i=1", "E", {"i": 1}),
        ("h2.pdb\tEnergy (eV):  -1.5", "Energy", {}),
        ("energy -1.5 dipole=0.5 1 2 charge=0", "energy", {"dipole": [0.5, 1, 2], "charge": 0}),
        ('it\'s not "energy: 3" \\n but energy: -1.5', "energy", {}),
    ],
)
def test_the_numbers_are_read_and_the_line_is_kept(tmp_path, line, label, others):
    path = hydrogen(tmp_path / "a.xyz", line, f"{label}=-1.5")
    fit = ReduStatScanner(path, label).solve()
    assert (fit.bias.tolist(), fit.frames) == ([-0.75], 2)
    item = pack(path, tmp_path / "store")[0]
    values = {key: value.tolist() for key, value in item.to_frame().values.items()}
    assert values == {label: -1.5, **others, "comment": line.strip()}
    assert item.energy == -1.5


def test_a_number_alone_is_the_energy_unless_it_is_a_count(tmp_path):
    scanner = ReduStatScanner(hydrogen(tmp_path / "a.xyz", "  -1.25  ", "0.25", "12", "0 1", "", "water"))
    assert (scanner.solve().bias.tolist(), scanner.scan().unlabelled) == ([-0.25], 4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("energy: -1,5", "energy is '-1,5', not a number"),
        ("energy: -1.5eV", "energy is '-1.5eV', not a number"),
        ("i = 1, energy = ********", r"energy is '\*+', not a number"),
        ("total energy: -5 kinetic energy: 1", "energy is '-5 or 1', not a number"),
        ("energy: NaN gnorm: NaN", "energy must be finite"),
        ("energy: gnorm: 1", "the keys found are: comment, gnorm, pos"),
        ("Coordinates from ORCA-job x E -76.1", "the keys found are: E, comment, pos"),
    ],
)
def test_a_line_without_one_clear_energy_is_refused(tmp_path, line, message):
    with pytest.raises(pt.PatternedError, match=message):
        ReduStatScanner(hydrogen(tmp_path / "a.xyz", line)).scan()


def test_frames_are_chosen_by_their_comments(tmp_path):
    path = hydrogen(tmp_path / "a.xyz", "i = 1, E = -2.0", "i=2, E=-4.0", "i=2 E=-8.0")
    assert ReduStatScanner(path, "E", where={"i": 2}).solve().bias.tolist() == [-3]


def test_a_line_with_properties_keeps_to_the_format(tmp_path):
    (frame,) = frames_of(hydrogen(tmp_path / "a.xyz", "Properties=species:S:1:pos:R:3 name=a, relaxed 2"))
    assert {key: value.tolist() for key, value in frame.values.items()} == {"name": "a,", "relaxed": True, "2": True}


@given(st.lists(st.sampled_from(["e", "e=", "e=3", "=", " ", " ", ",", ";", ":", "1", '"', "x=", "e=3 "])))
def test_the_quick_pattern_takes_no_comment(parts):
    line = "".join(parts).encode()
    if found := xyz_text.plain_line(["e"]).fullmatch(line):
        pairs = xyz_text.split_pairs(line)
        assert "comment" not in pairs and (found[1] and found[1].decode()) == pairs.get("e")


@pytest.mark.parametrize(
    ("ends", "kept"),
    [
        (["0.5", "-0.5"], [0.5, -0.5]),
        (["1 2 3", "4 5 6D0"], [[1, 2, 3], [4, 5, 6]]),
        (["fixed 1", ""], ["fixed 1", ""]),
    ],
)
def test_columns_that_no_header_declares_are_kept(tmp_path, ends, kept):
    (path := tmp_path / "a.xyz").write_text("2\n\n" + "".join(f"H 0 0 1 {end}\n" for end in ends))
    (frame,) = frames_of(path)
    assert frame.arrays["extra_columns"].tolist() == kept and np.array_equal(frame.arrays["pos"], [[0, 0, 1]] * 2)


@pytest.mark.parametrize(("name", "kept"), [("O", None), ("OW", ["OW"])])
def test_names_beside_atomic_numbers_are_kept(tmp_path, name, kept):
    (path := tmp_path / "a.xyz").write_text(f"1\nProperties=species:S:1:Z:I:1\n{name} 8\n")
    (frame,) = frames_of(path)
    assert frame.species == ["O"] and np.asarray(frame.arrays.get("species")).tolist() == kept

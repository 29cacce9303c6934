import json

import numpy as np
import pytest
from stats_data import NAMES, dense_fit, molecules, write_system, write_xyz

from patterned.stats.plot import Histogram

TYPES, COUNTS, ENERGIES = molecules(50)


@pytest.fixture
def fit(command, tmp_path):
    path = write_xyz(tmp_path / "a.xyz", TYPES, ENERGIES, 'model=-7.5 dipole="1 2 3"')
    return lambda *options: command("fit-stats", path, "--label", "energy", *options)


@pytest.mark.parametrize(
    ("options", "labels", "reference"),
    [
        ([], ENERGIES, {}),
        (["--intensive", "--assign", "H=-1e1"], ENERGIES, {"intensive": True, "assigned": {0: -10}}),
        (["--exclude", "C", "--exclude", "O"], ENERGIES, {"exclude": [1, 3]}),
        (["--rcond", "0.4"], ENERGIES, {"rcond": 0.4}),
        (["--minus", "model"], ENERGIES + 7.5, {}),
        (["--label", "dipole", "--assign", "O=[0,1,2]"], [[1, 2, 3]] * 50, {"assigned": {3: [0, 1, 2]}}),
    ],
)
def test_json(fit, options, labels, reference):
    status, out, _ = fit("--format", "json", *options)
    result, (bias, std, rank) = json.loads(out), dense_fit(COUNTS, labels, **reference)
    assert (status, result["frames"], result["rank"], result["sample"]) == (0, 50, rank, None)
    assert result["type_map"] == result["observed"] == list(result["bias"]) == NAMES
    np.testing.assert_allclose([*result["bias"].values(), result["std"]], [*bias, std], atol=1e-8)


def test_the_table_and_both_hand_overs_hold_the_same_numbers(fit):
    order = "--type-map", "O,F,H,N,C"
    bias = json.loads(fit(*order, "--format", "json")[1])["bias"]
    deepmd = {"type_map": list("OFHNC"), "preset_out_bias": {"energy": list((bias | {"F": None}).values())}}
    assert json.loads(fit(*order, "--format", "deepmd")[1]) == deepmd
    mace = {"1": bias["H"], "6": bias["C"], "7": bias["N"], "8": bias["O"]}
    assert json.loads(fit(*order, "--format", "mace")[1]) == mace
    status, table, err = fit(*order)
    rows = [line.split() for line in table.splitlines()]
    assert (status, rows[1], rows[2]) == (0, ["O", repr(bias["O"])], ["F", "none", "not", "observed"])
    assert len(err.splitlines()) == 1 and "no fitted frame has F," in err
    assert f"energy from {ENERGIES.min()} to {ENERGIES.max()}" in table


def test_type_blind(fit):
    result = json.loads(fit("--type-blind", "--format", "json")[1])
    per_atom = ENERGIES / COUNTS.sum(1)
    np.testing.assert_allclose([*result["bias"].values(), result["std"]], [*[per_atom.mean()] * 4, per_atom.std()])


def test_says_what_was_sampled_left_out_or_inseparable(command, tmp_path):
    write_xyz(tmp_path / "a.xyz", [[0, 0, 3]] * 9, [None, *[5.0] * 7, None])
    write_xyz(tmp_path / "b.xyz", [[1]], [2.0])
    status, out, err = command("fit-stats", tmp_path, "--label", "energy", "--sample", 3)
    assert status == 0 and "4, a sample of at most 3" in out
    for remark in "a sample", "left out 1 of 5 frames", "cannot separate H, O", "single atom (1)":
        assert remark in err


def test_per_atom(command, tmp_path):
    dipoles = np.random.default_rng(0).normal(size=(50, 7, 3))
    write_system(tmp_path / "a", TYPES, atomic_dipole=dipoles.reshape(50, -1))
    write_system(tmp_path / "b", [0, 4], [*NAMES, "F"], dipole=[[1.0, 2.0, 3.0]])
    options = "--per-atom", "--format", "json", "--type-map", "H,C,N,O,F"
    alone = json.loads(command("fit-stats", tmp_path / "a", "--label", "atomic_dipole", *options)[1])
    both = json.loads(command("fit-stats", tmp_path, "--label", "dipole", *options)[1])
    for number, name in enumerate(NAMES):
        own = dipoles[number == TYPES]
        np.testing.assert_allclose([alone["bias"][name], alone["std"][name]], [own.mean(0), own.std(0)])
        assert both["bias"][name] == alone["bias"][name]
    assert (alone["bias"]["F"], both["bias"]["F"], both["frames"]) == ([None] * 3, [0.5, 1, 1.5], 51)


def test_per_atom_labels_of_some_types_only(command, tmp_path):
    path = write_system(tmp_path / "a", [0, 3, 0], atomic_dipole=[[1.0, 2, 3], [3, 4, 5]])
    arguments = "fit-stats", path, "--label", "dipole", "--per-atom", "--format", "json"
    assert "exclude the types that it leaves out" in command(*arguments)[2]
    assert json.loads(command(*arguments, "--exclude", "H")[1])["bias"] == {"H": [0, 0, 0], "O": [2, 3, 4]}


@pytest.mark.parametrize("options", [[], ["--label", "pos", "--per-atom"]])
def test_plot(fit, tmp_path, options):
    assert fit("--plot", tmp_path / "fit.svg", *options)[0] == 0
    picture = (tmp_path / "fit.svg").read_text()
    assert all(f"<!-- {text} -->" in picture for text in [*NAMES, "Residuals"])


def test_the_histogram_widens_without_losing_a_value():
    histogram, random = Histogram(), np.random.default_rng(0)
    batches = [np.zeros(3), *(random.normal(size=100) * scale for scale in (1, 50, 3))]
    for batch in batches:
        histogram.add(batch)
    assert (histogram.counts == np.histogram(np.concatenate(batches), histogram.edges)[0]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--label", "E"], "keys found are: dipole, energy, model, pos"),
        (["--label", "pos"], "needs a per-atom fit"),
        (["--per-atom"], "no frame has the per-atom label 'energy'"),
        (["--minus", "absent"], "no frame has the label 'absent'"),
        (["--minus", "dipole"], "dipole has shape (3,)"),
        (["--assign", "Xe=1"], "cannot assign Xe"),
        (["--assign", "H=1", "--assign", "H=2"], "two different values"),
        (["--assign", "H=[1,2]"], "shape ()"),
        (["--assign", "H=NaN"], "expected NAME=JSON"),
        (["--assign", "H"], "expected NAME=JSON"),
        (["--exclude", "Xe"], "cannot exclude Xe"),
        (["--type-map", "H,H"], "different names"),
        (["--sample", "0"], "at least 1"),
        (["--label", "dipole", "--format", "mace"], "one number for each element"),
        (["--plot", "fit.txt"], "must end in"),
    ],
)
def test_mistakes_are_named(fit, options, message):
    status, out, err = fit(*options)
    assert status and not out and message in err.splitlines()[-1]


def test_paths_without_frames(command, tmp_path):
    assert "holds no DeePMD system" in command("fit-stats", tmp_path, "--label", "e")[2]
    assert "No such file" in command("fit-stats", tmp_path / "a.xyz", "--label", "e")[2]
    (tmp_path / "a.xyz").touch()
    assert "holds no frames" in command("fit-stats", tmp_path, "--label", "e")[2]

"""Choosing, grouping and leaving out frames, against dense least squares on the same rows."""

import json

import numpy as np
import pytest
import torch
from stats_data import NAMES, WRITERS, as_atoms, bits, dense_fit, molecules, write_lmdb, write_system, write_xyz

import patterned as pt
from patterned import thresholds, tolerances
from patterned.stats import Block, Frame, RankWarning, ReduStatScanner
from patterned.store import fit_sources, pack

TYPES, COUNTS, ENERGIES = molecules(90)
CHARGES, HEADS = np.arange(90) % 3 - 1, np.where(np.arange(90) % 2, "r2 scan", "pbe")
INFOS = [{"q": q, "head": head} for q, head in zip(CHARGES.tolist(), HEADS.tolist(), strict=True)]
PAIRS = [f'q={info["q"]:+.1f} head="{info["head"]}"' for info in INFOS]
SPECIES = [[NAMES[t] for t in row if t >= 0] for row in TYPES]


class OwnSource:
    name, fingerprint, fields = "mine", str, list

    def blocks(self, keys):
        yield Block(NAMES, COUNTS, [ENERGIES], np.arange(90))

    def frames(self):
        for number, info in enumerate(INFOS):
            yield Frame(SPECIES[number], values=info | {"energy": ENERGIES[number]}, position=number)


DATA = {
    "xyz": lambda path: write_xyz(path / "a.xyz", TYPES, ENERGIES, PAIRS),
    "store": lambda path: fit_sources(pack(DATA["xyz"](path), path / "store", shard_frames=50).path),
    "lmdb": lambda path: write_lmdb(path / "a", TYPES, ENERGIES, extra=INFOS),
    "deepmd": lambda path: write_system(path / "a", TYPES, sets=2, energy=ENERGIES, q=CHARGES * 1.0, head=HEADS),
    "atoms": lambda path: as_atoms(TYPES, ENERGIES, INFOS),
    "items": lambda path: [{"counts": COUNTS[n], "energy": ENERGIES[n], **INFOS[n]} for n in range(90)],
    "one batch": lambda path: [{"atype": TYPES, "energy": ENERGIES, "q": torch.tensor(CHARGES), "head": list(HEADS)}],
    "own source": lambda path: OwnSource(),
}
for file in "a.traj", "a.db", "a.aselmdb", "mace.h5":
    DATA[file] = lambda path, file=file: WRITERS[file](path / file, TYPES, ENERGIES, INFOS)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(thresholds, "XYZ_CHUNK_BYTES", 3000)
    monkeypatch.setattr(thresholds, "GATHERED_ATOM_FRAMES", 20)


def assert_fits(fit, rows, labels=ENERGIES, **options):
    bias, std, _ = dense_fit(COUNTS[rows], labels[rows], **options)
    np.testing.assert_allclose([*fit.bias, fit.std], [*bias, std], rtol=1e-9)
    assert fit.frames == len(COUNTS[rows])


@pytest.mark.parametrize("kind", DATA)
def test_every_source_is_chosen_from_and_grouped_alike(tmp_path, kind):
    data = DATA[kind](tmp_path)
    scanner = ReduStatScanner(data, type_map=NAMES, where={"head": "r2 scan", "q": ["+1", -1.0]}, group_by="q")
    fits = scanner.solve_groups()
    assert list(fits) == ["-1", "1"] and scanner.scan().unchosen == 60
    for charge, fit in fits.items():
        assert_fits(fit, (int(charge) == CHARGES) & (HEADS == "r2 scan"))


def test_a_blend_of_heads_and_an_inseparable_group_are_named(tmp_path):
    path = DATA["xyz"](tmp_path)
    with pytest.raises(pt.PatternedError, match=r"q=0: the frames have several heads \(pbe, r2 scan\)"):
        ReduStatScanner(path, where={"q": 0}, group_by="q").solve_groups()
    water = write_xyz(tmp_path / "b.xyz", [[0, 0, 3]], [1.0], "head=water")
    with pytest.warns(RankWarning) as said:
        fits = ReduStatScanner([path, water], group_by="head").solve_groups()
    assert "head=water: the data cannot separate H, O" in str(said[0].message)
    assert fits["water"].type_map == NAMES and fits["water"].observed == ["H", "O"]


def test_every_frame_is_accounted_for(tmp_path, command):
    pairs = ["s=1 g=a"] * 80 + ["s=2 g=a"] * 4 + ["s=1"] * 3 + ["s=1 g=b"] * 3
    labels = [np.nan, np.inf, None, *ENERGIES[3:87].tolist(), None, None, None]
    path = write_xyz(tmp_path / "a.xyz", TYPES, labels, pairs)
    arguments = "fit-stats", path, "--label", "energy", "--where", "s=1", "--group-by", "g", "--skip-invalid"
    arguments += "--cache", tmp_path / "sums", "--outliers", 1
    first, cached = (command(*arguments, "--format", "json") for _ in range(2))
    result = json.loads(first[1])
    counts = [result[key] for key in ("frames", "invalid", "unlabelled", "unchosen", "ungrouped")]
    assert first == cached and counts == [77, 2, 4, 4, 3] and "bias" not in result
    np.testing.assert_allclose(list(result["groups"]["a"]["bias"].values()), dense_fit(COUNTS[3:80], ENERGIES[3:80])[0])
    for remark in (
        "g=b gets no fit",
        "2 of 86 chosen frames, which have no finite",
        "3 of 86 chosen frames, which have no g",
    ):
        assert remark in first[2]
    table = command(*arguments, "--plot", tmp_path / "fit.svg")[1]
    assert table.startswith("g=a\n") and "77 (1 more have no label, 2 more have an invalid label)" in table
    assert repr(result["groups"]["a"]["outliers"][0]["residual"]) in table


@pytest.mark.parametrize("label", ["", "energy", "energy=None", "energy=T"])
def test_a_label_of_none_is_absent_and_never_a_number(tmp_path, label):
    path = write_xyz(tmp_path / "a.xyz", TYPES, [None, *ENERGIES[1:]], [label, *[""] * 89])
    assert_fits(ReduStatScanner(path).solve(), slice(1, None))
    frames = [Frame(names, values={"energy": x}) for names, x in zip(SPECIES, [True, None, *ENERGIES[2:]], strict=True)]
    assert_fits(ReduStatScanner(frames).solve(), slice(2, None))


def test_invalid_labels_of_every_kind(tmp_path):
    pairs = ["model=nan", "model=-Infinity", "model=*****", *["model=1"] * 87]
    scanner = ReduStatScanner(write_xyz(tmp_path / "a.xyz", TYPES, ENERGIES, pairs), minus="model", skip_invalid=True)
    assert_fits(scanner.solve(), slice(3, None), ENERGIES - 1)
    assert scanner.scan().invalid == 3
    with pytest.raises(pt.PatternedError, match="no frame has a finite number for energy"):
        ReduStatScanner(write_xyz(tmp_path / "b.xyz", [[0]], [np.nan]), skip_invalid=True).scan()


@pytest.mark.parametrize("kind", ["xyz", "lmdb", "one batch"])
def test_a_sample_counts_only_the_frames_that_are_fitted(tmp_path, kind):
    scanner = ReduStatScanner(DATA[kind](tmp_path), type_map=NAMES, where={"head": "pbe"}, sample=20)
    assert_fits(scanner.solve(), slice(0, 40, 2))


def test_a_per_atom_fit_has_the_same_options():
    values = np.random.default_rng(0).normal(size=TYPES.shape)
    values[4, 0], values[10, 1] = np.nan, 50
    items = [{"atype": TYPES[n], "atom_charge": values[n], "charge": True, **INFOS[n]} for n in range(90)]
    options = {"per_atom": True, "group_by": "head", "skip_invalid": True, "outliers": 2}
    fit = ReduStatScanner(items, "charge", type_map=NAMES, **options).solve_groups()["pbe"]
    rows = np.delete(np.arange(0, 90, 2), 2)
    np.testing.assert_allclose(fit.bias, [values[rows][TYPES[rows] == t].mean() for t in range(4)])
    assert (
        fit.outliers[0] == ("list", 10, pytest.approx(50 - fit.bias[TYPES[10, 1]])) and fit.outliers[1].position != 10
    )


@pytest.mark.parametrize("stored", [False, True])
def test_outliers_are_the_largest_residuals_in_their_own_files(tmp_path, stored):
    paths = [write_xyz(tmp_path / f"{n}.xyz", TYPES[n : n + 45], ENERGIES[n : n + 45]) for n in (0, 45)]
    data = fit_sources(pack(paths, tmp_path / "store", shard_frames=60).path) if stored else paths
    residuals = ENERGIES - COUNTS @ dense_fit(COUNTS, ENERGIES)[0]
    expected = [
        (str(paths[n // 45]), n % 45, pytest.approx(residuals[n], abs=1e-8)) for n in np.argsort(-abs(residuals))
    ]
    assert ReduStatScanner(data, outliers=7).solve().outliers == expected[:7]
    assert ReduStatScanner(data, outliers=500).solve(old_bias=[1, 2, 3, 4]).outliers == expected


def single_atoms(path, *frames):
    path.write_text("".join(f"1\n{pairs}\n{name} 0 0 0\n" for name, pairs in frames))
    return path


def test_isolated_atoms_become_assigned_biases(tmp_path):
    atoms = single_atoms(
        tmp_path / "atoms.xyz",
        *[("H", "energy=-13 config_type=IsolatedAtom")] * 2,
        ("H", 'energy=0 pbc="F F F"'),  # A marked frame wins.
        ("F", "energy=-9 config_type=isolated_atom"),
    )
    nitrogen = write_system(tmp_path / "n", [2], energy=[-1480.0])
    (nitrogen / "nopbc").touch()
    scanner = ReduStatScanner([write_xyz(tmp_path / "a.xyz", TYPES, ENERGIES), atoms, nitrogen], isolated_atoms=True)
    fit = scanner.solve()
    assert (fit.type_map, fit.frames, scanner.scan().isolated) == ([*NAMES, "F"], 90, 5)
    np.testing.assert_allclose(fit.bias, [*dense_fit(COUNTS, ENERGIES, assigned={0: -13, 2: -1480})[0], -9])
    assert scanner.solve({"H": 5}, old_bias={"N": 1}).bias[[0, 2]].tolist() == [5, -1479]
    assert ReduStatScanner(atoms, isolated_atoms=True).solve().bias.tolist() == [-13, -9]


def test_a_crystal_is_no_isolated_atom_and_disagreement_is_refused(tmp_path):
    crystal = single_atoms(tmp_path / "a.xyz", ("Cu", 'energy=-4 pbc="T T T"'))
    with pytest.warns(pt.PatternedWarning, match="no isolated atom"):
        assert ReduStatScanner(crystal, isolated_atoms=True).solve().frames == 1
    atoms = single_atoms(tmp_path / "b.xyz", *(("O", f"energy={n} q={n} config_type=IsolatedAtom") for n in (1, 2)))
    with pytest.raises(pt.PatternedError, match=r"isolated atoms of O disagree: 1.0 \(.*frame 0\) and 2.0"):
        ReduStatScanner(atoms, isolated_atoms=True).solve()
    fits = ReduStatScanner(atoms, isolated_atoms=True, group_by="q").solve_groups()
    assert {q: fit.bias.tolist() for q, fit in fits.items()} == {"1": [1], "2": [2]}


@pytest.mark.parametrize("kind", ["a.xyz", "a.lmdb", "a.traj", "mace.h5"])
def test_an_element_without_a_labelled_frame_is_named(tmp_path, command, kind):
    path = WRITERS[kind](tmp_path / kind, np.array([[0, 0], [0, 3]]), [2.0, None])
    assert "no fitted frame has O," in command("fit-stats", path, "--label", "energy")[2]


def test_deepmd_is_given_the_names_of_its_outputs(tmp_path, command):
    path = write_system(tmp_path / "a", [0, 0], polarizability=np.ones((1, 9)), dipole=np.ones((1, 3)))
    for label, ignored in ("polarizability", False), ("dipole", True):
        _, out, err = command("fit-stats", path, "--label", label, "--format", "deepmd")
        assert list(json.loads(out)["preset_out_bias"]) == [label] and ("will ignore" in err) == ignored


@pytest.mark.parametrize(
    "options", [{"where": {"q": 0}}, {"group_by": "q"}, {"skip_invalid": True}, {"isolated_atoms": True}]
)
def test_a_cache_knows_how_frames_were_chosen(tmp_path, options):
    path, cache = DATA["xyz"](tmp_path), tmp_path / "sums"
    scans = [ReduStatScanner(path, cache=cache, **x).scan() for x in (options, options, {})]
    assert [scan.from_cache for scan in scans] == [False, True, False]
    assert bits(scans[0].accumulator.solve()) == bits(scans[1].accumulator.solve()) and scans[1].heads == scans[0].heads


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--where", "head=lda"], "no frame has head=lda; head has values such as pbe, r2 scan"),
        (["--where", "Head=pbe"], "no frame has Head=pbe; the keys found are: energy, head, pos, q"),
        (["--where", "head"], "expected KEY=VALUE"),
        (["--group-by", "spin"], "no frame has a value of 'spin' to group by"),
        (["--group-by", "energy"], "energy has more than 5 different values"),
        (["--outliers", "-1"], "cannot be -1"),
        (["--isolated-atoms", "--type-blind"], "cannot take references"),
        (["--type-map", "1=H,O"], "a different number for each name"),
    ],
)
def test_mistakes_are_named(tmp_path, command, monkeypatch, options, message):
    monkeypatch.setattr(tolerances, "FIT_MOST_GROUPS", 5)
    status, out, err = command("fit-stats", DATA["xyz"](tmp_path), "--label", "energy", *options)
    assert status and not out and message in err

"""Data as people really save it. Every energy in tests/data/awkward is an exact sum of BIAS."""

import json
from pathlib import Path

import numpy as np
import pytest

from patterned.store import pack

FOLDER = Path(__file__).parents[1] / "data" / "awkward"
WANT = json.loads((FOLDER / "expected.json").read_text())
BIAS = WANT["bias"]


@pytest.fixture
def fit(command):
    def run(name, *flags, label="energy", form="json"):
        status, out, err = command("fit-stats", FOLDER / name, "--label", label, "--format", form, *flags)
        return (json.loads(out) if status == 0 else None), err

    return run


@pytest.mark.parametrize(
    ("name", "label", "flags", "unlabelled"),
    [
        ("dir-skips", "energy", [], 0),
        ("formats/data.aselmdb", "energy", [], 0),
        ("formats/data.traj", "energy", [], 0),
        ("find-energy.lmdb", "energy", [], 1),
        ("none-label.xyz", "REF_energy", [], 1),
        ("frame-names.lmdb", "energy", [], 0),
        ("frame-names.lmdb", "energy", ["--type-map", "H,C,O"], 0),
        ("type-ids.xyz", "energy", ["--type-map", "H,C,O"], 0),
        ("two-heads.xyz", "energy", ["--where", "head=low"], 0),
    ],
)
def test_the_fit_is_exact_from_the_source_and_from_its_store(fit, tmp_path, name, label, flags, unlabelled):
    for path in name, pack(FOLDER / name, tmp_path / "store").path:
        result, err = fit(path, *flags, label=label)
        assert (result["bias"], result["frames"], result["unlabelled"]) == (BIAS, 4, unlabelled)
        assert bool(err) == bool(unlabelled)


@pytest.mark.parametrize(
    ("name", "label", "form", "flags", "message"),
    [
        ("minus-handover.xyz", "energy", "mace", ["--minus", "model_energy"], "these are corrections"),
        ("minus-handover.xyz", "energy", "deepmd", ["--minus", "model_energy"], "these are corrections"),
        ("deepmd-key.xyz", "TotEnergy", "deepmd", [], "DeePMD will ignore the key 'TotEnergy'"),
        ("unlabelled-element.xyz", "REF_energy", "mace", [], "no fitted frame has S,"),
        ("extra-e0.xyz", "REF_energy", "mace", ["--type-map", "H,C,O,S", "--assign", "S=-3"], "MACE is given S,"),
        ("extra-e0.xyz", "REF_energy", "mace", ["--type-map", "H,C,O,S"], "no fitted frame has S,"),
        ("extra-e0.xyz", "REF_energy", "deepmd", ["--type-map", "H,C,O,S"], "no fitted frame has S,"),
        ("extra-e0.xyz", "REF_energy", "mace", ["--intensive"], "an intensive fit takes their mean"),
        ("isolated.xyz", "REF_energy", "json", ["--assign", "H=1"], "--isolated-atoms, or --assign C, O;"),
        ("two-heads.xyz", "energy", "mace", ["--group-by", "head"], "an entry for each head"),
        ("type-ids.xyz", "energy", "json", [], "the numbers 1, 2, 3 in place of species"),
    ],
)
def test_what_could_mislead_is_pointed_out(fit, name, label, form, flags, message):
    result, err = fit(name, *flags, label=label, form=form)
    assert result and err.startswith("warning: ") and message in err


@pytest.mark.parametrize(
    ("name", "label", "form", "flags"),
    [
        ("minus-handover.xyz", "energy", "json", ["--minus", "model_energy"]),
        ("extra-e0.xyz", "REF_energy", "mace", []),
        ("extra-e0.xyz", "REF_energy", "deepmd", ["--type-map", "H,C,O,S", "--assign", "S=-3"]),
        ("isolated.xyz", "REF_energy", "json", ["--assign", "H=1", "--assign", "C=1", "--assign", "O=1"]),
        ("isolated.xyz", "REF_energy", "mace", ["--isolated-atoms"]),
        ("two-heads.xyz", "energy", "json", ["--group-by", "head"]),
        ("two-heads.xyz", "energy", "json", ["--where", "head=low", "--where", "head=high"]),
    ],
)
def test_a_sound_fit_has_no_warning(fit, name, label, form, flags):
    result, err = fit(name, *flags, label=label, form=form)
    assert result and not err


def test_refusals_name_their_cause(fit):
    result, err = fit("type-raw-length")
    assert result is None and "s3: type.raw lists 4 atoms, but set.000/coord.npy has 15 values" in err
    result, err = fit("two-heads.xyz")
    assert result is None and "several heads (high, low)" in err
    result, err = fit("type-ids.xyz", form="mace")
    assert result is None and "the type 1 is not one of its own; name the data's numbers" in err


def test_groups_references_and_outliers(fit):
    groups = fit("two-heads.xyz", "--group-by", "head")[0]["groups"]
    assert list(groups) == ["high", "low"] and groups["low"]["bias"] == BIAS != groups["high"]["bias"]
    assert fit("two-heads.xyz", "--group-by", "head", form="mace")[0]["low"] == {"1": -1, "6": -5, "8": -8}
    assert fit("isolated.xyz", "--isolated-atoms", label="REF_energy", form="mace")[0] == {"1": 1, "6": -3, "8": -6}
    (worst,) = fit("outlier.xyz", "--outliers", 1)[0]["outliers"]
    assert (worst["source"], worst["position"]) == (str(FOLDER / "outlier.xyz"), 20)
    assert "outlier.xyz, frame 20, has the residual" in fit("outlier.xyz", "--outliers", 1, form="mace")[1]


def test_fields_are_packed_as_they_were_written(tmp_path):
    def packed(name):
        return pack(FOLDER / name, tmp_path / name, symmetrize=True)[0].to_frame()

    assert packed("lowercase-properties.xyz").arrays["force"].tolist() == [[0.25, 0.5, -0.75]] * 2
    assert packed("vector-as-matrix.xyz").values["hessian_eigenvalues"].tolist() == WANT["vector"][1]
    assert packed("two-d-array.xyz").values["virial"].tolist() == WANT["matrix"][1]
    texts = {name: value.tolist() for name, value in packed("text-values.xyz").values.items()}
    assert texts == {"energy": -2, "smiles": "[F]", "run_id": 1234567890123456789, "formula": "NaN", "note": "a\nb"}
    aparam = np.load(FOLDER / "flat-array/set.000/aparam.npy").reshape(2, 3)
    assert [x.arrays["aparam"].tolist() for x in pack(FOLDER / "flat-array", tmp_path / "flat")] == aparam.tolist()

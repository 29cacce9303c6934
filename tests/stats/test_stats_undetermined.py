"""A type that no fitted frame has gets no number that looks fitted."""

import json
from math import nan

import numpy as np
import pytest
from stats_data import write_xyz

from patterned.stats import Block, RankWarning, ReduStatScanner

H2 = {"species": ["H", "H"], "energy": -27.0, "q": 0}
N2 = {"species": ["N", "N"], "energy": -2900.0, "q": 1}


def solved(data, solve=None, **options):
    with pytest.warns(RankWarning, match="no fitted frame has N[ ,]"):
        return ReduStatScanner(data, type_map=["H", "N", "F"], **options).solve(**solve or {})


@pytest.mark.parametrize(
    ("other", "options", "absent"),
    [
        (N2 | {"energy": None}, {}, 0),
        (N2 | {"energy": nan}, {"skip_invalid": True}, 0),
        (N2, {"where": {"q": 0}}, nan),
        (N2, {"sample": 1}, nan),
    ],
)
def test_a_type_of_frames_that_were_left_out_is_nan(tmp_path, other, options, absent):
    for _ in "scanned", "cached":
        fit = solved([H2, other], cache=tmp_path / "sums", fingerprint="", outliers=1, **options)
        np.testing.assert_array_equal(fit.bias, [-13.5, nan, absent])
        assert fit.undetermined == [1, 2] and fit.outliers == [("list", 0, 0)]


def test_a_source_that_does_not_say_what_it_left_out():
    class Source:
        name, fingerprint, fields, frames = "mine", str, list, list

        def blocks(self, keys):
            yield Block(["H"], np.array([2]), [np.array([-27.0])], np.arange(1), unlabelled=1)

    np.testing.assert_array_equal(solved(Source()).bias, [-13.5, nan, nan])


def test_a_group_has_no_bias_for_the_elements_of_other_groups():
    with pytest.warns(RankWarning, match="q=[01]: no fitted frame has [NH],"):
        fits = ReduStatScanner([H2, N2], group_by="q", outliers=1).solve_groups()
    np.testing.assert_array_equal([fits["0"].bias, fits["1"].bias], [[-13.5, nan], [nan, -1450]])
    assert [fit.outliers[0].residual for fit in fits.values()] == [0, 0]


@pytest.mark.parametrize(
    ("options", "solve", "bias"),
    [
        ({}, {"assigned_bias": {"N": 0}}, [-13.5, 0]),
        ({}, {"old_bias": [1, 7]}, [-12.5, 7]),
        ({"exclude": "N"}, {}, [-13.5, 0]),
        ({"type_blind": True}, {}, [-13.5, -13.5]),
    ],
)
def test_a_bias_that_the_user_settled_stands(options, solve, bias):
    fit = ReduStatScanner([H2, N2 | {"energy": None}], type_map=["H", "N"], **options).solve(**solve)
    assert (fit.bias.tolist(), fit.undetermined) == (bias, [])


def test_no_trainer_is_handed_a_made_up_bias(tmp_path, command):
    path = write_xyz(tmp_path / "a.xyz", [[0, 0], [2, 2]], [-27.0, None])

    def printed(form):
        flags = "--type-map", "H,N,F,O", "--assign", "O=0", "--format", form
        return json.loads(command("fit-stats", path, "--label", "energy", *flags)[1])

    assert printed("json")["bias"] == {"H": -13.5, "N": None, "F": 0, "O": 0}
    assert printed("deepmd")["preset_out_bias"] == {"energy": [-13.5, None, None, 0]}
    assert printed("mace") == {"1": -13.5, "8": 0}

import json
import shutil

import numpy as np
import pytest
from store_samples import write, write_xyz

from patterned.errors import PatternedError
from patterned.stats import ReduStatScanner
from patterned.store import Frame, Store, StoreError, fit_sources, pack

NAMES = ["H", "C", "O"]


def mixed_frames():
    """Frames with and without names, whose labels vary in dtype and shape and are sometimes absent."""
    random = np.random.default_rng(0)
    for position in range(60):
        types = random.integers(3, size=300 if position == 7 else random.integers(1, 9))
        frame = Frame([NAMES[t] for t in types]) if position % 4 else Frame(types=types)
        if position % 5:
            frame.values["energy"] = np.array(random.normal(-1e4, 99)).astype(["f4", "f8", "i8"][position % 3])
        if position % 7:
            frame.values["model"] = np.array(random.normal())
        frame.values["virial"] = random.normal(size=[(2, 2), (4, 1), (4,)][position % 3])
        frame.arrays["charge"] = random.normal(size=len(types))
        yield frame


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("store"), mixed_frames(), shard_frames=40)


def outcome(data, label, **options):
    scanner = ReduStatScanner(data, label, type_map=NAMES, **options)
    fit = scanner.solve()
    return fit.bias.tobytes(), fit.bias.shape, fit.std.tobytes(), fit.frames, scanner.scan().unlabelled


@pytest.mark.parametrize(
    ("label", "options"),
    [
        ("energy", {}),
        ("energy", {"minus": "model", "intensive": True}),
        ("virial", {}),
        ("charge", {"per_atom": True}),
    ],
)
def test_the_fit_has_the_bits_of_the_fit_from_the_frames(path, label, options):
    expected = outcome(list(mixed_frames()), label, **options)
    assert outcome(fit_sources(path), label, **options) == expected
    assert outcome(Store(path), label, **options) == expected


def test_the_fit_agrees_with_dense_least_squares(path):
    items = [item for item in Store(path) if "energy" in item.values]
    atoms = [item.species or [NAMES[t] for t in item.types] for item in items]
    counts = [[listed.count(name) for name in NAMES] for listed in atoms]
    expected = np.linalg.lstsq(counts, [item.values["energy"].item() for item in items])[0]
    assert ReduStatScanner(fit_sources(path), type_map=NAMES).solve().bias == pytest.approx(expected, rel=1e-10)


def test_the_command_reads_only_the_counts_and_the_label(tmp_path, command):
    source = write_xyz(tmp_path / "a.xyz", np.random.default_rng(1).normal(size=9).tolist())
    store = pack(source, tmp_path / "store", shard_frames=5).path
    for group in [*store.glob("shards/*/arrays"), *store.glob("shards/*/atoms"), *store.glob("shards/*/origin")]:
        shutil.rmtree(group)
    from_source, from_store = (
        command("fit-stats", x, "--label", "energy", "--format", "json") for x in (source, store)
    )
    by_source, by_shard = (json.loads(out) for _, out, _ in (from_source, from_store))
    assert [[row["frames"] for row in result.pop("sources")] for result in (by_source, by_shard)] == [[9], [5, 4]]
    assert by_shard == by_source and by_shard["frames"] == 9 and from_store[::2] == from_source[::2]

    status, _, err = command("fit-stats", store, "--label", "Energy")
    assert status == 1 and "energy, pos" in err
    (store / "shards/000001/values/energy/data/c/0").unlink()
    status, _, err = command("fit-stats", store, "--label", "energy")
    assert status == 1 and "000001/values/energy/data/c/0: the chunk file is missing" in err


def test_what_cannot_be_fitted_is_refused(tmp_path):
    write(tmp_path / "a", [Frame(["H"], values={"energy": 1.0, "name": "h"}), Frame(values={"energy": 2.0})])
    with pytest.raises(PatternedError, match="frame 1: it has neither species nor types"):
        ReduStatScanner(fit_sources(tmp_path / "a")).scan()
    with pytest.raises(PatternedError, match="not a number"):
        ReduStatScanner(fit_sources(tmp_path / "a"), "name").scan()
    with pytest.raises(ZeroDivisionError):
        write(tmp_path / "b", (Frame(["H"], values={"energy": 1 / x}) for x in (1, 0)), shard_frames=1)
    with pytest.raises(StoreError, match="incomplete"):
        fit_sources(tmp_path / "b")

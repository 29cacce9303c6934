import json
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from stats_data import NAMES, bits, dense_fit, molecules, write_system, write_xyz
from torch.utils import data

import patterned as pt
from patterned.stats import Block, CacheWarning, Frame, ReduStatAccumulator, ReduStatScanner

TYPES, COUNTS, ENERGIES = molecules(50)


def expected_bits(rows=slice(None)):
    accumulator = ReduStatAccumulator(4, type_map=NAMES)
    accumulator.add(COUNTS[rows], ENERGIES[rows])
    return bits(accumulator.solve())


class Molecules(data.Dataset):
    def __init__(self):
        self.reads = Counter()

    def __len__(self):
        return len(TYPES)

    def __getitem__(self, number):
        self.reads[number] += 1
        return {"atype": torch.tensor(TYPES[number]), "energy": ENERGIES[number], "name": "made up"}


@pytest.mark.parametrize(
    "options",
    [
        lambda _: {"shuffle": True, "batch_size": 16, "drop_last": True},
        lambda _: {"sampler": data.WeightedRandomSampler([0] * 49 + [1], 5)},
        lambda dataset: {"sampler": data.DistributedSampler(dataset, 3, 1)},
        lambda dataset: {"batch_sampler": data.BatchSampler(data.RandomSampler(dataset, True, 9), 4, True)},
        lambda _: {"batch_size": None},
    ],
)
def test_a_loader_is_read_exactly_once_whatever_it_would_draw(options):
    dataset, state = Molecules(), torch.get_rng_state()
    scanner = ReduStatScanner(data.DataLoader(dataset, **options(dataset)), "energy", type_map=NAMES)
    assert bits(scanner.solve()) == bits(scanner.solve()) == expected_bits()
    assert dataset.reads == Counter(range(50))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "options",
    [{"sampler": data.SubsetRandomSampler(range(20))}, {"batch_sampler": [range(12), range(8, 20)]}],
)
def test_a_loader_of_a_split_is_read_over_that_split(options):
    loader = data.DataLoader(Molecules(), **options)
    assert bits(ReduStatScanner(loader, type_map=NAMES).solve()) == expected_bits(slice(20))


def test_a_loader_that_cannot_be_enumerated_is_refused():
    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(Molecules())

    for stream in data.DataLoader(Stream()), Stream(), iter([{"energy": 1}]):
        with pytest.raises(pt.PatternedError, match="cannot be enumerated"):
            ReduStatScanner(stream)


def test_every_kind_of_item():
    species = [[NAMES[t] for t in row if t >= 0] for row in TYPES]
    pairs = list(zip(species, ENERGIES, strict=True))
    missing = [{"atype": TYPES[0], "energy": 0.0, "find_energy": 0.0}, {"counts": COUNTS[0]}]
    for dataset in [
        data.DataLoader(data.TensorDataset(torch.tensor(COUNTS), torch.tensor(ENERGIES)), num_workers=1),
        [Frame(names, values={"energy": np.array(energy)}) for names, energy in pairs],
        [{"species": names, "energy": energy} for names, energy in pairs],
        [{"numbers": np.array([1, 6, 7, 8, 0])[row], "energy": e} for row, e in zip(TYPES, ENERGIES, strict=True)],
        [{"atype": TYPES[:20], "energy": ENERGIES[:20]}, *missing, {"counts": COUNTS[20:], "energy": ENERGIES[20:]}],
    ]:
        assert bits(ReduStatScanner(dataset, type_map=NAMES).solve()) == expected_bits()
    scanner = ReduStatScanner(pairs, extract=lambda pair: {"species": pair[0], "energy": pair[1]})
    assert bits(scanner.solve()) == expected_bits()
    with pytest.raises(pt.FormatError, match="frame 0: expected a Frame"):
        ReduStatScanner(range(3)).scan()
    with pytest.raises(pt.PatternedError, match="keys found are: energy, name"):
        ReduStatScanner(Molecules(), "U0").scan()


def test_a_source_of_ones_own_with_listed_counts():
    class Source:
        name, fingerprint, fields, frames = "mine", str, list, list

        def blocks(self, keys):
            order = np.argsort(-COUNTS, 1)
            counts = np.take_along_axis(COUNTS, order, 1)
            yield Block(NAMES[::-1], counts, [ENERGIES], np.arange(50), np.where(counts, 3 - order, 99), 2)

    seen = []
    scanner = ReduStatScanner(Source(), progress=seen.append)
    assert bits(scanner.solve()) == expected_bits()
    assert (sum(seen), scanner.scan().unlabelled) == (52, 2)
    assert scanner.scan().meters["energy"].min_val == ENERGIES.min()


def test_tensor_labels_keep_their_shape_unless_sources_disagree(tmp_path):
    virials = np.random.default_rng(0).normal(size=(50, 3, 3))
    write_system(tmp_path / "a", TYPES, virial=virials)
    np.testing.assert_allclose(ReduStatScanner(tmp_path, "virial").solve().bias, dense_fit(COUNTS, virials)[0])
    write_system(tmp_path / "b", TYPES, virial=virials.reshape(50, 9))
    assert ReduStatScanner(tmp_path, "virial").solve().bias.shape == (4, 9)


@pytest.mark.parametrize("options", [{}, {"intensive": True}, {"type_blind": True}, {"exclude": ["N"]}])
def test_residuals_have_the_std_of_the_fit(tmp_path, options):
    scanner = ReduStatScanner(write_xyz(tmp_path / "a.xyz", TYPES, ENERGIES), **options)
    fit = scanner.solve({"N": 3.0})
    present, residuals = zip(*scanner.residuals(fit), strict=True)
    assert (sum(present) == (COUNTS > 0).sum(0)).all()
    assert np.concatenate(residuals).std() == pytest.approx(fit.std, rel=1e-10)


@pytest.fixture
def scan(tmp_path):
    path = write_xyz(tmp_path / "a.xyz", TYPES, ENERGIES, "other=1")
    return lambda **options: ReduStatScanner(path, **{"cache": tmp_path / "sums"} | options).scan()


def test_a_cache_is_reused_without_reading(scan, tmp_path):
    first, read = scan(), []
    second = scan(progress=read.append)
    assert (first.from_cache, second.from_cache, read) == (False, True, [])
    assert bits(second.accumulator.solve()) == expected_bits()
    assert second.meters["energy"].state_dict() == first.meters["energy"].state_dict()
    header = json.loads((tmp_path / "sums").read_text().splitlines()[0])
    assert (header["version"], header["scan"], header["options"]["label"]) == (1, "full", "energy")


@pytest.mark.parametrize(
    "options",
    [
        {"sample": 10},
        {"label": "other"},
        {"minus": "other"},
        {"intensive": True},
        {"exclude": ["H"]},
        {"type_blind": True},
        {"type_map": NAMES[::-1]},
    ],
)
def test_a_cache_of_another_scan_is_not_accepted(scan, options):
    scan(**options)
    assert scan(**options).from_cache
    assert not (full := scan()).from_cache and bits(full.accumulator.solve()) == expected_bits()


def test_a_sample_does_not_replace_a_full_cache(scan):
    scan()
    assert bits(scan(sample=10).accumulator.solve()) == expected_bits(slice(10))
    assert scan().from_cache


def test_a_cache_goes_stale_even_if_size_and_time_are_kept(scan, tmp_path):
    scan()
    before = (path := tmp_path / "a.xyz").stat()
    path.write_text(path.read_text().replace("\nH ", "\nF "))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "F" in scan().accumulator.observed


def test_data_that_changes_during_the_scan_is_not_cached(scan, tmp_path):
    scan(progress=lambda _: os.utime(tmp_path / "a.xyz", (0, 0)))
    assert not (tmp_path / "sums").exists()


def test_the_cache_of_a_dataset_needs_a_fingerprint(tmp_path):
    options = {"type_map": NAMES, "cache": tmp_path / "sums"}
    with pytest.raises(pt.PatternedError, match="fingerprint"):
        ReduStatScanner(Molecules(), **options)
    used = [ReduStatScanner(Molecules(), fingerprint=x, **options).scan().from_cache for x in "aab"]
    assert used == [False, True, False]


@pytest.mark.parametrize(
    ("change", "message", "repaired"),
    [
        (lambda text: text[:-30], "damaged", True),
        (lambda text: text[:10], "damaged", True),
        (lambda text: text.replace('"frames":50', '"frames":51'), "damaged", True),
        (lambda text: text.replace('"version": 1', '"version": 2'), "newer", False),
        (lambda text: "a year of notes", "not a statistics cache", False),
    ],
)
def test_a_damaged_cache_is_replaced_and_any_other_file_is_kept(scan, tmp_path, change, message, repaired):
    scan()
    good = (path := tmp_path / "sums").read_text()
    path.write_text(change(good))
    with pytest.warns(CacheWarning, match=message):
        assert bits(scan().accumulator.solve()) == expected_bits()
    assert path.read_text() == (good if repaired else change(good))


def test_a_read_only_cache_gives_a_warning_and_the_right_answer(scan, tmp_path):
    scan(sample=10)
    before = (path := tmp_path / "sums").read_bytes()
    path.chmod(0o444)
    with pytest.warns(CacheWarning, match="read-only"):
        assert bits(scan().accumulator.solve()) == expected_bits()
    assert path.read_bytes() == before


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", ["mkdir", "open", "write", "flush", "fsync", "chmod", "replace"])
def test_a_failure_at_any_step_of_writing_leaves_the_old_cache(scan, tmp_path, monkeypatch, step, failure):
    scan(sample=10)
    before, real_open = (tmp_path / "sums").read_bytes(), Path.open

    def fail(*_, **__):
        raise failure

    def failing_open(path, mode="r", *arguments, **options):
        if "x" not in mode:
            return real_open(path, mode, *arguments, **options)
        file = fail() if step == "open" else real_open(path, mode, buffering=0)
        write = file.write
        setattr(file, step, lambda data=b"": fail(write(data[:20])))
        return file

    with monkeypatch.context() as patch:
        if step in ("open", "write", "flush"):
            patch.setattr(Path, "open", failing_open)
        else:
            patch.setattr(Path if step in ("mkdir", "chmod") else os, step, fail)
        if isinstance(failure, OSError):
            with pytest.warns(CacheWarning, match="No space"):
                assert bits(scan().accumulator.solve()) == expected_bits()
        else:
            with pytest.raises(KeyboardInterrupt):
                scan()
    assert (tmp_path / "sums").read_bytes() == before
    assert sorted(os.listdir(tmp_path)) == ["a.xyz", "sums"]

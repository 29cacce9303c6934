import errno
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
import zarr
from store_samples import all_bits, bits, files, molecule, tiny, write, write_xyz

import patterned
from patterned.stats.readers import read_frames
from patterned.store import Frame, Store, StoreError, StoreWriter, builder, pack, verify, writer


def expected_bits(*sources):
    return [bits(frame) for source in sources for frame in read_frames(str(source.resolve()))]


def stop_at(frames):
    def progress(done):
        if done == frames:
            raise KeyboardInterrupt

    return progress


@pytest.fixture
def a(tmp_path):
    return write_xyz(tmp_path / "a.xyz", [1.0, 2.0, 3.0])


@pytest.fixture
def b(tmp_path):
    return write_xyz(tmp_path / "b.xyz", [4.0, 5.0])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "store"


def test_append_keeps_old_shards_type_numbers_and_readers(out):
    before = Store(write(out, map(tiny, range(3))))
    shard = files(out / "shards/000000")
    with pytest.raises(StoreError, match="append=True"):
        StoreWriter(out)
    added = Frame(["O", "H"], source="other")
    after = Store(write(out, [added], append=True))
    assert all_bits(after) == [*all_bits(before), bits(added)] and len(before) == 3
    assert after.type_map == ["H", "O"] and after[1].counts.tolist() == [2, 0]
    assert files(out / "shards/000000") == shard and verify(out, sample=0).ok


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_a_writer_that_fails_before_its_first_shard_changes_nothing(out, mode):
    before = files(write(out, [tiny(0)]))
    with pytest.raises(ZeroDivisionError):
        write(out, (tiny(1 // number) for number in (1, 0)), **{mode: True})
    assert files(out) == before


def test_a_stopped_writer_leaves_an_incomplete_store_that_can_be_continued(out):
    with pytest.raises(ZeroDivisionError):
        write(out, (tiny(number + 0 // (3 - number)) for number in range(5)), shard_frames=2)
    with pytest.raises(StoreError, match="incomplete"):
        Store(out)
    assert len(Store(out, incomplete=True)) == 2 and "incomplete" in verify(out, sample=0).problems[0].message
    with StoreWriter(out, append=True) as again:
        again.extend(map(tiny, range(len(again), 5)))
    assert all_bits(Store(out)) == [bits(tiny(number)) for number in range(5)]
    with pytest.raises(StoreError, match="closed"):
        again.add(tiny(5))


def test_a_store_that_never_got_a_shard_needs_no_flag(out):
    with pytest.raises(ZeroDivisionError):
        write(out, (tiny(1 // number) for number in (1, 0)))
    assert len(Store(write(out, [tiny(0)]))) == 1


def test_resuming_does_not_parse_finished_sources_again(tmp_path, out):
    jobs, parsed = [tmp_path / name for name in "xyz"], []
    for job in jobs:
        job.mkdir()
        (job / "energy").write_text("1.5")

    def parser(source):
        parsed.append(Path(source).name)
        yield Frame(values={"energy": float(Path(source, "energy").read_text())})

    with pytest.raises(KeyboardInterrupt):
        pack(jobs, out, parser=parser, shard_frames=2, progress=stop_at(2))
    assert len(pack(jobs, out, parser=parser)) == 3 and parsed == ["x", "y", "y", "z"]
    (jobs[0] / "energy").write_text("1.25")
    with pytest.raises(StoreError, match="has changed"):
        pack(jobs, out, parser=parser)


def test_large_frames_end_a_shard_early(out, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_BYTES", 5000)
    write(out, (Frame(values={"x": [float(number)] * 400}) for number in range(3)))
    assert [shard["frames"] for shard in zarr.open_group(out).attrs["patterned_store"]["shards"]] == [2, 1]


KILLED_PACK = """
import sys, time
from patterned.store import pack

def progress(done):
    if done == 3:
        print("waiting", flush=True)
        time.sleep(60)

pack(sys.argv[2:], sys.argv[1], shard_frames=2, progress=progress)
"""


def test_a_second_writer_is_refused_and_a_killed_pack_resumes(a, b, out, command):
    arguments = "store", "pack", a, b, "--out", out
    root = Path(patterned.__file__).parent.parent
    with subprocess.Popen([sys.executable, "-c", KILLED_PACK, out, a, b], stdout=subprocess.PIPE, cwd=root) as process:
        try:
            assert process.stdout.readline() == b"waiting\n"
            for flags in [], ["--overwrite"]:
                status, _, err = command(*arguments, *flags)
                assert status == 1 and "another writer" in err
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL and command("store", "verify", out)[0] == 1
    finished = (out / "shards/000000/zarr.json").stat().st_mtime_ns
    assert command(*arguments)[0] == 0
    assert all_bits(Store(out)) == expected_bits(a, b)
    assert (out / "shards/000000/zarr.json").stat().st_mtime_ns == finished


def test_a_full_disk_or_a_crash_at_each_step(tmp_path, monkeypatch):
    """Every step that changes what the store holds ends with an fsync. A crash leaves what a copy made then has."""
    frames = [Frame(source="s", position=number) for number in range(2)]
    monkeypatch.setattr(builder, "sync", lambda path: path.name == ".staging" and os.fsync(-1))
    for failing in count():
        out, crashed, calls = tmp_path / f"full-{failing}", tmp_path / f"crashed-{failing}", count()

        def fsync(descriptor, failing=failing, calls=calls, out=out, crashed=crashed):
            if next(calls) == failing:
                shutil.copytree(out, crashed)
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", fsync)
        try:
            pack("s", out, parser=lambda source: frames, shard_frames=1)
            break
        except OSError as error:
            assert error.errno == errno.ENOSPC and not (out / ".staging").exists()
        for path in out, crashed:
            try:
                assert len(Store(path)) == 2
            except StoreError as error:
                assert "incomplete" in str(error) or "no zarr.json" in str(error)
        assert all_bits(pack("s", crashed, parser=lambda source: frames)) == list(map(bits, frames))
        assert {path.name for path in crashed.iterdir()} == {"zarr.json", "shards"}
    assert failing > 12


def test_a_full_disk_keeps_the_finished_shards(a, out, command, monkeypatch):
    def write_array(directory, values, write=builder.write_array):
        if (out / "shards/000000").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(directory, values)

    with monkeypatch.context() as patch:
        patch.setattr(builder, "write_array", write_array)
        status, _, err = command("store", "pack", a, "--out", out, "--shard-frames", 2)
    assert status == 1 and "No space left on device; its finished shards, with 2 frames, are kept" in err
    assert "INCOMPLETE" in command("store", "info", out)[1]
    assert all_bits(pack(a, out)) == expected_bits(a)


def test_a_complete_store_changes_only_with_a_flag(a, b, out, command):
    before = files(pack(a, out).path)
    assert command("store", "pack", a, "--out", out)[0] == 0
    for sources in [b], [a, b]:
        status, _, err = command("store", "pack", *sources, "--out", out)
        assert status == 1 and "--append" in err and "--overwrite" in err
    assert command("store", "pack", out.parent / "missing.xyz", "--out", out, "--overwrite")[0] == 1
    assert files(out) == before
    assert command("store", "pack", b, a, "--out", out, "--append")[0] == 0
    assert all_bits(Store(out)) == expected_bits(a, b)
    assert command("store", "pack", b, "--out", out, "--overwrite")[0] == 0
    assert all_bits(Store(out)) == expected_bits(b) and verify(out).ok


def test_what_is_not_a_store_is_never_replaced(a, tmp_path, command):
    zarr.create_group(tmp_path / "other.zarr")
    before = files(tmp_path)
    for target in tmp_path, a, tmp_path / "other.zarr":
        status, _, err = command("store", "pack", a, "--out", target, "--overwrite")
        assert status == 1 and "not a store" in err
    assert files(tmp_path) == before


def test_resuming_needs_the_same_frames_and_options(a, b, out):
    with pytest.raises(KeyboardInterrupt):
        pack([a, b], out, shard_frames=2, progress=stop_at(3))
    with pytest.raises(StoreError, match="unfinished pack of .*a.xyz"):
        pack(b, out, append=True)
    with pytest.raises(StoreError, match="unfinished pack"):
        StoreWriter(out, append=True)
    with pytest.raises(StoreError, match="without --symmetrize"):
        pack([a, b], out, symmetrize=True)
    write_xyz(a, [1.0, 2.25, 3.0])
    with pytest.raises(StoreError, match="has changed .*frame 1 values/energy"):
        pack([a, b], out)
    write_xyz(a, [1.0, 2.0, 3.5, 3.75])  # mended beyond what was packed
    assert all_bits(pack([b, a], out)) == expected_bits(a, b)


def test_pack_with_the_users_parser(out):
    def parser(source):
        return (replace(tiny(number), source="", position=0) for number in range(3))

    with pytest.raises(KeyboardInterrupt):
        pack(["job:1", "job:2"], out, parser=parser, shard_frames=4, progress=stop_at(5))
    store = pack(["job:1", "job:2"], out, parser=parser)
    assert all_bits(store) == [bits(tiny(number, source)) for source in ("job:1", "job:2") for number in range(3)]
    assert verify(out, parser=parser).matched == 6


def test_sources_are_found_from_another_directory(a, out, monkeypatch):
    monkeypatch.chdir(a.parent)
    pack(a.name, out.name)
    monkeypatch.chdir(out)
    assert verify(".").matched == 3


def test_info(out, command):
    write(out, map(molecule, range(7)), shard_frames=4)
    status, text, _ = command("store", "info", out, "--extrapolate", "1e6")
    rows = {name: cells for name, *cells in (re.split(r"\s{2,}", line) for line in text.splitlines())}
    sizes = {name.as_posix(): len(data) for name, data in files(out).items()}
    hessians = sum(size for name, size in sizes.items() if "/hessian/" in name and "/c/" in name)
    assert status == 0 and "7 frames, 20 atoms, 2 shards" in text
    assert rows["atoms per frame"] == ["2", "3", "4"] and rows["frames per shard"] == ["3", "3.5", "4"]
    assert rows["rows of matrices/hessian"] == ["6", "9", "12"] and rows["values/dipole"][0] == "4"
    assert rows["matrices/hessian"] == ["7", "7", f"{hessians / 7:,.1f}", f"{hessians / 7 * 1e6 / 2**20:.3g} MiB"]
    assert rows["total"][0] == f"{sum(sizes.values()) / 7:,.1f}"


def test_a_small_trial_predicts_the_size(tmp_path, command):
    trial, full = (
        write(tmp_path / "trial", map(molecule, range(60))),
        write(tmp_path / "full", map(molecule, range(900))),
    )
    projected = re.search(r"total .* ([\d.]+) KiB", command("store", "info", trial, "--extrapolate", 900)[1])
    assert float(projected[1]) * 1024 == pytest.approx(sum(map(len, files(full).values())), rel=0.15)


def test_an_empty_store(out, command):
    assert len(Store(write(out, []))) == 0
    assert command("store", "verify", out)[0] == command("store", "info", out, "--extrapolate", 5)[0] == 0


@pytest.mark.parametrize(
    "arguments", ["pack a --out b --shard-frames 0", "verify a --sample -1", "info a --extrapolate 1,5", ""]
)
def test_bad_arguments(arguments, command):
    assert command("store", *arguments.split())[0] == 2


def test_threads_may_share_a_writer(tmp_path):
    with StoreWriter(tmp_path, shard_frames=50) as shared, ThreadPoolExecutor(4) as pool:
        list(pool.map(shared.add, map(tiny, range(200))))
    assert sorted(all_bits(Store(tmp_path)), key=lambda x: x[-1]) == [bits(tiny(number)) for number in range(200)]


def test_a_forked_child_cannot_use_its_parents_writer_or_free_its_lock(tmp_path):
    def child():
        with pytest.raises(StoreError, match="belongs to another process"), parents:
            parents.add(tiny(1))

    with StoreWriter(tmp_path) as parents:
        parents.add(tiny(0))
        (process := multiprocessing.get_context("fork").Process(target=child)).start()
        process.join()
        with pytest.raises(StoreError, match="another writer"):
            StoreWriter(tmp_path, append=True)
    assert (process.exitcode, len(Store(tmp_path))) == (0, 1)

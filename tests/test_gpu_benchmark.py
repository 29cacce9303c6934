"""The GPU benchmark, on the CPU at tiny sizes. No assertion depends on a measured time."""

import warnings
from dataclasses import replace

import pytest
import torch
from benchmarks.gpu import command, race
from benchmarks.gpu.jobs import JOBS
from benchmarks.recurrences import PROGRAMS

import patterned as pt

TINY = ["--device", "cpu", "--scale", "0"]


@pytest.fixture
def run(monkeypatch, capsys):
    """The command's status and output, when each job runs in full but its speed is the given one."""

    def run(*names, speed=100):
        monkeypatch.setattr(race, "ROUNDS", 1)
        monkeypatch.setattr(race.Measurement, "speed", speed)
        return command.main([*names, *TINY]), capsys.readouterr().out

    return run


def test_every_program_has_a_job():
    assert {job.program.name for job in JOBS.values()} == {program.name for program in PROGRAMS}


@pytest.mark.parametrize("name", JOBS)
def test_the_rival_agrees_with_the_rules(name, run):
    pytest.importorskip(JOBS[name].peer.package)
    status, output = run(name)
    assert status == 0 and f"| {name}: " in output


@pytest.mark.parametrize(
    "name, speed, status, outcome",
    [
        ("crf", 4.9, 1, "floor missed"),
        ("crf", 5, 0, "floor met"),
        ("crf", 20, 0, "aim met"),
        ("ctc", 0.9, 1, "floor missed"),
        ("ctc", 1, 0, "floor met"),
        ("ctc", 2, 0, "aim met"),
    ],
)
def test_the_floor_decides_the_status(name, speed, status, outcome, run):
    found, output = run(name, speed=speed)
    assert found == status and outcome in output


def with_another_value(module, **tensors):
    return module(**tensors).to_dense() + 1


def with_another_gradient(module, **tensors):
    value = module(**tensors).to_dense()
    return 2 * value - value.detach()


def with_a_warning(module, **tensors):
    warnings.warn("This runs on the CPU.", pt.PatternedWarning, stacklevel=1)
    return module(**tensors).to_dense()


@pytest.mark.filterwarnings("ignore::patterned.errors.PatternedWarning")
@pytest.mark.parametrize(
    "ours, error",
    [
        (with_another_value, "AssertionError"),
        (with_another_gradient, "AssertionError"),
        (with_a_warning, "PatternedWarning"),
    ],
)
def test_a_faulty_job_fails_and_the_next_still_runs(ours, error, run, monkeypatch):
    monkeypatch.setitem(JOBS, "crf", replace(JOBS["crf"], ours=ours))
    status, output = run("crf", "hmm")
    assert status == 1 and f"crf failed with {error}" in output
    assert "| crf: " not in output and "| hmm: " in output


def test_a_peer_that_is_not_installed_is_skipped(run, monkeypatch):
    monkeypatch.setattr(command, "version", lambda package: None)
    status, output = run("rnnt")
    assert status == 0 and "torchaudio is not installed" in output


@pytest.mark.parametrize(
    "argv, reason", [([], "no GPU"), (["ctx"], "no program 'ctx'"), (["--scale", "2"], "from 0 to 1")]
)
def test_the_command_says_why_it_cannot_run(argv, reason, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit) as stop:
        command.main(argv)
    assert stop.value.code == 2 and reason in capsys.readouterr().err

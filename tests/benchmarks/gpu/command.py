"""Time value and gradients on a GPU beside torch. The status is 1 if a floor is missed, answers differ or we warn."""

import argparse
import traceback

import torch

from ..rows import duration, factor, memory, verdict
from ..setting import version
from .jobs import JOBS
from .race import race

HEADER = """\
| job | our time | peer | its time | we are | floor | aim | outcome | our first call | our peak memory |
| --- | ---: | --- | ---: | ---: | ---: | ---: | --- | ---: | ---: |"""


def parse_arguments(argv):
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.gpu", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(JOBS)}; by default all")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="by default cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="from 0 for tiny sizes to 1, the default, for full")
    arguments = parser.parse_args(argv)
    if unknown := [name for name in arguments.names if name not in JOBS]:
        parser.error(f"there is no program {unknown[0]!r}; choose from {', '.join(JOBS)}")
    if not 0 <= arguments.scale <= 1:
        parser.error(f"the scale is {arguments.scale}, but must be from 0 to 1")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU. To try the benchmark without one, add --device cpu --scale 0")
    return arguments


def target(speed):
    return verdict(speed) if speed <= 1 else factor(speed)


def row(title, peer, measured):
    reached = "aim met" if measured.speed >= peer.aim else "floor met"
    cells = [
        title,
        duration(measured.ours),
        peer.name,
        duration(measured.theirs),
        verdict(measured.speed),
        target(peer.floor),
        target(peer.aim),
        reached if measured.speed >= peer.floor else "**floor missed**",
        duration(measured.first_call),
        "not measured" if measured.peak_bytes is None else memory(measured.peak_bytes),
    ]
    return f"| {' | '.join(cells)} |"


def main(argv=None):
    """The exit status. The table comes last, so that no traceback splits it."""
    arguments, rows, skipped, faults = parse_arguments(argv), [], [], []
    device = torch.device(arguments.device)
    for name in arguments.names or JOBS:
        job = JOBS[name]
        if version(job.peer.package) is None:
            skipped.append(f"{name} is skipped, since {job.peer.package} is not installed.")
            continue
        print(f"Running {name}", flush=True)
        try:
            measured = race(job, arguments.scale, device)
        except Exception as error:
            traceback.print_exc()
            faults.append(f"{name} failed with {type(error).__name__}, so it has no row.")
            continue
        sizes = ", ".join(f"{axis} {size:,}" for axis, size in job.sizes(arguments.scale).items())
        rows.append(row(f"{name}: {sizes}", job.peer, measured))
        if measured.speed < job.peer.floor:
            faults.append(f"{name} missed its floor.")
    device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    print(f"\nMeasured on {device_name}, with torch {torch.__version__}.\n", HEADER, *rows, "", sep="\n")
    for line in skipped + faults:
        print(line)
    return 1 if faults else 0

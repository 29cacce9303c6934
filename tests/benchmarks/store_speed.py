"""A store of 1,000,000 frames: the fit from it against the fit from XYZ, and the memory of pack and verify."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from patterned.stats import ReduStatScanner
from patterned.stats.elements import SYMBOLS
from patterned.store import Store, fit_sources

from .rows import Figure, duration, factor
from .setting import ROOT, installed
from .timing import best_times

FRAMES = 1_000_000
SCRIPT = ROOT / "bin" / "store.py"

_BATCH = 10_000
# A child's peak memory starts at its parent's, so a small process stands between this one and the command.
_WATCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_maxrss, usage.ru_utime + usage.ru_stime)
"""


def write_xyz(path, frames):
    """Frames of 2 to 4 of the 118 elements, with 1 to 5 atoms of each."""
    random = np.random.default_rng(0)
    bias, positions = random.uniform(-5000, 0, len(SYMBOLS)), random.uniform(-9, 9, (4096, 3))
    positions = [f" {x:.8f} {y:.8f} {z:.8f}\n" for x, y, z in positions]
    with open(path, "w") as file:
        for _ in range(frames // _BATCH):
            types = random.random((_BATCH, len(SYMBOLS))).argpartition(4)[:, :4]
            counts = random.integers(1, 6, types.shape) * (np.arange(4) < random.integers(2, 5, (_BATCH, 1)))
            energies, sizes = (bias[types] * counts).sum(1) + random.normal(size=_BATCH), counts.sum(1)
            atoms = np.repeat(types, counts.ravel()).tolist()
            places = random.integers(len(positions), size=len(atoms)).tolist()
            lines = [SYMBOLS[atom] + positions[place] for atom, place in zip(atoms, places, strict=True)]
            for size, end, energy in zip(sizes.tolist(), sizes.cumsum().tolist(), energies.tolist(), strict=True):
                file.write(f"{size}\nProperties=species:S:1:pos:R:3 energy={energy!r}\n")
                file.write("".join(lines[end - size : end]))


def run_store(*arguments):
    """The command's peak memory, in the system's unit, and its CPU seconds."""
    command = [sys.executable, "-c", _WATCHER, sys.executable, SCRIPT, *arguments]
    return [float(word) for word in subprocess.check_output(command).split()]


def measure():
    if not installed("zarr"):
        return
    with tempfile.TemporaryDirectory() as directory:
        runs = []
        for frames in FRAMES // 10, FRAMES:
            xyz, path = Path(directory, f"{frames}.xyz"), Path(directory, f"{frames}.zarr")
            write_xyz(xyz, frames)
            runs.append({"pack": run_store("pack", xyz, "--out", path), "verify": run_store("verify", path)})
        few, many = runs
        for name, (memory, seconds) in many.items():
            yield Figure(f"`{name}`, CPU time", duration(seconds))
            yield Figure("… peak memory, over that for a tenth of the frames", factor(memory / few[name][0]))

        fits = {}
        from_xyz, from_store = best_times(
            lambda: fits.update(xyz=ReduStatScanner(xyz).solve()),
            lambda: fits.update(store=ReduStatScanner(fit_sources(path)).solve()),
            least=2,
        )
        if len({(fit.frames, fit.bias.tobytes(), fit.std.tobytes()) for fit in fits.values()}) != 1:
            raise RuntimeError("the fit from the store differs from the fit from XYZ")
        yield Figure("the fit from the store", duration(from_store))
        yield Figure("the fit from the XYZ file", duration(from_xyz))

        store, indices = Store(path), np.random.default_rng(1).integers(FRAMES, size=2000).tolist()
        start = time.perf_counter()
        for index in indices:
            store[index]
        yield Figure("reading a frame at random", duration((time.perf_counter() - start) / len(indices)))

"""The reduced-statistics fit against a streaming QR in NumPy and against ASE's reader, and its peak memory."""

import json
import tempfile
import zlib
from functools import partial
from pathlib import Path

import numpy as np

from patterned import IndexAxis, PatternedTensor, PhysicalAxis
from patterned.stats import ReduStatAccumulator, ReduStatScanner
from patterned.stats.elements import SYMBOLS

from .processes import in_new_process, peak_bytes
from .rows import Comparison, Figure, factor, memory
from .setting import installed
from .timing import best_times

FRAMES, ELEMENTS_EACH, BATCH = 1_000_000, 4, 2**16
XYZ_FRAMES, LMDB_FRAMES = 20_000, 40_000
NTYPES = len(SYMBOLS)


def random_frames(frames, most_atoms):
    """Each frame's distinct types, their counts, and an energy."""
    random = np.random.default_rng(0)
    gaps = random.integers(1, NTYPES // ELEMENTS_EACH, (frames, ELEMENTS_EACH))
    types = (random.integers(0, NTYPES, (frames, 1)) + gaps.cumsum(1)) % NTYPES
    counts = random.integers(1, most_atoms + 1, types.shape)
    return types, counts, (counts * random.uniform(-3000, -10, NTYPES)[types]).sum(1) + random.normal(size=frames)


def fit(batches):
    accumulator = ReduStatAccumulator(NTYPES)
    for counts, energies in batches:
        accumulator.add(counts, energies)
    return accumulator.solve().bias


def streaming_qr(types, counts, energies, step):
    factor = np.zeros((NTYPES + 2, NTYPES + 2))
    for start in range(0, len(energies), step):
        rows = slice(start, start + step)
        stacked = np.zeros((len(factor) + len(energies[rows]), NTYPES + 2))
        stacked[: len(factor)] = factor
        block = stacked[len(factor) :]
        np.put_along_axis(block, types[rows], counts[rows], 1)
        block[:, -2], block[:, -1] = energies[rows], 1
        factor = np.linalg.qr(stacked, "r")
    return np.linalg.lstsq(factor[:, :NTYPES], factor[:, NTYPES])[0]


def against_qr():
    types, counts, energies = random_frames(FRAMES, 30)
    listed = []
    for start in range(0, FRAMES, BATCH):
        rows = slice(start, start + BATCH)
        frame, slot = map(PhysicalAxis, types[rows].shape)
        column = IndexAxis(types[rows], [frame, slot], NTYPES, runtime=True)
        listed.append((PatternedTensor(counts[rows], [frame, slot], [frame, column]), energies[rows]))

    steps, few = (512, 1024, 2048, 4096, 16384), slice(16384)
    trials = [lambda step=step: streaming_qr(types[few], counts[few], energies[few], step) for step in steps]
    step = steps[np.argmin(best_times(*trials))]
    np.testing.assert_allclose(fit(listed), streaming_qr(types, counts, energies, step), rtol=1e-9)
    ours, theirs = best_times(lambda: fit(listed), lambda: streaming_qr(types, counts, energies, step))
    return Comparison(f"{FRAMES:,} frames in memory, 4 of 118 elements each", ours, "a streaming QR in NumPy", theirs)


def write_xyz(path, frames, most_atoms=8):
    """The same `XYZ_FRAMES` frames, again and again."""
    random = np.random.default_rng(1)
    columns = [" ".join(f"{x:16.8f}" for x in row) for row in random.normal(size=(64, 6))]
    lines = []
    for types, counts, energy in zip(*(x.tolist() for x in random_frames(XYZ_FRAMES, most_atoms)), strict=True):
        atoms = [SYMBOLS[t] for t, count in zip(types, counts, strict=True) for _ in range(count)]
        lines.append(str(len(atoms)))
        lines.append(
            'Lattice="9.5 0.0 0.0 0.0 9.5 0.0 0.0 0.0 9.5" Properties=species:S:1:pos:R:3:forces:R:3 '
            f'energy={energy!r} config_type=bulk pbc="T T T"'
        )
        lines += [f"{name:<2} {row}" for name, row in zip(atoms, columns, strict=False)]
    text = "\n".join(lines) + "\n"
    with path.open("w") as file:
        for _ in range(frames // XYZ_FRAMES):
            file.write(text)


def write_aselmdb(path, frames):
    """Rows as fairchem writes them, of 18 atoms on average, with forces."""
    import lmdb

    random, rows = np.random.default_rng(1), []
    for types, counts, energy in zip(*random_frames(1000, 8), strict=True):
        positions, forces = random.normal(size=(2, counts.sum(), 3)).tolist()
        row = {"numbers": np.repeat(types + 1, counts).tolist(), "positions": positions, "forces": forces}
        rows.append(zlib.compress(json.dumps(row | {"energy": energy, "data": {"charge": 0}}).encode()))
    path.unlink(missing_ok=True)
    with lmdb.open(str(path), 2**34, subdir=False) as environment, environment.begin(write=True) as transaction:
        for number in range(frames):
            transaction.put(b"%d" % (number + 1), rows[number % len(rows)])
        transaction.put(b"nextid", zlib.compress(b"%d" % (frames + 1)))


def against_ase(path):
    import ase.io

    ours, theirs = best_times(
        lambda: ReduStatScanner(path, "energy").solve(),
        lambda: [(atoms.numbers, atoms.calc.results["energy"]) for atoms in ase.io.iread(path)],
        least=2,
    )
    return Comparison(f"{XYZ_FRAMES:,} XYZ frames, 18 atoms with forces each", ours, "ASE, only reading", theirs)


def peak_of_fit(path):
    ReduStatScanner(path, "energy").solve()
    return peak_bytes()


def memory_growth(path, frames, write):
    peaks = []
    for count in frames, 10 * frames:
        write(path, count)
        peaks.append(in_new_process(peak_of_fit, path))
    yield Figure(f"peak memory of the fit from {frames:,} frames in `{path.suffix}`", memory(peaks[0]))
    yield Figure("… at ten times the frames", factor(peaks[1] / peaks[0]))


def measure():
    yield against_qr()
    with tempfile.TemporaryDirectory() as directory:
        xyz = Path(directory, "frames.xyz")
        if installed("ase"):
            write_xyz(xyz, XYZ_FRAMES)
            yield against_ase(xyz)
        yield from memory_growth(xyz, 3 * XYZ_FRAMES, partial(write_xyz, most_atoms=2))
        if installed("lmdb"):
            yield from memory_growth(Path(directory, "frames.aselmdb"), LMDB_FRAMES, write_aselmdb)

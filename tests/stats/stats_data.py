"""Made-up frames, writers for every format, and the fit done the plain way."""

import bz2
import gzip
import json
import lzma
import zlib
from fractions import Fraction

import numpy as np

from patterned.stats import find_sources, read_frames

NAMES = ["H", "C", "N", "O"]
TRUE_BIAS = np.array([-13.6, -1029.5, -1484.3, -2041.8])


def molecules(frames, seed=0, slots=7):
    """Atom types padded with -1, their counts, and energies."""
    random = np.random.default_rng(seed)
    types = random.integers(-1, len(NAMES), (frames, slots))
    types[:, :2] = random.integers(0, len(NAMES), (frames, 2))
    counts = (types[:, :, None] == np.arange(len(NAMES))).sum(1)
    return types, counts, counts @ TRUE_BIAS + random.normal(size=frames)


def dense_fit(counts, labels, intensive=False, exclude=(), assigned=None, rcond=None):
    x, y = np.array(counts, float), np.array(labels, float).reshape(len(labels), -1)
    x[:, list(exclude)] = 0
    if intensive:
        x /= x.sum(1, keepdims=True)
    for number, value in (assigned or {}).items():
        y -= np.outer(x[:, number], value)
        x[:, number] = 0
    bias, _, rank, _ = np.linalg.lstsq(x, y, rcond)
    std = (y - x @ bias).std(0)
    for number, value in (assigned or {}).items():
        bias[number] = np.ravel(value)
    return bias.reshape(-1, *np.shape(labels)[1:]), std.reshape(np.shape(labels)[1:]), rank


def fractions(array):
    return np.frompyfunc(Fraction, 1, 1)(np.asarray(array).astype(object))


def exact_fit(x, y):
    """Bias and variance in fractions, for x of full rank."""
    rows = np.column_stack([x.T @ x, x.T @ y])
    for pivot in range(len(rows)):
        row = rows[pivot] / rows[pivot, pivot]
        rows = rows - np.outer(rows[:, pivot], row)
        rows[pivot] = row
    residuals = y - x @ rows[:, -1]
    return rows[:, -1], ((residuals - residuals.sum() / len(y)) ** 2).sum() / len(y)


def bits(fit):
    return fit.bias.tobytes(), fit.std.tobytes(), fit.frames, fit.rank, fit.observed


def write_xyz(path, types, energies, extra=""):
    lines = []
    for frame, (row, energy) in enumerate(zip(types, np.asarray(energies).tolist(), strict=True)):
        atoms = [f"{NAMES[t]} 0.0 0.5 {number}.0" for number, t in enumerate(row) if t >= 0]
        label = "" if energy is None else f"energy={float(energy)!r}"
        lines += [
            str(len(atoms)),
            f"Properties=species:S:1:pos:R:3 {label} {extra if isinstance(extra, str) else extra[frame]}",
            *atoms,
        ]
    data = "\n".join([*lines, ""]).encode()
    path.write_bytes({".gz": gzip.compress, ".xz": lzma.compress, ".bz2": bz2.compress}.get(path.suffix, bytes)(data))
    return path


def write_system(path, types, names=NAMES, sets=1, **fields):
    """A DeePMD directory: of mixed type if `types` has a row for each frame, and raw text if `sets` is 0."""
    path.mkdir(parents=True)
    if np.ndim(types) == 2:
        fields["real_atom_types"], types = types, np.zeros(np.shape(types)[1], int)
    (path / "type.raw").write_text("\n".join(map(str, types)))
    if names is not None:
        (path / "type_map.raw").write_text("\n".join(names))
    for name, values in fields.items():
        if not sets:
            np.savetxt(path / f"{name}.raw", values)
        for number, part in enumerate(np.array_split(np.asarray(values), sets) if sets else ()):
            (path / f"set.{number:03}").mkdir(exist_ok=True)
            np.save(path / f"set.{number:03}" / f"{name}.npy", part)
    return path


def write_hdf5(path, types, energies):
    """One group for each frame."""
    import h5py

    with h5py.File(path, "w") as file:
        for number, (row, energy) in enumerate(zip(types, energies, strict=True)):
            group = file.create_group(f"systems/{number:04}")
            group["type.raw"], group["type_map.raw"] = row[row >= 0], np.array(NAMES, "S")
            group["set.000/energy.npy"] = [[energy]]
    return path


def write_lmdb(path, types, energies, skip=(), extra=None, type_map=NAMES):
    import lmdb
    import msgpack

    def packed(array):
        return {"type": str(array.dtype), "shape": list(array.shape), "data": array.tobytes()}

    with lmdb.open(str(path)) as environment, environment.begin(write=True) as transaction:
        metadata = {"nframes": len(types), "frame_idx_fmt": "06d", "type_map": type_map}
        transaction.put(b"__metadata__", msgpack.packb(metadata))
        for number, (row, energy) in enumerate(zip(types, energies, strict=True)):
            record = {"atom_types": packed(row), "forces": packed(np.ones((len(row), 3), np.float32))}
            record |= {} if energy is None else {"energies": packed(np.array(energy))}
            record |= extra[number] if extra else {}
            if number not in skip:
                transaction.put(b"%06d" % number, msgpack.packb(record))
    return path


def as_atoms(types, energies, infos=None):
    """ASE's objects, with the energy and forces as a calculator's results."""
    from ase import Atoms
    from ase.calculators.singlepoint import SinglePointCalculator

    images = []
    for number, (row, energy) in enumerate(zip(types, energies, strict=True)):
        names = [NAMES[t] for t in row if t >= 0]
        images.append(Atoms(names, np.arange(3.0 * len(names)).reshape(-1, 3), info=infos[number] if infos else {}))
        if energy is not None:
            images[-1].calc = SinglePointCalculator(images[-1], energy=energy, forces=-images[-1].positions)
    return images


def write_trajectory(path, types, energies, infos=None):
    import ase.io

    ase.io.write(path, as_atoms(types, energies, infos))
    return path


def write_database(path, types, energies, infos=None):
    import ase.db

    with ase.db.connect(path) as database:
        for atoms in as_atoms(types, energies, infos):
            database.write(atoms, data=atoms.info)
    return path


def write_aselmdb(path, types, energies, infos=None):
    """As fairchem wrote OMat24: plain JSON lists, and the rest under `data`."""
    import lmdb

    with lmdb.open(str(path), subdir=False) as environment, environment.begin(write=True) as transaction:
        records = {"nextid": len(types) + 1}
        for number, atoms in enumerate(as_atoms(types, energies, infos), 1):
            row = {"numbers": atoms.numbers, "positions": atoms.positions, "data": atoms.info, "user": None}
            records[str(number)] = row | (atoms.calc.results if atoms.calc else {})
        for key, record in records.items():
            transaction.put(key.encode(), zlib.compress(json.dumps(record, default=np.ndarray.tolist).encode()))
    return path


def write_mace(path, types, energies, infos=None, batch=12):
    import h5py

    with h5py.File(path, "w") as file:
        for number, atoms in enumerate(as_atoms(types, energies, infos)):
            group = file.create_group(f"config_batch_{number // batch}/config_{number % batch}")
            group["atomic_numbers"], group["positions"], group["cell"] = atoms.numbers, atoms.positions, "None"
            properties = {
                "energy": "None",
                "stress": "None",
                **atoms.info,
                **(atoms.calc.results if atoms.calc else {}),
            }
            for name, value in properties.items():
                group[f"properties/{name}"], group[f"property_weights/{name}"] = value, float(str(value) != "None")
    return path


def frames_of(path, start=0):
    return [frame for source in find_sources(path) for frame in read_frames(source, start)]


WRITERS = {
    "a.xyz": write_xyz,
    "a.xyz.gz": write_xyz,
    "a.xyz.xz": write_xyz,
    "a.extxyz.bz2": write_xyz,
    "a.hdf5": write_hdf5,
    "a.lmdb": write_lmdb,
    "a.traj": write_trajectory,
    "a.db": write_database,
    "a.aselmdb": write_aselmdb,
    "mace.h5": write_mace,
    "sets": lambda path, types, energies: write_system(path, types, sets=3, energy=energies),
    "raw": lambda path, types, energies: write_system(path, types, sets=0, energy=energies),
}

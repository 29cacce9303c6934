"""Made-up frames, writers for every format, and the fit done the plain way."""

import gzip
from fractions import Fraction

import numpy as np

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
    for row, energy in zip(types, np.asarray(energies).tolist(), strict=True):
        atoms = [f"{NAMES[t]} 0.0 0.5 {number}.0" for number, t in enumerate(row) if t >= 0]
        label = "" if energy is None else f"energy={energy!r}"
        lines += [str(len(atoms)), f"Properties=species:S:1:pos:R:3 {label} {extra}", *atoms]
    data = "\n".join([*lines, ""]).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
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


def write_lmdb(path, types, energies, skip=()):
    import lmdb
    import msgpack

    def packed(array):
        return {"type": str(array.dtype), "shape": list(array.shape), "data": array.tobytes()}

    with lmdb.open(str(path)) as environment, environment.begin(write=True) as transaction:
        metadata = {"nframes": len(types), "frame_idx_fmt": "06d", "type_map": NAMES}
        transaction.put(b"__metadata__", msgpack.packb(metadata))
        for number, (row, energy) in enumerate(zip(types, energies, strict=True)):
            record = {"atom_types": packed(row), "forces": packed(np.ones((len(row), 3), np.float32))}
            record |= {} if energy is None else {"energies": packed(np.array(energy))}
            if number not in skip:
                transaction.put(b"%06d" % number, msgpack.packb(record))
    return path

"""Frames and sources for the store's tests, and a comparison that shares no code with the store."""

import numpy as np

from patterned.store import Frame, StoreWriter


def molecule(position, source="memory"):
    """A frame with every kind of field. Its dipole is absent from odd frames."""
    random = np.random.default_rng(position)
    n = 2 + position % 3
    half = random.normal(size=(3 * n, 3 * n))
    return Frame(
        species=[str(name) for name in random.choice(["H", "C", "O"], n)],
        values={"energy": np.array(random.normal())} | ({} if position % 2 else {"dipole": np.zeros(3)}),
        arrays={"force": random.normal(size=(n, 3)).astype(np.float32)},
        pairs={"bond": (np.array([[0, 1], [n - 1, 0]]), random.normal(size=2))},
        matrices={"hessian": half + half.T},
        source=source,
        position=position,
    )


def tiny(position, source="memory"):
    """A frame with few fields, whose shard is quick to write."""
    return Frame(["H"] * (1 + position % 2), values={"e": np.array(position / 4)}, source=source, position=position)


def write(path, frames, **options):
    with StoreWriter(path, **options) as writer:
        writer.extend(frames)
    return path


def write_xyz(path, energies):
    with open(path, "w") as file:
        for number, energy in enumerate(energies):
            atoms = ["H"] * (1 + number % 3) + ["O"] * (number % 2)
            file.write(f"{len(atoms)}\nenergy={energy!r}\n")
            file.writelines(f"{name} {at}.5 0 {number}\n" for at, name in enumerate(atoms))
    return path


def bits(frame):
    """Everything about a frame, in a form that == compares bit for bit."""

    def exact(value):
        if isinstance(value, tuple):
            return tuple(map(exact, value))
        return None if value is None else (value.dtype.str, value.shape, value.tobytes())

    kinds = frame.values, frame.arrays, frame.pairs, frame.matrices
    fields = [{name: exact(value) for name, value in kind.items()} for kind in kinds]
    return frame.species, exact(frame.types), fields, frame.source, frame.position


def all_bits(store):
    return [bits(item.to_frame()) for item in store]


def files(path):
    return {file.relative_to(path): file.read_bytes() for file in path.rglob("*") if file.is_file()}

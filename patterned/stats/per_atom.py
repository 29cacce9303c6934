"""Finding a frame's per-atom labels, and the totals that go with them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from .batches import label_kinds, rows_by
from .frames import Block, Frame, bad_frame, number_atoms
from .options import Options
from .readers.fields import ATOM_PREFIXES
from .selection import are_none

_ATOM_ENERGIES = "atom_ener", "energies"


def total_key(key: str) -> str:
    """The per-frame label that goes with a per-atom one."""
    if key in _ATOM_ENERGIES:
        return "energy"
    return key.partition("_")[2] if key.startswith(ATOM_PREFIXES) else key


def labels_only(source: str, frame: Frame, options: Options) -> Frame:
    """A frame with its per-atom labels in `arrays`, under our keys, and totals in `values`: all or none of each."""
    found = {key: _atom_label(source, frame, key, options) for key in options.keys}
    arrays = {key: label for key, label in found.items() if label is not None}
    totals = {key: np.asarray(frame.values.get(key)) for key in map(total_key, found)}
    values = {key: total for key, total in totals.items() if not are_none(total[None])[0]}
    arrays, values = (part if len(part) == len(found) else {} for part in (arrays, values))
    return Frame(frame.species, frame.types, values, arrays, source=source, position=frame.position)


def atom_blocks(frames: Sequence[Frame], keys: Sequence[str]) -> Iterator[Block]:
    """Blocks with a row for every labelled atom of frames that came from `labels_only`."""
    frames = [frame for frame in frames if frame.arrays and len(frame.arrays[keys[0]])]
    kinds = rows_by(lambda x: (x.species is None, label_kinds([x.arrays[key][0] for key in keys])), frames)
    for rows in kinds.values():
        alike = [frames[row] for row in rows]
        names, types, sizes = number_atoms(alike)
        labels = [np.concatenate([frame.arrays[key] for frame in alike]) for key in keys]
        positions = np.repeat([frame.position for frame in alike], sizes)
        yield Block(names, np.ones((len(types), 1), np.int64), labels, positions, types[:, None])


def _atom_label(source: str, frame: Frame, key: str, options: Options) -> np.ndarray | None:
    spellings = [key, *(prefix + key for prefix in ATOM_PREFIXES), *_ATOM_ENERGIES * (key == "energy")]
    for name in spellings:
        if name in frame.arrays:
            return np.asarray(frame.arrays[name])
        if name in frame.values and name.startswith(ATOM_PREFIXES):
            return _spread(source, frame, name, options)
    return None


def _spread(source: str, frame: Frame, name: str, options: Options) -> np.ndarray:
    """A label that is given for some types only. Those that lack it must be the excluded ones."""
    species, values = frame.species, frame.values[name]
    if species is None:
        names = dict(enumerate(options.type_map or ()))
        species = [names.get(t, "") for t in np.asarray(frame.types).tolist()]
    has = ~np.isin(species, options.exclude)
    if has.all() or not has.any() or values.size % has.sum():
        problem = f"{name} has {values.size} values for {has.sum()} atoms; exclude the types that it leaves out"
        raise bad_frame(source, frame.position, problem)
    rows = values.reshape(has.sum(), -1)
    spread = np.repeat(rows[:1], len(has), 0)  # The fit ignores excluded atoms, and the range stays as it is.
    spread[has] = rows
    return spread[:, 0] if spread.shape[1] == 1 else spread

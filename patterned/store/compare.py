"""How a stored frame differs from the one that its source gives now."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..errors import brief
from ..stats.frames import Frame
from .columns import ATOMS, PAIRS, fields_of


def differences(stored: Frame, fresh: Frame, symmetrized: bool) -> Iterator[tuple[str, str]]:
    """(field, complaint) for each field that differs in presence, dtype, shape or bits. NaN equals NaN."""
    ours, theirs = _arrays(stored, False), _arrays(fresh, symmetrized)
    for field, part in ours | theirs:
        if (field, part) in ours and (field, part) in theirs:
            if complaint := _difference(ours[field, part], theirs[field, part]):
                yield field, f"{part}{complaint}"
        elif not part:
            yield field, f"it is only in the {'store' if (field, part) in ours else 'source'}"


def _arrays(frame: Frame, symmetrize: bool) -> dict[tuple[str, str], np.ndarray]:
    arrays = {} if frame.species is None else {(f"{ATOMS}/species", ""): np.array([*map(str, frame.species)], str)}
    for kind, name, value in fields_of(frame, symmetrize):
        if kind == PAIRS:
            arrays[f"{kind}/{name}", "among the indices, "], value = value
        arrays[f"{kind}/{name}", ""] = value
    return arrays


def _difference(stored: np.ndarray, fresh: np.ndarray) -> str | None:
    both_text = stored.dtype.kind == fresh.dtype.kind and stored.dtype.kind in "US"
    if stored.shape != fresh.shape or (stored.dtype != fresh.dtype and not both_text):
        return f"the store has {stored.dtype} {stored.shape} and the source {fresh.dtype} {fresh.shape}"
    differs = np.asarray(_differs(stored, fresh))
    if not differs.any():
        return None
    first = tuple(np.argwhere(differs)[0].tolist())
    where = f"{differs.sum():,} of {differs.size:,} entries differ; at {list(first)} " if first else ""
    return f"{where}the store has {brief(stored[first].item())} and the source {brief(fresh[first].item())}"


def _differs(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind == "c":
        return _differs(a.real, b.real) | _differs(a.imag, b.imag)
    if a.dtype.kind != "f":
        return a != b
    with np.errstate(invalid="ignore"):
        return ((a != b) | (np.signbit(a) != np.signbit(b))) & ~(np.isnan(a) & np.isnan(b))

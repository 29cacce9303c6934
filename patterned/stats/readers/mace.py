"""The HDF5 files of MACE's preprocessing: a group config_batch_B/config_C for each frame."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from ..frames import Frame, bad_frame
from .atoms import frame_of_fields
from .files import FileSource, picked
from .trees import open_group

_BATCH, _CONFIG = "config_batch_", "config_"
_NUMBERS, _PROPERTIES, _WEIGHTS = "atomic_numbers", "properties", "property_weights"
_PER_ATOM = "positions", "forces", "charges", "magmom", "magforces"


def is_mace(root: Any) -> bool:
    """Whether an open HDF5 file has MACE's layout."""
    return f"{_BATCH}0" in root


class MaceFile(FileSource):
    """Labels are in a frame's group `properties`, or in older files beside its positions."""

    def frames_at(self, positions: Iterable[int], only: Collection[str] | None = None) -> Iterator[Frame]:
        with open_group(self._path, "/") as root:
            numbers = sorted(int(name.removeprefix(_BATCH)) for name in root if name.removeprefix(_BATCH).isdecimal())
            batches = (root[f"{_BATCH}{number}"] for number in numbers)
            configs = ((batch, f"{_CONFIG}{number}") for batch in batches for number in range(len(batch)))
            for position, (batch, name) in picked(configs, positions):
                if (config := batch.get(name)) is None or _NUMBERS not in config:
                    raise bad_frame(self.name, position, f"{batch.name}/{name}/{_NUMBERS} is missing")
                fields = dict(_fields(config, only))
                arrays = {key: fields.pop(key) for key in _PER_ATOM if key in fields}
                yield frame_of_fields(config[_NUMBERS][()], fields, arrays, self.name, position, only)


def _fields(config: Any, only: Collection[str] | None) -> Iterator[tuple[str, Any]]:
    """For a missing label, MACE writes the word None, or zeros that have no weight."""
    for group in config, config.get(_PROPERTIES, {}):
        for name in group:
            if name in (_NUMBERS, _PROPERTIES, _WEIGHTS) or (only is not None and name not in only):
                continue
            dataset = group[name]
            is_text = dataset.dtype.kind in "OS"
            value = np.array(dataset.asstr(errors="replace")[()], str) if is_text else np.asarray(dataset[()])
            if (value.tolist() != "None") if is_text else (value.any() or _has_weight(config, name)):
                yield name, value
                if (
                    only is None
                    and (weight := config.get(f"{_WEIGHTS}/{name}")) is not None
                    and np.any(weight[()] != 1)
                ):
                    yield f"{name}_weight", weight[()]  # as the older layout calls it


def _has_weight(config: Any, name: str) -> bool:
    """A field whose weight is not recorded counts."""
    weight = config.get(f"{_WEIGHTS}/{name}", config.get(f"{name}_weight"))
    return weight is None or bool(np.any(weight[()]))

"""A torch `Dataset`, or the one behind a `DataLoader`, as a source of blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler

from .. import thresholds
from ..errors import PatternedError, brief
from .counts import as_numbers
from .frames import Block, Frame, bad_frame, blocks_of
from .readers.fields import check_types
from .readers.xyz_text import species_name

_TYPE_KEYS = "types", "atype", "atom_types"
_NUMBER_KEYS = "numbers", "atomic_numbers", "z"
_SURVEYED_ITEMS = 100


class DatasetSource:
    """Reads each item once, by its index, whatever a loader's sampler would have drawn."""

    def __init__(self, data: Any, extract: Callable[[Any], Any] | None) -> None:
        self._loader = data if isinstance(data, DataLoader) else None
        self._dataset, self._extract = data.dataset if self._loader is not None else data, extract
        self.name = type(self._dataset).__name__
        listable = hasattr(self._dataset, "__len__") and hasattr(self._dataset, "__getitem__")
        if isinstance(self._dataset, IterableDataset) or not listable:
            raise PatternedError(
                f"the frames of this {self.name} cannot be enumerated, so there is no telling whether each is read "
                "once. Give a dataset with a length and indices, or pass its batches to ReduStatAccumulator.add"
            )
        self._indices = _covered(self._loader, len(self._dataset))

    def fingerprint(self) -> str:
        """Only the choice of items; what they hold is for the caller to vouch for."""
        return repr(self._indices)

    def fields(self) -> set[str]:
        found: set[str] = set()
        for position, item in self._items(self._indices[:_SURVEYED_ITEMS]):
            frame = item if isinstance(item, Frame) else Frame(values=dict(self._mapping(item, position, ())))
            found.update(map(str, frame.values), frame.arrays)
        return found - {"counts", "species", *_TYPE_KEYS, *_NUMBER_KEYS}

    def blocks(self, keys: Sequence[str]) -> Iterator[Block]:
        return self.shared_blocks(keys, 0, 1)

    def shared_blocks(self, keys: Sequence[str], part: int, parts: int) -> Iterator[Block]:
        items = self._items(self._indices[part::parts])
        while fetched := list(islice(items, thresholds.FETCHED_ITEMS)):
            frames, counted = [], []
            for position, item in fetched:
                if not isinstance(item, Frame) and "counts" in (item := self._mapping(item, position, keys)):
                    counted.append(self._counted(item, position, keys))
                else:
                    frames += self._frames(item, position, keys)
            yield from blocks_of(frames, keys)
            yield from _joined(counted)

    def frames(self) -> Iterator[Frame]:
        for position, item in self._items(self._indices):
            fields = item if isinstance(item, Frame) else self._mapping(item, position, ())
            yield from self._frames(fields, position, None)

    def _items(self, indices: Sequence[int]) -> Iterator[tuple[int, Any]]:
        options = "num_workers", "worker_init_fn", "multiprocessing_context", "timeout"
        kept = {} if self._loader is None else {name: getattr(self._loader, name) for name in options}
        # A generator of its own leaves the random numbers of the caller's training run alone.
        loader = DataLoader(
            self._dataset,
            thresholds.FETCHED_ITEMS,
            sampler=indices,
            collate_fn=_as_is,
            generator=torch.Generator(),
            **kept,
        )
        items = (item for batch in loader for item in batch)
        for index, item in zip(indices, items if self._extract is None else map(self._extract, items), strict=True):
            yield index, item.to_frame() if hasattr(item, "to_frame") else item

    def _mapping(self, item: Any, position: int, keys: Sequence[str] | None) -> Mapping[str, Any]:
        if isinstance(item, Mapping):
            return item
        if isinstance(item, tuple) and hasattr(item, "_asdict"):
            return item._asdict()
        if keys and isinstance(item, tuple | list) and len(item) == 1 + len(keys):
            return dict(zip(["counts", *keys], item, strict=True))
        problem = f"expected a Frame, a mapping or (counts, label), not {brief(item)}; `extract` can convert it"
        raise bad_frame(self.name, position, problem)

    def _numbers(self, item: Mapping[str, Any], key: str, position: int) -> np.ndarray:
        try:
            return as_numbers(item[key], key)
        except PatternedError as error:
            raise bad_frame(self.name, position, str(error)) from None

    def _counted(self, item: Mapping[str, Any], position: int, keys: Sequence[str]) -> Block:
        counts = self._numbers(item, "counts", position)
        if counts.ndim not in (1, 2):
            raise bad_frame(self.name, position, f"counts have shape {counts.shape}, and not one for each type")
        rows = np.atleast_2d(counts)
        if not all(_has(item, key) for key in keys):
            return Block.passed_over(len(rows))
        labels = [self._rows(item, key, position, counts.shape[:-1]) for key in keys]
        return Block(None, rows, labels, np.full(len(rows), position))

    def _rows(self, item: Mapping[str, Any], key: str, position: int, batch: tuple[int, ...]) -> np.ndarray:
        """A field with a first axis for frames, whether the item is one frame or a batch of them."""
        values = self._numbers(item, key, position)
        if values.shape[: len(batch)] != batch:
            raise bad_frame(self.name, position, f"{key} has shape {values.shape} in a batch of {batch[0]} frames")
        return values if batch else values[None]

    def _frames(self, item: Any, position: int, keys: Sequence[str] | None) -> list[Frame]:
        """An item's frames, with the values named by `keys`; or with None, all its arrays of numbers."""
        if isinstance(item, Frame):
            return [Frame(item.species, item.types, item.values, item.arrays, source=self.name, position=position)]
        key = next((key for key in ("species", *_TYPE_KEYS, *_NUMBER_KEYS) if key in item), None)
        if key is None:
            wanted = ", ".join(["counts"] * (keys is not None) + ["species", *_TYPE_KEYS, *_NUMBER_KEYS])
            raise bad_frame(self.name, position, f"it needs one of {wanted}, and has {brief(list(item), 200)}")
        atoms = np.array(item[key], str) if key == "species" else self._numbers(item, key, position)
        batch, frames = atoms.shape[:-1], []
        names = [name for name in item if name != key and _is_numeric(item[name])] if keys is None else keys
        fields = {name: self._numbers(item, name, position) for name in names if _has(item, name)}
        if keys is None:
            fields = {name: values for name, values in fields.items() if values.shape[: len(batch)] == batch}
        fields = {name: self._rows(fields, name, position, batch) for name in fields}
        for number, row in enumerate(np.atleast_2d(atoms)):
            frame, real = self._with_atoms(key, row, position)
            for name, values in fields.items():
                if keys is None and values.shape[1:2] == row.shape:
                    frame.arrays[name] = values[number][real]
                else:
                    frame.values[name] = values[number]
            frames.append(frame)
        return frames

    def _with_atoms(self, key: str, row: np.ndarray, position: int) -> tuple[Frame, np.ndarray]:
        """A frame with no fields yet, and which of the row's atoms are real."""
        frame = Frame(source=self.name, position=position)
        if key == "species":
            frame.species = row.tolist()
            return frame, np.ones(len(row), bool)
        row = check_types(row[None], None, self.name, position)[0]
        real = row >= (0 if key in _TYPE_KEYS else 1)
        if key in _TYPE_KEYS:
            frame.types = row[real]
            return frame, real
        try:
            frame.species = [species_name(str(number)) for number in row[real].tolist()]
        except ValueError as error:
            raise bad_frame(self.name, position, str(error)) from None
        return frame, real


def _covered(loader: DataLoader[Any] | None, length: int) -> Sequence[int]:
    """All indices, unless the loader is confined to a list of them, as it is for one side of a split."""
    if loader is None:
        return range(length)
    sampler: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    if loader.batch_sampler is not None and isinstance(sampler, Sequence):
        sampler = [index for batch in sampler for index in batch]
    while hasattr(sampler, "sampler"):
        sampler = sampler.sampler
    listed = sampler.indices if isinstance(sampler, SubsetRandomSampler) else sampler
    return sorted(set(map(int, listed))) if isinstance(listed, Sequence | np.ndarray | torch.Tensor) else range(length)


def _joined(blocks: list[Block]) -> Iterator[Block]:
    """One block in place of many small ones, if their shapes allow it."""
    if len({(block.counts.shape[1:], *(label.shape[1:] for label in block.labels)) for block in blocks}) != 1:
        yield from blocks
        return
    yield Block(
        None,
        np.concatenate([block.counts for block in blocks]),
        [np.concatenate(labels) for labels in zip(*(block.labels for block in blocks), strict=True)],
        np.concatenate([block.positions for block in blocks]),
        unlabelled=sum(block.unlabelled for block in blocks),
    )


def _has(item: Mapping[str, Any], key: str) -> bool:
    """DeePMD's loaders fill a missing label with zeros, and say so in find_KEY."""
    return item.get(key) is not None and bool(np.all(as_numbers(item.get(f"find_{key}", 1), f"find_{key}")))


def _is_numeric(value: Any) -> bool:
    try:
        as_numbers(value, "")
    except PatternedError:
        return False
    return True


def _as_is(batch: Any) -> Any:
    return batch

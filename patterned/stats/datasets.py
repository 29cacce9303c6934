"""A torch `Dataset`, or the one behind a `DataLoader`, as a source of blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler

from .. import thresholds
from ..errors import PatternedError, brief
from .batches import Batch, BatchSource, Request, batches_of, label_kinds, rows_by
from .counts import as_numbers
from .elements import element_of
from .frames import Block, Frame, bad_frame
from .readers.atoms import frame_of_atoms, frame_of_row, is_atoms, is_row
from .readers.fields import FOUND_PREFIX, check_types
from .tags import tag_column

_TYPE_KEYS = "types", "atype", "atom_types"
_NUMBER_KEYS = "numbers", "atomic_numbers", "z"
_SURVEYED_ITEMS = 100


class DatasetSource(BatchSource):
    """Reads each item once, by its index, whatever a loader's sampler would have drawn."""

    has_portable_fingerprint = True

    def __init__(self, data: Any, extract: Callable[[Any], Any] | None) -> None:
        data = [data] if is_atoms(data) else data  # which has a length and indices too, but of atoms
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

    def batches(self, request: Request) -> Iterator[Batch]:
        items, keys = self._items(self._indices[request.part :: request.parts], request.fields), request.keys
        while fetched := list(islice(items, thresholds.FETCHED_ITEMS)):
            frames, counted = [], []
            for position, item in fetched:
                if not isinstance(item, Frame) and "counts" in (item := self._mapping(item, position, keys)):
                    counted.append(self._counted(item, position, request))
                else:
                    frames += self._frames(item, position, keys, request.tags)
            yield [*(block for batch in batches_of(frames, request) for block in batch), *_joined(counted)]

    def frames(self) -> Iterator[Frame]:
        for position, item in self._items(self._indices):
            fields = item if isinstance(item, Frame) else self._mapping(item, position, ())
            yield from self._frames(fields, position, None, _text_keys(fields))

    def _items(self, indices: Sequence[int], only: Collection[str] | None = None) -> Iterator[tuple[int, Any]]:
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
            if is_atoms(item):
                yield index, frame_of_atoms(item, self.name, index, only)
            elif is_row(item):
                yield index, frame_of_row(item, self.name, index, only)
            else:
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

    def _counted(self, item: Mapping[str, Any], position: int, request: Request) -> Block:
        counts = self._numbers(item, "counts", position)
        if counts.ndim not in (1, 2):
            raise bad_frame(self.name, position, f"counts have shape {counts.shape}, and not one for each type")
        rows, batch = np.atleast_2d(counts), counts.shape[:-1]
        labelled = all(_has(item, key) for key in request.keys)
        labels = [self._rows(item, key, position, batch) for key in request.keys] if labelled else []
        return Block(None, rows, labels, np.full(len(rows), position), tags=_tags(item, request.tags, batch))

    def _rows(self, item: Mapping[str, Any], key: str, position: int, batch: tuple[int, ...]) -> np.ndarray:
        """A field with a first axis for frames, whether the item is one frame or a batch of them."""
        values = self._numbers(item, key, position)
        if values.shape[: len(batch)] != batch:
            raise bad_frame(self.name, position, f"{key} has shape {values.shape} in a batch of {batch[0]} frames")
        return values if batch else values[None]

    def _frames(self, item: Any, position: int, keys: Sequence[str] | None, tags: Sequence[str]) -> list[Frame]:
        """An item's frames, with its `tags` and the labels named by `keys`; or with None, all its arrays of numbers."""
        if isinstance(item, Frame):
            return [Frame(item.species, item.types, item.values, item.arrays, source=self.name, position=position)]
        key = next((key for key in ("species", *_TYPE_KEYS, *_NUMBER_KEYS) if key in item), None)
        if key is None:
            wanted = ", ".join(["counts"] * (keys is not None) + ["species", *_TYPE_KEYS, *_NUMBER_KEYS])
            raise bad_frame(self.name, position, f"it needs one of {wanted}, and has {brief(list(item), 200)}")
        named = key == "species" and not _is_numeric(item[key])
        atoms = np.array(item[key], str) if named else self._numbers(item, key, position)
        batch, frames = atoms.shape[:-1], []
        names = [name for name in item if name != key and _is_numeric(item[name])] if keys is None else keys
        fields = {name: self._numbers(item, name, position) for name in names if _has(item, name)}
        if keys is None:
            fields = {name: values for name, values in fields.items() if values.shape[: len(batch)] == batch}
        fields = {name: self._rows(fields, name, position, batch) for name in fields}
        texts = _tags(item, tags, batch)
        for number, row in enumerate(np.atleast_2d(atoms)):
            frame, real = self._with_atoms(key, row, position)
            frame.values = {
                name: np.array(column[number]) for name, column in texts.items() if column[number] is not None
            }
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
        if row.dtype.kind == "U":
            frame.species = row.tolist()
            return frame, np.ones(len(row), bool)
        row = check_types(row[None], None, self.name, position)[0]
        real = row >= (1 if key in _NUMBER_KEYS else 0)
        if key in _TYPE_KEYS:
            frame.types = row[real]
            return frame, real
        try:
            frame.species = list(map(str if key == "species" else element_of, row[real].tolist()))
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
    """One block in place of all the small ones that are alike."""

    def kind(block: Block) -> Hashable:
        return block.counts.shape[1:], label_kinds([label[0] for label in block.labels]), tuple(block.tags)

    blocks = [block for block in blocks if len(block.positions)]
    for rows in rows_by(kind, blocks).values():
        alike = [blocks[row] for row in rows]
        yield Block(
            None,
            np.concatenate([block.counts for block in alike]),
            [np.concatenate(labels) for labels in zip(*(block.labels for block in alike), strict=True)],
            np.concatenate([block.positions for block in alike]),
            tags={key: np.concatenate([block.tags[key] for block in alike]) for key in alike[0].tags},
        )


def _tags(item: Mapping[str, Any], keys: Sequence[str], batch: tuple[int, ...]) -> dict[str, np.ndarray]:
    """The tags of an item's frames. A batch has a value for each frame, or one for all."""
    tags = {}
    for key in (key for key in keys if _has(item, key)):
        value = item[key]
        values = as_numbers(value, key) if isinstance(value, torch.Tensor) else np.asarray(value)
        tags[key] = tag_column(values if batch and values.shape[:1] == batch else [values] * math.prod(batch))
    return tags


def _text_keys(item: Frame | Mapping[str, Any]) -> list[str]:
    def is_text(value: Any) -> bool:
        return isinstance(value, str) or (isinstance(value, list | tuple) and all(isinstance(x, str) for x in value))

    return [] if isinstance(item, Frame) else [key for key in item if key != "species" and is_text(item[key])]


def _has(item: Mapping[str, Any], key: str) -> bool:
    """DeePMD's loaders fill a missing label with zeros, and say so in find_KEY."""
    return item.get(key) is not None and bool(np.all(as_numbers(item.get(FOUND_PREFIX + key, 1), FOUND_PREFIX + key)))


def _is_numeric(value: Any) -> bool:
    try:
        as_numbers(value, "")
    except PatternedError:
        return False
    return True


def _as_is(batch: Any) -> Any:
    return batch

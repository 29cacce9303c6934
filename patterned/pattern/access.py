"""Reading and writing plain tensors through maps. Everything here is differentiable."""

from math import prod

import torch
from torch import Tensor

from ..limits import check_memory
from ..util import remembered
from ..util.transforms import is_mapped, needs_gradient
from .intersect import intersect
from .pattern import Pattern
from .room import check_cells, check_copy


class Gather:
    """Reads storage through a map into its axes: a view where the map is affine, else one look-up.

    The result has a dimension for each of `axes`, the map's own axes that matter to it.
    """

    def __init__(self, mapping: Pattern) -> None:
        whole = [mapping.whole_axis(dim) for dim in range(len(mapping.axes))]
        self.is_identity = -1 not in whole and len(set(whole)) == len(whole)
        self.index: Tensor | None = None
        self.looked_up_axes: list[int] = []
        if self.is_identity:
            self.axes = whole
            return
        dims, looked_up = mapping.linked(axis for coordinate in mapping.axes for axis in coordinate.over)
        self._looked_up_dims, self.looked_up_axes = dims, looked_up
        self._viewed = [(dim, axis) for dim, axis in enumerate(mapping.axes) if dim not in dims]
        self._viewed_axes = mapping.uses(dim for dim, _ in self._viewed)
        self.axes = looked_up + self._viewed_axes
        self._shape = [mapping.physical_shape[axis] for axis in self.axes]
        self._view_shape = [*(mapping.shape[dim] for dim in dims), *self._shape[len(looked_up) :]]
        if dims:
            flat = Pattern(mapping.physical_shape, (mapping.flattened(dims),))
            self.index = torch.from_numpy(flat.locate(axes=looked_up)[0])

    def __call__(self, storage: Tensor) -> Tensor:
        if self.is_identity:
            return storage
        if self.index is None:
            return self.view(storage)
        check_cells(prod(self._shape), storage.element_size(), "a selection from a tensor")
        return self.rows(storage).index_select(0, self.index.to(storage.device)).view(self._shape)

    def view(self, storage: Tensor) -> Tensor:
        """The affine part of the map, with the looked-up dimensions whole and in front."""
        if 0 in storage.stride() and needs_gradient(storage):
            check_copy(storage, "the gradient of a broadcast tensor")
            storage = storage.contiguous()  # as_strided would share a gradient out among broadcast cells
        steps = storage.stride()
        offset, strides = int(storage.storage_offset()), dict.fromkeys(self._viewed_axes, 0)
        for dim, coordinate in self._viewed:
            offset += coordinate.offset * steps[dim]
            for axis, stride in coordinate.strides:
                strides[axis] += stride * steps[dim]
        leading = [steps[dim] for dim in self._looked_up_dims]
        return storage.as_strided(self._view_shape, [*leading, *strides.values()], offset)

    def rows(self, storage: Tensor) -> Tensor:
        """The tensor whose first dimension `index` picks from."""
        view, leading = self.view(storage), len(self._looked_up_dims)
        if leading > 1 and 0 in (steps := view.stride()) and any(steps[:leading]):
            check_copy(view, "looking up in a broadcast tensor")
        return view.flatten(0, leading - 1)

    @property
    def nbytes(self) -> int:
        return 0 if self.index is None else self.index.nbytes


def place(values: Tensor, mapping: Pattern, fill: float) -> Tensor:
    """A tensor that holds `values` where a one-to-one map sends them, and `fill` elsewhere."""
    if mapping.is_dense:
        return values if values.shape == mapping.shape else values.reshape(mapping.shape)
    check_memory(prod(mapping.shape) * values.element_size(), f"a dense tensor of shape {mapping.shape}")
    if mapping.nbytes and mapping.count and mapping.plain_dims and not mapping.has_runtime_table:
        return _place_rows(values, mapping, fill)
    result = values.new_full((prod(mapping.shape),), fill)
    flat = mapping.flattened(range(len(mapping.axes)))
    if not mapping.count:
        result[:0] = values.reshape(0)  # keeps the result attached to autograd
    elif flat.table is None:
        strides = dict(flat.strides)
        steps = [strides.get(axis, 0) for axis in range(values.dim())]
        result.as_strided(values.shape, steps, flat.offset).copy_(values)
    else:
        result[torch.from_numpy(flat.grid(mapping.physical_shape)).to(values.device)] = values
    return result.view(mapping.shape)


def _place_rows(values: Tensor, mapping: Pattern, fill: float) -> Tensor:
    """Move the plain dimensions as whole blocks, which is many times as fast as moving elements."""
    plain = mapping.plain_dims
    dims = [dim for dim in range(len(mapping.axes)) if dim not in plain]
    flat, axes = Pattern(mapping.physical_shape, (mapping.flattened(dims),)), mapping.uses(dims)
    rows = torch.from_numpy(flat.locate(axes=axes)[0]).to(values.device)
    blocks = values.permute([*axes, *map(mapping.whole_axis, plain)]).reshape(len(rows), -1)
    result = values.new_full((flat.shape[0], blocks.shape[1]), fill)
    if is_mapped(blocks):  # vmap would loop over `index_copy_`
        result[rows] = blocks
    else:
        (result.index_copy_ if fill else result.index_add_)(0, rows, blocks)
    order = [*dims, *plain]
    return result.view([mapping.shape[dim] for dim in order]).permute([order.index(d) for d in range(len(order))])


class Transfer:
    """Moves storage from one pattern onto another of the same shape."""

    def __init__(self, source: Pattern, target: Pattern) -> None:
        reading, writing = intersect(source, target)
        self._gather = Gather(reading) if reading.count else None
        self._target = writing if self._gather is None else writing.over(self._gather.axes)
        self.nbytes = source.nbytes + target.nbytes + 2 * reading.nbytes + writing.nbytes
        whole = [self._target.whole_axis(dim) for dim in range(len(writing.axes))]
        self._permutation = whole if sorted(whole) == list(range(len(writing.physical_shape))) else None

    def __call__(self, storage: Tensor, fill: float) -> Tensor:
        """The target's storage; cells that the source does not store get `fill`."""
        if self._gather is None:
            return place(nothing_of(storage), self._target, fill)
        shared = self._gather(storage)
        return place(shared, self._target, fill) if self._permutation is None else shared.permute(self._permutation)


def nothing_of(storage: Tensor) -> Tensor:
    """No elements, but attached to autograd, so that `storage` gets a gradient of zeros."""
    return storage[None][:0].reshape(0)


_planned_transfer = remembered(Transfer)


def transfer(storage: Tensor, source: Pattern, target: Pattern, fill: float) -> Tensor:
    """Storage for `target` that holds the source's elements where it has them, and `fill` elsewhere."""
    if source == target:
        return storage
    return _planned_transfer(source, target)(storage, fill)

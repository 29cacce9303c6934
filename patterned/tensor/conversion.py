"""Copies, other dtypes and devices, Python numbers, and other libraries' sparse formats."""

from __future__ import annotations

import builtins
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..errors import PatternedError
from ..limits import check_memory
from ..pattern import as_lists, check_cells
from .core import Core, UnsupportedError, as_number, check_room, converted
from .typed import copy_digits

#: SciPy's list-of-lists format has two Python lists for each row.
_LIL_ROW_BYTES = 128


class Conversion(Core):
    """The same cells in another form."""

    __slots__ = ()

    def clone(self) -> Self:
        """A copy with storage of its own, linked to autograd."""
        check_room(self.pattern, self.physical)
        return self.of(copy_digits(self.physical, self.physical.clone()), self.pattern, self.default)

    def contiguous(self) -> Self:
        """This tensor, or a copy if its storage is not contiguous."""
        check_room(self.pattern, self.physical)
        return (
            self if self.physical.is_contiguous() else self.of(self.physical.contiguous(), self.pattern, self.default)
        )

    def detach(self) -> Self:
        """The same storage, cut off from autograd."""
        return self.of(self.physical.detach(), self.pattern, self.default)

    def to(self, *arguments: Any, **options: Any) -> Self:
        """As `Tensor.to`. The default is converted along with the storage."""
        plain: list[Any] = [x.physical if isinstance(x, Core) else x for x in arguments]
        physical = converted(self.physical, *plain, **options)
        if physical is self.physical:
            return self
        return self.of(physical, self.pattern, self._default_as(physical.dtype))

    def cpu(self) -> Self:
        """This tensor on the CPU."""
        return self.to("cpu")

    def cuda(self, device: torch.device | builtins.int | str = "cuda") -> Self:
        """This tensor on a CUDA device."""
        return self.to(device)

    def double(self) -> Self:
        """This tensor in float64."""
        return self.to(torch.float64)

    def float(self) -> Self:
        """This tensor in float32."""
        return self.to(torch.float32)

    def long(self) -> Self:
        """This tensor in int64."""
        return self.to(torch.int64)

    def bool(self) -> Self:
        """Whether each cell differs from 0."""
        return self.to(torch.bool)

    def is_floating_point(self) -> builtins.bool:
        """Whether the dtype is a floating-point one."""
        return self.physical.is_floating_point()

    def item(self) -> builtins.float:
        """The value of a tensor with one cell."""
        if self.numel() != 1:
            raise PatternedError(f"a tensor of shape {self.pattern.shape} is not one number")
        return self.to_dense().item()

    def __float__(self) -> builtins.float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> builtins.bool:
        return bool(self.item())

    def tolist(self) -> Any:
        """The full tensor as nested lists."""
        return as_lists(self.to_dense())

    def numpy(self, *, force: builtins.bool = False) -> np.ndarray:
        """The full tensor as an array; `force` is as for `Tensor.numpy`."""
        return self.to_dense().numpy(force=force)

    # Makes `array * x` call `x.__rmul__`, instead of NumPy taking x apart.
    __array_ufunc__ = None

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> np.ndarray:
        if not self.pattern.is_full and self.numel() > 1:
            raise UnsupportedError("NumPy would turn this PatternedTensor dense; call to_dense() first if you mean to")
        values = self.numpy()
        dtype = values.dtype if dtype is None else np.dtype(dtype)
        if copy or dtype != values.dtype:
            check_cells(values.size, dtype.itemsize, "a NumPy array")
        return np.array(values, dtype) if copy else np.asarray(values, dtype)

    def to_sparse(self, *, layout: torch.layout = torch.sparse_coo) -> Tensor:
        """The stored cells as a `torch.sparse` tensor, linked to autograd. The default must be 0."""
        if layout != torch.sparse_coo and self.ndim > 1:
            self._check_lines(-1 if layout in (torch.sparse_csc, torch.sparse_bsc) else -2, 8, layout)
        positions = torch.from_numpy(self._sparse_positions()).to(self.device)
        values = self.physical.reshape(-1)
        coo = torch.sparse_coo_tensor(positions, values, self.shape, device=self.device, check_invariants=False)
        return coo.coalesce() if layout == torch.sparse_coo else coo.coalesce().to_sparse(layout=layout)

    def to_scipy(self, format: str = "csr") -> Any:
        """A matrix's stored cells as a `scipy.sparse` array. The default must be 0."""
        from scipy.sparse import coo_array

        if self.ndim != 2:
            raise PatternedError(f"to_scipy needs a matrix, not shape {self.pattern.shape}; try to_sparse()")
        rows, columns = self._sparse_positions()
        if format == "dia":
            self._check_lines(1, len(np.unique(columns - rows)) * self.physical.element_size(), format)
        elif format in ("csr", "csc", "bsr", "lil"):
            self._check_lines(int(format == "csc"), _LIL_ROW_BYTES if format == "lil" else 8, format)
        values = self.physical.reshape(-1).numpy(force=True).copy()
        return coo_array((values, (rows, columns)), self.pattern.shape).asformat(format)

    def _check_lines(self, dim: int, bytes_each: int, layout: object) -> None:
        """Refuse a sparse layout that keeps something for every position of an axis, even the empty ones."""
        check_memory(self.size(dim) * bytes_each, f"the layout {layout} for shape {self.pattern.shape}")

    def _sparse_positions(self) -> np.ndarray:
        if self.default != 0 and not self.pattern.is_full:
            raise PatternedError(
                f"sparse formats hold 0 in the cells that they leave out, but the default is {self.default}; "
                "call with_default(0) first to keep just the stored cells"
            )
        check_cells(self.pattern.count, 2 * (8 * self.ndim + self.physical.element_size()), "a sparse copy")
        return np.array(self.pattern.locate(), np.int64).reshape(self.ndim, self.pattern.count)

    def with_default(self, default: builtins.float) -> Self:
        """The same stored cells, with another value in all the others."""
        return self._sharing_storage(self.pattern, as_number(default))

"""A mock accelerator, so that what crosses between devices can be tested without a GPU.

    with accelerator() as traffic:
        y = f(x.to(DEVICE))
        assert y.device == DEVICE and traffic.synchronisations <= 2
        values = y.cpu()

Inside the context, torch's meta device holds real values, and each index of it is a device of its own. As with CUDA, an
operation refuses tensors of two devices, but for host tensors without axes, host indices and copies.
"""

import weakref
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE, HOST = torch.device("meta"), torch.device("cpu")

aten = torch.ops.aten
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_JOINING = {aten.cat, aten.stack}
# The host waits for these, to learn a value or the shape of a result.
_WAITING = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten.bincount, aten._unique2}
_WAITING |= {aten.allclose, aten.is_nonzero, aten.unique_dim, aten.unique_consecutive, aten.repeat_interleave}
_UNINITIALISED = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty}
_LIVE = weakref.WeakValueDictionary()


@dataclass
class Traffic:
    """What has crossed so far. Each download is a synchronisation too."""

    uploads: int = 0
    downloads: int = 0
    synchronisations: int = 0
    #: Only a non-blocking upload from pinned memory is sure to let the host go on.
    blocking_uploads: int = 0
    #: In elements.
    largest_download: int = 0
    #: The messages of `torch._assert_async`, which CUDA would raise at some later call.
    failed_assertions: list = field(default_factory=list)
    #: While a graph is being captured, it is an error to wait.
    is_capturing: bool = False
    #: That which `DEVICE` stands for.
    current_device: torch.device = DEVICE

    @property
    def transfers(self):
        return self.uploads + self.downloads

    @property
    def waits(self):
        return self.synchronisations + self.blocking_uploads

    def reset(self):
        self.uploads = self.downloads = self.synchronisations = self.blocking_uploads = self.largest_download = 0


@contextmanager
def accelerator(traffic=None):
    """Make `DEVICE` usable in this thread. Gives the `Traffic`, which counts on while the context lasts."""
    with _Driver(traffic or Traffic()) as driver, pytest.MonkeyPatch.context() as patch:
        # These never reach a dispatch mode.
        patch.setattr(torch.Tensor, "data_ptr", lambda x: torch._C.TensorBase.data_ptr(getattr(x, "on_host", x)))
        patch.setattr(torch.Tensor, "pin_memory", _pinned)
        for name in "tensor", "as_tensor":
            patch.setattr(torch, name, partial(_by_way_of_host, getattr(torch, name)))
        yield driver.traffic


def live_memory(device):
    """The values of all tensors that are now on a device. No address is used twice within an `accelerator()`."""
    return [x.on_host for x in _LIVE.values() if x.device == device]


def _pinned(x):
    (copy := x.clone()).untyped_storage().is_mock_pinned = True
    return copy


def _by_way_of_host(make, values, *args, device=None, **kwargs):
    if device is None or torch.device(device).type != DEVICE.type or isinstance(values, torch.Tensor):
        return make(values, *args, device=device, **kwargs)
    requires_grad = kwargs.pop("requires_grad", False)
    return make(values, *args, device=HOST, **kwargs).to(device).requires_grad_(requires_grad)


class _Resident(torch.Tensor):
    """A tensor on the device."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values, device):
        resident = cls._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=device
        )
        resident.on_host, _LIVE[id(resident)] = values, resident
        return resident

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        raise RuntimeError(f"{operation} got a tensor of the mock accelerator outside accelerator()")

    def __repr__(self):
        return f"<on the accelerator: {self.on_host}>"

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("a tensor on the accelerator must be copied to the host before NumPy can read it")
        return self.detach().to(HOST).numpy()

    def tolist(self):
        return self.numpy(force=True).tolist()


class _Driver(TorchDispatchMode):
    def __init__(self, traffic):
        super().__init__()
        self.traffic, self._retired = traffic, []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, family, traffic = kwargs or {}, operation.overloadpacket, self.traffic
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        read = [x.device for x in tensors if isinstance(x, _Resident)]
        asked = kwargs.get("device")
        writes_device = bool(read) if asked is None else asked.type == DEVICE.type
        if not read and not writes_device:
            return operation(*args, **kwargs)
        waits = traffic.waits
        self._account(family, args, kwargs, tensors, writes_device)
        if traffic.is_capturing and traffic.waits > waits:
            raise RuntimeError(f"{family} waits for the device, which is not permitted while capturing")

        host_args, host_kwargs = tree_map_only(_Resident, lambda x: x.on_host, (args, kwargs))
        if family is aten._assert_async:
            traffic.failed_assertions += [] if host_args[0] else args[1:] or [""]
            return None
        result = operation(*host_args, **(host_kwargs if asked is None else host_kwargs | {"device": HOST}))
        if not writes_device or (family is aten.copy_ and not isinstance(args[0], _Resident)):
            return result
        if family in _UNINITIALISED:
            result.untyped_storage().fill_(0xFF)  # every float is NaN
        self._retired += [x.untyped_storage() for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
        device = traffic.current_device if asked == DEVICE else asked or read[0]
        result = tree_map_only(torch.Tensor, lambda x: _Resident(x, device), result)
        return return_and_correct_aliasing(operation, args, kwargs, result) if read else result

    def _account(self, family, args, kwargs, tensors, writes_device):
        """Count what an operation moves and waits for, and refuse it if it mixes the devices."""
        strays = [x for x in tensors if not isinstance(x, _Resident)]
        if family is aten.copy_:
            self._copy(args[1], isinstance(args[0], _Resident), is_blocking=not any(args[2:]))
        elif family is aten._to_copy:
            self._copy(args[0], writes_device, is_blocking=not kwargs.get("non_blocking"))
        elif len(strays) < len(tensors):
            if family in _INDEXING and isinstance(args[0], _Resident):
                indices = [x for x in args[1] if x is not None]
                for index in indices:
                    self._copy(index, to_device=True, is_blocking=True)
                    self.traffic.synchronisations += isinstance(index, _Resident) and index.dtype == torch.bool
                strays = [x for x in strays if not any(x is index for index in indices)]
            written_on_host = family.__name__.endswith("_") and not isinstance(args[0], _Resident)
            are_apart = len({x.device for x in tensors if isinstance(x, _Resident)}) > 1
            if written_on_host or are_apart or any(x.dim() or family in _JOINING for x in strays):
                raise RuntimeError(f"{family} expected all tensors to be on one device")
            self.traffic.synchronisations += family in _WAITING and kwargs.get("output_size") is None

    def _copy(self, source, to_device, is_blocking):
        traffic, from_device = self.traffic, isinstance(source, _Resident)
        if to_device and not from_device:
            traffic.uploads += 1
            traffic.blocking_uploads += is_blocking or not hasattr(source.untyped_storage(), "is_mock_pinned")
        elif from_device and not to_device:
            traffic.downloads += 1
            traffic.synchronisations += 1
            traffic.largest_download = max(traffic.largest_download, source.numel())

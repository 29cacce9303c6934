"""A mock accelerator, so that what crosses between devices can be tested without a GPU.

    with accelerator() as traffic:
        y = f(x.to(DEVICE))
        assert y.device == DEVICE and traffic.synchronisations <= 2
        values = y.cpu()

Inside the context, torch's meta device holds real values. As with CUDA, an operation refuses tensors of both devices,
but for host tensors without axes, host indices and copies.
"""

from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE, HOST = torch.device("meta"), torch.device("cpu")

aten = torch.ops.aten
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_JOINING = {aten.cat, aten.stack}
# The host waits for these, to learn a value or the shape of a result.
_WAITING = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten.bincount, aten._unique2}


@dataclass
class Traffic:
    """What has crossed so far. Each download is a synchronisation too."""

    uploads: int = 0
    downloads: int = 0
    synchronisations: int = 0

    @property
    def transfers(self):
        return self.uploads + self.downloads

    def reset(self):
        self.uploads = self.downloads = self.synchronisations = 0


@contextmanager
def accelerator():
    """Make `DEVICE` usable. Gives the `Traffic`, which counts on while the context lasts."""
    with _Driver() as driver:
        yield driver.traffic


class _Resident(torch.Tensor):
    """A tensor on the device."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        resident = cls._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=DEVICE
        )
        resident.on_host = values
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
    def __init__(self):
        super().__init__()
        self.traffic = Traffic()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        reads_device = any(isinstance(x, _Resident) for x in tensors)
        asked = kwargs.get("device")
        writes_device = reads_device if asked is None else asked.type == DEVICE.type
        if not reads_device and not writes_device:
            return operation(*args, **kwargs)
        self._account(operation.overloadpacket, args, tensors, writes_device)

        host_args, host_kwargs = tree_map_only(_Resident, lambda x: x.on_host, (args, kwargs))
        result = operation(*host_args, **(host_kwargs if asked is None else host_kwargs | {"device": HOST}))
        if not writes_device or (operation.overloadpacket is aten.copy_ and not isinstance(args[0], _Resident)):
            return result
        result = tree_map_only(torch.Tensor, _Resident, result)
        return return_and_correct_aliasing(operation, args, kwargs, result) if reads_device else result

    def _account(self, family, args, tensors, writes_device):
        """Count what an operation moves and waits for, and refuse it if it mixes the devices."""
        strays = [x for x in tensors if not isinstance(x, _Resident)]
        if family is aten.copy_:
            self._copy(isinstance(args[1], _Resident), isinstance(args[0], _Resident))
        elif family is aten._to_copy:
            self._copy(not strays, writes_device)
        elif len(strays) < len(tensors):
            if family in _INDEXING and isinstance(args[0], _Resident):
                indices = [x for x in args[1] if x is not None]
                self.traffic.uploads += sum(not isinstance(x, _Resident) for x in indices)
                self.traffic.synchronisations += sum(
                    isinstance(x, _Resident) and x.dtype == torch.bool for x in indices
                )
                strays = [x for x in strays if not any(x is index for index in indices)]
            written_on_host = family.__name__.endswith("_") and not isinstance(args[0], _Resident)
            if written_on_host or any(x.dim() or family in _JOINING for x in strays):
                raise RuntimeError(f"{family} expected all tensors to be on one device")
            self.traffic.synchronisations += family in _WAITING

    def _copy(self, from_device, to_device):
        self.traffic.uploads += to_device and not from_device
        self.traffic.downloads += from_device and not to_device
        self.traffic.synchronisations += from_device and not to_device

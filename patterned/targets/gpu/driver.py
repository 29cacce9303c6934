"""A GPU through the library of NVIDIA's driver, in the context and on the stream that torch uses."""

from __future__ import annotations

import ctypes
import sys
from array import array
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ...ir import Module
from ...util.devices import refuse_capture
from .. import disk
from .base import Gpu, Grid, Kernels, Refused
from .ptx import dump, ptx_of

# Constants of the driver's API: attributes of a device and of a function, and options of its compiler.
_MULTIPROCESSOR_COUNT, _MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 16, 97
_MAX_THREADS_PER_BLOCK, _MAX_DYNAMIC_SHARED_SIZE_BYTES = 0, 8
_ERROR_LOG_BUFFER, _ERROR_LOG_BUFFER_SIZE_BYTES = 5, 6
_TEXT_BYTES = 1024


@cache
def cuda(device: torch.device) -> Gpu:
    """Raises `Refused` if the driver cannot be used."""
    return _Cuda(device)


@cache
def _library() -> Any:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        raise Refused(f"the driver's library did not load: {error}") from None


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), name)(*arguments):
        _library().cuGetErrorString(status, byref(text := c_char_p()))
        raise Refused(f"the driver refused {name} with error {status}, {(text.value or b'unknown').decode()}")


def _answer(kind: Any, name: str, *arguments: Any) -> Any:
    """That of a function which writes it to its first argument."""
    _call(name, byref(answer := kind()), *arguments)
    return answer


class _Cuda(Gpu):
    def __init__(self, device: torch.device) -> None:
        _call("cuInit", 0)
        own = _answer(c_int, "cuDeviceGet", device.index)
        _call("cuDeviceGetName", name := ctypes.create_string_buffer(_TEXT_BYTES), _TEXT_BYTES, own)
        self.device, self.name = device, name.value.decode()
        self.processors = _answer(c_int, "cuDeviceGetAttribute", _MULTIPROCESSOR_COUNT, own).value
        self.chip_bytes = _answer(c_int, "cuDeviceGetAttribute", _MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, own).value
        self.nbytes = _answer(c_size_t, "cuDeviceTotalMem_v2", own).value
        self.kind = f"{self.name} {_answer(c_int, 'cuDriverGetVersion').value}"
        self._context = _answer(c_void_p, "cuDevicePrimaryCtxRetain", own)
        #: None is ever unloaded, since a captured graph may run it.
        self._loaded: dict[str, Kernels] = {}

    def __enter__(self) -> None:
        """Autograd's threads may have no context, and any thread may have that of another device."""
        _call("cuCtxPushCurrent_v2", self._context)

    def __exit__(self, *_: object) -> None:
        _answer(c_void_p, "cuCtxPopCurrent_v2")

    def load(self, module: Module) -> Kernels:
        dump(module)
        if (identity := disk.name_for(ptx := ptx_of(module), self.kind)) not in self._loaded:
            self._loaded[identity] = _Loaded(self, ptx, list(module.functions), identity)
        return self._loaded[identity]

    def uploaded(self, x: Tensor) -> Tensor:
        refuse_capture(self.device, "tables that come from the CPU cannot be replayed; put them on the GPU")
        return x.pin_memory().to(self.device, non_blocking=True)


class _Loaded(Kernels):
    def __init__(self, gpu: _Cuda, ptx: str, names: Sequence[str], identity: str) -> None:
        self._gpu, self.identity, log = gpu, identity, ctypes.create_string_buffer(_TEXT_BYTES)
        options = (c_int * 2)(_ERROR_LOG_BUFFER, _ERROR_LOG_BUFFER_SIZE_BYTES)
        values = (c_void_p * 2)(ctypes.addressof(log), _TEXT_BYTES)
        with gpu:
            try:
                module = _answer(c_void_p, "cuModuleLoadDataEx", ptx.encode(), 2, options, values)
            except Refused as refusal:
                raise Refused(f"{refusal}: {log.value.decode(errors='replace')}".strip(": \n")) from None
            self._functions, self._most_threads = dict[str, c_void_p](), dict[str, int]()
            for name in names:
                self._functions[name] = function = _answer(c_void_p, "cuModuleGetFunction", module, name.encode())
                self._most_threads[name] = _answer(c_int, "cuFuncGetAttribute", _MAX_THREADS_PER_BLOCK, function).value
                _call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, gpu.chip_bytes)

    def most_threads(self, name: str) -> int:
        return self._most_threads[name]

    def launch(self, name: str, grid: Grid, table: array[int], tensors: Sequence[Tensor]) -> None:
        stream = c_void_p(torch.cuda.current_stream(self._gpu.device).cuda_stream)
        parameters = (c_void_p * 1)(table.buffer_info()[0])
        arguments = self._functions[name], grid.blocks, 1, 1, grid.threads, 1, 1, grid.nbytes, stream, parameters
        with self._gpu:
            if grid.is_together:
                _call("cuLaunchCooperativeKernel", *arguments)
            else:
                _call("cuLaunchKernel", *arguments, None)

"""A stand-in for the library of NVIDIA's driver, after the documentation of its API. Kernels run in the emulator.

Its functions are C function pointers whose prototypes the caller is not told, as with a `ctypes.CDLL`. Handles need
more than 32 bits. Its devices are those of the mock accelerator, and a kernel may touch only their live memory.
"""

import ctypes
import itertools
import re
import threading
from array import array
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import torch
from devices import DEVICE, live_memory

from patterned.targets.gpu import EMULATOR, Grid, ptx

_MULTIPROCESSOR_COUNT, _MAX_THREADS_PER_BLOCK, _ERROR_LOG, _ERROR_LOG_SIZE = 16, 0, 5, 6
_MOST_SHARED_BYTES_OPTIN, _MAX_DYNAMIC_SHARED_BYTES = 97, 8
_MOST_THREADS, _DEFAULT_SHARED_BYTES = 1024, 48 * 1024
_ENTRY = re.compile(r"\.entry (\w+)\(\s*\.param \.align 8 \.b8 \w+\[(\d+)\]\s*\)")

_LAUNCH = c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p)
_PROTOTYPES = {
    "cuInit": (c_uint,),
    "cuGetErrorString": (c_int, POINTER(c_void_p)),
    "cuDriverGetVersion": (POINTER(c_int),),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetName": (c_void_p, c_int, c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDeviceTotalMem_v2": (POINTER(c_size_t), c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(c_void_p), c_int),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (POINTER(c_void_p),),
    "cuModuleLoadDataEx": (POINTER(c_void_p), c_char_p, c_uint, POINTER(c_int), POINTER(c_void_p)),
    "cuModuleGetFunction": (POINTER(c_void_p), c_void_p, c_char_p),
    "cuFuncGetAttribute": (POINTER(c_int), c_int, c_void_p),
    "cuFuncSetAttribute": (c_void_p, c_int, c_int),
    "cuLaunchKernel": (*_LAUNCH, POINTER(c_void_p)),
    "cuLaunchCooperativeKernel": _LAUNCH,
}
_NEED_NO_INIT = "cuInit", "cuGetErrorString", "cuDriverGetVersion"

_MODULES, _SERIALS = {}, itertools.count()


class Error(IntEnum):
    INVALID_VALUE = 1
    NOT_INITIALIZED = 3
    NO_DEVICE = 100
    INVALID_DEVICE = 101
    INVALID_CONTEXT = 201
    INVALID_PTX = 218
    INVALID_HANDLE = 400
    NOT_FOUND = 500
    LAUNCH_OUT_OF_RESOURCES = 701
    COOPERATIVE_LAUNCH_TOO_LARGE = 720


_DESCRIPTIONS = {x: ctypes.create_string_buffer(x.name.lower().replace("_", " ").encode()) for x in Error}


@dataclass
class Card:
    device: torch.device
    name: str
    processors: int
    nbytes: int
    shared_bytes: int
    #: The handles of its primary context, and of torch's current stream, where 0 is the default stream.
    context: int = 0
    stream: int = 0


class Launch(NamedTuple):
    device: torch.device
    stream: int
    grid: Grid
    #: Its PTX.
    module: str
    #: The words of its parameter, by their keys in the module.
    arguments: dict


def remembered_ptx(module):
    """In place of `ptx_of`. The emulator cannot read PTX, so it needs the module that a text came from."""
    _MODULES[text := ptx.ptx_of(module)] = module
    return text


@cache
def _emulated(text):
    return EMULATOR.load(_MODULES[text])


class _Failure(Exception):
    """The argument is the status to return."""


def _require(condition, error):
    if not condition:
        raise _Failure(error)


class _Thread(threading.local):
    def __init__(self):
        self.contexts, self.fault = [], None


class Driver:
    """Its cards have names of their own, so no kernel has been tried on them."""

    def __init__(self):
        serial, self._handles, self._thread, self._is_initialised = next(_SERIALS), {}, _Thread(), False
        self.cards = [
            Card(
                torch.device(DEVICE.type, 0),
                f"Small card {serial}",
                processors=4,
                nbytes=6 << 30,
                shared_bytes=64 << 10,
            ),
            Card(
                torch.device(DEVICE.type, 1),
                f"Large card {serial}",
                processors=6,
                nbytes=80 << 30,
                shared_bytes=227 << 10,
            ),
        ]
        for card in self.cards:
            card.context = self._handle("context", card)
        self.version, self.most_threads, self.launches, self._shared_bytes = 12040, _MOST_THREADS, [], {}
        #: For a faulty driver: the status of some functions, a complaint about all PTX, and what follows each launch.
        self.refusals, self.complaint, self.after_launch = {}, None, lambda launch: None
        self.library = SimpleNamespace(**{name: self._exported(name) for name in _PROTOTYPES})

    @property
    def contexts(self):
        """This thread's stack."""
        return self._thread.contexts

    def new_stream(self, card):
        return self._handle("stream", card)

    def _exported(self, name):
        def body(*arguments):
            try:
                _require(self._is_initialised or name in _NEED_NO_INIT, Error.NOT_INITIALIZED)
                _require(name not in self.refusals, self.refusals.get(name))
                getattr(self, f"_{name}")(*arguments)
            except _Failure as failure:
                return failure.args[0]
            except BaseException as fault:  # it cannot pass through C
                self._thread.fault = fault
            return 0

        def checked(status, _, arguments):
            fault, self._thread.fault = self._thread.fault, None
            assert len(arguments) == len(_PROTOTYPES[name]), f"{name} got {len(arguments)} arguments"
            if fault is not None:
                raise fault
            return status

        function = ctypes.cast(CFUNCTYPE(c_int, *_PROTOTYPES[name])(body), CFUNCTYPE(c_int))
        function.argtypes, function.errcheck = None, checked
        return function

    def _handle(self, kind, value):
        self._handles[kind, handle := (0x7F << 40) + 16 * len(self._handles)] = value
        return handle

    def _card(self, device):
        _require(device in range(len(self.cards)), Error.INVALID_DEVICE)
        return self.cards[device]

    def _current(self):
        _require(self.contexts, Error.INVALID_CONTEXT)
        return self._handles["context", self.contexts[-1]]

    def _owned(self, kind, handle):
        """A module or a function of the current context."""
        card, *rest = self._handles.get((kind, handle), [None])
        _require(card is self._current(), Error.INVALID_HANDLE)
        return rest

    def _cuInit(self, flags):
        _require(flags == 0, Error.INVALID_VALUE)
        self._is_initialised = True

    def _cuGetErrorString(self, error, text):
        text[0] = ctypes.addressof(_DESCRIPTIONS[error]) if error in _DESCRIPTIONS else None
        _require(text[0], Error.INVALID_VALUE)

    def _cuDriverGetVersion(self, version):
        version[0] = self.version

    def _cuDeviceGet(self, device, ordinal):
        device[0] = self._card(ordinal).device.index

    def _cuDeviceGetName(self, name, room, device):
        _write_text(name, room, self._card(device).name)

    def _cuDeviceGetAttribute(self, value, attribute, device):
        card = self._card(device)
        attributes = {_MULTIPROCESSOR_COUNT: card.processors, _MOST_SHARED_BYTES_OPTIN: card.shared_bytes}
        _require(attribute in attributes, Error.INVALID_VALUE)
        value[0] = attributes[attribute]

    def _cuDeviceTotalMem_v2(self, nbytes, device):
        nbytes[0] = self._card(device).nbytes

    def _cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = self._card(device).context

    def _cuCtxPushCurrent_v2(self, context):
        _require(("context", context) in self._handles, Error.INVALID_CONTEXT)
        self.contexts.append(context)

    def _cuCtxPopCurrent_v2(self, context):
        _require(self.contexts, Error.INVALID_CONTEXT)
        context[0] = self.contexts.pop()

    def _cuModuleLoadDataEx(self, module, image, count, options, values):
        card, text, given = self._current(), image.decode(), dict(zip(options[:count], values[:count], strict=True))
        _require(given.keys() <= {_ERROR_LOG, _ERROR_LOG_SIZE}, Error.INVALID_VALUE)
        complaint = self.complaint if text in _MODULES else "line 1: syntax error"
        if complaint and _ERROR_LOG in given:
            _write_text(given[_ERROR_LOG], given[_ERROR_LOG_SIZE], complaint)  # a number stands in its pointer's place
        _require(not complaint, Error.INVALID_PTX)
        module[0] = self._handle("module", (card, text))

    def _cuModuleGetFunction(self, function, module, name):
        (text,) = self._owned("module", module)
        _require(nbytes := dict(_ENTRY.findall(text)).get(name.decode()), Error.NOT_FOUND)
        function[0] = self._handle("function", (self._current(), text, name.decode(), int(nbytes)))

    def _cuFuncGetAttribute(self, value, attribute, function):
        self._owned("function", function)
        _require(attribute == _MAX_THREADS_PER_BLOCK, Error.INVALID_VALUE)
        value[0] = self.most_threads

    def _cuFuncSetAttribute(self, function, attribute, value):
        self._owned("function", function)
        _require(attribute == _MAX_DYNAMIC_SHARED_BYTES and value <= self._current().shared_bytes, Error.INVALID_VALUE)
        self._shared_bytes[function] = value

    def _cuLaunchKernel(self, *arguments):
        *arguments, extra = arguments
        _require(not extra, Error.INVALID_VALUE)
        self._launch(*arguments, is_cooperative=False)

    def _cuLaunchCooperativeKernel(self, *arguments):
        self._launch(*arguments, is_cooperative=True)

    def _launch(self, function, *arguments, is_cooperative):
        blocks, grid_y, grid_z, threads, block_y, block_z, shared, stream, parameters = arguments
        card, (text, name, nbytes) = self._current(), self._owned("function", function)
        _require(not stream or self._handles.get(("stream", stream)) is card, Error.INVALID_HANDLE)
        _require(0 < blocks < 2**31 and 0 < threads <= _MOST_THREADS, Error.INVALID_VALUE)
        _require(parameters and shared <= self._shared_bytes.get(function, _DEFAULT_SHARED_BYTES), Error.INVALID_VALUE)
        _require(threads <= self.most_threads, Error.LAUNCH_OUT_OF_RESOURCES)
        # No function is sure to fit a processor twice.
        _require(not is_cooperative or blocks <= card.processors, Error.COOPERATIVE_LAUNCH_TOO_LARGE)
        assert grid_y == grid_z == block_y == block_z == 1, "the emulator has one dimension"

        table, grid = array("q", ctypes.string_at(parameters[0], nbytes)), Grid(blocks, threads, shared, is_cooperative)
        named = dict(zip(_MODULES[text].keys, table, strict=True))
        self.launches.append(launch := Launch(card.device, stream or 0, grid, text, named))
        with mock.patch.multiple(EMULATOR, processors=card.processors, chip_bytes=card.shared_bytes):
            _emulated(text).launch(name, grid, table, live_memory(card.device))
        self.after_launch(launch)


def _write_text(address, room, text):
    cut = text.encode()[: room - 1] + b"\0"
    ctypes.memmove(address, cut, len(cut))

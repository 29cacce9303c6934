"""A module as machine code, which is kept on disk for later processes."""

from __future__ import annotations

import ctypes
import hashlib
import os
import threading
from array import array
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from pathlib import Path

import llvmlite
from llvmlite import binding

from .. import thresholds
from ..ir import Module
from ..util import replace_file
from . import host
from .llvm import llvm_text
from .lowering import lowered

CACHE_VARIABLE = "PATTERNED_CACHE_DIR"

_DIGEST_BYTES = 32
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_LOCK = threading.Lock()  # LLVM's global context is not safe for threads


class Library:
    """A module's public functions, which each take the address of its table of arguments. They run without the GIL."""

    def __init__(self, source: Module | str, write: Callable[[], Module] | None = None) -> None:
        """`source` is a module, or else a text that decides the one which `write` gives.

        That one is written only if its code is not on disk. It has no vectors, so LLVM looks for some.
        """
        machine, self._functions = host.host(), dict[str, Callable[[int], None]]()
        self.keys = {} if isinstance(source, str) else dict(source.keys)
        text = source if isinstance(source, str) else _text(source, machine)
        name = hashlib.sha256(
            "\n".join([llvmlite.__version__, str(thresholds.OPTIMIZATION), *machine, text]).encode()
        ).hexdigest()
        with _LOCK:
            target = binding.Target.from_triple(machine.triple)
            maker = target.create_target_machine(
                cpu=machine.processor, features=machine.features, opt=thresholds.OPTIMIZATION, jit=True
            )
            if (code := _stored(name)) is None:
                _store(
                    name, code := _compiled(_text(write(), machine) if write else text, maker, vectorize=bool(write))
                )
            self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), maker)
            self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def function(self, name: str) -> Callable[[int], None]:
        """It is valid for as long as the library is alive."""
        if name not in self._functions:
            with _LOCK:
                self._functions[name] = _SIGNATURE(self._engine.get_function_address(name))
        return self._functions[name]

    def call(self, name: str, arguments: Mapping[Hashable, int]) -> dict[Hashable, int]:
        """Returns the table, with any answers."""
        table = array("q", map(arguments.__getitem__, self.keys))
        self.function(name)(table.buffer_info()[0])
        return dict(zip(self.keys, table, strict=True))


def _text(module: Module, machine: host.Host) -> str:
    return llvm_text(lowered(module, machine), machine)


def _compiled(source: str, maker: binding.TargetMachine, vectorize: bool) -> bytes:
    module = binding.parse_assembly(source)
    module.triple, module.data_layout = maker.triple, str(maker.target_data)
    module.verify()
    tuning = binding.create_pipeline_tuning_options(speed_level=thresholds.OPTIMIZATION)
    tuning.loop_vectorization = vectorize
    tuning.slp_vectorization = tuning.loop_unrolling = tuning.loop_interleaving = False
    builder = binding.create_pass_builder(maker, tuning)
    builder.getModulePassManager().run(module, builder)
    return maker.emit_object(module)


def _folder() -> Path:
    """Raises RuntimeError if there is no home folder."""
    if chosen := os.environ.get(CACHE_VARIABLE):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "patterned")


def _stored(name: str) -> bytes | None:
    """An entry is a digest and then the code. One that does not match its digest is never run."""
    with suppress(OSError, RuntimeError):
        entry = (_folder() / name).read_bytes()
        if entry[:_DIGEST_BYTES] == _digest(name, entry[_DIGEST_BYTES:]):
            return entry[_DIGEST_BYTES:]
    return None


def _store(name: str, code: bytes) -> None:
    with suppress(OSError, RuntimeError):  # the next process then compiles again
        _folder().mkdir(0o700, parents=True, exist_ok=True)
        replace_file(_folder() / name, _digest(name, code) + code)


def _digest(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()

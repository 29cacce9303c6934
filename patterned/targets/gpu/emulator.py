"""A GPU's kernels on the CPU. Each thread is a coroutine, and they take turns in random order.

Memory that a launch is not given, a race, and a wait that never ends are faults, whether or not they change a value.
"""

from __future__ import annotations

import random
from array import array
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from llvmlite import binding
from torch import Tensor

from ...ir import INT, WARP, Buffer, Function, Module, Op, Rewriter, Type, Value
from ...limits import memory_limit
from ...util.devices import HOST
from ..llvm import Writer, typed
from ..lowering import lowered
from ..machine import Library
from . import races, turns
from .base import Gpu, Grid, Kernels
from .ptx import VOLTA, dump
from .state import FAULTS, State, key_of

_MOST_THREADS = 1024


class KernelFault(AssertionError):
    """A kernel did what a GPU leaves undefined. That is a fault of the compiler, whatever the input."""


class _Emulator(Gpu):
    name = kind = "the emulator"
    device, processors, chip_bytes = HOST, 4, 48 * 2**10

    def __init__(self) -> None:
        #: Each launch draws from the first, unless torch asks for deterministic algorithms. It then starts anew.
        self.random, self.seed = random.Random(0), 0

    @property
    def nbytes(self) -> float:  # type: ignore[override]
        return memory_limit()

    def load(self, module: Module) -> Kernels:
        dump(module)
        return _Emulated(module)

    def uploaded(self, x: Tensor) -> Tensor:
        return x.clone()


EMULATOR = _Emulator()


class _Emulated(Kernels):
    def __init__(self, module: Module) -> None:
        self._keys = list(module.keys)
        emulated = _Instrumenter.of(lowered(Module(module.functions, dict(module.keys)), VOLTA))
        for name in module.functions:
            turns.write_run(emulated, name)
        self._library = Library(emulated, writer=_CoroutineWriter)

    def most_threads(self, name: str) -> int:
        return _MOST_THREADS

    def launch(self, name: str, grid: Grid, table: array[int], tensors: Sequence[Tensor]) -> None:
        fits = grid.threads in range(WARP, _MOST_THREADS + 1, WARP) and grid.nbytes <= EMULATOR.chip_bytes
        if not fits or grid.blocks < 1 or (grid.is_together and grid.blocks > EMULATOR.processors):
            raise KernelFault(f"no GPU can launch {grid}")
        arguments: dict[Hashable, int] = dict(zip(self._keys, table, strict=False))
        memory, time = races.Shadows.of(tensors), 1
        draw = random.Random(EMULATOR.seed) if torch.are_deterministic_algorithms_enabled() else EMULATOR.random
        # Blocks that are not together may run one after another, or side by side.
        resident = grid.blocks if grid.is_together else min(grid.blocks, draw.choice([1, 16]))
        for first in range(0, grid.blocks, resident):
            count = min(resident, grid.blocks - first)
            chips = np.full((count, -(-grid.nbytes // 16) * 16), 0xFF, np.uint8)  # every float is NaN
            own = races.Shadows.of(chips[:, : grid.nbytes])
            spans = np.array([[row, *memory.spans] for row in own.spans], np.int64)
            arrays = {"spans": spans, **State.arrays(count, grid.threads)}
            numbers = {"blocks": grid.blocks, "threads": grid.threads, "first": first, "resident": count}
            numbers |= {"span count": spans.shape[1], "time": time, "random": draw.getrandbits(62)}
            numbers |= {x: own_array.ctypes.data for x, own_array in arrays.items()}
            given = arguments | {key_of(x): number for x, number in numbers.items()}
            found = self._library.call(f"run_{name}", dict.fromkeys(self._library.keys, 0) | given)
            fault, thread, other, address, time = (found.get(key_of(x), 0) for x in (*State.REPORT, "time"))
            if fault:
                ours, theirs = (f"thread {x % grid.threads} of block {x // grid.threads}" for x in (thread, other))
                raise KernelFault(f"in {name}, " + FAULTS[fault].format(thread=ours, other=theirs, address=address))


class _Instrumenter(Rewriter):
    """A kernel becomes a coroutine, which also takes the slot of its thread, and tells of all that it does."""

    def __init__(self, function: Function, module: Module) -> None:
        super().__init__(function, module)
        self.code.function.is_public, self._state, self._sites = False, State(self.code), 0

    def parameter_types(self, function: Function) -> list[Type]:
        return list(State.PARAMETERS)

    def rewrite(self, op: Op, operands: Sequence[Value]) -> Any:
        state = self._state
        match op.name:
            case "place":
                return state.place(op.detail)
            case "on_chip":
                return races.on_chip(state, operands[0])
            case "load" | "store" | "atomic_add" | "atomic_max" | "poll":
                kind = (operands[-1] if op.result is None else op.result).type
                return self._access(op.name, Buffer(operands[0], kind.scalar), operands[1:])
            case "fence":
                return races.fence(state)
            case "barrier" | "warp_barrier" | "exchange":
                self._sites += 1
                return turns.wait(state, self._sites, *operands[::-1])
        return super().rewrite(op, operands)

    def _access(self, name: str, buffer: Buffer, operands: Sequence[Value]) -> Value | None:
        state, kind = self._state, {"load": races.READ, "store": races.WRITE}.get(name, races.ATOMIC)
        if name == "poll":
            turns.await_change(state)
        elif kind == races.ATOMIC and buffer.scalar == INT:
            turns.note_change(state)
        element = races.touched(state, buffer.moved(operands[0]) if operands else buffer, kind)
        old = None if name == "store" else element.load(0)
        if old is None:
            element.store(0, operands[-1])
        elif name.startswith("atomic"):
            element.store(0, old + operands[-1] if name == "atomic_add" else old.at_least(operands[-1]))
        return old


class _CoroutineWriter(Writer):
    """A kernel returns its frame at once. It goes on from where it was suspended each time that is resumed."""

    def text(self) -> str:
        if f"run_{self._function.name}" not in self._shared.module.functions:
            return super().text()
        call, parameters = self._shared.call, ", ".join(map(typed, self._function.parameters))
        identity = self._compute(call("token", "llvm.coro.id", "i32 0", *["ptr null"] * 3))
        memory = self._compute(call("ptr", "malloc", f"i64 {self._compute(call('i64', 'llvm.coro.size.i64'))}"))
        frame = self._compute(call("ptr", "llvm.coro.begin", f"token {identity}", f"ptr {memory}"))
        self._suspend()
        self._body(self._function.body)
        self._emit(f"call void @{turns.FINISH}({parameters})")
        self._suspend()
        kind = "void" if binding.llvm_version_info[0] >= 22 else "i1"
        self._emit("unreachable", "suspended:", call(kind, "llvm.coro.end", f"ptr {frame}", "i1 0", "token none"))
        heading = f"define internal ptr @{self._function.name}({parameters}) presplitcoroutine {{"
        return "\n".join([heading, *self._entry, *self._lines, f"ret ptr {frame}", "}"])

    def _instruction(self, op: Op) -> str | None:
        if op.name == "suspend":
            self._suspend()
            return None
        if op.name in ("resume", "free"):
            name = "llvm.coro.resume" if op.name == "resume" else op.name
            return self._shared.call("void", name, typed(op.operands[0]))
        return super()._instruction(op)

    def _suspend(self) -> None:
        why, resumed = self._compute(self._shared.call("i8", "llvm.coro.suspend", "token none", "i1 0")), self._label()
        self._emit(f"switch i8 {why}, label %suspended [i8 0, label %{resumed}]", f"{resumed}:")

"""The emulator's threads take turns. Each runs until it must wait, and the next is drawn from those that need not."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ...ir import ADDRESS, INT, INT32, WARP, Buffer, Code, Module, Type, Value
from . import races
from .state import DIVERGENT, ENDLESS, State

#: The function that a thread calls last.
FINISH = "_finish"

# The sites that are no barrier.
_RUNNING, _FINISHED, _POLLING = 0, -1, -2
# Those of Knuth's linear congruential generator.
_MULTIPLIER, _INCREMENT = 6364136223846793005, 1442695040888963407


def write_run(module: Module, kernel: str) -> None:
    """The public function that runs the resident blocks of a kernel until they end, or one has a fault."""
    state = State(code := Code(module, f"run_{kernel}"))
    frames = Buffer(state["frame"].address, ADDRESS)
    state.call(_finish)  # the coroutine's text calls it by name
    with _slots(state) as slot:
        frames.store(slot, code.effect("call", Type(ADDRESS), state.table, slot, detail=kernel))
        _wake(state, slot)
    with code.block(repeats=True) as turns:
        code.leave(turns, (count := state.get("count")).eq(0) | state.get("fault").ne(0))
        state.set("random", bits := state.get("random") * _MULTIPLIER + _INCREMENT)
        slot = state["ready"].load(drawn := ((bits >> 32) & 2**31 - 1) * count >> 31)
        state["ready"].store(drawn, state["ready"].load(count - 1))
        state.set("count", count - 1)
        code.effect("resume", None, frames.load(slot))
    with _slots(state) as slot:
        code.effect("free", None, frames.load(slot))
        with code.when(state["site"].load(slot).eq(_POLLING)):
            state.report(ENDLESS, state.thread + slot)
    with _slots(state) as slot, code.when(state["site"].load(slot).ne(_FINISHED)):
        state.report(DIVERGENT, state.thread + slot)


def wait(
    state: State, site: int, mask: Value | None = None, source: Value | None = None, value: Value | None = None
) -> Value | None:
    """At a barrier for the block, or for the warp's threads in a `mask`. With a `source`, it is an exchange instead."""
    code, none = state.code, state.code.constant(-1)
    bits = none if mask is None else mask.to(INT) & 2**WARP - 1
    state.call(_arrive, code.constant(site), bits, *(none if x is None else x.to(INT) for x in (source, value)))
    code.effect("suspend", None)
    return None if value is None else state["received"].load(state.slot).to(INT32)


def await_change(state: State) -> None:
    """A thread that polls again sleeps until some integer is changed atomically."""
    with state.code.when(state["changes seen"].load(state.slot).eq(state.get("changes") + 1)):
        state["site"].store(state.slot, state.code.constant(_POLLING))
        state.set("pollers", state.code.constant(1))
        state.code.effect("suspend", None)
    state["changes seen"].store(state.slot, state.get("changes") + 1)


def note_change(state: State) -> None:
    state.call(_wake_pollers)


def _wake_pollers(state: State) -> None:
    state.set("changes", state.get("changes") + 1)
    with state.code.when(state.get("pollers").ne(0)):
        state.set("pollers", state.code.constant(0))
        with _slots(state) as slot, state.code.when(state["site"].load(slot).eq(_POLLING)):
            _wake(state, slot)


def _finish(state: State) -> None:
    state["site"].store(state.slot, state.code.constant(_FINISHED))


def _arrive(state: State, site: Value, mask: Value, source: Value, value: Value) -> None:
    """The last to arrive lets all go on. A mask of −1 stands for the block, and a source of −1 for no exchange."""
    code, is_block, is_exchange = state.code, mask < 0, source >= 0
    count = state.constant("threads").where(is_block, WARP)
    first = state.slot / count * count
    for name, own in {"site": site, "mask": mask, "source": source, "value": value}.items():
        state[name].store(state.slot, own)

    def has(thread: Value) -> Value:
        return ((mask >> (thread & WARP - 1)) & 1).ne(0)

    @contextmanager
    def members() -> Iterator[Value]:
        with code.count(first, first + count - 1) as slot, code.when(has(slot)):
            yield slot

    with code.when(~has(state.slot) | (is_exchange & ~has(source))):
        state.report(DIVERGENT, state.thread)
    with code.block() as waiting:
        with members() as slot:
            code.leave(waiting, state["site"].load(slot).ne(site) | state["mask"].load(slot).ne(mask))
        state.set("time", state.get("time") + 1)
        with members() as slot:
            _wake(state, slot)
            node = code.branch(is_exchange)  # which orders no memory
            with code.inside(node.then):
                state["received"].store(slot, state["value"].load(first + (state["source"].load(slot) & WARP - 1)))
            with code.inside(node.otherwise):
                races.pass_barrier(state, slot, mask)
        with code.when(is_block):
            races.share_fences(state)


def _wake(state: State, slot: Value) -> None:
    state["site"].store(slot, state.code.constant(_RUNNING))
    state["ready"].store(count := state.get("count"), slot)
    state.set("count", count + 1)


@contextmanager
def _slots(state: State) -> Iterator[Value]:
    with state.code.count(0, state.constant("resident") * state.constant("threads") - 1) as slot:
        yield slot

"""Finding stray addresses and races. An access *happens before* another if a barrier of both threads comes between.

Each word of memory has a *shadow* of three stamps, each of which tells an access by its time, its thread and its kind.
The latest accesses, which nothing orders among themselves, are known by those of their lowest and highest threads. That
is enough, since a barrier holds a run of threads. The third is the last one before them that was of another kind.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ...ir import ADDRESS, FLAG, INT, WARP, Buffer, Type, Value
from .state import RACE, STRAY, State

READ, WRITE, ATOMIC = 1, 2, 3

_WORD, _STAMPS = 4, 3
_KIND_BITS, _THREAD_BITS = 2, 31


class Shadows(NamedTuple):
    #: For each stretch of memory, its address, its bytes and the address of its shadows.
    spans: list[tuple[int, int, int]]
    stamps: list[Any]

    @staticmethod
    def of(arrays: Iterable[Tensor | np.ndarray]) -> Shadows:
        """A tensor is all from its first element to its last. Pages of stamps that are not touched cost nothing."""
        found, ends = Shadows([], []), sorted(map(_ends, arrays))
        while ends:
            start, stop = ends.pop(0)
            while ends and ends[0][0] < stop:
                stop = max(stop, ends.pop(0)[1])
            found.stamps.append(np.zeros((stop - start + _WORD, _STAMPS), np.int64))
            found.spans.append((start, stop - start, found.stamps[-1].ctypes.data))
        return found


def _ends(x: Tensor | np.ndarray) -> tuple[int, int]:
    if isinstance(x, np.ndarray):
        return x.ctypes.data, x.ctypes.data + x.nbytes
    last = sum((length - 1) * stride for length, stride in zip(x.shape, x.stride(), strict=True))
    return x.data_ptr(), x.data_ptr() + (last + 1) * x.itemsize * (x.numel() > 0)


def on_chip(state: State, offset: Value) -> Value:
    """The first of a block's spans is its own memory."""
    return state.code.compute("offset", Type(ADDRESS), _spans(state)._replace(scalar=ADDRESS).load(0), offset)


def touched(state: State, element: Buffer, kind: int) -> Buffer:
    """The same element, or a spare one in place of a stray."""
    code = state.code
    return element._replace(
        address=state.call(_touch, element.address, code.constant(element.itemsize), code.constant(kind))
    )


def pass_barrier(state: State, slot: Value, mask: Value) -> None:
    node = state.code.branch(mask < 0)
    with state.code.inside(node.then):
        state["block time"].store(slot, state.get("time"))
    with state.code.inside(node.otherwise):
        state["warp time"].store(slot, state.get("time"))
        state["warp mask"].store(slot, mask)


def fence(state: State) -> None:
    """It publishes its block's work up to the last barrier, and learns what others have published."""
    state["published"].store(state.block, state["block time"].load(state.slot))
    _copy_row(state, state["fenced"].moved(state.block * state.constant("resident")), state["published"])


def share_fences(state: State) -> None:
    """At a barrier, the whole block learns the same."""
    row = state.block * state.constant("resident")
    _copy_row(state, state["seen"].moved(row), state["fenced"].moved(row))


def _copy_row(state: State, target: Buffer, source: Buffer) -> None:
    with state.code.count(0, state.constant("resident") - 1) as block:
        target.store(block, source.load(block))


def _spans(state: State) -> Buffer:
    return state["spans"].moved(state.block * state.constant("span count") * 3)


def _touch(state: State, address: Value, nbytes: Value, kind: Value) -> Value:
    code, number, spans = state.code, address.to(INT), _spans(state)
    result = code.local(address)
    with code.block() as search:
        with code.count(0, state.constant("span count") - 1) as span:
            offset, length = number - spans.load(span * 3), spans.load(span * 3 + 1)
            with code.when((offset >= 0) & (offset + nbytes <= length) & (number & (nbytes - 1)).eq(0)):
                shadows = Buffer(spans._replace(scalar=ADDRESS).load(span * 3 + 2), INT)
                with code.count(offset, offset + nbytes - 1, _WORD) as byte:  # those of whole words lie together
                    place = (byte >> 2) + (byte & _WORD - 1) * ((length >> 2) + 1)
                    _note(state, shadows.moved(place * _STAMPS), kind, number)
                code.leave(search)
        state.report(STRAY, state.thread, address=number)
        result.set(state["spare"].address)
    return result.get()


def _note(state: State, shadow: Buffer, kind: Value, address: Value) -> None:
    code, (earlier, low, high) = state.code, map(shadow.load, range(_STAMPS))
    ours = (((state.get("time") << _THREAD_BITS) | state.thread) << _KIND_BITS) | kind
    is_after = [state.call(_happens_before, stamp) for stamp in (earlier, low, high)]
    is_alike = kind.ne(WRITE) & _kind(low).eq(kind)
    for stamp, is_safe in (earlier, is_after[0]), (low, is_after[1] | is_alike), (high, is_after[2] | is_alike):
        with code.when(~is_safe):
            state.report(RACE, state.thread, _thread(stamp), address)
    is_first = is_after[1] & is_after[2]
    shadow.store(0, earlier.where(is_alike, low))
    shadow.store(1, ours.where(is_first | (state.thread <= _thread(low)), low))
    shadow.store(2, ours.where(is_first | (state.thread >= _thread(high)), high))


def _happens_before(state: State, stamp: Value) -> Value:
    code, slot, time = state.code, state.slot, stamp >> _THREAD_BITS + _KIND_BITS
    other, result = _thread(stamp) - (state.thread - slot), state.code.local(state.code.constant(True, FLAG))
    with code.when(stamp.ne(0) & other.ne(slot)):
        block = other.at_least(0) / state.constant("threads")
        in_warp = (other >> 5).eq(slot >> 5) & ((state["warp mask"].load(slot) >> (other & WARP - 1)) & 1).ne(0)
        near = state["block time"].load(slot).at_least(state["warp time"].load(slot).where(in_warp, 0))
        far = state["seen"].load(state.block * state.constant("resident") + block)
        result.set((other >= 0) & (time < near.where(block.eq(state.block), far)))
    return result.get()


def _thread(stamp: Value) -> Value:
    return (stamp >> _KIND_BITS) & 2**_THREAD_BITS - 1


def _kind(stamp: Value) -> Value:
    return stamp & 2**_KIND_BITS - 1

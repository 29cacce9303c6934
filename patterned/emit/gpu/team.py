"""The threads that run one example. They share out the cells of each piece, and wait for each other between pieces.

If there are threads to spare, each cell has several *lanes* of one warp, which share its long sums and all do the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

from ...ir import FLOAT32, INT, INT32, WARP, Code, Type, Value
from ...schedule import EXAMPLE, Range
from ..positions import Position
from ..scope import Scope
from .status import BARRIERS, status

# Each lane has at least 2² terms, since an exchange costs about as much as one.
_TERM_BITS = 2
# What the blocks of a team add to their word at each barrier, all together.
_ROUND = 2**20


class Share(NamedTuple):
    """The turns of a loop that one thread takes."""

    offset: Value
    step: Value


class Lanes(NamedTuple):
    """Those of one cell. Their number is a power of two."""

    size: Value
    #: This thread's number in its warp.
    place: Value

    @property
    def share(self) -> Share:
        return Share(self.place & (self.size - 1), self.size)

    @property
    def is_first(self) -> Value:
        return self.share.offset.eq(0)

    @property
    def mask(self) -> Value:
        return (((self.size.code.constant(1) << self.size) - 1) << (self.place & -self.size)).to(INT32)

    def of_first(self, value: Value) -> Value:
        own = value.code.local(value)
        with value.code.when(self.size > 1):
            own.set(self.of(self.place & -self.size, value))
        return own.get()

    def folded(self, value: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """In a butterfly, so that each lane has the whole."""
        code = value.code
        total, distance = code.local(value), code.local(self.size >> 1)
        with code.block(repeats=True) as steps:
            code.leave(steps, (apart := distance.get()).eq(0))
            total.set(combine(own := total.get(), self.of(self.place ^ apart, own)))
            distance.set(apart >> 1)
        return total.get()

    def of(self, place: Value, value: Value) -> Value:
        """A value as it is at another place of the warp."""
        return value.code.effect("exchange", value.type, value, place.to(INT32), self.mask)


@dataclass(frozen=True)
class TeamScope(Scope):
    #: For each variable of the cells at hand, this thread's part of its values.
    shares: Mapping[int, Share] = field(default_factory=dict)
    lanes_of_cell: Lanes | None = None

    @contextmanager
    def loop(self, loop: Range, is_sum: bool = False, ends: tuple[Value, Value] | None = None) -> Iterator[Scope]:
        if loop.variable == EXAMPLE:
            with self.where(loop.guards) as inner:
                yield inner
            return
        lanes = self.lanes_of_cell if is_sum and loop.in_lanes else None
        offset, step = lanes.share if lanes else self.shares.get(loop.variable, (0, 1))
        first, last = self.limits(loop.bounds, loop.variable)
        with (
            self.code.count(first + offset, last, step) as value,
            self.bound(loop.variable, Position.of(value)).where(loop.guards) as inner,
        ):
            yield inner


def lanes_in(scope: Scope) -> Lanes | None:
    assert isinstance(scope, TeamScope)
    return scope.lanes_of_cell


class Team:
    """Its "size" is an argument. So is the size that was "planned", which alone decides the order of additions."""

    def __init__(self, code: Code, kind: str) -> None:
        self._code, self._kind, self.size, self.has_waited = code, kind, code.argument("size"), False
        with code.at_entry():
            thread, threads, block = (
                code.compute("place", Type(INT), detail=x) for x in ("thread", "threads", "block")
            )
            self._thread, self._place, self._blocks = thread, thread & (WARP - 1), _quotient(self.size, threads)
            #: Its number in the launch and in its block, and this thread's in the team.
            self.number, self.in_block, self.rank = block, code.constant(0), thread
            if kind == "warp":
                self.in_block, self.rank = _quotient(thread, self.size), thread & (self.size - 1)
                self.number = block * _quotient(threads, self.size) + self.in_block
            elif kind == "blocks":
                self.number = _quotient(block, self._blocks)
                self.rank = (block - self.number * self._blocks) * threads + thread
            self.warp = (block * threads + thread) >> 5

    @contextmanager
    def sharing(self, scope: Scope, lengths: Mapping[int, str], summed: Sequence[str] = ()) -> Iterator[Scope]:
        """With shares of some variables, given about how many values each has. The last is shared by neighbours.

        `summed` are the lengths of the long sums in each cell.
        """
        assert isinstance(scope, TeamScope)
        code, one, shares, lanes = self._code, self._code.constant(1), dict[int, Share](), None
        with code.at_entry():
            bits = {x: _floor_log(scope.size(size).at_least(1) * 2 - 1) for x, size in lengths.items()}
            rank, room = self.rank, self.size
            if summed:
                spare = reduce(Value.__sub__, bits.values(), _floor_log(code.argument("planned")))
                longest = reduce(Value.at_least, map(scope.size, summed), one)
                own = spare.at_most(_floor_log(longest) - _TERM_BITS).at_most(5).at_least(0)
                lanes, rank, room = Lanes(one << own, self._place), rank >> own, room >> own
            for variable in list(bits)[:0:-1]:
                own = bits[variable].at_most(_floor_log(room))
                shares[variable] = Share(rank & ((one << own) - 1), one << own)
                rank, room = rank >> own, room >> own
            shares |= dict.fromkeys(list(bits)[:1], Share(rank, room))
        with code.when(rank < room if bits else rank.eq(0)):
            yield replace(scope, shares=shares, lanes_of_cell=lanes)

    @contextmanager
    def turned(self, part: int, parts: int) -> Iterator[None]:
        """With the first ranks given to other warps, so that pieces with few cells run at the same time."""
        rank = self.rank
        if part and self._kind != "warp":
            with self._code.at_entry():
                shifted = rank - (_quotient(self.size * part, self._code.constant(parts)) & -WARP)
                self.rank = shifted.where(shifted >= 0, shifted + self.size)
        yield
        self.rank = rank

    @contextmanager
    def each(self, count: Value) -> Iterator[Value]:
        """This thread's part of the numbers below one."""
        with self._code.count(self.rank, count - 1, self.size) as number:
            yield number

    def exchanged(self, value: Value, rank: Value) -> Value:
        """As it is at some rank, modulo the size. The team must be part of a warp."""
        return Lanes(self.size, self._place).of((self._place & -self.size) | (rank & (self.size - 1)), value)

    def wait(self) -> None:
        code, self.has_waited = self._code, True
        if self._kind == "warp":
            code.effect("warp_barrier", None, Lanes(self.size, self._place).mask)
            return
        code.effect("barrier", None)
        if self._kind == "blocks":
            with code.when(self._blocks > 1):
                with code.when(self._thread.eq(0)):
                    self._wait_for_blocks()
                code.effect("barrier", None)

    def _wait_for_blocks(self) -> None:
        """The team's word reaches the next multiple of `_ROUND` when its last block has come."""
        code, word = self._code, status(self._code).moved(self.number + BARRIERS)
        code.effect("fence", None)
        before = word.atomically("add", 0, (code.constant(_ROUND + 1) - self._blocks).where(self.rank.eq(0), 1))
        with code.block(repeats=True) as waiting:
            code.leave(waiting, code.effect("poll", Type(INT), word.address) > (before | _ROUND - 1))
        code.effect("fence", None)


def _floor_log(count: Value) -> Value:
    return count.to(FLOAT32).apply("exponent").to(INT)


def _quotient(a: Value, b: Value) -> Value:
    """A GPU divides 32 bits far more quickly than 64."""
    return a.to(INT32).apply("udiv", b.to(INT32)).to(INT)

"""Integers that may differ between lanes, and the cheapest way to touch memory at them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..ir import Buffer, Value


class Position(NamedTuple):
    """In each lane, start + lane · step + its `own` part. Lanes that are known to be consecutive need no gather."""

    start: Value
    step: Value
    own: Value | None = None

    @staticmethod
    def of(value: Value, step: int = 0) -> Position:
        zero = value.code.constant(0)
        return Position(value, value.code.constant(step)) if value.lanes == 1 else Position(zero, zero, value)

    @property
    def is_uniform(self) -> bool:
        return self.run == 0

    @property
    def run(self) -> int | None:
        """The step, if it is known and is all that tells lanes apart."""
        return self.step.known if self.own is None else None

    def plus(self, other: Position, times: Value | int = 1) -> Position:
        own = self.own
        if other.own is not None:
            own = other.own * times if own is None else own + other.own * times
        return Position(self.start + other.start * times, self.step + other.step * times, own)

    def spelled(self, lanes: int) -> Value:
        """As one value, which has a single lane if it is uniform."""
        return self.start if self.is_uniform else self._distances(lanes) + self.start

    def load(self, buffer: Buffer, lanes: int, mask: Value | None) -> Value:
        """Some lane must be in the mask."""
        if self.is_uniform:
            return buffer.load(self.start)
        if self.run == 1:
            return buffer.load(self.start, lanes, mask)
        if self.run == -1:
            return buffer.load(self.start - (lanes - 1), lanes, None if mask is None else mask.reversed()).reversed()
        if self.own is None and mask is None:  # single loads beat a gather
            parts = [buffer.load(self.start + self.step * lane) for lane in range(lanes)]
            while len(parts) > 1:
                parts = [a.shuffled(range(2 * a.lanes), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
            return parts[0]
        return buffer.moved(self.start).load(self._distances(lanes), lanes, mask)

    def store(self, buffer: Buffer, value: Value, mask: Value | None) -> None:
        self._write(Buffer.store, buffer, value, mask)

    def add(self, buffer: Buffer, value: Value, mask: Value | None) -> None:
        """The value must be 0 outside the mask. Lanes may share a position."""
        if self.is_uniform:
            buffer.add(self.start, value.folded(Value.__add__))
        else:
            self._write(Buffer.add, buffer, value, mask)

    def _write(self, write: Callable[..., None], buffer: Buffer, value: Value, mask: Value | None) -> None:
        if value.lanes == 1 or self.run == 1:
            write(buffer, self.start, value, mask)
        elif self.run == -1:
            write(buffer, self.start - (value.lanes - 1), value.reversed(), None if mask is None else mask.reversed())
        else:
            write(buffer.moved(self.start), self._distances(value.lanes), value, mask)

    def _distances(self, lanes: int) -> Value:
        code = self.start.code
        steps = code.ramp(lanes) * self.step if self.step.known is None else code.ramp(lanes, self.step.known)
        return steps if self.own is None else self.own + steps

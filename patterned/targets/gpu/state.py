"""What the emulator knows of a launch, as its own compiled functions see it.

Some blocks are *resident* at a time, and each of their threads has a *slot*. *Time* counts the barriers passed so far.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np

from ...ir import ADDRESS, INT, Buffer, Code, Type, Value

STRAY, RACE, DIVERGENT, ENDLESS = range(1, 5)
FAULTS = {
    STRAY: "{thread} touched the address {address:#x}, which is out of bounds or not aligned",
    RACE: "{thread} and {other} race for the address {address:#x}",
    DIVERGENT: "{thread} waits at a divergent barrier, which some of the others never reach",
    ENDLESS: "{thread} waits for ever for a word that no thread which is running will change",
}

_OF_A_THREAD = (
    "frame",
    "site",  # the number of the barrier at which it waits, or a state
    *("mask", "source", "value", "received"),  # of that barrier or exchange
    *("block time", "warp time", "warp mask"),  # of its last barriers
    "changes seen",  # at its last poll
    "ready",  # not its own: the slots that can go on, in any order
)
# For each two blocks, the time before which the first has seen the second's work, and will after its next barrier.
_OF_TWO_BLOCKS = "seen", "fenced"


def key_of(name: str) -> Hashable:
    return "emulator", name


class State:
    """Each function takes the table and a slot first."""

    PARAMETERS = Type(ADDRESS), Type(INT)
    REPORT = "fault", "thread", "other", "address"

    def __init__(self, code: Code) -> None:
        self.code, (self.table, *rest) = code, code.function.parameters
        self.slot, self.given = rest[0] if rest else code.constant(0), rest[1:]

    @staticmethod
    def arrays(resident: int, threads: int) -> dict[str, np.ndarray]:
        lengths = dict.fromkeys(_OF_A_THREAD, resident * threads) | dict.fromkeys(_OF_TWO_BLOCKS, resident**2)
        return {name: np.zeros(n, np.int64) for name, n in (lengths | {"published": resident, "spare": 1}).items()}

    def __getitem__(self, name: str) -> Buffer:
        return self.code.buffer(key_of(name), INT)

    def constant(self, name: str) -> Value:
        return self.code.argument(key_of(name))

    def get(self, name: str) -> Value:
        return self.code.answered(key_of(name))

    def set(self, name: str, value: Value) -> None:
        self.code.answer(key_of(name), value)

    @property
    def block(self) -> Value:
        """Among those that are resident."""
        return self.slot / self.constant("threads")

    @property
    def thread(self) -> Value:
        """Among all those of the launch."""
        return self.constant("first") * self.constant("threads") + self.slot

    def place(self, name: str) -> Value:
        if name == "thread":
            return self.slot - self.block * self.constant("threads")
        return self.constant("first") + self.block if name == "block" else self.constant(name)

    def call(self, write: Callable[..., Value | None], *arguments: Value) -> Value:
        """A function is written when it is first called. `write` is given its state and its other parameters."""
        functions = self.code.module.functions
        if (name := write.__name__) not in functions:
            own = State(Code(self.code.module, name, [*self.PARAMETERS, *(x.type for x in arguments)]))
            own.code.function.result = write(own, *own.given)
        return self.code.call(functions[name], self.table, self.slot, *arguments)

    def report(self, fault: int, thread: Value, other: Value | None = None, address: Value | None = None) -> None:
        """Only the first is kept."""
        with self.code.when(self.get("fault").eq(0)):
            for name, value in zip(self.REPORT, (self.code.constant(fault), thread, other, address), strict=True):
                self.set(name, thread if value is None else value)

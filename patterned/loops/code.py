"""Writing LLVM's text form. Only numbers enter it: each name of the user's becomes a slot in a table of arguments."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import TypeAlias

INT, FLOAT, FLAG, BYTE = "i64", "double", "i1", "i8"
#: The width of the vectors. LLVM splits them on a processor whose own are narrower.
LANES = 4

Number: TypeAlias = "Value | int | float"


@dataclass(frozen=True, eq=False)
class Value:
    """A register or a constant. Python's numbers and single lanes are widened to match what they meet."""

    code: Function
    scalar: str
    lanes: int
    text: str

    @property
    def type(self) -> str:
        return self.scalar if self.lanes == 1 else f"<{self.lanes} x {self.scalar}>"

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __add__(self, other: Number) -> Value:
        return self.binary("add", other)

    def __sub__(self, other: Number) -> Value:
        return self.binary("sub", other)

    def __mul__(self, other: Number) -> Value:
        return self.binary("mul", other)

    def __truediv__(self, other: Number) -> Value:
        return self.binary("div", other)

    def __and__(self, other: Number) -> Value:
        return self.binary("and", other)

    def __or__(self, other: Number) -> Value:
        return self.binary("or", other)

    def __gt__(self, other: Number) -> Value:
        return self.compare("gt", other)

    def __ge__(self, other: Number) -> Value:
        return self.compare("ge", other)

    def __lt__(self, other: Number) -> Value:
        return self.compare("lt", other)

    def __le__(self, other: Number) -> Value:
        return self.compare("le", other)

    def binary(self, operation: str, other: Number) -> Value:
        a, b = self.matched(other)
        return a.like(f"{'f' * (a.scalar == FLOAT)}{operation} {a}, {b.text}")

    def compare(self, relation: str, other: Number) -> Value:
        """With NaN, only "ne" holds."""
        a, b = self.matched(other)
        if a.scalar == FLOAT:
            operation = f"fcmp {'u' if relation == 'ne' else 'o'}{relation}"
        else:
            operation = f"icmp {'s' * (relation not in ('eq', 'ne', 'ult'))}{relation}"
        return self.code.compute(FLAG, a.lanes, f"{operation} {a}, {b.text}")

    def where(self, condition: Value, otherwise: Number) -> Value:
        a, b = self.widened(condition.lanes).matched(otherwise)
        return a.like(f"select {condition.widened(a.lanes)}, {a}, {b}")

    def at_least(self, other: Number) -> Value:
        """The greater of the two, or `other` if this is NaN."""
        return self.where(self > other, other)

    def at_most(self, other: Number) -> Value:
        return self.where(self < other, other)

    def times_plus(self, factor: Number, term: Number) -> Value:
        """In one rounding, where the processor can."""
        a, b, c = self.matched(factor, term)
        name = self.code.module.intrinsic("fmuladd", a, 3)
        return a.like(f"call {a.type} {name}({a}, {b}, {c})")

    def cast(self, operation: str, scalar: str) -> Value:
        return self.code.compute(
            scalar, self.lanes, f"{operation} {self} to {Value(self.code, scalar, self.lanes, '').type}"
        )

    def bits(self) -> Value:
        """A float's bits as an integer, or the reverse."""
        return self.cast("bitcast", INT if self.scalar == FLOAT else FLOAT)

    def lane(self, number: int) -> Value:
        return self if self.lanes == 1 else self.code.compute(self.scalar, 1, f"extractelement {self}, i32 {number}")

    def swapped(self, distance: int) -> Value:
        """Each lane exchanged with the one whose number differs in the bit `distance`."""
        picks = ", ".join(f"i32 {number ^ distance}" for number in range(self.lanes))
        return self.like(f"shufflevector {self}, {self}, <{self.lanes} x i32> <{picks}>")

    def any(self) -> Value:
        if self.lanes == 1:
            return self
        return self.code.compute(f"i{self.lanes}", 1, f"bitcast {self} to i{self.lanes}").compare("ne", 0)

    def widened(self, lanes: int) -> Value:
        return self if self.lanes >= lanes else self.code.vector([self] * lanes)

    def matched(self, *others: Number) -> list[Value]:
        values = [self, *(x if isinstance(x, Value) else self.code.constant(x, self.scalar) for x in others)]
        return [value.widened(max(x.lanes for x in values)) for value in values]

    def like(self, instruction: str) -> Value:
        return self.code.compute(self.scalar, self.lanes, instruction)


@dataclass(frozen=True, eq=False)
class Buffer:
    """An address. No two buffers with different tags overlap, and LLVM is told so."""

    address: Value
    scalar: str
    tag: str

    def moved(self, offset: Number) -> Buffer:
        if not isinstance(offset, Value):
            return self.moved(self.address.code.constant(offset, INT)) if offset else self
        return Buffer(
            self.address.like(f"getelementptr {self.scalar}, {self.address}, {offset}"), self.scalar, self.tag
        )

    def load(self, offset: Number, lanes: int = 1) -> Value:
        code = self.address.code
        kind = Value(code, self.scalar, lanes, "").type
        return code.compute(self.scalar, lanes, f"load {kind}, {self.moved(offset).address}, align 1{self.tag}")

    def store(self, offset: Number, value: Value) -> None:
        self.address.code.emit(f"store {value}, {self.moved(offset).address}, align 1{self.tag}")


class Variable:
    """A local that can be assigned. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._like, self._slot = initial, initial.code.at_entry("ptr", f"alloca {initial.type}")
        self.set(initial)

    def get(self) -> Value:
        return self._like.like(f"load {self._like.type}, {self._slot}")

    def set(self, value: Value) -> None:
        self._like.code.emit(f"store {value.widened(self._like.lanes)}, {self._slot}")


class Module:
    """Some functions. Those that a caller can reach read their arguments from one table, whose slots are `keys`."""

    def __init__(self) -> None:
        self.keys: dict[Hashable, int] = {}
        self.functions: dict[str, Function] = {}
        self._declarations: dict[str, None] = {}
        self._tags: dict[Hashable, int] = {}

    def __str__(self) -> str:
        lines = [*self._declarations, *map(str, self.functions.values()), '!0 = !{!"memory"}']
        for n in self._tags.values():
            lines += [f'!{n} = !{{!"{n}", !0}}', f"!{n + 1} = !{{!{n}, !{n}, i64 0}}"]
        return "\n".join(lines)

    def tag(self, key: Hashable) -> str:
        return f", !tbaa !{self._tags.setdefault(key, 1 + 2 * len(self._tags)) + 1}"

    def intrinsic(self, name: str, like: Value, arity: int) -> str:
        symbol = f"@llvm.{name}.{f'v{like.lanes}' * (like.lanes > 1)}f64"
        self._declarations[f"declare {like.type} {symbol}({', '.join([like.type] * arity)})"] = None
        return symbol


class Function:
    def __init__(self, module: Module, name: str, parameters: Sequence[str] | None = None) -> None:
        """Without the types of its own `parameters`, it takes the table of arguments."""
        self.module, self.name, self._is_public = module, name, parameters is None
        self.parameters = [Value(self, kind, 1, f"%p{n}") for n, kind in enumerate(parameters or ["ptr"])]
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._numbers = count()
        self._arguments: dict[Hashable, Value] = {}
        module.functions[name] = self

    def __str__(self) -> str:
        linkage, parameters = "" if self._is_public else "internal ", ", ".join(map(str, self.parameters))
        heading = f"define {linkage}void @{self.name}({parameters}) noinline nounwind {{"
        return "\n".join([heading, *self._entry, *self._lines, "br label %done", "done:", "ret void", "}"])

    def emit(self, line: str) -> None:
        self._lines.append(line)

    def compute(self, scalar: str, lanes: int, instruction: str) -> Value:
        value = Value(self, scalar, lanes, f"%v{next(self._numbers)}")
        self.emit(f"{value.text} = {instruction}")
        return value

    def at_entry(self, scalar: str, instruction: str) -> Value:
        value = self.compute(scalar, 1, instruction)
        self._entry.append(self._lines.pop())
        return value

    def constant(self, number: float, scalar: str, lanes: int = 1) -> Value:
        text = f"0x{struct.pack('>d', number).hex()}" if scalar == FLOAT else str(int(number))
        return Value(self, scalar, 1, text).widened(lanes)

    def vector(self, values: Sequence[Value]) -> Value:
        if len(values) == 1:
            return values[0]
        whole = Value(self, values[0].scalar, len(values), "poison")
        for number, value in enumerate(values):
            whole = whole.like(f"insertelement {whole}, {value}, i32 {number}")
        return whole

    def argument(self, key: Hashable, scalar: str = INT) -> Value:
        if key not in self._arguments:
            slot = self.module.keys.setdefault(key, len(self.module.keys))
            place = self.at_entry("ptr", f"getelementptr i64, {self.parameters[0]}, i64 {slot}")
            self._arguments[key] = self.at_entry(scalar, f"load {scalar}, {place}")
        return self._arguments[key]

    def buffer(self, key: Hashable, scalar: str = FLOAT) -> Buffer:
        return Buffer(self.argument(key, "ptr"), scalar, self.module.tag(key))

    def call(self, name: str, *arguments: Value) -> None:
        self.emit(f"call void @{name}({', '.join(map(str, arguments))})")

    def all(self, conditions: Sequence[Value]) -> Value:
        result = self.constant(True, FLAG)
        for condition in conditions:
            result = result & condition
        return result

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def start(self, label: str) -> None:
        """Go on at a label, from here too."""
        self._lines += [f"br label %{label}", f"{label}:"]

    def leave_unless(self, condition: Value, label: str) -> None:
        stay = self.label()
        self._lines += [f"br {condition}, label %{stay}, label %{label}", f"{stay}:"]

    def leave_if_interrupted(self) -> None:
        flag = self.compute(INT, 1, f"load volatile i64, {self.argument('interrupt', 'ptr')}")
        self.leave_unless(flag.compare("eq", 0), "done")

    @contextmanager
    def when(self, *conditions: Value) -> Iterator[None]:
        after = self.label()
        for condition in conditions:
            self.leave_unless(condition, after)
        yield
        self.start(after)

    @contextmanager
    def repeat(self) -> Iterator[str]:
        """An endless loop. It gives the label by which to leave it."""
        top, after = self.label(), self.label()
        self.start(top)
        yield after
        self._lines += [f"br label %{top}", f"{after}:"]

    @contextmanager
    def count(self, first: Value, last: Value, step: int = 1) -> Iterator[Value]:
        """A loop from `first` as far as `last`, which it includes."""
        counter = Variable(first)
        with self.repeat() as after:
            value = counter.get()
            self.leave_unless(value <= last if step > 0 else value >= last, after)
            yield value
            counter.set(value + step)

"""Writing LLVM's text form. Only numbers enter it: each name of the user's becomes a slot in a table of arguments."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from itertools import count
from typing import TypeAlias

INT, FLOAT, FLAG, BYTE = "i64", "double", "i1", "i8"
#: The width of the vectors. LLVM splits them on a processor whose own are narrower.
LANES = 4

Number: TypeAlias = "Value | int | float"


def tangent_key(key: Hashable) -> Hashable:
    return "tangent", key


@dataclass(frozen=True, eq=False)
class Value:
    """A register or a constant. Python's numbers and single lanes are widened to match what they meet.

    With a `tangent` it is a dual number, so whatever writes the code of a function also writes that of its derivative.
    """

    code: Function
    scalar: str
    lanes: int
    text: str
    tangent: Value | None = None

    @property
    def plain(self) -> Value:
        return self if self.tangent is None else replace(self, tangent=None)

    @property
    def slope(self) -> Value:
        """The tangent, or zero."""
        return self.tangent or self.code.constant(0, self.scalar, self.lanes)

    @property
    def type(self) -> str:
        return self.scalar if self.lanes == 1 else f"<{self.lanes} x {self.scalar}>"

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __add__(self, other: Number) -> Value:
        a, b = self.matched(other)
        return a.binary("add", b).with_tangent(a.tangent, b.tangent)

    def __sub__(self, other: Number) -> Value:
        a, b = self.matched(other)
        return a.binary("sub", b).with_tangent(a.tangent, b.tangent and b.tangent * -1)

    def __mul__(self, other: Number) -> Value:
        return self.product(other, lambda a, b: a.binary("mul", b))

    def __truediv__(self, other: Number) -> Value:
        a, b = self.matched(other)
        quotient = a.binary("div", b)
        return quotient.with_tangent(
            a.tangent and a.tangent / b.plain, b.tangent and b.tangent * quotient / b.plain * -1
        )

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

    def with_tangent(self, *terms: Value | None) -> Value:
        """The tangent is the sum of some terms, among which None is zero."""
        present = [term for term in terms if term is not None]
        return replace(self, tangent=reduce(Value.__add__, present).widened(self.lanes)) if present else self

    def product(self, other: Number, multiply: Callable[[Value, Value], Value]) -> Value:
        """The product rule, over some way to multiply plain numbers."""
        a, b = self.matched(other)
        terms = a.tangent and multiply(a.tangent, b.plain), b.tangent and multiply(a.plain, b.tangent)
        return multiply(a.plain, b.plain).with_tangent(*terms)

    def binary(self, operation: str, other: Number) -> Value:
        """It drops tangents, as comparisons and casts do."""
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
        chosen = a.like(f"select {condition.widened(a.lanes)}, {a}, {b}")
        return chosen.with_tangent((a.tangent or b.tangent) and a.slope.where(condition, b.slope))

    def is_nonzero(self) -> Value:
        """Whether the number or its tangent is."""
        return self.compare("ne", 0) if self.tangent is None else self.compare("ne", 0) | self.tangent.is_nonzero()

    def at_least(self, other: Number) -> Value:
        """The greater of the two, or `other` if this is NaN."""
        return self.where(self > other, other)

    def at_most(self, other: Number) -> Value:
        return self.where(self < other, other)

    def times_plus(self, factor: Number, term: Number) -> Value:
        """In one rounding, where the processor can."""
        a, b, c = self.matched(factor, term)
        name = self.code.module.intrinsic("fmuladd", a, 3)
        return a.like(f"call {a.type} {name}({a}, {b}, {c})").with_tangent(
            a.tangent and a.tangent * b.plain, b.tangent and a.plain * b.tangent, c.tangent
        )

    def cast(self, operation: str, scalar: str) -> Value:
        return self.code.compute(
            scalar, self.lanes, f"{operation} {self} to {Value(self.code, scalar, self.lanes, '').type}"
        )

    def bits(self) -> Value:
        """A float's bits as an integer, or the reverse."""
        return self.cast("bitcast", INT if self.scalar == FLOAT else FLOAT)

    def lane(self, number: int) -> Value:
        if self.lanes == 1:
            return self
        value = self.code.compute(self.scalar, 1, f"extractelement {self}, i32 {number}")
        return value.with_tangent(self.tangent and self.tangent.lane(number))

    def swapped(self, distance: int) -> Value:
        """Each lane exchanged with the one whose number differs in the bit `distance`."""
        picks = ", ".join(f"i32 {number ^ distance}" for number in range(self.lanes))
        value = self.like(f"shufflevector {self}, {self}, <{self.lanes} x i32> <{picks}>")
        return value.with_tangent(self.tangent and self.tangent.swapped(distance))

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
    #: Where the tangents of its numbers are.
    tangent: Buffer | None = None

    def moved(self, offset: Number) -> Buffer:
        if not isinstance(offset, Value):
            return self.moved(self.address.code.constant(offset, INT)) if offset else self
        address = self.address.like(f"getelementptr {self.scalar}, {self.address}, {offset}")
        return Buffer(address, self.scalar, self.tag, self.tangent and self.tangent.moved(offset))

    def load(self, offset: Number, lanes: int = 1) -> Value:
        code = self.address.code
        kind = Value(code, self.scalar, lanes, "").type
        value = code.compute(self.scalar, lanes, f"load {kind}, {self.moved(offset).address}, align 1{self.tag}")
        return value if self.tangent is None else value.with_tangent(self.tangent.load(offset, lanes))

    def store(self, offset: Number, value: Value) -> None:
        self.address.code.emit(f"store {value}, {self.moved(offset).address}, align 1{self.tag}")
        if self.tangent is not None:
            self.tangent.store(offset, value.slope)


class Variable:
    """A local that can be assigned. LLVM keeps it in a register, and drops a tangent that nothing reads."""

    def __init__(self, initial: Value) -> None:
        code, self._like = initial.code, initial
        count = 2 if code.module.is_dual and initial.scalar == FLOAT else 1
        self._slots = [code.at_entry("ptr", f"alloca {initial.type}") for _ in range(count)]
        self.set(initial)

    def get(self) -> Value:
        value, *tangent = (self._like.like(f"load {self._like.type}, {slot}") for slot in self._slots)
        return value.with_tangent(*tangent)

    def set(self, value: Value) -> None:
        for slot, part in zip(self._slots, (value.plain, value.slope), strict=False):
            self._like.code.emit(f"store {part.widened(self._like.lanes)}, {slot}")


class Module:
    """Some functions. Those that a caller can reach read their arguments from one table, whose slots are `keys`."""

    def __init__(self, is_dual: bool = False) -> None:
        #: Whether its floats have tangents.
        self.is_dual = is_dual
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
        return whole.with_tangent(self.vector([x.slope for x in values])) if any(x.tangent for x in values) else whole

    def argument(self, key: Hashable, scalar: str = INT) -> Value:
        if key not in self._arguments:
            slot = self.module.keys.setdefault(key, len(self.module.keys))
            place = self.at_entry("ptr", f"getelementptr i64, {self.parameters[0]}, i64 {slot}")
            self._arguments[key] = self.at_entry(scalar, f"load {scalar}, {place}")
        return self._arguments[key]

    def buffer(self, key: Hashable, scalar: str = FLOAT) -> Buffer:
        return Buffer(self.argument(key, "ptr"), scalar, self.module.tag(key))

    def numbers(self, key: Hashable) -> Buffer:
        """A buffer whose contents depend on the weights. In a dual module, their tangents are at `tangent_key`."""
        return replace(self.buffer(key), tangent=self.buffer(tangent_key(key)) if self.module.is_dual else None)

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

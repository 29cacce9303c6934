"""The one emitter: a lowered module as LLVM's text. Only numbers and our own functions' names enter it."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Sequence
from itertools import count
from typing import Any

import numpy as np

from ..ir import ADDRESS, FLAG, FLOAT32, FLOAT64, Block, Function, If, Leave, Module, Op, Type, Value
from ..ir.nodes import BITS, COMPARISONS, Node
from .host import Host

_SCALARS = {scalar: f"i{bits}" for scalar, bits in BITS.items()} | {FLOAT32: "float", FLOAT64: "double", ADDRESS: "ptr"}
_ON_INTEGERS = {"div": "sdiv", "shr": "ashr", "step": "add nsw", "below": "ult", "eq": "eq", "ne": "ne"}
_INTRINSICS = {"fma": "fmuladd", "abs": "fabs", "round": "rint", "sqrt": "sqrt"}
_LIBRARY = "exp", "expm1", "log", "log1p"
_AVX512 = {"scale": "scalef", "exponent": "getexp", "mantissa": "getmant"}
_PERMUTATIONS = {Type(FLOAT32, 8): "avx2.permps", Type(FLOAT32, 16): "avx512.permvar.sf.512"}
_PERMUTATIONS |= {Type(FLOAT64, lanes): f"avx512.permvar.df.{64 * lanes}" for lanes in (4, 8)}
# The bits of x86's control register that take subnormal results and operands for zero.
_FLUSH_BITS = 0x8040


def type_of(kind: Type | None) -> str:
    if kind is None:
        return "void"
    return _SCALARS[kind.scalar] if kind.lanes == 1 else f"<{kind.lanes} x {_SCALARS[kind.scalar]}>"


def _suffix(kind: Type) -> str:
    return f"v{kind.lanes}" * (kind.lanes > 1) + ("f" if kind.is_float else "i") + str(BITS[kind.scalar])


def name_of(value: Value) -> str:
    if value.known is None:
        return f"%v{value.number}"
    if value.lanes == 1:
        return _number(value.known, value.type)
    numbers = value.known if isinstance(value.known, tuple) else [value.known] * value.lanes
    return f"<{', '.join(f'{_SCALARS[value.type.scalar]} {_number(x, value.type)}' for x in numbers)}>"


def _number(number: Any, kind: Type) -> str:
    if kind.is_float:
        return "0x" + struct.pack(">d", np.array(number).astype(kind.scalar)).hex()
    return str(int(number))


def typed(value: Value) -> str:
    return f"{type_of(value.type)} {name_of(value)}"


class Shared:
    """What the functions of a module have in common."""

    def __init__(self, module: Module, host: Host) -> None:
        self.module, self.host = module, host
        self.declarations: dict[str, None] = {}
        self.metadata, self._regions = ['!{!"memory"}'], dict[Hashable, int]()

    def call(self, result: str, name: str, *arguments: str) -> str:
        """Of a function that is not ours. Each argument is a type and a name."""
        types = [x[: x.index(">") + 1] if x[0] == "<" else x.split()[0] for x in arguments]
        self.declarations[f"declare {result} @{name}({', '.join(types)})"] = None
        return f"call {result} @{name}({', '.join(arguments)})"

    def tag(self, region: Hashable) -> str:
        if region is not None and region not in self._regions:
            self._regions[region] = (number := len(self.metadata)) + 1
            self.metadata += f'!{{!"{number}", !0}}', f"!{{!{number}, !{number}, i64 0}}"
        return "" if region is None else f", !tbaa !{self._regions[region]}"

    def loop_hint(self, name: str) -> str:
        self.metadata.append(f'distinct !{{!{(number := len(self.metadata))}, !{{!"{name}"}}}}')
        return f", !llvm.loop !{number}"


class Writer:
    """That of one function. A subclass writes what only its target has."""

    @classmethod
    def text_of(cls, module: Module, host: Host) -> str:
        shared = Shared(module, host)
        definitions = [cls(function, shared).text() for function in module.functions.values()]
        notes = [f"!{number} = {note}" for number, note in enumerate(shared.metadata)]
        return "\n".join([*shared.declarations, *definitions, *notes])

    def __init__(self, function: Function, shared: Shared) -> None:
        self._function, self._shared, self._numbers = function, shared, count()
        self._entry = [f"%l{number} = alloca {type_of(kind)}" for number, kind in enumerate(function.locals)]
        self._lines: list[str] = []
        self._exits: dict[Block, str] = {}

    def text(self) -> str:
        function, result = self._function, self._function.result
        flushes = function.flushes and self._shared.host.is_x86
        if flushes:
            self._emit(self._shared.call("void", "llvm.x86.sse.stmxcsr", f"ptr {(mode := self._slot('i32'))}"))
            before = self._compute(f"load i32, ptr {mode}")
            self._set_mode(mode, self._compute(f"or i32 {before}, {_FLUSH_BITS}"))
        self._body(function.body)
        if flushes:
            self._set_mode(mode, before)
        ending = f"ret {'void' if result is None else typed(result)}"
        return "\n".join([self._heading() + " {", *self._entry, *self._lines, ending, "}"])

    def _heading(self) -> str:
        function, result = self._function, self._function.result
        linkage, inlining = "internal " * (not function.is_public), "noinline " * (not function.is_inlined)
        kind, parameters = None if result is None else result.type, ", ".join(map(typed, function.parameters))
        return f"define {linkage}{type_of(kind)} @{function.name}({parameters}) {inlining}nounwind"

    def _hint(self, block: Block) -> str:
        return self._shared.loop_hint("llvm.loop.unroll.full") if block.unrolls else ""

    def _body(self, body: Sequence[Node]) -> None:
        for node in body:
            if isinstance(node, Block):
                top, self._exits[node] = self._label(), self._label()
                self._go(top, top)
                self._body(node.body)
                hint = self._hint(node)
                self._emit(f"br label %{top if node.repeats else self._exits[node]}{hint}", f"{self._exits[node]}:")
            elif isinstance(node, Leave):
                self._go(self._exits[node.block], self._label())
            elif isinstance(node, If):
                then, otherwise, end = self._label(), self._label(), self._label()
                self._emit(f"br {typed(node.condition)}, label %{then}, label %{otherwise}", f"{then}:")
                for own, following in (node.then, otherwise), (node.otherwise, end):
                    self._body(own)
                    self._go(end, following)
            elif (instruction := self._instruction(node)) is not None:
                self._emit(instruction if node.result is None else f"{name_of(node.result)} = {instruction}")

    def _instruction(self, op: Op) -> str | None:
        """The last one of an operation. Any others are emitted on the way."""
        name, call = op.name, self._shared.call
        names, operands = list(map(name_of, op.operands)), list(map(typed, op.operands))
        kind = op.operands[-1].type if op.result is None else op.result.type
        if name in ("load", "store", "add_to"):
            return self._access(op, kind)
        if name in ("get", "set"):
            return f"{'store ' + operands[0] if operands else 'load ' + type_of(kind)}, ptr %l{op.detail}"
        if name == "argument":
            place = (
                f"getelementptr i64, {typed(self._function.parameters[0])}, i64 {self._shared.module.keys[op.detail]}"
            )
            return f"load {type_of(kind)}, ptr {self._compute(place)}"
        if name == "call":
            return f"call {type_of(None if op.result is None else kind)} @{op.detail}({', '.join(operands)})"
        if name in ("convert", "bits"):
            conversion = "bitcast" if name == "bits" else _conversion(op.operands[0].type, kind)
            return f"{conversion} {operands[0]} to {type_of(kind)}"
        if name in _INTRINSICS or name in _LIBRARY:
            return call(
                type_of(kind), f"llvm.{_INTRINSICS[name]}.{_suffix(kind)}" if name in _INTRINSICS else name, *operands
            )
        if name in _AVX512:
            return self._avx512(name, kind, operands)
        match name:
            case "select":
                return f"select {', '.join(operands)}"
            case "shuffle":
                return self._shuffle(op.operands[0], op.operands[1], op.detail)
            case "pick":
                return self._pick(*op.operands)
            case "any":
                return f"icmp ne {self._mask_bits(op.operands[0])}, 0"
            case "offset":
                return f"getelementptr i8, {operands[0]}, {operands[1]}"
            case "poll":
                return f"load volatile i64, {operands[0]}, align 8"
            case "prefetch":
                return call("void", "llvm.prefetch.p0", operands[0], "i32 0", "i32 2", "i32 1")
            case "neg":
                return f"fneg {operands[0]}" if kind.is_float else f"sub {type_of(kind)} zeroinitializer, {names[0]}"
        return f"{self._operator(name, op.operands[0].type)} {operands[0]}, {names[1]}"

    def _operator(self, name: str, operands: Type) -> str:
        if not operands.is_float:
            return f"icmp {_ON_INTEGERS.get(name, f's{name}')}" if name in COMPARISONS else _ON_INTEGERS.get(name, name)
        if name in COMPARISONS:
            return f"fcmp {'u' if name == 'ne' else 'o'}{name}"
        return f"f{name}" + " contract" * self._function.contracts

    def _access(self, op: Op, kind: Type) -> str | None:
        address, index, mask, *value = op.operands
        place = self._compute(f"getelementptr {_SCALARS[kind.scalar]}, {typed(address)}, {typed(index)}")
        vector, tag = f"<{kind.lanes} x {_SCALARS[kind.scalar]}>", self._shared.tag(op.detail)
        if op.name == "add_to":
            self._add_in_turn(place, mask, value[0], tag)
            return None
        if mask.known is True and index.lanes == 1:
            what = typed(value[0]) if value else type_of(kind)
            return f"{op.name} {what}, ptr {place}, align {kind.itemsize}{tag}"
        if index.lanes == 1:
            name, place = f"{op.name}.v{kind.lanes}{_suffix(Type(kind.scalar))}.p0", f"ptr {place}"
        else:
            name = f"{'scatter' if value else 'gather'}.{_suffix(kind)}.v{kind.lanes}p0"
            place = f"<{kind.lanes} x ptr> {place}"
        middle = place, f"i32 {kind.itemsize}", self._as_vector(mask)
        if value:
            return self._shared.call("void", f"llvm.masked.{name}", self._as_vector(value[0]), *middle) + tag
        loaded = self._shared.call(vector, f"llvm.masked.{name}", *middle, f"{vector} zeroinitializer") + tag
        return loaded if kind.lanes > 1 else f"extractelement {vector} {self._compute(loaded)}, i32 0"

    def _add_in_turn(self, places: str, mask: Value, amounts: Value, tag: str) -> None:
        """A loop over the set bits of the mask, which reads the lanes from the stack."""
        element, whole = _SCALARS[amounts.type.scalar], f"i{mask.lanes}"
        slots = [self._slot(kind) for kind in (f"<{mask.lanes} x ptr>", type_of(amounts.type), whole)]
        for slot, value in zip(
            slots, (f"<{mask.lanes} x ptr> {places}", typed(amounts), self._mask_bits(mask)), strict=True
        ):
            self._emit(f"store {value}, ptr {slot}")
        top, body, end = self._label(), self._label(), self._label()
        self._go(top, top)
        left = self._compute(f"load {whole}, ptr {slots[2]}")
        self._emit(f"br i1 {self._compute(f'icmp ne {whole} {left}, 0')}, label %{body}, label %{end}", f"{body}:")
        wide = self._compute(f"zext {whole} {left} to i64")
        lane = self._compute(self._shared.call("i64", "llvm.cttz.i64", f"i64 {wide}", "i1 true"))
        place, amount = (
            self._compute(f"load {kind}, ptr {self._compute(f'getelementptr {kind}, ptr {slot}, i64 {lane}')}")
            for kind, slot in zip(("ptr", element), slots, strict=False)
        )
        total = self._compute(f"fadd {element} {amount}, {self._compute(f'load {element}, ptr {place}{tag}')}")
        rest = self._compute(f"and {whole} {left}, {self._compute(f'sub {whole} {left}, 1')}")
        self._emit(f"store {element} {total}, ptr {place}{tag}", f"store {whole} {rest}, ptr {slots[2]}")
        self._go(top, end)

    def _avx512(self, name: str, kind: Type, operands: Sequence[str]) -> str:
        bits = BITS[kind.scalar] * kind.lanes
        symbol = f"llvm.x86.avx512.mask.{_AVX512[name]}.{'ps' if kind.scalar == FLOAT32 else 'pd'}.{bits}"
        interval, rounding = ["i32 0"] * (name == "mantissa"), ["i32 4"] * (bits == 512)
        return self._shared.call(
            type_of(kind), symbol, *operands, *interval, operands[0], f"i{max(8, kind.lanes)} -1", *rounding
        )

    def _shuffle(self, a: Value, b: Value, picks: Sequence[int]) -> str:
        if len(picks) == 1:
            return f"extractelement {self._as_vector(a if picks[0] < a.lanes else b)}, i32 {picks[0] % a.lanes}"
        lanes = ", ".join(f"i32 {pick}" for pick in picks)
        return f"shufflevector {self._as_vector(a)}, {self._as_vector(b)}, <{len(picks)} x i32> <{lanes}>"

    def _pick(self, values: Value, picks: Value) -> str:
        if (symbol := _PERMUTATIONS.get(values.type)) and (
            self._shared.host.has_avx512 if "512" in symbol else self._shared.host.has("avx2")
        ):
            return self._shared.call(type_of(values.type), f"llvm.x86.{symbol}", typed(values), typed(picks))
        vector, element, number = type_of(values.type), _SCALARS[values.type.scalar], _SCALARS[picks.type.scalar]
        mask = f"<{', '.join([f'{number} {values.lanes - 1}'] * values.lanes)}>"
        lanes, result = self._compute(f"and {typed(picks)}, {mask}"), "poison"
        for lane in range(values.lanes):
            pick = self._compute(f"extractelement {type_of(picks.type)} {lanes}, i32 {lane}")
            value = self._compute(f"extractelement {typed(values)}, {number} {pick}")
            result = self._compute(f"insertelement {vector} {result}, {element} {value}, i32 {lane}")
        return f"bitcast {vector} {result} to {vector}"

    def _as_vector(self, x: Value) -> str:
        vector = f"<{x.lanes} x {_SCALARS[x.type.scalar]}>"
        return (
            typed(x)
            if x.lanes > 1
            else f"{vector} {self._compute(f'insertelement {vector} poison, {typed(x)}, i32 0')}"
        )

    def _mask_bits(self, mask: Value) -> str:
        return f"i{mask.lanes} {self._compute(f'bitcast {typed(mask)} to i{mask.lanes}')}"

    def _set_mode(self, slot: str, mode: str) -> None:
        self._emit(f"store i32 {mode}, ptr {slot}", self._shared.call("void", "llvm.x86.sse.ldmxcsr", f"ptr {slot}"))

    def _slot(self, kind: str) -> str:
        self._entry.append(f"{(name := f'%t{next(self._numbers)}')} = alloca {kind}")
        return name

    def _compute(self, instruction: str) -> str:
        self._emit(f"{(name := f'%t{next(self._numbers)}')} = {instruction}")
        return name

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    def _go(self, target: str, following: str) -> None:
        self._emit(f"br label %{target}", f"{following}:")

    def _emit(self, *lines: str) -> None:
        self._lines += lines


def _conversion(source: Type, target: Type) -> str:
    is_wider = BITS[target.scalar] > BITS[source.scalar]
    if source.scalar == ADDRESS:
        return "ptrtoint"
    if source.is_float:
        return "fptosi" if not target.is_float else "fpext" if is_wider else "fptrunc"
    if source.scalar == FLAG:
        return "uitofp" if target.is_float else "zext"
    return "sitofp" if target.is_float else "sext" if is_wider else "trunc"

"""A small subset of Python, written out as LLVM text.

Numba would take the same functions, but it needs over a second to load and several to compile each, where this loads
in a twentieth of that. The subset has

- integers, floats and booleans; a variable keeps its type, and `//` and `%` are for non-negative numbers;
- flat arrays with `len`, indices from 0 and slices, and named tuples; a name is bound to one of these only once;
- `if`, `while`, `for` over a `range`, the functions in `_MATH`, `min`, `max`, `abs`, and calls without recursion, which
  may return several numbers.

Calls are inlined, and a boolean argument is a constant. Floating-point operations are never reordered or fused, so the
machine code gives the very bits that the interpreter does. If any array holds wide numbers, so does every float.
"""

from __future__ import annotations

import ast
import inspect
import math
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import count
from typing import Any, NamedTuple

from . import wide
from .tiers import ENTRY, prefetch

INTEGER, FLOAT, BOOLEAN, WIDE = "i64", "double", "i1", "{double, double}"

_MATH = {math.exp: "exp", math.expm1: "expm1", math.log: "log", math.log1p: "log1p"}
_ELEMENTS = {"b": "i8", "i": "i32", "l": INTEGER, "q": INTEGER, "d": FLOAT, "V": WIDE}
_ON_INTEGERS = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "udiv", ast.Mod: "urem"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "shl", ast.RShift: "ashr"},
}
_ON_FLOATS = {ast.Add: "fadd", ast.Sub: "fsub", ast.Mult: "fmul", ast.Div: "fdiv"}
_ON_WIDE = {ast.Add: wide.add, ast.Sub: wide.subtract, ast.Mult: wide.multiply, ast.Div: wide.divide}
_COMPARISONS = {
    **{ast.Eq: ("eq", "oeq"), ast.NotEq: ("ne", "une"), ast.Lt: ("slt", "olt")},
    **{ast.LtE: ("sle", "ole"), ast.Gt: ("sgt", "ogt"), ast.GtE: ("sge", "oge")},
}


class _Number(NamedTuple):
    type: str
    text: str


class _Array(NamedTuple):
    element: str
    address: str
    length: _Number


class _Variable(NamedTuple):
    type: str
    address: str


@dataclass
class _Call:
    """One inlined call. `return` assigns to a name that no variable can have."""

    function: Any
    names: dict[str, Any]
    end: str
    #: For each enclosing loop, where `continue` and `break` go.
    loops: list[tuple[str, str]] = field(default_factory=list)


def translate(function: Callable[..., Any], kinds: Sequence[Any], is_wide: bool) -> str:
    """The text of a function that returns an integer or nothing.

    The kind of an argument is `int`, `float`, a boolean itself, an array's type code, or a named tuple of kinds. In
    the table, a number takes one entry and an array two: its address and its length.
    """
    writer = _WideWriter() if is_wide else _Writer()
    entries = (writer.emit("ptr", f"getelementptr i64, ptr %table, i64 {number}").text for number in count())
    result = writer.inline(function, [writer.argument(kind, entries) for kind in kinds])
    writer.lines.append(f"store i64 {0 if result is None else writer.cast(result, INTEGER).text}, ptr %table")
    declarations = [f"declare double @{name}(double)" for name in (*_MATH.values(), "llvm.fabs.f64")]
    declarations.append("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
    return "\n".join([*declarations, writer.definition(f"void @{ENTRY}(ptr %table)", "void")])


@cache
def _definitions(module: str) -> dict[str, ast.FunctionDef]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}


def _constant(value: Any) -> Any:
    if isinstance(value, bool):
        return _Number(BOOLEAN, str(value).lower())
    if isinstance(value, float):
        return _Number(FLOAT, "0x" + struct.pack(">d", value).hex())
    return _Number(INTEGER, str(value)) if isinstance(value, int) else value


_TRUE, _FALSE, _ZERO = map(_constant, (True, False, 0))


class _Writer(ast.NodeVisitor):
    """Visiting a statement writes its code. Visiting an expression also returns its value."""

    def __init__(self) -> None:
        self.variables: list[str] = []
        self.lines: list[str] = []
        self._fresh = (f"v{number}" for number in count())
        self._calls: list[_Call] = []

    def definition(self, signature: str, result: str) -> str:
        """The text of a function, with all that has been written as its body."""
        return "\n".join([f"define {signature} {{", *self.variables, *self.lines, f"ret {result}", "}"])

    def argument(self, kind: Any, entries: Iterator[str]) -> Any:
        if isinstance(kind, tuple):
            fields: Any = kind
            return {name: self.argument(own, entries) for name, own in fields._asdict().items()}
        if isinstance(kind, str):
            address = self.emit("ptr", f"load ptr, ptr {next(entries)}")
            return _Array(_ELEMENTS[kind], address.text, self.argument(int, entries))
        return (
            _constant(kind)
            if isinstance(kind, bool)
            else self._load(FLOAT if kind is float else INTEGER, next(entries))
        )

    def inline(self, function: Any, arguments: Sequence[Any]) -> Any:
        definition = _definitions(function.__module__)[function.__name__]
        self._calls.append(call := _Call(function, {}, next(self._fresh)))
        for parameter, value in zip(definition.args.args, arguments, strict=True):
            if value in (_TRUE, _FALSE):
                call.names[parameter.arg] = value
            else:
                self._bind(parameter.arg, value)
        self._block(definition.body)
        self._label(call.end)
        self._calls.pop()
        return self._value(call.names.get("return"))

    def emit(self, type: str, instruction: str) -> _Number:
        self.lines.append(f"%{(name := next(self._fresh))} = {instruction}")
        return _Number(type, f"%{name}")

    def cast(self, x: _Number, type: str) -> _Number:
        if x.type == type:
            return x
        if type == BOOLEAN:
            return self._compare(ast.NotEq(), x, _ZERO)
        if x.type == FLOAT:
            raise TypeError(f"{self._calls[-1].function.__name__} puts a float where an integer is")
        operation = {(BOOLEAN, FLOAT): "uitofp", (INTEGER, FLOAT): "sitofp"}.get((x.type, type))
        operation = operation or ("zext" if x.type == BOOLEAN else "sext" if type == INTEGER else "trunc")
        return self.emit(type, f"{operation} {x.type} {x.text} to {type}")

    def generic_visit(self, node: ast.AST) -> None:
        raise NotImplementedError(f"a kernel cannot hold {ast.unparse(node)!r}")

    # Statements

    def visit_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self._assign(target, value)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self._assign(node.target, self._arithmetic(node.op, self.visit(node.target), self.visit(node.value)))

    def visit_Return(self, node: ast.Return) -> None:
        if node.value is not None:
            self._bind("return", self.visit(node.value))
        self._jump(self._calls[-1].end)

    def visit_Continue(self, node: ast.Continue) -> None:
        self._jump(self._calls[-1].loops[-1][0])

    def visit_Break(self, node: ast.Break) -> None:
        self._jump(self._calls[-1].loops[-1][1])

    def visit_If(self, node: ast.If) -> None:
        self._choose(self._test(node.test), lambda: self._block(node.body), lambda: self._block(node.orelse))

    def visit_While(self, node: ast.While) -> None:
        self._loop(lambda: self._test(node.test), lambda: self._block(node.body))

    def visit_For(self, node: Any) -> None:
        """A step must be a literal."""
        bounds, step = node.iter.args[:2], ast.literal_eval(node.iter.args[2]) if node.iter.args[2:] else 1
        start, stop = [_ZERO, *map(self.visit, bounds)][-2:]
        self._store(counter := self._variable(INTEGER), start)

        def body() -> None:
            self._assign(node.target, current := self._value(counter))
            self._store(counter, self.emit(INTEGER, f"add nsw i64 {current.text}, {step}"))
            self._block(node.body)

        self._loop(lambda: self._compare(ast.Lt() if step > 0 else ast.Gt(), self._value(counter), stop), body)

    # Expressions

    def visit_Constant(self, node: ast.Constant) -> Any:
        return _constant(node.value)

    def visit_Tuple(self, node: ast.Tuple) -> list[Any]:
        return list(map(self.visit, node.elts))

    def visit_Name(self, node: ast.Name) -> Any:
        function, names = self._calls[-1].function, self._calls[-1].names
        if node.id in names:
            return self._value(names[node.id])
        return _constant((function.__globals__ if node.id in function.__globals__ else function.__builtins__)[node.id])

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        owner = self.visit(node.value)
        return owner[node.attr] if isinstance(owner, dict) else _constant(getattr(owner, node.attr))

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        array = self.visit(node.value)
        if not isinstance(part := node.slice, ast.Slice):
            return self._value(self._element(array, self.visit(part)))
        start = self.visit(part.lower) if part.lower else _ZERO
        length = self._arithmetic(ast.Sub(), self.visit(part.upper) if part.upper else array.length, start)
        return _Array(array.element, self._element(array, start).address, length)

    def visit_BinOp(self, node: ast.BinOp) -> _Number:
        return self._arithmetic(node.op, self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> _Number:
        if isinstance(node.op, ast.Not):
            x = self._test(node.operand)
            return {_TRUE: _FALSE, _FALSE: _TRUE}.get(x) or self.emit(BOOLEAN, f"xor i1 {x.text}, true")
        return self._negated(self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> _Number:
        """All operands of a chain are evaluated."""
        operands = list(map(self.visit, [node.left, *node.comparators]))
        result, *others = map(self._compare, node.ops, operands, operands[1:])
        for other in others:
            result = self.emit(BOOLEAN, f"and i1 {result.text}, {other.text}")
        return result

    def visit_BoolOp(self, node: ast.BoolOp) -> _Number:
        first, *others = node.values
        rest = ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), ast.BoolOp(node.op, others) if others[1:] else others[0]))
        if isinstance(node.op, ast.And):
            return self.visit_IfExp(ast.IfExp(first, rest, ast.Constant(False)))
        return self.visit_IfExp(ast.IfExp(first, ast.Constant(True), rest))

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if (test := self._test(node.test)) in (_TRUE, _FALSE):
            return self.visit(node.body if test == _TRUE else node.orelse)
        name = next(self._fresh) + "?"
        self._choose(
            test, lambda: self._bind(name, self.visit(node.body)), lambda: self._bind(name, self.visit(node.orelse))
        )
        return self._value(self._calls[-1].names[name])

    def visit_Call(self, node: ast.Call) -> Any:
        function, arguments = self.visit(node.func), list(map(self.visit, node.args))
        if function is len:
            return arguments[0].length
        if function is prefetch:
            address = self._element(*arguments).address
            return self.lines.append(f"call void @llvm.prefetch.p0(ptr {address}, i32 0, i32 2, i32 1)")
        if function is abs or function in _MATH:
            return self._math(function, *arguments)
        if function in (min, max):
            a, b = self._alike(*arguments)
            takes_second = self._compare(ast.Lt() if function is min else ast.Gt(), b, a)
            return self.emit(a.type, f"select i1 {takes_second.text}, {a.type} {b.text}, {a.type} {a.text}")
        return self.inline(function, arguments)

    # Values

    def _alike(self, a: _Number, b: _Number) -> tuple[_Number, _Number]:
        type = FLOAT if FLOAT in (a.type, b.type) else INTEGER
        return self.cast(a, type), self.cast(b, type)

    def _negated(self, x: _Number) -> _Number:
        return self.emit(x.type, f"fneg double {x.text}" if x.type == FLOAT else f"sub i64 0, {x.text}")

    def _math(self, function: Any, x: _Number) -> _Number:
        name = _MATH.get(function, "llvm.fabs.f64")
        return self.emit(FLOAT, f"call double @{name}(double {self.cast(x, FLOAT).text})")

    def _arithmetic(self, operator: ast.operator, a: _Number, b: _Number) -> _Number:
        a, b = self._alike(self.cast(a, FLOAT) if isinstance(operator, ast.Div) else a, b)
        operations: Any = _ON_FLOATS if a.type == FLOAT else _ON_INTEGERS
        return self.emit(a.type, f"{operations[type(operator)]} {a.type} {a.text}, {b.text}")

    def _compare(self, operator: Any, a: _Number, b: _Number) -> _Number:
        (a, b), (of_integers, of_floats) = self._alike(a, b), _COMPARISONS[type(operator)]
        instruction = f"fcmp {of_floats}" if a.type == FLOAT else f"icmp {of_integers}"
        return self.emit(BOOLEAN, f"{instruction} {a.type} {a.text}, {b.text}")

    def _test(self, node: ast.expr) -> _Number:
        return self.cast(self.visit(node), BOOLEAN)

    def _element(self, array: _Array, index: _Number) -> _Variable:
        place = f"getelementptr {array.element}, ptr {array.address}, i64 {self.cast(index, INTEGER).text}"
        return _Variable(array.element, self.emit("ptr", place).text)

    def _variable(self, type: str) -> _Variable:
        self.variables.append(f"%{(name := next(self._fresh))} = alloca {type}")
        return _Variable(type, f"%{name}")

    def _load(self, type: str, address: str) -> _Number:
        loaded = self.emit(type, f"load {type}, ptr {address}")
        return loaded if type in (FLOAT, BOOLEAN, WIDE) else self.cast(loaded, INTEGER)

    def _value(self, bound: Any) -> Any:
        if isinstance(bound, list):
            return list(map(self._value, bound))
        return self._load(*bound) if isinstance(bound, _Variable) else bound

    def _store(self, variable: _Variable, value: _Number) -> None:
        self.lines.append(f"store {variable.type} {self.cast(value, variable.type).text}, ptr {variable.address}")

    def _bind(self, name: str, value: Any) -> None:
        names = self._calls[-1].names
        if isinstance(value, _Number):
            self._store(names.get(name) or names.setdefault(name, self._variable(value.type)), value)
        elif isinstance(value, list):
            for number, part in enumerate(value):
                self._bind(f"{name}.{number}", part)
            names[name] = [names[f"{name}.{number}"] for number in range(len(value))]
        elif names.setdefault(name, value) is not value:
            raise TypeError(f"{self._calls[-1].function.__name__} binds {name} twice")

    def _assign(self, target: Any, value: Any) -> None:
        if isinstance(target, ast.Tuple):
            for own, part in zip(target.elts, value.values() if isinstance(value, dict) else value, strict=True):
                self._assign(own, part)
        elif isinstance(target, ast.Subscript):
            self._store(self._element(self.visit(target.value), self.visit(target.slice)), value)
        elif target.id != "_":
            self._bind(target.id, value)

    # Control

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.visit(statement)

    def _label(self, name: str) -> None:
        self.lines += f"br label %{name}", f"{name}:"

    def _jump(self, label: str) -> None:
        self.lines += f"br label %{label}", f"{next(self._fresh)}:"

    def _choose(self, test: _Number, then: Callable[[], Any], otherwise: Callable[[], Any]) -> None:
        if test in (_TRUE, _FALSE):
            (then if test == _TRUE else otherwise)()
            return
        yes, no, end = (next(self._fresh) for _ in range(3))
        self.lines += f"br i1 {test.text}, label %{yes}, label %{no}", f"{yes}:"
        then()
        self.lines += f"br label %{end}", f"{no}:"
        otherwise()
        self._label(end)

    def _loop(self, test: Callable[[], _Number], body: Callable[[], None]) -> None:
        again, inside, end = (next(self._fresh) for _ in range(3))
        self._label(again)
        self.lines += f"br i1 {test().text}, label %{inside}, label %{end}", f"{inside}:"
        self._calls[-1].loops.append((again, end))
        body()
        self._calls[-1].loops.pop()
        self.lines += f"br label %{again}", f"{end}:"


class _WideWriter(_Writer):
    """Holds every float as a wide number. Arithmetic stays in calls, since inlining it all takes LLVM many seconds."""

    def __init__(self) -> None:
        super().__init__()
        self._called: dict[Any, str] = {}

    def definition(self, signature: str, result: str) -> str:
        return "\n".join([*self._called.values(), super().definition(signature, result)])

    def cast(self, x: _Number, type: str) -> _Number:
        if type == WIDE != x.type:
            return self._call(wide.tidied, self.cast(x, FLOAT), _constant(0.0))
        if x.type == WIDE and type not in (WIDE, BOOLEAN):
            x = self._call(wide.to_float, *self._parts(x))
        return super().cast(x, type)

    def _bind(self, name: str, value: Any) -> None:
        super()._bind(name, self.cast(value, WIDE) if isinstance(value, _Number) and value.type == FLOAT else value)

    def _alike(self, a: _Number, b: _Number) -> tuple[_Number, _Number]:
        return (self.cast(a, WIDE), self.cast(b, WIDE)) if _has_float(a, b) else super()._alike(a, b)

    def _negated(self, x: _Number) -> _Number:
        return self._on_mantissa(super()._negated, x) if x.type == WIDE else super()._negated(x)

    def _math(self, function: Any, x: _Number) -> _Number:
        apply = partial(super()._math, function)
        return self._on_mantissa(apply, x) if function is abs and x.type == WIDE else apply(x)

    def _arithmetic(self, operator: ast.operator, a: _Number, b: _Number) -> _Number:
        if isinstance(operator, ast.Div) or _has_float(a, b):
            return self._call(_ON_WIDE[type(operator)], *self._parts(a), *self._parts(b))
        return super()._arithmetic(operator, a, b)

    def _compare(self, operator: Any, a: _Number, b: _Number) -> _Number:
        if not _has_float(a, b):
            return super()._compare(operator, a, b)
        a, b = self._parts(self._call(wide.comparable, *self._parts(a), *self._parts(b)))
        return self.emit(BOOLEAN, f"fcmp {_COMPARISONS[type(operator)][1]} double {a.text}, {b.text}")

    def _parts(self, x: _Number) -> list[_Number]:
        whole = self.cast(x, WIDE)
        return [self.emit(FLOAT, f"extractvalue {WIDE} {whole.text}, {number}") for number in range(2)]

    def _on_mantissa(self, change: Callable[[_Number], _Number], x: _Number) -> _Number:
        return self.emit(WIDE, f"insertvalue {WIDE} {x.text}, double {change(self._parts(x)[0]).text}, 0")

    def _call(self, function: Any, *arguments: _Number) -> _Number:
        """A function of `wide`, which takes floats and gives one or a pair."""
        type = FLOAT if function is wide.to_float else WIDE

        def signature(values: Sequence[_Number]) -> str:
            return f"{type} @wide_{function.__name__}({', '.join(f'double {x.text}' for x in values)})"

        if function not in self._called:
            own, parameters = _Writer(), [_Number(FLOAT, f"%p{number}") for number in range(len(arguments))]
            result = own.inline(function, parameters)
            if type == WIDE:
                half = own.emit(WIDE, f"insertvalue {WIDE} poison, double {result[0].text}, 0")
                result = own.emit(WIDE, f"insertvalue {WIDE} {half.text}, double {result[1].text}, 1")
            heading = f"internal {signature(parameters)}" + " noinline" * (function in _ON_WIDE.values())
            self._called[function] = own.definition(heading, f"{type} {result.text}")
        return self.emit(type, f"call {signature(arguments)}")


def _has_float(*numbers: _Number) -> bool:
    return any(x.type in (FLOAT, WIDE) for x in numbers)

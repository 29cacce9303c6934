"""A small subset of Python, as a front end to the IR. It has

- integers, floats and booleans; a variable keeps its type, and `//` and `%` are for non-negative numbers;
- flat arrays with `len`, indices from 0 and slices, and named tuples; a name is bound to one of these only once;
- `if`, `while`, `for` over a `range`, the functions in `_MATH`, `min`, `max`, `abs`, and calls without recursion, which
  may return several numbers.

Calls are inlined, and a boolean argument is a constant. Floating-point operations are never reordered or fused, so the
machine code gives the very bits that Python does. If any array holds wide numbers, so does every float.
"""

from __future__ import annotations

import ast
import inspect
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from itertools import count
from typing import Any, NamedTuple

from ..ir import ADDRESS, BYTE, FLAG, FLOAT64, INT, INT32, Block, Buffer, Code, Local, Module, Type, Value
from . import wide
from .tiers import ENTRY, prefetch

_FLAG, _INT, _FLOAT, _WIDE = Type(FLAG), Type(INT), Type(FLOAT64), Type(FLOAT64, 2)
_MATH = {math.exp: "exp", math.expm1: "expm1", math.log: "log", math.log1p: "log1p", abs: "abs"}
_ELEMENTS = {"b": Type(BYTE), "i": Type(INT32), "l": _INT, "q": _INT, "d": _FLOAT, "V": _WIDE}
_OPERATIONS: dict[Any, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.FloorDiv: "udiv", ast.Mod: "urem"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "shl", ast.RShift: "shr"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}
_ON_WIDE = {"add": wide.add, "sub": wide.subtract, "mul": wide.multiply, "div": wide.divide}


class _Array(NamedTuple):
    """Its parts are in locals, since it may outlive the branch that made it."""

    element: Type
    address: Local
    length: Local

    def at(self, index: Value) -> Buffer:
        return Buffer(self.address.get(), self.element.scalar).moved(index * self.element.lanes)


@dataclass
class _Call:
    """One inlined call. `return` assigns to a name that no variable can have."""

    function: Any
    names: dict[str, Any]
    whole: Block
    #: For each enclosing loop, the blocks that `continue` and `break` leave.
    loops: list[tuple[Block, Block]] = field(default_factory=list)


def translate(function: Callable[..., Any], kinds: Sequence[Any], is_wide: bool) -> Module:
    """A function that returns an integer or nothing.

    The kind of an argument is `int`, `float`, a boolean itself, an array's type code, or a named tuple of kinds. In
    the table, a number takes one entry and an array two: its address and its length.
    """
    writer, places = (_WideWriter if is_wide else _Writer)(code := Code(Module(), ENTRY)), count()
    result = writer.inline(function, [writer.argument(kind, places) for kind in kinds])
    code.answer(0, code.constant(0) if result is None else writer.cast(result, _INT))
    return code.module


@cache
def _definitions(module: str) -> dict[str, ast.FunctionDef]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}


class _Writer(ast.NodeVisitor):
    """Visiting a statement writes its code. Visiting an expression also returns its value."""

    def __init__(self, code: Code) -> None:
        self.code, self._calls, self._fresh = code, list[_Call](), count()

    def argument(self, kind: Any, places: Iterator[int]) -> Any:
        code = self.code
        if isinstance(kind, tuple):
            fields: Any = kind
            return {name: self.argument(own, places) for name, own in fields._asdict().items()}
        if isinstance(kind, str):
            return _Array(_ELEMENTS[kind], *(code.local(code.argument(next(places), x)) for x in (ADDRESS, INT)))
        return (
            self._constant(kind)
            if isinstance(kind, bool)
            else code.argument(next(places), FLOAT64 if kind is float else INT)
        )

    def inline(self, function: Any, arguments: Sequence[Any]) -> Any:
        definition = _definitions(function.__module__)[function.__name__]
        with self.code.block() as whole:
            self._calls.append(call := _Call(function, {}, whole))
            for parameter, value in zip(definition.args.args, arguments, strict=True):
                if isinstance(value, Value) and isinstance(value.known, bool):
                    call.names[parameter.arg] = value
                else:
                    self._bind(parameter.arg, value)
            self._block(definition.body)
        self._calls.pop()
        return self._value(call.names.get("return"))

    def cast(self, x: Value, kind: Type) -> Value:
        if x.type == kind:
            return x
        if kind == _FLAG:
            return self._binary("ne", x, self.code.constant(0))
        if x.type.is_float:
            raise TypeError(f"{self._calls[-1].function.__name__} puts a float where an integer is")
        return x.to(kind.scalar)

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
        self._assign(
            node.target, self._binary(_OPERATIONS[type(node.op)], self.visit(node.target), self.visit(node.value))
        )

    def visit_Return(self, node: ast.Return) -> None:
        if node.value is not None:
            self._bind("return", self.visit(node.value))
        self.code.leave(self._calls[-1].whole)

    def visit_Continue(self, node: ast.Continue) -> None:
        self.code.leave(self._calls[-1].loops[-1][0])

    def visit_Break(self, node: ast.Break) -> None:
        self.code.leave(self._calls[-1].loops[-1][1])

    def visit_If(self, node: ast.If) -> None:
        self._choose(self._test(node.test), lambda: self._block(node.body), lambda: self._block(node.orelse))

    def visit_While(self, node: ast.While) -> None:
        with self.code.block(repeats=True) as loop:
            self.code.leave(loop, ~self._test(node.test))
            self._turn(loop, node.body)

    def visit_For(self, node: Any) -> None:
        """A step must be a literal."""
        bounds, step = node.iter.args[:2], ast.literal_eval(node.iter.args[2]) if node.iter.args[2:] else 1
        start, stop = [self.code.constant(0), *(self.cast(self.visit(x), _INT) for x in bounds)][-2:]
        counter = self.code.local(start)
        with self.code.block(repeats=True) as loop:
            current = counter.get()
            self.code.leave(loop, current >= stop if step > 0 else current <= stop)
            self._assign(node.target, current)
            counter.set(current.apply("step", step))
            self._turn(loop, node.body)

    # Expressions

    def visit_Constant(self, node: ast.Constant) -> Any:
        return self._constant(node.value)

    def visit_Tuple(self, node: ast.Tuple) -> list[Any]:
        return list(map(self.visit, node.elts))

    def visit_Name(self, node: ast.Name) -> Any:
        function, names = self._calls[-1].function, self._calls[-1].names
        if node.id in names:
            return self._value(names[node.id])
        return self._constant(
            (function.__globals__ if node.id in function.__globals__ else function.__builtins__)[node.id]
        )

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        owner = self.visit(node.value)
        return owner[node.attr] if isinstance(owner, dict) else self._constant(getattr(owner, node.attr))

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        array = self.visit(node.value)
        if not isinstance(part := node.slice, ast.Slice):
            loaded = array.at(self._index(part)).load(0, array.element.lanes)
            return loaded if loaded.type.is_float else loaded.to(INT)
        start = self._index(part.lower) if part.lower else self.code.constant(0)
        length = (self._index(part.upper) if part.upper else array.length.get()) - start
        return _Array(array.element, self.code.local(array.at(start).address), self.code.local(length))

    def visit_BinOp(self, node: ast.BinOp) -> Value:
        return self._binary(_OPERATIONS[type(node.op)], self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Value:
        return (
            ~self._test(node.operand) if isinstance(node.op, ast.Not) else self._unary("neg", self.visit(node.operand))
        )

    def visit_Compare(self, node: ast.Compare) -> Value:
        """All operands of a chain are evaluated."""
        operands = list(map(self.visit, [node.left, *node.comparators]))
        return reduce(
            Value.__and__, map(self._binary, [_OPERATIONS[type(x)] for x in node.ops], operands, operands[1:])
        )

    def visit_BoolOp(self, node: ast.BoolOp) -> Value:
        first, *others = node.values
        rest = ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), ast.BoolOp(node.op, others) if others[1:] else others[0]))
        if isinstance(node.op, ast.And):
            return self.visit_IfExp(ast.IfExp(first, rest, ast.Constant(False)))
        return self.visit_IfExp(ast.IfExp(first, ast.Constant(True), rest))

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if (test := self._test(node.test)).known is not None:
            return self.visit(node.body if test.known else node.orelse)
        name = f"{next(self._fresh)}?"
        self._choose(
            test, lambda: self._bind(name, self.visit(node.body)), lambda: self._bind(name, self.visit(node.orelse))
        )
        return self._value(self._calls[-1].names[name])

    def visit_Call(self, node: ast.Call) -> Any:
        function, arguments = self.visit(node.func), list(map(self.visit, node.args))
        if function is len:
            return arguments[0].length.get()
        if function is prefetch:
            return self.code.effect("prefetch", None, arguments[0].at(arguments[1]).address)
        if function in _MATH:
            return self._unary(_MATH[function], *arguments)
        if function in (min, max):
            a, b = self._alike(*arguments)
            return b.where(self._binary("lt" if function is min else "gt", b, a), a)
        return self.inline(function, arguments)

    # Values

    def _constant(self, value: Any) -> Any:
        scalar = {bool: FLAG, int: INT}.get(type(value), FLOAT64 if isinstance(value, float) else None)
        return value if scalar is None else self.code.constant(value, scalar)

    def _alike(self, a: Value, b: Value) -> tuple[Value, Value]:
        kind = _FLOAT if a.type.is_float or b.type.is_float else _INT
        return self.cast(a, kind), self.cast(b, kind)

    def _unary(self, name: str, x: Value) -> Value:
        return (x if name == "neg" else self.cast(x, _FLOAT)).apply(name)

    def _binary(self, name: str, a: Value, b: Value) -> Value:
        a, b = self._alike(self.cast(a, _FLOAT) if name == "div" else a, b)
        return a.apply(name, b)

    def _test(self, node: ast.expr) -> Value:
        return self.cast(self.visit(node), _FLAG)

    def _index(self, node: ast.expr) -> Value:
        return self.cast(self.visit(node), _INT)

    def _value(self, bound: Any) -> Any:
        return (
            list(map(self._value, bound))
            if isinstance(bound, list)
            else bound.get()
            if isinstance(bound, Local)
            else bound
        )

    def _bind(self, name: str, value: Any) -> None:
        names = self._calls[-1].names
        if isinstance(value, Value):
            local = names[name] if name in names else names.setdefault(name, self.code.unset_local(value.type))
            local.set(self.cast(value, local.type))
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
            array = self.visit(target.value)
            array.at(self._index(target.slice)).store(0, self.cast(value, array.element))
        elif target.id != "_":
            self._bind(target.id, value)

    # Control

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.visit(statement)

    def _choose(self, test: Value, then: Callable[[], Any], otherwise: Callable[[], Any]) -> None:
        if test.known is not None:
            (then if test.known else otherwise)()
            return
        for body, write in zip(self.code.branch(test)[1:], (then, otherwise), strict=True):
            with self.code.inside(body):
                write()

    def _turn(self, loop: Block, body: Sequence[ast.stmt]) -> None:
        with self.code.block() as turn:
            self._calls[-1].loops.append((turn, loop))
            self._block(body)
            self._calls[-1].loops.pop()


class _WideWriter(_Writer):
    """Holds every float as two lanes. Arithmetic stays in calls, since inlining it all takes LLVM many seconds."""

    def cast(self, x: Value, kind: Type) -> Value:
        if kind == _WIDE != x.type:
            return self._call(wide.tidied, self.cast(x, _FLOAT), self._constant(0.0))
        if x.type == _WIDE and kind not in (_WIDE, _FLAG):
            x = self._call(wide.to_float, *self._parts(x))
        return super().cast(x, kind)

    def _bind(self, name: str, value: Any) -> None:
        super()._bind(name, self.cast(value, _WIDE) if isinstance(value, Value) and value.type == _FLOAT else value)

    def _alike(self, a: Value, b: Value) -> tuple[Value, Value]:
        return (
            (self.cast(a, _WIDE), self.cast(b, _WIDE)) if a.type.is_float or b.type.is_float else super()._alike(a, b)
        )

    def _unary(self, name: str, x: Value) -> Value:
        if x.type != _WIDE or name not in ("neg", "abs"):
            return super()._unary(name, x)
        return x.apply(name).shuffled([0, 3], x)

    def _binary(self, name: str, a: Value, b: Value) -> Value:
        if name != "div" and not (a.type.is_float or b.type.is_float):
            return super()._binary(name, a, b)
        found = self._call(_ON_WIDE.get(name, wide.comparable), *self._parts(a), *self._parts(b))
        return found if name in _ON_WIDE else self._compared(name, found)

    def _compared(self, name: str, pair: Value) -> Value:
        a, b = self._parts(pair)
        return a.apply(name, b)

    def _parts(self, x: Value) -> list[Value]:
        whole = self.cast(x, _WIDE)
        return [whole.shuffled([lane]) for lane in range(2)]

    def _call(self, function: Any, *arguments: Value) -> Value:
        """A function of `wide`, which takes floats and gives one or a pair."""
        module, name = self.code.module, f"wide_{function.__name__}"
        if name not in module.functions:
            own = Code(module, name, [_FLOAT] * len(arguments))
            result = _Writer(own).inline(function, own.function.parameters)
            own.function.result = result[0].shuffled([0, 1], result[1]) if isinstance(result, list) else result
            own.function.is_inlined = function not in _ON_WIDE.values()
        return self.code.call(module.functions[name], *arguments)

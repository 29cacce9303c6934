"""Running a module in NumPy, which defines what it means. Every address is checked, so it is slow, and for tests."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .nodes import ADDRESS, INT, Block, Function, If, Leave, Module, Node, Op, Type
from .values import Value

_NUMPY: dict[str, Callable[..., Any]] = {
    **{"add": np.add, "step": np.add, "offset": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative},
    **{"udiv": np.floor_divide, "urem": np.remainder, "shl": np.left_shift, "shr": np.right_shift},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "abs": np.abs, "round": np.rint},
    **{"exp": np.exp, "expm1": np.expm1, "log": np.log, "log1p": np.log1p, "select": np.where, "any": np.any},
    **{
        "eq": np.equal,
        "ne": np.not_equal,
        "lt": np.less,
        "le": np.less_equal,
        "gt": np.greater,
        "ge": np.greater_equal,
    },
    "div": lambda a, b: a / b if a.dtype.kind == "f" else np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b)),
    "times": lambda a, b: np.where((a == 0) | (b == 0), 0, a * b),
    "fma": lambda a, b, c: a.astype(np.longdouble) * b + c,
    "scale": lambda a, b: a * np.exp2(b),
    "exponent": lambda x: np.where(x == 0, -np.inf, np.frexp(x)[1] - 1),
    "mantissa": lambda x: np.where(x == 0, 1, 2 * np.frexp(x)[0]),
    "below": lambda a, b: a.astype(np.uint64) < b.astype(np.uint64),
    "pick": lambda a, b: a[b % len(a)],
    "sqrt": np.sqrt,
    "nonzero": lambda x: x != 0,
    **dict.fromkeys(["fixed", "convert"], lambda x: x),
}


def interpret(module: Module, name: str, table: int, spans: Iterable[tuple[int, int]]) -> None:
    """Call a public function with the address of its table. `spans` are the address and size of all else it may use."""
    with np.errstate(all="ignore"):
        _Machine(module, [(table, 8 * len(module.keys)), *spans]).call(module.functions[name], [np.array([table])])


class _Machine:
    def __init__(self, module: Module, spans: Sequence[tuple[int, int]]) -> None:
        self._module, self._spans = module, spans

    def call(self, function: Function, arguments: Sequence[Any]) -> Any:
        values: dict[Any, Any] = dict(zip(function.parameters, arguments, strict=True))
        self._run(function.body, values, arguments[0])
        return None if function.result is None else _read(function.result, values)

    def _run(self, body: Sequence[Node], values: dict[Any, Any], table: Any) -> Block | None:
        """Returns the block that is being left, if any. `values` holds the locals too, by their numbers."""
        for node in body:
            left = None
            if isinstance(node, Leave):
                return node.block
            if isinstance(node, If):
                left = self._run(node.then if _read(node.condition, values)[0] else node.otherwise, values, table)
            elif isinstance(node, Block):
                while (left := self._run(node.body, values, table)) is None and node.repeats:
                    pass
                left = None if left is node else left
            else:
                found = self._apply(node, [_read(x, values) for x in node.operands], values, table)
                if node.result is not None:
                    values[node.result] = np.atleast_1d(found).astype(_dtype(node.result.type), copy=False)
            if left is not None:
                return left
        return None

    def _apply(self, op: Op, operands: list[Any], values: dict[Any, Any], table: Any) -> Any:
        kind = op.result.type if op.result is not None else op.operands[-1].type
        match op.name:
            case "get":
                return values[op.detail]
            case "set":
                values[op.detail] = operands[0]
            case "bits":
                return operands[0].view(_dtype(kind))
            case "shuffle":
                return np.concatenate(operands)[list(op.detail)]
            case "call":
                return self.call(self._module.functions[op.detail], operands)
            case "argument" | "poll":
                return self._element(operands[0][0] if operands else table[0] + 8 * self._module.keys[op.detail], kind)[
                    0
                ]
            case "load" | "store" | "add_to":
                return self._access(op.name, kind, *operands)
            case name if name != "prefetch":
                return _NUMPY[name](*operands)
        return None

    def _access(self, name: str, kind: Type, address: Any, index: Any, mask: Any, value: Any = None) -> Any:
        places = address + kind.itemsize * (index + np.arange(kind.lanes) if len(index) == 1 else index)
        loaded = np.zeros(kind.lanes, _dtype(kind))
        for lane in np.flatnonzero(mask):
            element = self._element(places[lane], kind)
            loaded[lane] = element[0]
            if value is not None:
                element[0] = value[lane] + element[0] if name == "add_to" else value[lane]
        return loaded

    def _element(self, address: Any, kind: Type) -> Any:
        if not any(start <= address <= start + size - kind.itemsize for start, size in self._spans):
            raise IndexError(f"the address {address:#x} is outside the memory of this call")
        return np.ctypeslib.as_array((ctypes.c_byte * kind.itemsize).from_address(int(address))).view(_dtype(kind))


def _dtype(kind: Type) -> str:
    return INT if kind.scalar == ADDRESS else kind.scalar


def _read(value: Value, values: dict[Any, Any]) -> Any:
    if value not in values:
        values[value] = np.broadcast_to(np.array(value.known, _dtype(value.type)), value.lanes)
    return values[value]

"""A pass's *status* is integers on the GPU, which start as 0. Later kernels can act on it, so the host need not."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from ...ir import FLAG, FLOAT64, INT, Buffer, Code, Function, Module, Op, Rewriter, Value
from ...ir.nodes import Node

#: The largest finite result is given by its bits. One word stays 0, and then each team has one for its barriers.
IS_DOUBTFUL, LARGEST, HAS_NAN, HAS_LEFT_RANGE, HAS_BAD_TABLE, TRAIL_ROWS, ZERO, BARRIERS = range(8)

# No sum of products below this can overflow, so atomic additions need no watch.
_LARGE = 2.0**960


def status(code: Code) -> Buffer:
    return code.buffer("status", INT)


def earlier(code: Code, key: str) -> Value:
    """A word of another pass's status, whose address is an argument."""
    code.module.unchanging.add(key)
    with code.at_entry():
        return code.buffer(key, INT)._replace(is_constant=True).load(0)


def flag(word: int, condition: Value) -> None:
    with condition.code.when(condition):
        status(condition.code).atomically("max", word, condition.code.constant(1))


def with_range_watched(module: Module) -> Module:
    """A GPU keeps no record of underflow and overflow, so each product and sum is looked at."""
    return _RangeWatch.of(module)


class _RangeWatch(Rewriter):
    def __init__(self, function: Function, module: Module) -> None:
        super().__init__(function, module)
        self._whole, self._has_left = function.body, self.code.local(self.code.constant(False, FLAG))

    def copy(self, body: Sequence[Node]) -> None:
        super().copy(body)
        if body is self._whole:
            flag(HAS_LEFT_RANGE, self._has_left.get())

    def rewrite(self, op: Op, operands: Sequence[Value]) -> Any:
        result = super().rewrite(op, operands)
        if op.name in ("mul", "times", "scale", "add") and result.type.scalar == FLOAT64:
            a, b, size = (x.apply("abs") for x in (*operands, result))
            has_left = (size > _LARGE) & (a <= sys.float_info.max) & (b <= sys.float_info.max)
            if op.name != "add":
                has_left |= (size < sys.float_info.min) & a.ne(0) & b.ne(0)
            self._has_left.set(self._has_left.get() | has_left)
        return result

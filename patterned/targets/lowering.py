"""Operations that a processor lacks, in terms of those that it has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..ir import FLOAT32, FLOAT64, INT, INT32, Function, Module, Op, Rewriter, Value
from .host import Host

#: The bits of the fraction, and the bias of the exponent.
_FIELDS = {FLOAT32: (23, 127), FLOAT64: (52, 1023)}


def lowered(module: Module, host: Host) -> Module:
    return _Lowering.of(module, host)


class _Lowering(Rewriter):
    def __init__(self, function: Function, module: Module, host: Host) -> None:
        super().__init__(function, module)
        self._host = host

    def rewrite(self, op: Op, operands: Sequence[Value]) -> Any:
        if op.name == "fixed":
            return operands[0]
        if op.name == "nonzero":
            return operands[0].ne(0)
        if op.name == "times":
            return (operands[0] * operands[1]).where(operands[0].ne(0) & operands[1].ne(0), 0)
        if op.name in _BY_BITS and not (self._host.has_avx512 and operands[0].width in (256, 512)):
            return _BY_BITS[op.name](*operands, *_FIELDS[operands[0].type.scalar])
        if op.name in ("load", "store") and operands[2].known is None and not self._host.has_avx512:
            return self._mostly_whole(op, operands)
        if op.name == "exchange" and operands[0].type.scalar != INT32:
            return self._in_words(op, *operands)
        if op.name == "prefetch" and self._host.is_gpu:  # other warps fill the wait
            return None
        return super().rewrite(op, operands)

    def _in_words(self, op: Op, value: Value, *others: Value) -> Value:
        """Threads exchange 32 bits at a time."""
        bits = value.bits() if value.type.is_float else value
        words = [(bits >> shift if shift else bits).to(INT32) for shift in range(0, bits.width, 32)]
        low, *high = (self.code.effect(op.name, word.type, word, *others) for word in words)
        bits = (low.to(INT) & 2**32 - 1) | (high[0].to(INT) << 32) if high else low
        return bits.bits() if value.type.is_float else bits

    def _mostly_whole(self, op: Op, operands: Sequence[Value]) -> Value | None:
        """A masked access is slow here, and most masks are full."""
        code, (address, index, mask, *value) = self.code, operands
        result = code.unset_local(op.result.type) if op.result is not None else None
        node = code.branch((~mask).any())
        for body, own in (node.then, mask), (node.otherwise, code.constant(True, *mask.type)):
            with code.inside(body):
                found = super().rewrite(op, [address, index, own, *value])
                if result is not None:
                    result.set(found)
        return None if result is None else result.get()


def _scale(x: Value, exponent: Value, fraction: int, bias: int) -> Value:
    """Adding 2**fraction leaves a whole number in the low bits, from where it is shifted into the exponent's."""
    return x * ((exponent.at_least(-bias) + (2.0**fraction + bias)).bits() << fraction).bits()


def _exponent(x: Value, fraction: int, bias: int) -> Value:
    whole = x.code.constant(2.0**fraction, x.type.scalar)
    return (((x.bits() >> fraction) | whole.bits()).bits() - (whole + bias)).where(x.ne(0), -math.inf)


def _mantissa(x: Value, fraction: int, bias: int) -> Value:
    return (x.bits() & 2**fraction - 1 | bias << fraction).bits()


_BY_BITS: dict[str, Any] = {"scale": _scale, "exponent": _exponent, "mantissa": _mantissa}

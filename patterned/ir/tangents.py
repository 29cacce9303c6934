"""Forward-mode differentiation of a module. Applied to an adjoint, it gives Hessian-vector products."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any

from .nodes import ADDRESS, Function, Module, Op, Type
from .rewriting import Rewriter
from .values import Value

#: The derivative by each operand, as a function of that operand's tangent, the result and all the operands.
_SLOPES: dict[str, Sequence[Callable[..., Value] | None]] = {
    "add": [lambda t, *_: t, lambda t, *_: t],
    "sub": [lambda t, *_: t, lambda t, *_: -t],
    "neg": [lambda t, *_: -t],
    "abs": [lambda t, r, a: t.where(a > 0, (-t).where(a < 0, 0))],
    "sqrt": [lambda t, r, a: t.apply("times", r.code.constant(0.5, r.type.scalar) / r)],
    "mul": [lambda t, r, a, b: t * b, lambda t, r, a, b: a * t],
    "times": [lambda t, r, a, b: t.apply("times", b), lambda t, r, a, b: a.apply("times", t)],
    "div": [lambda t, r, a, b: t / b, lambda t, r, a, b: -(t * r / b)],
    "fma": [lambda t, r, a, b, c: t * b, lambda t, r, a, b, c: a * t, lambda t, r, a, b, c: t],
    "scale": [lambda t, r, a, b: t.apply("scale", b), None],
    "mantissa": [lambda t, r, a: (t * (r / a)).where(a.ne(0), 0)],
}
#: The argument that says how many bytes after its number a tangent lies, in a GPU's memory on chip.
TANGENTS_ON_CHIP = "tangents on chip"


def tangent_key(key: Hashable) -> tuple[Hashable, ...]:
    return ("tangent", *key) if isinstance(key, tuple) else ("tangent", key)


def with_tangents(module: Module) -> Module:
    """The same functions on dual numbers.

    Beside each address in the table, `tangent_key` gives that of memory with the same layout, for the tangents.
    Whole numbers, such as exponents, have none. Neither has whatever is `fixed`.
    """
    return _Tangents.of(module)


class _Tangents(Rewriter):
    def __init__(self, function: Function, module: Module) -> None:
        super().__init__(function, module)
        own, count = self.code.function.parameters, len(function.parameters)
        #: Those of the new values. The tangent of an address is where those of its numbers are.
        self._tangents = dict(zip([x for x in own[:count] if _has_twin(x.type)], own[count:], strict=False))
        self._twins = {n: self.code.unset_local(kind) for n, kind in enumerate(function.locals) if kind.is_float}

    def parameter_types(self, function: Function) -> list[Type]:
        types = super().parameter_types(function)
        return types if function.is_public else types + list(filter(_has_twin, types))

    def rewrite(self, op: Op, operands: Sequence[Value]) -> Any:
        if op.name == "call":
            twins = [
                self._tangents.get(x, x if x.type.scalar == ADDRESS else self._zero(x))
                for x in operands
                if _has_twin(x.type)
            ]
            return super().rewrite(op, [*operands, *twins])
        result = super().rewrite(op, operands)
        if op.name == "nonzero" and operands[0] in self._tangents:
            return result | self._tangents[operands[0]].ne(0)
        if (tangent := self._tangent(op, result, operands)) is not None:
            self._tangents[result] = tangent
        return result

    def _tangent(self, op: Op, result: Any, operands: Sequence[Value]) -> Value | None:
        if result is None and not operands:
            return None
        code, kind = self.code, operands[-1].type if result is None else result.type
        tangents = [self._tangents.get(x) for x in operands]
        filled = [self._zero(x) if t is None else t for x, t in zip(operands, tangents, strict=True)]
        if op.name == "argument":
            return code.argument(tangent_key(op.detail), ADDRESS) if kind.scalar == ADDRESS else None
        if op.name == "on_chip":
            return code.compute(op.name, kind, operands[0] + code.argument(TANGENTS_ON_CHIP))
        if op.name in ("get", "set"):
            return getattr(self._twins[op.detail], op.name)(*filled) if op.detail in self._twins else None
        if not _has_twin(kind) or all(t is None for t in tangents):
            return None
        own = [t if _has_twin(x.type) else x for x, t in zip(operands, filled, strict=True)]
        if op.name in ("offset", "load", "store", "add_to", "atomic_add"):
            if tangents[0] is None:
                return None
            region = None if op.detail is None else tangent_key(op.detail)
            return code.effect(op.name, None if result is None else kind, *own, detail=region)
        if op.name == "exchange":
            return code.effect(op.name, kind, *own)
        if op.name in ("select", "shuffle", "pick", "convert"):  # they are linear
            return code.compute(op.name, kind, *own, detail=op.detail)
        pairs = zip(_SLOPES.get(op.name, ()), tangents, strict=False)
        terms = [slope(t, result, *operands) for slope, t in pairs if slope is not None and t is not None]
        return reduce(Value.__add__, terms) if terms else None

    def _zero(self, like: Value) -> Value:
        return self.code.constant(0, *like.type)


def _has_twin(kind: Type) -> bool:
    return kind.is_float or kind.scalar == ADDRESS

"""What holds of every module."""

from __future__ import annotations

from collections.abc import Sequence

from .nodes import (
    ADDRESS,
    ARITHMETIC,
    COMPARISONS,
    CONVERSIONS,
    EFFECTS,
    FLAG,
    INT,
    INT32,
    TEAMWORK,
    Block,
    Function,
    If,
    Leave,
    Module,
    Node,
    Op,
    Type,
)
from .values import Value

_ARITIES = {**ARITHMETIC, **COMPARISONS, **CONVERSIONS, **EFFECTS, **TEAMWORK}


def check(module: Module) -> None:
    """Assert that

    1. each value is made before it is used, in the same list of nodes or an enclosing one;
    2. only an enclosing block is left;
    3. each operation has the operands and the result that its name calls for.
    """
    for function in module.functions.values():
        known = _check_body(function.body, set(function.parameters), [], function, module)
        assert function.result is None or _is_known(function.result, known), function.name


def _is_known(value: Value, known: set[Value]) -> bool:
    return value.known is not None or value in known


def _check_body(
    body: Sequence[Node], known: set[Value], blocks: list[Block], function: Function, module: Module
) -> set[Value]:
    known = set(known)
    for node in body:
        if isinstance(node, Block):
            _check_body(node.body, known, [*blocks, node], function, module)
        elif isinstance(node, Leave):
            assert node.block in blocks, f"{function.name} leaves a block that it is not in"
        elif isinstance(node, If):
            assert _is_known(node.condition, known) and node.condition.type == Type(FLAG), node.condition
            for own in node.then, node.otherwise:
                _check_body(own, known, blocks, function, module)
        else:
            assert all(_is_known(x, known) for x in node.operands), f"{node.name} uses a value that is not known there"
            assert _ARITIES[node.name] in (None, len(node.operands)), node.name
            assert _is_well_typed(node, function, module), (node.name, [str(x.type) for x in node.operands])
            known.update([] if node.result is None else [node.result])
    return known


def _is_well_typed(op: Op, function: Function, module: Module) -> bool:
    types = [x.type for x in op.operands]
    own = types[-1] if op.result is None and types else op.result.type if op.result is not None else Type(FLAG)
    flags = Type(FLAG, own.lanes)
    match op.name:
        case name if name in ARITHMETIC:
            return set(types) == {own}
        case name if name in COMPARISONS:
            return len(set(types)) == 1 and own == Type(FLAG, types[0].lanes)
        case "select":
            return types == [flags, own, own]
        case "convert" | "bits":
            return own.lanes == types[0].lanes and (op.name == "convert" or own.itemsize == types[0].itemsize)
        case "shuffle":
            fits = max(op.detail) < 2 * types[0].lanes
            return fits and types[0] == types[1] and own == Type(types[0].scalar, len(op.detail))
        case "pick":
            return types[0] == own and types[1].lanes == own.lanes and types[1].itemsize == own.itemsize
        case "any":
            return types[0].scalar == FLAG and own == Type(FLAG)
        case "offset":
            return types == [Type(ADDRESS), Type(INT)]
        case "argument":
            return op.detail in module.keys and function.parameters[0].type == Type(ADDRESS)
        case "load" | "store" | "add_to":
            return types[0] == Type(ADDRESS) and types[1] in (Type(INT), Type(INT, own.lanes)) and types[2] == flags
        case "get" | "set":
            return function.locals[op.detail] == own
        case "call":
            return types == [x.type for x in module.functions[op.detail].parameters]
        case "place" | "on_chip":
            return (types, own) == (([], Type(INT)) if op.name == "place" else ([Type(INT)], Type(ADDRESS)))
        case "atomic_add" | "atomic_max":
            return types == [Type(ADDRESS), Type(INT), own] and own.lanes == 1
        case "exchange":
            return types == [own, Type(INT32), Type(INT32)]
        case "barrier" | "warp_barrier" | "fence":
            return set(types) <= {Type(INT32)}
    return types == [Type(ADDRESS)]

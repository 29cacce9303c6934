"""Taking out of braces what would be computed again for each value of a variable that it lacks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..calculation import Calculation, operand
from ..rules import SUM, Braces
from .factor import split_off
from .program import Array
from .statements import Access, Factor, Statement

# Anything else is as quick to compute as to fetch.
_COSTLY = "exp", "log", "sqrt"


class Hoisted(NamedTuple):
    """Statements that fill partial products, and what is left. Braces read the `plain`; the `whole` are factors."""

    plain: list[Statement]
    whole: list[Statement]
    rest: Statement


def hoist(statement: Statement, names: Iterator[str], arrays: Mapping[str, Array]) -> Hoisted:
    """Converting a plain number to the semiring's format, or back, costs as much as a function does."""
    plain, whole = list[Statement](), list[Statement]()

    def taken_out(braces: Braces[Access], found: list[Statement]) -> Access:
        kept = [x for x in dict.fromkeys([*statement.out.variables, *statement.free]) if x in braces.variables]
        own = statement._replace(factors=(braces,), aggregator=SUM)
        found.append(split_off(own, [0], kept, next(names), ())[0])
        return found[-1].out

    def is_converted(read: Access) -> bool:
        return arrays[read.array].kind == "chart" and not arrays[read.array].is_plain

    def lighter(factor: Factor) -> Factor:
        if isinstance(factor, Access):
            return factor
        if not arrays[statement.out.array].computes_plainly and len(factor.variables) < len(statement.free):
            return taken_out(factor, whole)
        operands = list(factor.operands)

        converted = {operand(n) for n, x in enumerate(operands) if isinstance(x, Access) and is_converted(x)}

        def replaced(node: Calculation) -> Calculation:
            if not any(x in converted or _is_costly(x) for x in node.walk()):
                return node
            if len((part := Braces(node, factor.operands).trimmed()).variables) == len(statement.free):
                return node._replace(parts=tuple(map(replaced, node.parts)))
            operands.append(taken_out(part, plain))
            return operand(len(operands) - 1)

        return Braces(replaced(factor.calculation), tuple(operands)).trimmed()

    return Hoisted(plain, whole, statement._replace(factors=tuple(map(lighter, statement.factors))))


def _is_costly(node: Calculation) -> bool:
    return node.operator in _COSTLY or (node.operator == "pow" and node.parts[1].operator != "constant")

"""A module as text, for people."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .nodes import Block, If, Leave, Module, Node
from .values import Value


def show(module: Module) -> str:
    lines = []
    for name, function in module.functions.items():
        lines.append(f"{name}({', '.join(f'{_name(x)}: {x.type}' for x in function.parameters)}):")
        lines += _lines(function.body, "  ", [])
        lines += [] if function.result is None else [f"  return {_name(function.result)}"]
    return "\n".join(lines)


def _name(value: Value) -> str:
    return f"%{value.number}" if value.known is None else repr(value.known)


def _lines(body: Sequence[Node], indent: str, blocks: list[Block]) -> Iterator[str]:
    """A block is numbered by its depth."""
    for node in body:
        if isinstance(node, Block):
            yield f"{indent}{'loop' if node.repeats else 'block'} {len(blocks)}:"
            yield from _lines(node.body, indent + "  ", [*blocks, node])
        elif isinstance(node, Leave):
            yield f"{indent}leave {blocks.index(node.block)}"
        elif isinstance(node, If):
            yield f"{indent}if {_name(node.condition)}:"
            yield from _lines(node.then, indent + "  ", blocks)
            yield from [f"{indent}else:", *_lines(node.otherwise, indent + "  ", blocks)] if node.otherwise else ()
        else:
            result = "" if node.result is None else f"{_name(node.result)}: {node.result.type} = "
            words = [node.name + ("" if node.detail is None else f"[{node.detail}]"), *map(_name, node.operands)]
            yield f"{indent}{result}{' '.join(words)}"

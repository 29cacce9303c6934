"""Reverse-mode differentiation of a nest. What a gradient does within one cell is up to the format of the numbers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence

from .schedule import Branch, Define, Loop, Nest, Node, Tasks, defines_in


def keeping(nest: Nest, reads_again: Callable[[bool], bool]) -> Nest:
    """The forward pass that leaves what `adjoint` needs.

    `reads_again` tells whether that includes the value of a factor, given whether it stands in a long sum.
    """

    def needed(branch: Branch, has_company: bool) -> Iterator[str]:
        has_company = (
            has_company
            or branch.loop is not None
            or sum(len(x.reads) for x in branch.walk()) > 1
            and bool(branch.reads)
        )
        yield from (x.array for x in branch.reads if has_company and reads_again(branch.loop is not None))
        for inner in branch.inner or ():
            yield from needed(inner, has_company)

    kept = {name for define in defines_in([*nest.shared, *nest.body]) for name in needed(define.value, False)}
    arrays = {name: x._replace(is_kept=name in kept or x.holds == "integers") for name, x in nest.arrays.items()}
    return nest._replace(arrays=arrays, keeps_notes=True)


def adjoint(nest: Nest, wanted: Collection[str]) -> Nest:
    """The same loops backwards, over just the arrays that depend on some `wanted` inputs."""
    readers: dict[str, list[str]] = {}
    for define in defines_in([*nest.shared, *nest.body]):
        for read in (read for branch in define.value.walk() for read in branch.reads):
            readers.setdefault(read.array, []).append(define.cell.array)
    flowing, waiting = set(wanted), list(wanted)
    while waiting:
        waiting += (found := set(readers.get(waiting.pop(), ())) - flowing)
        flowing |= found
    return nest._replace(
        shared=_reversed(nest.shared, flowing), body=_reversed(nest.body, flowing), flowing=frozenset(flowing)
    )


def _reversed(body: Sequence[Node], flowing: Collection[str]) -> list[Node]:
    found: list[Node] = []
    for node in reversed(body):
        if isinstance(node, Loop):
            found += [node._replace(body=own)] if (own := _reversed(node.body, flowing)) else []
        elif isinstance(node, Tasks):
            found.append(node._replace(body={n: x for n, x in node.body.items() if x.cell.array in flowing}))
        elif (node if isinstance(node, Define) else node.define).cell.array in flowing:
            found.append(node)
    return found

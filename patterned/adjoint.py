"""Reverse-mode differentiation of a nest. What a gradient does within one cell is up to the format of the numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

from .schedule import Again, Branch, Define, Loop, Nest, Node, Prepare, Tasks, defines_in


def keeping(nest: Nest, reads_again: Callable[[bool], bool]) -> Nest:
    """The forward pass that leaves what `adjoint` needs.

    `reads_again` tells whether that includes the value of a factor, given whether it stands in a long sum.
    """

    def needed(branch: Branch, has_company: bool) -> Iterator[str]:
        has_company |= branch.loop is not None or (bool(branch.reads) and len(branch.all_reads) > 1)
        yield from (x.array for x in branch.reads if has_company and reads_again(branch.loop is not None))
        for inner in branch.inner or ():
            yield from needed(inner, has_company)

    defines, levels = defines_in([*nest.shared, *nest.body]), _recomputed(nest)
    kept = {name for define in defines for name in needed(define.value, False)}
    # What is computed again needs all that it reads, but for what is computed again with it.
    reads = ((x.cell.array, read.array) for x in defines if x.cell.array in levels for read in x.value.all_reads)
    kept |= {read for reader, read in reads if not levels[reader] == levels.get(read) == 0}
    arrays = {
        name: x._replace(is_kept=name in kept or x.holds == "integers", again=levels.get(name))
        for name, x in nest.arrays.items()
    }
    return nest._replace(arrays=arrays, keeps_notes=True)


def adjoint(nest: Nest, wanted: Collection[str]) -> Nest:
    """The same loops backwards, over just the arrays that depend on some `wanted` inputs."""
    readers: dict[str, list[str]] = {}
    for define in defines_in([*nest.shared, *nest.body]):
        for read in define.value.all_reads:
            readers.setdefault(read.array, []).append(define.cell.array)
    flowing, waiting = set(wanted), list(wanted)
    while waiting:
        waiting += (found := set(readers.get(waiting.pop(), ())) - flowing)
        flowing |= found

    def again(body: Sequence[Node], level: int) -> list[Node]:
        own = [x for x in body if any(nest.arrays[y.cell.array].again == level for y in defines_in([x]))]
        return [Again(own)] if own else []

    def backwards(body: Sequence[Node]) -> Iterator[Node]:
        for node in reversed(body):
            if isinstance(node, Loop):
                yield from (
                    [node._replace(body=[*again(node.body, 1), *own])] if (own := list(backwards(node.body))) else ()
                )
            elif isinstance(node, Tasks):
                yield node._replace(body={number: x for number, x in node.body.items() if x.cell.array in flowing})
            elif isinstance(node, Define | Prepare) and node.cell.array in flowing:
                yield node

    body = [*again(nest.body, 0), *backwards(nest.body)]
    return nest._replace(shared=list(backwards(nest.shared)), body=body, flowing=frozenset(flowing))


def _recomputed(nest: Nest) -> dict[str, int]:
    """The arrays that the backward pass computes again, each with the number of loops around the place of that."""
    defines = defines_in(nest.body)
    if nest.schedule.recomputes_groups and nest.examples is not None:
        return {x.cell.array: 0 for x in defines if nest.arrays[x.cell.array].kind == "chart"}
    pieces = Counter(x.cell.array for x in defines)
    in_loops = [
        x.cell.array for loop in nest.body if isinstance(loop, Loop) for x in loop.body if isinstance(x, Define)
    ]
    passing = (name for name in in_loops if pieces[name] == 1 and nest.arrays[name].window[:1] == (1,))
    return {name: 1 for name in passing if name in nest.schedule.recomputed}

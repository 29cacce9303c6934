"""The cells that the outputs can read: the mirror of support, found by the same fixed point on reversed statements.

Its bounds may name an example's own *lengths*, which are the look-ups that depend on nothing but the example.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product

from ..kernels.graphs import Groups, strong_components
from ..rules import SUM, Affine, Atom, coefficient, variables_in
from .polyhedra import Polyhedron, pruned
from .program import Array, Program
from .statements import Statement, at, canonical, is_within
from .support import Supports, least_along, slants_of


def with_demand(program: Program) -> Program:
    """Each chart and each input has only the cells that can be read, as far as bounds can tell them."""
    arrays, slants = dict(program.arrays), slants_of(program.statements)
    program, reads = program._replace(arrays=arrays), {name: list[Statement]() for name in arrays}
    for x in program.statements:
        for part, read in x.readings:
            reads[read.array].append(part._replace(out=read, factors=(x.out,), aggregator=SUM))
    numbers = {name: number for number, name in enumerate(arrays)}
    listed = list(arrays)
    readers = Groups.of([[numbers[x.reads[0].array] for x in own] for own in reads.values()])
    for members in strong_components(readers, range(len(arrays))).tolist():  # readers come first
        names = [listed[x] for x in members if arrays[listed[x]].kind in ("chart", "input")]
        own = [_within_reader(x, arrays) for name in names for x in reads[name]]
        for name, bounds in _demanded(own, names, arrays, slants).items():
            array = arrays[name]
            demand = [Affine(-1)] if bounds is None else pruned(_useful(bounds, array), array.domain)
            arrays[name] = array._replace(domain=(*array.domain, *demand), demand=(*array.demand, *demand))
    return program.changed(program.with_domains)


def _within_reader(read: Statement, arrays: Mapping[str, Array]) -> Statement:
    ((name, indices),) = read.reads
    return read.bounded(at(bound, indices) for bound in arrays[name].domain)


def _demanded(
    reads: Sequence[Statement], names: Sequence[str], arrays: Mapping[str, Array], slants: Sequence[Affine]
) -> Supports:
    """For some arrays that read each other. The directions are those that bound the first cells read of each."""
    inside: dict[str, list[Statement]] = {name: [] for name in names}
    waiting: list[Statement] = []
    for read in reads:
        inside.get(read.reads[0].array, waiting).append(read)
    if len(names) == 1 and any(_is_whole(x, arrays[names[0]]) for x in waiting):
        return {}
    directions, reached, entering = {name: [Affine()] for name in names}, set[str](), len(waiting)
    for number, read in enumerate(waiting):
        name, array = read.out.array, arrays[read.out.array]
        if number >= entering and name in reached:
            continue
        cells = read.shadow(read.out.indices, partial(is_within, variables=_examples(array)))
        if cells == [Affine(-1)]:
            continue
        directions[name] += (own := pruned(_useful(cells, array), array.domain))
        directions[name] += _anchored(slants, cells, array) if own and inside[name] else ()
        if name not in reached:
            reached.add(name)
            waiting += [x.bounded(at(bound, x.reads[0].indices) for bound in cells) for x in inside[name]]
    distinct = {name: list(dict.fromkeys(Affine(0, x.terms) for x in own)) for name, own in directions.items()}
    return least_along(reads, distinct)


def _is_whole(read: Statement, array: Array) -> bool:
    """A quick test, which spares most inputs any question to isl."""
    variables, domain = read.out.variables, {canonical(at(bound, read.out.indices)) for bound in array.domain}
    own = (bound for bound in read.bounds if not set(variables).isdisjoint(variables_in([bound])))
    return read.out.indices == tuple(map(Affine.of, variables)) and domain.issuperset(own)


def _examples(array: Array) -> list[int]:
    return [] if array.examples is None else [array.examples]


def _useful(bounds: Sequence[Affine], array: Array) -> list[Affine]:
    """Those that limit an axis within one example."""
    axes = ({atom for atom, _ in x.terms if isinstance(atom, int)} for x in bounds)
    return [canonical(x) for x, own in zip(bounds, axes, strict=True) if own and array.examples not in own]


def _anchored(slants: Sequence[Affine], cells: Sequence[Affine], array: Array) -> Iterator[Affine]:
    """Each slant, counted from a corner of some cells."""

    def sides(axis: Atom, times: int) -> list[Affine]:
        assert isinstance(axis, int)
        own = Polyhedron.of(cells).projected(lambda atom: atom == axis or not isinstance(atom, int))
        return [Affine().plus(x, abs(times)) for x in own if coefficient(x, axis) == (1 if times > 0 else -1)]

    for slant in slants:
        if max(axes := variables_in([slant])) < len(array.sizes) and array.examples not in axes:
            yield from (canonical(a.plus(b)) for a, b in product(*(sides(*term) for term in slant.terms)))

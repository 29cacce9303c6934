"""A nest as the steps that the host takes. Mostly they are one launch for what is common, and one for the examples.

A matrix product is torch's, so a launch ends before it, and the host runs the loops around it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import reduce
from typing import NamedTuple, TypeAlias

from ...analysis import has_lookup
from ...ir import FLOAT64, INT, Code, Module, Type, Value
from ...rules import TableChecks
from ...schedule import EXAMPLE, Define, Loop, Nest, Node, defines_in
from ..given import Given
from ..memory import Memory
from ..nests import ends_of
from ..numbers import Numbers, Reals
from ..planes import Found
from ..positions import Position
from ..scope import FAR, Scope
from . import status
from .checks import write_checks
from .matrices import Multiply
from .memory import OF_A_TEAM, TeamGradients, TeamMemory, rank_of
from .nests import TeamWriter
from .rows import widest_row
from .team import Team


class Launch(NamedTuple):
    kernel: str
    #: Whether one team does what is common to all examples, and whether the threads of a team wait for each other.
    is_common: bool
    has_barriers: bool


class Turns(NamedTuple):
    """A loop over the argument ("time", variable). The host's function `ends` answers its "first" and "last" values."""

    variable: int
    ends: str
    body: Sequence[Step]


Step: TypeAlias = "Launch | Turns | Multiply"


class Written(NamedTuple):
    """The modules share a table of arguments. The host's `measure` answers each plane's bytes and the "widest row"."""

    host: Module
    kernels: Module
    steps: Sequence[Step]
    #: The rank of each plane that may lie on chip. None may unless a team is at most a block, and ends with its launch.
    ranks: Mapping[Hashable, int]
    #: The launch that checks the tables, if any are to be.
    check: Launch | None


def write_launches(
    nest: Nest,
    numbers: Numbers,
    given: Mapping[str, Given],
    keys: Mapping[Hashable, int],
    planes: Found,
    checks: TableChecks,
) -> Written:
    """As `write` does for the CPU. A kernel does nothing unless the word at "gate" is as "opens" says."""
    own = _Launches(nest, numbers, given, Module(keys=dict(keys)), planes, checks.clipped)
    parts = [(nest.shared, True), (nest.body, False)][:: 1 if nest.flowing is None else -1]
    steps = [step for body, is_common in parts for step in own.steps(body, (), is_common)]
    kernels, check = own.kernels, None
    if checks.ceilings and nest.flowing is None:
        write_checks(Code(kernels, "check_tables"), nest, checks)
        check = Launch("check_tables", True, False)
    ranks = own.write_measure()
    kernels = status.with_range_watched(kernels) if isinstance(numbers, Reals) else kernels
    for function in kernels.functions.values():
        function.contracts = True
    return Written(own.host, kernels, steps, ranks, check)


class _Launches:
    def __init__(
        self,
        nest: Nest,
        numbers: Numbers,
        given: Mapping[str, Given],
        module: Module,
        planes: Found,
        clipped: frozenset[str],
    ) -> None:
        self._nest, self._numbers, self._given, self._planes, self._clipped = nest, numbers, given, planes, clipped
        self.kernels, self.host = module, Module(keys=module.keys)
        self._has_chip = nest.schedule.team != "blocks" and not _has_product(nest.body)

    def steps(self, body: Sequence[Node], times: Sequence[int], is_common: bool) -> Iterator[Step]:
        """`times` are the variables of the host's loops."""
        multiplied, run = None, list[Node]()
        for node in body:
            if not _has_product([node]):
                run.append(node)
                continue
            run += [node] if isinstance(node, Define) else []
            yield from self._launch(multiplied, run, times, is_common)
            multiplied, run = node if isinstance(node, Define) else None, []
            if isinstance(node, Loop):
                inside = list(self.steps(node.body, [*times, node.variable], is_common))
                yield Turns(node.variable, self._write_ends(node, times), inside)
        yield from self._launch(multiplied, run, times, is_common)

    def write_measure(self) -> dict[Hashable, int]:
        """Floats tell if a plane's bytes have overflowed. Returns the ranks."""
        code = Code(self.host, "measure")
        scope = self._on_host(code, ())
        for key, (_, scalar, extents) in self._planes.items():
            factors = [code.constant(Type(scalar).itemsize), *extents(scope)]
            estimate = reduce(Value.__mul__, [x.to(FLOAT64) for x in factors])
            code.answer(("bytes", key), reduce(Value.__mul__, factors).where(estimate < FAR / 4, FAR // 4))
        code.answer("widest row", widest_row(self._nest, scope))
        own = (item for item in self._planes.items() if self._has_chip and item[1][0] in OF_A_TEAM)
        return {key: rank_of(extents, scope) for key, (_, _, extents) in own}

    def _launch(
        self, multiplied: Define | None, body: Sequence[Node], times: Sequence[int], is_common: bool
    ) -> Iterator[Step]:
        """It goes on from a product that has been `multiplied`, and the product that it ends in comes after it."""
        if multiplied is None and not body:
            return
        nest, is_backward = self._nest, self._nest.flowing is not None
        code = Code(self.kernels, f"{'backward' if is_backward else 'forward'}{len(self.kernels.functions)}")
        team, has_chip = (
            Team(code, "blocks" if is_common else str(nest.schedule.team)),
            self._has_chip and not is_common,
        )
        memory = TeamMemory(team, nest, self._numbers, self._given, self._planes, self._clipped, has_chip)
        writer, scope = TeamWriter(memory, TeamGradients(memory), is_backward), _at_times(memory.root, times)
        is_open = status.earlier(code, "gate").ne(0).to(INT).eq(code.argument("opens"))
        with code.when(is_open & (team.number < code.argument("teams"))):
            if is_backward:
                memory.planes.clear_chip()
            is_one = is_common or nest.examples is None
            last = code.constant(0) if is_one else scope.size(str(nest.examples)) - 1
            with nullcontext(last) if is_one else code.count(team.number, last, code.argument("teams")) as example:
                memory.planes.example = example
                scope = replace(scope, group=(example, example)).bound(EXAMPLE, Position.of(example))
                if multiplied is not None:
                    writer.after_product(multiplied, scope)
                writer.nodes(body, scope, is_last=is_one)
            memory.report()
        yield Launch(code.function.name, is_common, team.has_waited)
        if body and isinstance(body[-1], Define) and body[-1].product is not None:
            yield from writer.product(body[-1]).multiplications()

    def _write_ends(self, loop: Loop, times: Sequence[int]) -> str:
        """Those for any example, since the host sees no table."""
        code = Code(self.host, f"ends{len(self.host.functions)}")
        spans = [[bound for bound in bounds if not has_lookup(bound)] for bounds in loop.spans]
        for key, end in zip(
            ("first", "last"), ends_of(loop._replace(spans=spans), self._on_host(code, times)), strict=True
        ):
            code.answer(key, end)
        return code.function.name

    def _on_host(self, code: Code, times: Sequence[int]) -> Scope:
        return _at_times(Memory(code, self._nest, self._numbers, self._given, {}).root, times)


def _at_times(scope: Scope, times: Sequence[int]) -> Scope:
    for variable in times:
        scope = scope.bound(variable, Position.of(scope.code.argument(("time", variable))))
    return scope


def _has_product(body: Sequence[Node]) -> bool:
    return any(x.product is not None for x in defines_in(body))

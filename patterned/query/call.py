"""A program as a function of plain tensors, with its derivatives of every order. Autograd plays no part outside."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..engine import (
    BadWeights,
    Duals,
    MaybeTensors,
    Program,
    Run,
    Tensors,
    WideRun,
    jacobian_vector,
    leaf,
    vector_jacobian,
)
from ..errors import PatternedError, brief
from ..rules import RuleSet
from ..semiring import RealSemiring, is_native
from ..solve import NegativeWeights, Solved
from ..util import shielded
from ..util.devices import moved
from .rescue import Rescue
from .saturation import check_range
from .unread import Reading

#: A tensor for some inputs, or for some targets, by number. The others are zero.
Vector = Mapping[int, Tensor]

_REAL = RealSemiring()
T = TypeVar("T")


class _Tangents(NamedTuple):
    """A forward pass on dual numbers."""

    direction: Vector
    #: How often each of those tensors had been changed in place.
    versions: list[int]
    tangents: Tensors
    memos: Sequence[Any]


@dataclass(eq=False)
class ForwardPass:
    """What a forward pass leaves for derivatives. It holds no input, since autograd must watch over those."""

    #: The stages' results, and copies of the inputs if those came from an accelerator or had to be cleaned.
    results: Mapping[Any, Tensor]
    memos: Sequence[Any]
    #: The latest pass on dual numbers, since the gradient of a tangent needs it again.
    duals: _Tangents | None = None
    #: Whether floats left their range on the way, and the run that gave the targets if they needed another.
    is_doubtful: bool = False
    wide: WideRun | None = None
    #: Whether that run corrected them.
    was_wrong: bool = False


@dataclass(frozen=True, eq=False)
class Call:
    """The function from the storage of the inputs, which are `names`, to that of the `targets`."""

    program: Program
    settings: Run
    names: Sequence[str]
    targets: Sequence[str]
    #: Those of the results. The settings may name the host instead.
    dtype: torch.dtype
    device: torch.device
    #: Plans the same job in listed cells.
    listed: Callable[[], Program]
    reading: Reading
    rules: RuleSet

    @property
    def has_own_passes(self) -> bool:
        """Whether values and gradients are found without autograd."""
        return is_native(self.settings.semiring) or all(stage.way == "loops" for stage in self.program.stages)

    @shielded
    def solve(self, storage: Sequence[Tensor], traced: bool = False) -> ForwardPass:
        """With `traced`, autograd follows every step."""

        def attempt(own: Sequence[Tensor], cleaned: Mapping[str, Tensor]) -> ForwardPass:
            solved = self._solve(own, traced)
            return replace(solved, results={**cleaned, **solved.results}) if cleaned else solved

        return self._once_clean(attempt, storage)

    def _once_clean(
        self, attempt: Callable[[Sequence[Tensor], Mapping[str, Tensor]], T], storage: Sequence[Tensor]
    ) -> T:
        """An attempt is made again without the bad weights that it meets, if no derivation reads them."""
        cleaned: dict[str, Tensor] = {}
        while True:
            try:
                return attempt(storage, cleaned)
            except (BadWeights, NegativeWeights) as error:
                if self.rules.is_mixed or not (more := self._cleaned(storage, isinstance(error, NegativeWeights))):
                    raise
            cleaned, storage = cleaned | more, list(map(more.get, self.names, storage))

    def _cleaned(self, storage: Sequence[Tensor], is_nonlinear: bool) -> dict[str, Tensor]:
        fed = self.rules.recursions_fed(self.targets, only_nonlinear=True) if is_nonlinear else self.settings.weights
        why = " and feeds the recursive nonterminal {}; a least solution needs weights from 0 to Infinity"
        unsigned = {x: why.format(brief(own)) for x, own in fed.items() if own and self.settings.semiring.is_real}
        return self.reading.cleaned(dict(zip(self.names, storage, strict=True)), unsigned)

    def _solve(self, storage: Sequence[Tensor], traced: bool) -> ForwardPass:
        is_crossing, program = self.device != self.settings.device, self.program
        tensors = self._named(moved(storage, self.settings.device) if is_crossing else storage)
        run = program.trace if traced or not self.has_own_passes else program.forward
        memos = run(tensors, settings := self.settings if traced else self.settings.watched())
        kept = tensors if is_crossing else [name for stage in program.stages for name in stage.patterns]
        solved = ForwardPass({name: tensors[name] for name in kept}, memos)
        return self._rescued(solved, tensors) if settings.has_tripped else solved

    def systems(self, solved: ForwardPass) -> Iterable[Solved]:
        """Those whose solutions the results rest on."""
        return self.program.solved(solved.memos) if solved.wide is None else solved.wide.solved()

    def _rescued(self, solved: ForwardPass, tensors: Tensors) -> ForwardPass:
        if self.rules.is_mixed:
            self._check_range(tensors, self.targets, None)
            return replace(solved, is_doubtful=True)
        if any(x.calls_for_warning and not x.report().converged for x in self.systems(solved)):
            return solved  # the caller has asked for no more steps
        with np.errstate(all="ignore"):
            if (wide := self._rescue.values(self._inputs(tensors))) is None:
                return replace(solved, is_doubtful=True)
            results = self._rescue.results(wide)
        was_wrong = not all(self._rescue.agree(solved.results[name], x) for name, x in results.items())
        return ForwardPass({**solved.results, **results}, solved.memos, None, True, wide, was_wrong)

    def _check_range(self, tensors: Tensors, names: Iterable[str], seeds: Tensors | None) -> None:
        if self.settings.semiring.is_real:
            check_range(self.program, self.listed, self.settings, self._inputs(tensors), names, seeds)

    @property
    def _rescue(self) -> Rescue:
        return Rescue(self.program, self.listed, self.settings, self.targets, self.dtype)

    def _inputs(self, tensors: Tensors) -> Tensors:
        return Tensors({name: tensors[name] for name in self.names})

    def outputs(self, solved: ForwardPass) -> list[Tensor]:
        """The targets' storage. It is the caller's to change, so it shares nothing with the run."""
        return moved([solved.results[name].to(self.dtype, copy=True) for name in self.targets], self.device)

    @shielded
    def derivative(
        self,
        solved: ForwardPass,
        storage: Sequence[Tensor],
        seeds: Vector | None,
        directions: Sequence[Vector],
        wanted: Sequence[int],
    ) -> list[Tensor]:
        """The `wanted` targets, differentiated along each of some directions in turn.

        With `seeds`, it is instead the gradient by the `wanted` inputs of the sum of seeds times those targets.
        """
        if self.device == self.settings.device:
            return self._derivative_if_clean(solved, storage, seeds, directions, wanted)
        vectors = [seeds or {}, *directions]
        arrived = iter(moved([x for vector in vectors for x in vector.values()], self.settings.device))
        own_seeds, *own = [{number: next(arrived) for number in vector} for vector in vectors]
        own_storage = [solved.results[name] for name in self.names]
        found = moved(self._derivative_if_clean(solved, own_storage, seeds and own_seeds, own, wanted), self.device)
        if seeds is None:
            return found
        return [x.to(storage[number].device) for number, x in zip(wanted, found, strict=True)]

    def _derivative_if_clean(self, solved: ForwardPass, storage: Sequence[Tensor], *question: Any) -> list[Tensor]:
        """Some derivatives take other stages, which touch more of the weights."""

        def attempt(own: Sequence[Tensor], cleaned: Mapping[str, Tensor]) -> list[Tensor]:
            results = {name: x.detach() for name, x in cleaned.items()}
            return self._derivative(
                replace(solved, results={**solved.results, **results}) if cleaned else solved, own, *question
            )

        return self._once_clean(attempt, storage)

    def _derivative(
        self,
        solved: ForwardPass,
        storage: Sequence[Tensor],
        seeds: Vector | None,
        directions: Sequence[Vector],
        wanted: Sequence[int],
    ) -> list[Tensor]:
        semiring, order = self.settings.semiring, len(directions) + (seeds is not None)
        found: MaybeTensors
        if not order:
            found = [solved.results[self.targets[number]] for number in wanted]
        elif directions and solved.was_wrong:
            raise PatternedError(
                "numbers on the way to this result leave the range of float64, so it has only a gradient; "
                "for tangents and higher derivatives, solve it in the log semiring"
            )
        elif not self.has_own_passes or len(directions) > is_native(semiring):
            found = self._traced(solved, storage, seeds, directions, wanted)
        elif seeds is None:
            tangents = self._tangents(solved, storage, directions[0]).tangents
            found = [tangents.get(self.targets[number]) for number in wanted]
        elif order > 1 and self.settings.native.selective and not self.rules.in_braces:
            found = [None] * len(wanted)  # the result is piecewise linear
        else:
            found = self._gradients(solved, storage, seeds, directions, wanted)
        if seeds is not None:
            filled = [torch.zeros_like(storage[n]) if x is None else x for n, x in zip(wanted, found, strict=True)]
        else:
            pairs = zip([solved.results[self.targets[number]] for number in wanted], found, strict=True)
            filled = [(torch.zeros_like(like) if x is None else x).to(self.dtype, copy=True) for like, x in pairs]
        if directions and self.program.cost.components and is_native(semiring) and not semiring.selective:
            return self._where_divergent(filled, solved, storage, seeds, directions, wanted)
        return filled

    def _where_divergent(
        self,
        found: list[Tensor],
        solved: ForwardPass,
        storage: Sequence[Tensor],
        seeds: Vector | None,
        directions: Sequence[Vector],
        wanted: Sequence[int],
    ) -> list[Tensor]:
        """A finite term has no share in an infinite sum, so its tangent would vanish there. The backward pass finds
        that its gradient is infinite. Then so is the tangent, and a higher derivative is NaN.
        """
        infinite = [(x := solved.results[name]).isinf() & (x != self.settings.semiring.zero) for name in self.targets]
        if not any(x.any() for x in infinite):
            return found
        ones = {number: x.to(self.dtype) for number, x in enumerate(infinite) if seeds is None or number in seeds}
        first = self._derivative(solved, storage, ones, [], range(len(storage)))
        flows = [sum(float(_REAL.mul(first[n], x.to(first[n])).sum()) for n, x in own.items()) for own in directions]
        if any(map(math.isfinite, flows)):
            return found
        places = [infinite[number] if seeds is None else first[number].isinf() for number in wanted]
        value = flows[0] if seeds is None and len(flows) == 1 else math.nan
        return [x.masked_fill(own & ~x.isinf(), value) for x, own in zip(found, places, strict=True)]

    def _gradients(
        self,
        solved: ForwardPass,
        storage: Sequence[Tensor],
        seeds: Vector,
        directions: Sequence[Vector],
        wanted: Sequence[int],
    ) -> MaybeTensors:
        tensors, gradients, names = self._named(storage, solved), Tensors(), [self.names[n] for n in wanted]
        gradients.accumulate((self.targets[number], seed) for number, seed in seeds.items())
        if len(names) < len(self.names):
            gradients.unwanted = frozenset(self.names).difference(names)
        if not directions:
            return list(map(self._backward(solved, tensors, gradients).get, names))
        duals, second = self._tangents(solved, storage, directions[0]), Tensors()
        self.program.backward_duals(
            Duals(tensors, duals.tangents), Duals(gradients, second), self.settings, duals.memos
        )
        return list(map(second.get, names))

    def _backward(self, solved: ForwardPass, tensors: Tensors, seeds: Tensors) -> Tensors:
        if (wide := solved.wide) is None:
            self.program.backward(tensors, gradients := seeds.twin(), run := self.settings.watched(), solved.memos)
            if not (solved.is_doubtful or run.has_tripped):
                return gradients
        if self.rules.is_mixed:
            self._check_range(tensors, set(self.names) - seeds.unwanted, seeds)
            return gradients
        with np.errstate(all="ignore"):
            wide = wide or self._rescue.gradients(self._inputs(tensors), seeds)
            return gradients if wide is None else self._rescue.backward(wide, self._inputs(tensors), seeds)

    def _tangents(self, solved: ForwardPass, storage: Sequence[Tensor], direction: Vector) -> _Tangents:
        versions, known = [0 if x.is_inference() else x._version for x in direction.values()], solved.duals
        if known is None or known.versions != versions or not _is_same(known.direction, direction):
            tangents = Tensors({self.names[number]: x.detach() for number, x in direction.items()})
            x = Duals(self._named(storage, solved), tangents)
            memos = self.program.forward_duals(x, self.settings, solved.memos)
            solved.duals = known = _Tangents({n: tangents[self.names[n]] for n in direction}, versions, tangents, memos)
        return known

    def _traced(
        self,
        solved: ForwardPass,
        storage: Sequence[Tensor],
        seeds: Vector | None,
        directions: Sequence[Vector],
        wanted: Sequence[int],
    ) -> MaybeTensors:
        """The same by autograd, from a second run that reuses the first one's solutions."""
        with torch.inference_mode(False), torch.enable_grad():
            tensors = self._named(leaves := list(map(leaf, storage)))
            self.program.trace(
                tensors, self.settings._replace(order=len(directions) + (seeds is not None)), solved.memos
            )
            found: MaybeTensors = [tensors[name] for name in self.targets]
            for direction in directions:
                found = jacobian_vector(found, leaves, list(map(direction.get, range(len(leaves)))), create_graph=True)
            if seeds is not None:
                return vector_jacobian(found, list(map(seeds.get, range(len(found)))), [leaves[n] for n in wanted])
        return [x if (x := found[number]) is None else x.detach() for number in wanted]

    def _named(self, storage: Sequence[Tensor], solved: ForwardPass | None = None) -> Tensors:
        tensors = Tensors(zip(self.names, storage, strict=True))
        tensors.update(solved.results if solved else ())
        return tensors


def _is_same(a: Vector, b: Vector) -> bool:
    def places(vector: Vector) -> list[Any]:
        return [(number, x.data_ptr(), x.stride(), x.dtype) for number, x in vector.items()]

    return places(a) == places(b)

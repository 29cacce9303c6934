"""A factor graph as numbered variables, and all its tables as one vector."""

from __future__ import annotations

import difflib
import math
from collections.abc import Hashable
from copy import copy
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._utils import _flatten_dense_tensors

from ... import thresholds, tolerances
from ...engine import leaf
from ...errors import PatternedError, brief
from ...grammar import FactorGraph, Node
from ...pattern import place
from ...semiring import BuiltinSemiring
from ...tensor import PatternedTensor, in_semiring
from ...tensor.typed import may_have_digits, with_digits
from ...util import CACHE
from ...util.devices import HOST, refuse_meta
from ...util.transforms import in_any_transform
from ..results import result_device
from .inference import TableModel

# What the Python objects for a variable or an edge take.
_ITEM_BYTES = 200
# An error looks among so many ids for one like that which was given.
_SUGGESTED_FROM = 10_000
# With this beside it, even a single table is copied, and in float64.
_EMPTY = torch.from_numpy(np.empty(0))


class Structure:
    """What does not depend on the weights. It lasts, with its plans, until the graph changes."""

    def __init__(self, graph: FactorGraph) -> None:
        self.skeleton = skeleton = graph.skeleton()
        self.nodes, self.edges = graph.nodes(), graph.edges()
        self.sizes = list(graph.shape(self.nodes))
        self.domains = [graph.domains[name] for name in skeleton.nodes]
        self.scopes = [scope for _, scope in skeleton.edges]
        #: For each factor that an edge has, its shape, and where its table starts in the vector.
        self.shapes = {name: tuple([self.sizes[x] for x in scope]) for name, scope in dict(skeleton.edges).items()}
        *origins, self.entries = accumulate(map(math.prod, self.shapes.values()), initial=0)
        self.origins = dict(zip(self.shapes, origins, strict=True))
        #: Where each variable starts among the states of all, and then the number of those.
        self.first_states = list(accumulate(self.sizes, initial=0))
        #: How many distributions it has served. It decides only speed.
        self.calls = 0
        self.nbytes = _ITEM_BYTES * (len(self.nodes) + len(self.edges))
        self._numbers = {node.id: number for number, node in enumerate(self.nodes)}

    @staticmethod
    def of(graph: FactorGraph) -> Structure:
        return CACHE.get(("structure", id(graph.skeleton())), Structure, graph, owner=graph)

    @property
    def is_frequent(self) -> bool:
        return self.calls > thresholds.CIRCUIT_CALLS

    def find(self, variable: Any) -> int | None:
        """The number of a node, which is given as itself or by its id. The ids of a UAI file can be integers."""
        if isinstance(variable, Node):
            return self._numbers.get(variable.id)
        return self._numbers.get(str(variable)) if isinstance(variable, str | int | np.integer) else None

    def number(self, variable: Any) -> int:
        if (number := self.find(variable)) is None:
            ids = [node.id for node in self.nodes[:_SUGGESTED_FROM]]
            alike = difflib.get_close_matches(str(variable), map(str, ids), 1)
            hint = f"; did you mean {brief(alike[0])}?" if alike else f", whose nodes have the ids {brief(ids[:20])}"
            raise PatternedError(f"{brief(variable)} is no variable of the graph{hint}")
        return number

    def name(self, number: int) -> Hashable:
        return self.nodes[number].id


class Network:
    """A copy of a graph's weights, in float64 and on the host, which is linked to them."""

    def __init__(
        self, structure: Structure, tables: list[Tensor], semiring: BuiltinSemiring, dtype: torch.dtype
    ) -> None:
        self.structure, self.semiring, self.dtype = structure, semiring, dtype
        self.home = result_device([x.device for x in tables], semiring)
        tables = [with_digits(x) if may_have_digits(x) else x for x in tables]
        tables = tables if self.home == HOST else [x.to(HOST) for x in tables]
        self.weights = _flatten_dense_tensors([*tables, _EMPTY])
        self._numbers, self._requires_grad = self.weights.numpy(force=True), self.weights.requires_grad

    @staticmethod
    def of(graph: FactorGraph, structure: Structure, semiring: BuiltinSemiring) -> Network | str:
        """Or why its weights cannot be taken as plain tables."""
        if in_any_transform():
            return "it is called under torch.func or in forward mode"
        if not structure.shapes.keys() == structure.skeleton.terminals <= graph.factors.keys():
            return "an edge has no factor"
        given = [graph.factors[name].weights for name in structure.shapes]
        if [x.pattern.shape for x in given] != list(structure.shapes.values()) or not all(structure.sizes):
            return "a domain is empty, or has changed"
        cells = structure.entries + structure.first_states[-1]
        if cells > thresholds.DENSIFIED_CELLS and cells > 4 * sum(x.physical.untyped_storage().nbytes() for x in given):
            return "its tables are too large to be made dense"
        tables = [_dense(x, name, semiring) for name, x in zip(structure.shapes, given, strict=True)]
        if any(x.is_complex() for x in tables):
            return "a weight is complex"
        refuse_meta(tables)
        dtype = semiring.working_dtype(list({x.dtype for x in given}))
        dtype = semiring.total_dtype(dtype if dtype.is_floating_point else torch.get_default_dtype())
        network = Network(structure, tables, semiring, dtype)
        return network if network._is_sound else "a weight is NaN, infinite or negative, or is a mask such as -1e9"

    @cached_property
    def logs(self) -> Tensor:
        if not (self.weights.requires_grad or self.semiring.logarithmic):
            return self.weights.log()
        with torch.inference_mode(False), torch.enable_grad():  # a later query may be differentiated
            return self.semiring.to_logs(self.weights)

    @property
    def is_linked(self) -> bool:
        """Whether autograd would follow an answer that is made now."""
        return self._requires_grad and torch.is_grad_enabled()

    def with_leaf(self) -> Network:
        """A copy whose `logs` are a new leaf of autograd."""
        twin = copy(self)
        twin.logs, twin._requires_grad = leaf(self.logs), True
        return twin

    @cached_property
    def reals(self) -> np.ndarray | None:
        """The weights as plain numbers, if float64 has the range."""
        if not self.semiring.logarithmic:
            return self._numbers
        fits = self._largest_log < -math.log(tolerances.LEAST_NORMAL)
        return np.exp(self.semiring.sign * self._numbers) if fits else None

    def table(self, vector: Tensor, name: str) -> Tensor:
        """One factor's part of a vector like the weights."""
        origin, shape = self.structure.origins[name], self.structure.shapes[name]
        return vector[origin : origin + math.prod(shape)].view(shape)

    def as_model(self, logs: Tensor) -> TableModel:
        shapes = self.structure.shapes
        parts = logs.split([math.prod(shape) for shape in shapes.values()]) if shapes else ()
        tables = {name: x.view(shape) for (name, shape), x in zip(shapes.items(), parts, strict=True)}
        return TableModel(
            self.structure.sizes, self.structure.scopes, [tables[name] for name, _ in self.structure.skeleton.edges]
        )

    def result(self, x: Tensor) -> Tensor:
        """A copy with the dtype and the device of the graph's weights."""
        return x.to(self.home, self.dtype, copy=True, memory_format=torch.contiguous_format)

    @property
    def _largest_log(self) -> float:
        """The size of the largest, but for those of zeros."""
        return np.abs(self._numbers[self._numbers != self.semiring.zero]).max(initial=0)

    @property
    def _is_sound(self) -> bool:
        if self.semiring.logarithmic:
            return bool(self._largest_log <= tolerances.LEAST_MASK)
        return bool(self._numbers.min(initial=0) >= 0 and self._numbers.max(initial=0) < math.inf)


def _dense(x: PatternedTensor, name: str, semiring: BuiltinSemiring) -> Tensor:
    if x.pattern.is_dense and (physical := x.physical).is_floating_point():
        return physical
    return place(*in_semiring(x, semiring, name), semiring.zero)

"""Some derivations of each example, as tensors."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import PatternedError, PatternedWarning, brief
from ..limits import check_memory
from ..pattern import Indices, listed, unique_rows
from ..tensor import PatternedTensor
from ..util import shielded, uncompiled
from ..walk import Walks, strides_of
from .model import Model
from .trees import build_trees


class Derivations:
    """What `argmax`, `topk` and `sample` of a `Distribution` give. The last two put a new first axis on each member.

    An example that has no such derivation has the weight −∞, and uses no cell.
    """

    def __init__(self, model: Model, walks: Walks, new_axis: tuple[int, ...], is_ranked: bool = False) -> None:
        self._model, self._walks, self._new_axis, self._is_ranked = model, walks, new_axis, is_ranked
        self._each = math.prod(new_axis)

    def __repr__(self) -> str:
        return f"<Derivations of {brief(self._model.start)}, shaped {(*self._new_axis, *self._model.batch_shape)}>"

    @property
    @shielded
    def log_weight(self) -> Tensor:
        """The log of each derivation's weight. It is differentiable in the weights."""
        return self._model.result(self._log_weight())

    @property
    @shielded
    def log_prob(self) -> Tensor:
        """The same, less its example's log-partition."""
        weight, totals = self._log_weight(), self._model.totals(self._model.inside())
        return self._model.result((weight - totals).masked_fill(weight == -math.inf, -math.inf))

    @shielded
    def __getitem__(self, name: str) -> PatternedTensor:
        """How often each cell of a nonterminal or a factor is used, added up over the batch."""
        model = self._model
        if isinstance(name, int | slice):
            raise PatternedError("derivations are indexed by a tensor's name; index a member, as in labels(name)[0]")
        shape, (draws, *positions) = (*self._new_axis, *model.shape_of(name)), self._uses_of(name)
        if not len(draws):
            return model.nothing(shape)
        columns, rows = unique_rows([draws, *positions])
        pattern = listed(shape, range(len(shape)), columns if self._new_axis else columns[1:])
        counts = model.result(torch.from_numpy(np.bincount(rows)))
        return PatternedTensor.of(counts.reshape(pattern.physical_shape), pattern, 0.0)

    @uncompiled
    def labels(self, name: str) -> Tensor:
        """The position that is used on the last axis of a nonterminal or a factor, and −1 where none is."""
        if not (shape := self._model.shape_of(name)):
            raise PatternedError(f"{brief(name)} has no axis to take labels from; count its uses with [{brief(name)}]")
        shape = self._each, *shape[:-1]
        check_memory(8 * math.prod(shape), f"the labels of {brief(name)}")
        *positions, labels = self._uses_of(name)
        flat, places = np.full(math.prod(shape), -1), reduce(np.add, map(np.multiply, positions, strides_of(shape)))
        flat[places[::-1]] = labels[::-1]
        if (flat[places] != labels).any():
            message = f"{brief(name)} is used with several labels at one position, and the first is given"
            warnings.warn(PatternedWarning(f"{message}; [{brief(name)}] has them all"), stacklevel=3)
        return torch.from_numpy(flat.reshape(shape if self._new_axis else shape[1:])).to(self._model.home, copy=True)

    @uncompiled
    def trees(self) -> Any:
        """Nested lists in the shape of `log_weight`, with an `FGGDerivation` or None in each place."""
        by_example = np.array(build_trees(self._model, self._walks), object).reshape(self._flat_shape)
        return by_example.T.reshape((*self._new_axis, *self._model.batch_shape)).tolist()

    @property
    def _flat_shape(self) -> tuple[int, int]:
        """That of the walks: the examples, and the derivations of each."""
        return math.prod(self._model.batch_shape), self._each

    @cached_property
    def _draws(self) -> Indices:
        """The place of each use on the new axis."""
        return np.tile(np.arange(self._each), self._flat_shape[0]).repeat(self._walks.use_counts)

    def _uses_of(self, name: str) -> Sequence[Indices]:
        """For each use of a tensor, its place on the new axis and then its indices."""
        chart, uses = self._walks.forest.charts.get(name), self._walks.uses
        if chart is None or not len(own := np.flatnonzero((uses >= chart.origin) & (uses < chart.stop))):
            return [np.zeros(0, np.int64)] * (1 + len(self._model.shape_of(name)))
        return self._draws[own], *chart.indices(uses[own])

    def _log_weight(self) -> Tensor:
        model, walks = self._model, self._walks
        charts = {name: walks.forest.charts[name] for name in model.logs}
        weights = torch.from_numpy(np.where(walks.step_counts > 0, 0.0, -math.inf)).to(model.device)
        if charts:  # the terminals lie side by side, after all other tensors
            parts = [chart.arranged(model.logs[name].physical) for name, chart in charts.items()]
            logs = torch.cat([part.reshape(-1).to(model.device) for part in parts])
            origin = next(iter(charts.values())).origin
            own, users = np.flatnonzero(walks.uses >= origin), np.arange(len(weights)).repeat(walks.use_counts)
            owners, cells = torch.from_numpy(np.stack([users[own], walks.uses[own] - origin])).to(model.device)
            weights = weights.index_add(0, owners, logs[cells])
        weights = weights.view(self._flat_shape)
        if self._is_ranked:  # these sums round otherwise than the search's did, which must not put ties out of order
            weights = weights - (weights - weights.cummin(1).values).detach().nan_to_num(0)
        return weights.T.reshape((*self._new_axis, *model.batch_shape))

"""Exact answers for all cases at once, from a circuit."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import thresholds
from ...engine import leaf
from ...kernels import wide_arrays
from ...kernels.cases import Answers, Cases, propagate
from ...kernels.tiers import Floats
from ...limits import check_memory, fits_in_memory
from ...semiring import LogSemiring
from ...targets.exceptions import watched
from ...util import CACHE, shielded
from ...util.spares import borrow
from ...util.transforms import is_vectorized
from .circuit import Circuit, list_circuit
from .evidence import Evidence
from .tables import Network

_NONE = np.empty(0)


@dataclass(frozen=True)
class Propagation:
    network: Network
    evidence: Evidence
    circuit: Circuit
    #: The circuit's own, as plain numbers.
    weights: Floats

    @staticmethod
    def of(network: Network, evidence: Evidence) -> Propagation | None:
        """None if the network is too wide for a circuit, or its weights are beyond plain numbers."""
        if (reals := network.reals) is None:
            return None
        key = "circuit", np.packbits(support := reals > 0).tobytes()
        circuit = CACHE.get(key, list_circuit, network.structure, support, owner=network.structure)
        return circuit and Propagation(network, evidence, circuit, reals[circuit.weights])

    def totals(self) -> Tensor:
        if (totals := self._run(_NONE, _NONE, _NONE)).dtype == wide_arrays.WIDE:
            return self._linked(wide_arrays.to_logs(totals), is_total=True)
        return self._linked(np.log(totals, out=np.full(len(totals), -math.inf), where=totals > 0), is_total=True)

    def marginals(self) -> Tensor:
        found = np.empty((self.evidence.cases, self.network.structure.first_states[-1]))
        self._run(found.reshape(-1), _NONE, _NONE)
        return self._linked(found, is_total=False)

    def counts(self, seeds: Tensor) -> Tensor:
        """The gradient of the totals."""
        found = np.zeros(self.network.structure.entries)
        self._run(_NONE, own := np.empty(len(self.weights)), np.array(seeds.numpy(force=True)))
        found[self.circuit.weights] = own
        return torch.from_numpy(found)

    def traced(self, logs: Tensor, cases: slice, is_total: bool) -> Tensor:
        """The answer for some cases in torch operations, which have every derivative."""
        (sums, lefts, rights, _), semiring = self.circuit.terms, LogSemiring()
        allowed = self.evidence.part(cases).allowed(self.network.structure).T
        flags = leaf(logs.new_zeros(allowed.shape).masked_fill(~allowed, -math.inf), not is_total)
        shared = torch.cat([logs.new_zeros(1), logs[torch.from_numpy(self.circuit.weights)]])
        parts, origins = [shared[:, None], flags], [0, len(shared)]

        def read(slots: np.ndarray) -> Tensor:
            part = int(np.searchsorted(origins, slots[0], "right")) - 1
            return parts[part][torch.from_numpy(slots - origins[part])]

        for start, stop in pairwise([0, *self.circuit.steps]):
            terms = (read(lefts[start:stop]) + read(rights[start:stop])).expand(-1, flags.shape[1])
            origins.append(int((own := sums[start:stop].astype(np.int64)).min()))
            parts.append(semiring.scatter(terms, torch.from_numpy(own - origins[-1]), int(own.max()) + 1 - origins[-1]))
        if is_total:
            return parts[-1][0]
        seeds = (parts[-1][0] > -math.inf).double()
        return torch.autograd.grad(parts[-1][0], flags, seeds, create_graph=True, materialize_grads=True)[0].T

    def _linked(self, found: Floats, is_total: bool) -> Tensor:
        result = torch.from_numpy(found)
        return _Known.apply(self.network.logs, self, result, is_total) if self.network.is_linked else result

    def _run(self, marginals: Floats, counts: Floats, seeds: Floats) -> Floats:
        """The totals. If a number leaves the range of floats, all is done again in wide ones."""
        (variables, states, _), circuit, count = self.evidence, self.circuit, self.evidence.cases
        cases, passes = Cases(count, variables, np.ravel(states)), 1 + bool(len(marginals) or len(counts))
        room = circuit.slots * thresholds.CASE_LANES
        is_batch = count >= thresholds.CASES_IN_LANES and fits_in_memory(16 * passes * room)
        room, steps = room if is_batch else circuit.slots, passes * count * len(circuit.terms.sums)
        steps += thresholds.STEPS_TO_LOAD * self.network.structure.is_frequent  # more will come
        check_memory(16 * passes * room, f"a circuit of {circuit.slots:,} sums")

        def run(dtype: Any) -> Floats:
            counts[:], both = 0, (_aligned if is_batch else np.empty)(passes * room, dtype)
            values, slopes = both[:room], both[room:]
            found = Answers(np.empty(count, dtype), marginals, counts, seeds)
            propagate(steps, circuit.terms, self.weights, cases, values, slopes, found, is_batch)
            return found.totals

        totals, has_left_range = watched(run, np.float64)
        return run(wide_arrays.WIDE) if has_left_range else totals


def _aligned(count: int, dtype: Any) -> Floats:
    """At a line of the cache, so that no vector of lanes crosses one."""
    return borrow(nbytes := count * np.dtype(dtype).itemsize).numpy()[:nbytes].view(dtype)


class _Known(torch.autograd.Function):
    """Links an answer that has been computed already."""

    @staticmethod
    def forward(ctx: Any, logs: Tensor, solver: Propagation, result: Tensor, is_total: bool) -> Tensor:
        ctx.solver, ctx.is_total = solver, is_total
        ctx.save_for_backward(logs)
        return result.view_as(result)

    @staticmethod
    @shielded
    def backward(ctx: Any, seeds: Tensor) -> tuple[Tensor, None, None, None]:
        solver, (logs,), is_linked = ctx.solver, ctx.saved_tensors, torch.is_grad_enabled()
        if ctx.is_total and not (is_linked or is_vectorized(seeds)):
            return solver.counts(seeds), None, None, None
        step = max(1, thresholds.TERMS_AT_ONCE // len(solver.circuit.terms.sums))
        found, logs = torch.zeros_like(logs), logs if is_linked else leaf(logs)
        for cases in (slice(first, first + step) for first in range(0, len(seeds), step)):
            with torch.enable_grad():
                answers = solver.traced(logs, cases, ctx.is_total) + logs[:0].sum()
            own = seeds[cases].masked_fill(answers == -math.inf, 0)
            found = found + torch.autograd.grad(answers, logs, own, create_graph=is_linked)[0]
        return found, None, None, None

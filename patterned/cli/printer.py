"""The two forms of `sum-product`'s output."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from ..errors import LimitError, brief
from ..formats import TensorText, printed_entries
from ..grammar import FGG, Domain, EdgeLabel, FiniteDomain
from ..limits import MAX_PRINTED_ENTRIES
from ..solve import Report
from ..tensor import PatternedTensor

#: Tensors under the names to print, each with the label that gives its domains.
Section = dict[str, tuple[EdgeLabel, PatternedTensor]]

_PREFIXES = {"gradients": "grad[{}]: ", "counts": "E[#{}]: "}


def check_output(labels: Sequence[EdgeLabel], fgg: FGG) -> None:
    """Refuse to start on a job whose output would be too large."""
    sizes = [printed_entries(fgg.shape(label)) for label in labels]
    if sum(sizes) > MAX_PRINTED_ENTRIES:
        largest = labels[sizes.index(max(sizes))]
        raise LimitError(
            f"the output would have {sum(sizes):,} entries, and the limit is {MAX_PRINTED_ENTRIES:,}; "
            f"{brief(largest.name)} has shape {brief(fgg.shape(largest))}. The Python API keeps such tensors sparse"
        )


class Printer:
    """Gives the output as a stream of pieces of text."""

    def __init__(self, fgg: FGG, double: bool, pretty: bool) -> None:
        self._start, self._dtype = fgg.start.name, torch.float64 if double else torch.float32
        self._keys = {name: _keys(domain) for name, domain in fgg.domains.items()} if pretty else {}

    def lines(self, sections: Mapping[str, Section]) -> Iterator[str]:
        for entry in sections["labels"].values():
            yield from self._text(*entry)
            yield "\n"
        kinds = [kind for kind in _PREFIXES if kind in sections]
        for name in sections[kinds[0]] if kinds else ():
            for kind in kinds:
                yield _PREFIXES[kind].format(name)
                yield from self._text(*sections[kind][name])
                yield "\n"

    def document(self, sections: Mapping[str, Section], reports: Sequence[Report]) -> Iterator[str]:
        yield '{"value": '
        yield from self._text(*sections["labels"][self._start], strict=True)
        for kind, section in sections.items():
            if kind != "labels" or len(section) > 1:
                yield f', "{kind}": {{'
                for number, (name, entry) in enumerate(section.items()):
                    yield f"{', ' if number else ''}{json.dumps(name)}: "
                    yield from self._text(*entry, strict=True)
                yield "}"
        components = [
            r._asdict() | {key: None for key in ("residual", "error") if not math.isfinite(getattr(r, key))}
            for r in reports
        ]
        yield f', "components": {json.dumps(components)}}}\n'

    def _text(self, label: EdgeLabel, x: PatternedTensor, strict: bool = False) -> Iterable[str]:
        if x.dtype.is_floating_point:
            default = self._rounded(torch.scalar_tensor(x.default, dtype=torch.float64)).item()
            x = PatternedTensor.of(self._rounded(x.physical.detach()), x.pattern, default)
        return TensorText(x, [self._keys.get(node_label.name) for node_label in label.type], strict)

    def _rounded(self, values: Tensor) -> Tensor:
        """Numbers beyond the range of the printed dtype stay as they are."""
        info, sizes = torch.finfo(self._dtype), values.abs()
        return torch.where((sizes < info.tiny) | (sizes > info.max), values, values.to(self._dtype))


def _keys(domain: Domain) -> list[str] | None:
    """The names of a domain's values, unless it has none or they are not distinct."""
    if not isinstance(domain, FiniteDomain):
        return None
    keys = [value if isinstance(value, str) else json.dumps(value) for value in domain.values]
    return keys if len(set(keys)) == len(keys) else None

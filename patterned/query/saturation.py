"""Whether floats that left their range have changed a result, where rules have braces or other aggregators.

No wider numbers can run those. So the pass is run again with products that stop short of 0 and of infinity. If that
changes nothing, neither did their loss.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from .. import tolerances
from ..engine import Label, Program, Run, Tensors
from ..errors import LimitError, PatternedError
from ..pattern import transfer

_REMEDY = "scale the weights, or solve it in the log semiring"


def check_range(
    program: Program,
    listed: Callable[[], Program],
    run: Run,
    inputs: Tensors,
    names: Iterable[Label],
    seeds: Tensors | None,
) -> None:
    """Of the results that have some names, or given `seeds`, of the gradients. `listed` plans one stage for all."""
    try:
        whole = program if len(program.stages) == 1 else listed()
    except LimitError as error:
        raise LimitError(f"numbers leave the range of float64, and to check them {error}; {_REMEDY}") from None

    def found_within(bits: float) -> Tensors:
        own, values = run._replace(saturation=bits), Tensors(inputs)
        memos = whole.forward(values, own)
        if seeds is None:
            return values
        moved = {x: transfer(seed, program.patterns[str(x)], whole.patterns[str(x)], 0) for x, seed in seeds.items()}
        whole.backward(values, gradients := seeds.twin(moved), own, memos)
        return gradients

    plain, saturated = found_within(math.inf), found_within(tolerances.SATURATION_BITS)
    if not all(_agree(plain[name], saturated[name], seeds is not None) for name in names if name in plain):
        what = "result" if seeds is None else "gradient"
        raise PatternedError(f"numbers on the way to this {what} leave the range of float64, and change it; {_REMEDY}")


def _agree(a: Tensor, b: Tensor, are_gradients: bool) -> bool:
    """A GPU adds gradients in any order, so those that cancel may differ."""
    a, b = (x.double().clamp(-1 / tolerances.FAINT, 1 / tolerances.FAINT) for x in (a, b))
    noise = tolerances.SETTLED * float(a.nan_to_num(0).abs().max()) if are_gradients and a.numel() else 0
    return torch.allclose(a, b, tolerances.LOST_TO_RANGE, max(noise, tolerances.FAINT), equal_nan=True)

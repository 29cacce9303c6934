"""Connectionist temporal classification: the loss, and the best alignment."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import PatternedError
from ..pattern import Indices
from ..util import shielded
from .arguments import check_scores, reduced, widened
from .labels import integers, lengths_of, targets_of, within
from .overflow import nan_if_spoilt
from .rules import CTC
from .solving import best_labels, check_chain, log_total


@shielded
def ctc_loss(
    log_probs: Tensor,
    targets: Any,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
    *,
    rules: str = CTC,
) -> Tensor:
    """As `torch.nn.functional.ctc_loss`, by `rules.CTC`.

    `log_probs` has the axes (frames, examples, classes), or lacks the second. `targets` are padded, or are one row.
    """
    if isinstance(log_probs, Tensor) and log_probs.dim() == 2:
        own = log_probs[:, None], integers(targets, "targets").reshape(1, -1), input_lengths, target_lengths
        return ctc_loss(*own, blank, reduction, zero_infinity, rules=rules).reshape(())
    check_scores(log_probs, "log_probs", "frames, examples, classes")
    longest, count, classes = log_probs.shape
    if (targets := integers(targets, "targets")).ndim == 1:
        targets = _padded(targets, lengths_of(target_lengths, "target_lengths", count, len(targets)))
    tables = targets_of(targets, target_lengths, count, classes, blank)
    frames = lengths_of(input_lengths, "input_lengths", count, longest)
    losses = -nan_if_spoilt(
        lambda x: log_total(rules, log_probs=x.transpose(0, 1), frames=frames, **tables),
        [widened(log_probs).transpose(0, 1)],
        [within(frames, longest)],
    )
    if zero_infinity:
        losses = losses.masked_fill(losses == math.inf, 0)
    if reduction == "mean":
        losses = losses / torch.from_numpy(tables["labels"].clip(1)).to(losses)
    return reduced(losses, reduction)


@shielded
def forced_align(
    log_probs: Tensor,
    targets: Any,
    input_lengths: Any = None,
    target_lengths: Any = None,
    blank: int = 0,
    *,
    rules: str = CTC,
) -> tuple[Tensor, Tensor]:
    """As torchaudio's, by `rules.CTC`: each frame's class in the best alignment, and its log-probability.

    `log_probs` has the axes (examples, frames, classes). Beyond an example's frames, the class is the blank and the
    log-probability 0. An impossible example has −1 and −∞ at each of its frames.
    """
    check_scores(log_probs, "log_probs", "examples, frames, classes")
    count, longest, classes = log_probs.shape
    tables = targets_of(targets, target_lengths, count, classes, blank)
    frames = lengths_of(input_lengths, "input_lengths", count, longest)
    tensors = {"log_probs": widened(log_probs).transpose(0, 1), "frames": frames, **tables}
    if rules != CTC:
        check_chain(rules, "log_probs", tensors, frames, time_axis=0)
    _, paths = best_labels(rules, "log_probs", **tensors)
    paths, is_padding = paths.T.contiguous(), torch.from_numpy(~within(frames, longest)).to(log_probs.device)
    scores = log_probs.gather(2, paths.clamp(min=0)[:, :, None])[:, :, 0].masked_fill(paths < 0, -math.inf)
    is_narrow = isinstance(targets, Tensor) and targets.dtype == torch.int32
    paths = paths.masked_fill(is_padding, int(tables["blank"])).to(torch.int32 if is_narrow else torch.int64)
    return paths, scores.masked_fill(is_padding, 0)


def _padded(joined: Indices, lengths: Indices) -> Indices:
    if lengths.sum() != len(joined):
        raise PatternedError(
            f"targets has {len(joined)} labels in one row, but target_lengths add up to {lengths.sum()}"
        )
    rows = np.full((len(lengths), lengths.max(initial=0)), -1)
    rows[within(lengths, rows.shape[1])] = joined
    return rows

"""CTC against all paths, and against torch."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from model_checks import assert_agree, beyond, log_sum, scores, with_junk
from torch.testing import assert_close

from patterned import PatternedError, models

# The third is too long for its frames, since a blank must part its repeated labels.
TARGETS, FRAMES = [[1, 2, 2], [], [1, 1], [2], [], [1]], [5, 3, 2, 4, 0, 0]
LENGTHS = list(map(len, TARGETS))
PADDED = torch.tensor([row + [99] * (3 - len(row)) for row in TARGETS])


def paths(example):
    for path in itertools.product(range(3), repeat=FRAMES[example]):
        if [label for label, _ in itertools.groupby(path) if label] == TARGETS[example]:
            yield list(path)


def weight(log_probs, path):
    return log_probs[range(len(path)), path].sum()


def test_the_loss_sums_over_all_paths(either_way):
    log_probs = scores(6, 5, 3)
    found = models.ctc_loss(with_junk(log_probs, beyond(FRAMES, 5)).transpose(0, 1), PADDED, FRAMES, LENGTHS, 0, "none")
    assert_agree(found, [-log_sum(weight(log_probs[b], x) for x in paths(b)) for b in range(6)], log_probs)
    assert found[2] == found[5] == math.inf and found[4] == 0


def test_the_alignment_is_the_best_path(either_way):
    log_probs = scores(6, 5, 3)
    found, chosen = models.forced_align(with_junk(log_probs, beyond(FRAMES, 5)), PADDED, FRAMES, LENGTHS)
    for b, frames in enumerate(FRAMES):
        best = max(paths(b), key=lambda path: weight(log_probs[b], path), default=None)
        assert found[b].tolist() == (best or [-1] * frames) + [0] * (5 - frames)
        assert chosen[b].tolist() == (log_probs[b, range(frames), best].tolist() if best else [-math.inf] * frames) + [
            0
        ] * (5 - frames)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("blank", [0, 3])
def test_the_arguments_are_those_of_torch(reduction, blank):
    logits, joined = scores(5, 6, 4), torch.tensor(sum(TARGETS, []))
    for arguments in [
        (logits.log_softmax(2), joined, tuple(FRAMES), tuple(LENGTHS)),
        (logits.log_softmax(2), PADDED.clamp(max=2).float(), torch.tensor(FRAMES).int(), torch.tensor(LENGTHS).int()),
        (logits.log_softmax(2)[:, 0], PADDED[0], torch.tensor(5), torch.tensor(3)),
        (logits.log_softmax(2), torch.tensor([]), [4] * 6, [0] * 6),
    ]:
        options = {"blank": blank, "reduction": reduction, "zero_infinity": True}
        assert_agree(models.ctc_loss(*arguments, **options), F.ctc_loss(*arguments, **options), logits)


def test_the_alignment_is_that_of_torchaudio():
    functional = pytest.importorskip("torchaudio.functional")
    log_probs, targets = torch.randn(1, 40, 6).log_softmax(2), torch.randint(5, (1, 12), dtype=torch.int32)
    assert_close(models.forced_align(log_probs, targets, blank=5), functional.forced_align(log_probs, targets, blank=5))


@pytest.mark.parametrize(
    "change, message",
    [
        ({"input_lengths": [5, 3, 6, 4, 0, 0]}, "input_lengths of example 2 is 6, but must be from 0 to 5"),
        ({"target_lengths": [3, -1, 2, 1, 0, 1]}, "target_lengths of example 1 is -1"),
        ({"target_lengths": [3, 0, 2, 2, 0, 1]}, "targets of example 3 has 99 at 1, but there are 3 classes"),
        ({"blank": 2}, "targets of example 0 has 2 at 1, which is the blank"),
        ({"blank": 3}, "blank is 3, but there are 3 classes"),
        ({"input_lengths": [5]}, "has 1 entries, but the batch has 6 examples"),
        ({"input_lengths": [0.5] * 6}, "input_lengths must be integers"),
        ({"targets": TARGETS}, "rows of one length"),
        ({"targets": PADDED.T}, "a row for each of 6 examples"),
        ({"targets": [1, 2, 1]}, "3 labels in one row, but target_lengths add up to 7"),
        ({"log_probs": torch.zeros(5)}, r"the axes \(frames, examples, classes\)"),
        ({"log_probs": torch.zeros(5, 6, 3).long()}, "floating-point"),
        ({"reduction": "avg"}, "reduction must be one of"),
        ({"rules": 3}, "rules must be a text"),
    ],
)
def test_an_error_names_the_cause(change, message):
    given = {"log_probs": torch.zeros(5, 6, 3), "targets": PADDED, "input_lengths": FRAMES, "target_lengths": LENGTHS}
    with pytest.raises(PatternedError, match=message):
        models.ctc_loss(**given | change)


def test_changed_rules_are_used():
    """A penalty on each blank is the same as a lower score for it."""
    log_probs, rules = scores(5, 6, 3), models.rules.CTC.replace("blank[]]", "blank[]] * -0.5")
    found = models.ctc_loss(log_probs, PADDED, FRAMES, LENGTHS, zero_infinity=True, rules=rules)
    expected = models.ctc_loss(log_probs - torch.tensor([0.5, 0, 0]), PADDED, FRAMES, LENGTHS, zero_infinity=True)
    assert_agree(found, expected, log_probs)


def test_changed_rules_align_if_they_use_each_frame_once():
    log_probs, rules = scores(6, 5, 3), models.rules.CTC.replace("blank[]]", "blank[]] * -0.5")
    found, _ = models.forced_align(log_probs, PADDED, FRAMES, LENGTHS, rules=rules)
    assert_close(found, models.forced_align(log_probs - torch.tensor([0.5, 0, 0]), PADDED, FRAMES, LENGTHS)[0])
    with pytest.raises(PatternedError, match="log_probs once at each position"):
        models.forced_align(log_probs, PADDED, FRAMES, LENGTHS, rules=rules.replace("-0.5", "log_probs[t,b,1]"))

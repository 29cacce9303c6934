"""CTC and the transducer from logits, as the losses of torch and torchaudio take them. Label 0 is the blank."""

import numpy as np
import torch

from .program import logits, ragged


def ctc_by_rules(module, p, **tables):
    return module(p=p.log_softmax(2), **tables).to_dense()


def ctc_by_torch(p, target, heard, said):
    """It starts with a log-softmax, since the gradient of torch's loss is right only behind one."""
    return -torch.nn.functional.ctc_loss(p.log_softmax(2).transpose(0, 1), target, heard, said, reduction="none")


def ctc_by_torch_in_float64(p, **tables):
    """In float32, torch's gradient over 500 frames is wrong in the third digit."""
    return ctc_by_torch(p.double(), **tables)


def draw_joint(rng, batch, frames, labels, alphabet):
    """A joint network's logits. torchaudio needs tables in int32, and an example that fills each padded axis."""
    return {
        "joint": logits(rng, batch, frames, labels + 1, alphabet),
        "target": rng.integers(1, alphabet, (batch, labels), np.int32),
        "heard": ragged(rng, batch, frames).astype(np.int32),
        "said": ragged(rng, batch, labels).astype(np.int32),
    }


def transducer_by_rules(module, joint, target, heard, said):
    """The rules stop at the last cell, and the loss includes the blank that leaves it."""
    blank_and_next = torch.nn.functional.pad(target.long()[:, None, :, None], (1, 0, 0, 1))
    blank, label = joint.log_softmax(3).gather(3, blank_and_next.expand(*joint.shape[:3], 2)).unbind(3)
    last_frame, last_label = heard.long() - 1, said.long()
    paths = module(blank=blank, label=label, last_frame=last_frame, last_label=last_label).to_dense()
    ends = last_frame * blank.shape[2] + last_label
    return paths + blank.flatten(1).gather(1, ends[:, None])[:, 0]


def transducer_by_torchaudio(joint, target, heard, said):
    from torchaudio.functional import rnnt_loss

    return -rnnt_loss(joint, target, heard, said, blank=0, reduction="none", fused_log_softmax=True)

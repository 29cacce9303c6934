"""Charts, a width at a time.

The children of all the spans of one width are two tensors, shaped (span, ..., split). Each grows from that of the
width before by one `cat`, so a step launches as many kernels however wide it is.
"""

import math

import torch
from torch.nn.functional import embedding, pad

from ...recurrences.spans import HAIRPIN


def no_splits(spans):
    return spans.new_empty(*spans.shape, 0)


def left_children(earlier, widest):
    """Those of the next width. The last of the widest spans has nothing to its right."""
    return torch.cat([earlier, widest[..., None]], -1)[:-1]


def right_children(earlier, widest):
    return torch.cat([widest[..., None], earlier], -1)[1:]


def fold(rna, bond):
    """A span is a first piece, which is a free base or a pair with its inside, and then the rest."""
    n, places = len(rna), torch.arange(len(rna), device=rna.device)
    partners = rna[(places[:, None] + places).clamp(max=n - 1)]
    bonds = bond.flatten().index_select(0, (rna * len(bond) + partners).flatten()).view(n, n).unbind()
    folds = [bond.new_zeros(n + 1), bond.new_zeros(n)]
    pieces, rests = bond.new_zeros(n, 1), bond.new_zeros(n, 1)
    for width in range(2, n + 1):
        if width < HAIRPIN + 2:
            pieces = pad(pieces[:-1], (0, 1), value=-math.inf)
        else:
            paired = bonds[width - 1][: n - width + 1] + folds[-2][1:-1]
            pieces = torch.cat([pieces[:-1], paired[:, None]], 1)
        rests = right_children(rests, folds[-1])
        folds.append((pieces + rests).logsumexp(1))
    return folds[-1][0]


def eisner(arc, words):
    """Spans are (span, direction, batch), headed at their first word. The second direction reads backwards."""
    n, places = arc.shape[1], torch.arange(arc.shape[1], device=arc.device)
    both = torch.stack([arc, arc.flip(1, 2)])
    dependents = (places[:, None] + places).clamp(max=n - 1)
    by_width = both.gather(3, dependents.expand_as(both)).permute(3, 2, 0, 1).unbind()
    tree = arc.new_zeros(n, 2, len(arc))
    heads, tails, links, rooted = no_splits(tree), no_splits(tree), no_splits(tree), [tree[0, 0]]
    for width in range(1, n):
        heads, tails = left_children(heads, tree), right_children(tails, tree)
        facing = (heads + heads.flip(0, 1, 3)).logsumexp(3)
        links = torch.cat([links[:-1], (facing + by_width[width][:-width])[..., None]], 3)
        tree = (links + tails).logsumexp(3)
        rooted.append(tree[0, 0])
    return torch.stack(rooted).gather(0, words[None] - 1)[0]


def inside(leaves, apply_rules):
    """The rescaled probabilities of the whole sentence's symbols, and their log-scale.

    `leaves` is (word, ..., symbol), in logarithms. `apply_rules` takes the flattened pairs of children to parents.
    """
    log_scale = leaves.detach().amax(-1, keepdim=True)
    spans = (leaves - log_scale).exp()
    left, right, left_scale, right_scale = map(no_splits, (spans, spans, log_scale, log_scale))
    while len(spans) > 1:
        left, right = left_children(left, spans), right_children(right, spans)
        left_scale, right_scale = left_children(left_scale, log_scale), right_children(right_scale, log_scale)
        split_scale = left_scale + right_scale
        peak = split_scale.amax(-1, keepdim=True)
        parents = apply_rules(((left * (split_scale - peak).exp()) @ right.mT).flatten(-2))
        total = parents.detach().sum(-1, keepdim=True)
        spans, log_scale = parents / total, peak[..., 0] + total.log()
    return spans[0], log_scale[0, ..., 0]


def pcfg(top, binary, lexical, token):
    rules = binary.exp().flatten(1).T
    whole, log_scale = inside(embedding(token.T, lexical.T), lambda pairs: pairs @ rules)
    return (whole @ top.exp()).log() + log_scale


def treebank(binary, parent, first, second, lexical, token):
    symbols = lexical.shape[1]
    weight, children = binary.exp(), first * symbols + second

    def apply_rules(pairs):
        return pairs.new_zeros(len(pairs), symbols).index_add(1, parent, pairs.index_select(1, children) * weight)

    whole, log_scale = inside(embedding(token, lexical), apply_rules)
    return whole[0].log() + log_scale

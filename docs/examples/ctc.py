"""CTC: a network learns to read words that are spelt out at an uneven pace, without being told where each letter is."""

import itertools

import torch

import patterned as pt

# After t frames, u letters are finished. The last frame was a blank (symbol 0), or else part of letter u.
RULES = """
shape score[B,T,V], text[B,U], Blank[B,T+1,U+1], Letter[B,T+1,U]
Z[b] += Blank[b,T,length[b]] + Letter[b,T,length[b]-1]
Blank[b,0,0] += one
Blank[b,t+1,u] += (Blank[b,t,u] + Letter[b,t,u-1]) * score[b,t,0]
Letter[b,t+1,u] += (Blank[b,t,u] + Letter[b,t,u]) * score[b,t,text[b,u]]
Letter[b,t+1,u] += Letter[b,t,u-1] * score[b,t,text[b,u]] if text[b,u] != text[b,u-1]
"""
SYMBOLS, FRAMES = "-abelnost", 40
WORDS = ["table", "stone", "lost", "bean", "noble", "sea", "boat", "lens"]


def record(word):
    """A synthetic recording: each letter lasts 2 to 4 frames, a pause follows it, and there is noise throughout."""
    held = "".join(letter * torch.randint(2, 5, ()).item() + "-" for letter in word)
    sounds = torch.tensor([SYMBOLS.index(symbol) for symbol in held.center(FRAMES, "-")])
    return torch.eye(len(SYMBOLS))[sounds] + 0.1 * torch.randn(FRAMES, len(SYMBOLS))


def spell(words):
    text = [[SYMBOLS.index(letter) for letter in word] + [-1] * (8 - len(word)) for word in words]
    return {"text": text, "length": [len(word) for word in words]}


torch.manual_seed(0)
ctc = pt.GrammarModule(RULES, semiring=pt.LogSemiring(), dense=True)
network = torch.nn.Sequential(torch.nn.Linear(len(SYMBOLS), len(SYMBOLS)), torch.nn.LogSoftmax(-1))
optimizer = torch.optim.Adam(network.parameters(), lr=0.1)
for _ in range(80):
    recordings = torch.stack([record(word) for word in WORDS])
    optimizer.zero_grad()
    (-ctc(score=network(recordings), **spell(WORDS)).mean()).backward()
    optimizer.step()

# Read a new word: take each frame's best symbol, merge the repeats and drop the blanks.
score = network(record("balloons")[None])
frames = "".join(SYMBOLS[symbol] for symbol in score[0].argmax(-1))
word = "".join(symbol for symbol, _ in itertools.groupby(frames)).replace("-", "")
print(frames, "reads", word)

# When was each letter said? The marginals give the chance of each pair of a frame and a letter.
timing = ctc.distribution(score=score, **spell([word])).marginals("Letter").to_dense()[0, 1:]
print("frames in each letter:", timing.sum(0).round().int().tolist())

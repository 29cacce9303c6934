"""A semi-Markov CRF learns to read noisy Morse code, in which a dot differs from a dash only by its duration."""

import torch

import patterned as pt

# A segment of kind y starts at t and lasts d+1 ticks. heard[b,t,d,y] scores its contents.
RULES = """
shape heard[B,T,D,Y], X[B,T+1,Y]
Z[b] += X[b,T,y]
X[b,0,0] += one
X[b,t+d+1,y] += X[b,t,x] * follows[x,y] * lasts[y,d] * heard[b,t,d,y]
"""
KINDS, TICKS, LONGEST = " ,.-", [9, 3, 3, 9], 10  # the gap after a letter, a gap within one, a dot and a dash
MORSE = {"e": ".", "t": "-", "a": ".-", "n": "-.", "m": "--", "o": "---", "r": ".-.", "s": "...", "d": "-.."}


def send(word):
    """A synthetic signal, and a row (t, d, y) for each of its segments."""
    y = torch.tensor([KINDS.index(kind) for letter in word for kind in ",".join(MORSE[letter]) + " "])
    ticks = torch.tensor(TICKS)[y] + torch.randint(-1, 2, y.shape)
    tone = (y >= 2).repeat_interleave(ticks)
    return tone + 0.3 * torch.randn(len(tone)), torch.stack([ticks.cumsum(0) - ticks, ticks - 1, y], 1)


def listen(signal):
    """Score each stretch of the signal by the sum of its ticks, with a weight for each kind of segment."""
    stretches = torch.nn.functional.pad(signal - 0.5, (0, LONGEST - 1)).unfold(0, LONGEST, 1).cumsum(1)
    return stretches[None, :, :, None] * loudness


torch.manual_seed(0)
follows, lasts, loudness = (torch.nn.Parameter(torch.zeros(shape)) for shape in [(4, 4), (4, LONGEST), (4,)])
crf = pt.GrammarModule(RULES, {"follows": follows, "lasts": lasts}, semiring=pt.LogSemiring(), dense=True)
optimizer = torch.optim.Adam([follows, lasts, loudness], lr=0.2)
for _ in range(60):
    signal, segments = send("ornamented")
    heard, (t, d, y) = listen(signal), segments.T
    right = (follows[y.roll(1), y] + lasts[y, d] + heard[0, t, d, y]).sum()
    optimizer.zero_grad()
    (crf(heard=heard) - right).backward()
    optimizer.step()

signal, _ = send("morse")
kinds = crf.distribution(heard=listen(signal)).argmax().labels("heard")[0]  # by t and d, and -1 where no segment is
code = "".join(KINDS[y] for y in kinds[kinds >= 0]).replace(",", "")
letters = {marks: letter for letter, marks in MORSE.items()}
print(code + "reads", "".join(letters[marks] for marks in code.split()))

"""Train a hidden Markov model by gradient on sequences of different lengths, then decode one."""

import torch

import patterned as pt

LOG = pt.LogSemiring()
RULES = """
Z[b] += X[b,t,s] * last[b,t]
X[b,0,s] += start[s] * emit[s,w] * word[b,0,w]
X[b,t,s] += X[b,t-1,r] * move[r,s] * emit[s,w] * word[b,t,w]
"""
WORDS = ["banana", "potato", "tomato", "salami", "panama", "mama", "lab", "nomad"]
LETTERS = sorted(set("".join(WORDS)))


def observe(words):
    longest = max(map(len, words))
    numbers = [[LETTERS.index(letter) for letter in word.ljust(longest, "a")] for word in words]
    return {
        "word": pt.PatternedTensor.one_hot(numbers, len(LETTERS), semiring=LOG),
        "last": pt.PatternedTensor.one_hot([len(word) - 1 for word in words], longest, semiring=LOG),
    }


def model(words):
    return pt.parse_fgg(RULES, **{name: x.log_softmax(-1) for name, x in scores.items()}, **observe(words))


torch.manual_seed(0)
shapes = {"start": (2,), "move": (2, 2), "emit": (2, len(LETTERS))}
scores = {name: torch.nn.Parameter(torch.randn(shape) / 2) for name, shape in shapes.items()}
scores["move"].data -= 2 * torch.eye(2)  # start from states that tend to alternate
optimizer = torch.optim.Adam(scores.values(), lr=0.2)
for _ in range(80):
    optimizer.zero_grad()
    loss = -pt.sum_product(model(WORDS), semiring=LOG).sum()
    loss.backward()
    optimizer.step()

# The derivation runs from the last letter back to the first. One state has learnt the vowels.
steps = list(pt.viterbi(model(["sonata"]), (0,)).walk())[1:]
states = [step.values()["s"] for step in reversed(steps)]
print("sonata", "".join("CV"[state != states[0]] for state in states))

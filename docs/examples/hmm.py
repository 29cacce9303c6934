"""A hidden Markov model with two states reads a few words, and finds the vowels by itself."""

import torch

import patterned as pt

RULES = """
Z[b] += X[b,length[b]-1,s]
X[b,0,s] += start[s] * emit[s,letter[b,0]]
X[b,t,s] += X[b,t-1,r] * move[r,s] * emit[s,letter[b,t]]
"""
TEXT = "banana potato tomato salami lemon melon pepper tuna pasta olive onion raisin muffin butter pita soda tofu lime"
WORDS = TEXT.split()
LETTERS = sorted(set("".join(WORDS)))


def observe(words):
    longest = max(map(len, words))
    padded = [[LETTERS.index(letter) for letter in word] + [-1] * (longest - len(word)) for word in words]
    return {"letter": padded, "length": [len(word) for word in words]}


def normalized(counts):
    return counts / counts.sum(-1, keepdim=True)


torch.manual_seed(0)
hmm = pt.GrammarModule(RULES)
shapes = {"start": (2,), "move": (2, 2), "emit": (2, len(LETTERS))}
weights = {name: normalized(1 + torch.rand(shape)) for name, shape in shapes.items()}

# Baum-Welch: each weight becomes its share of the expected counts. A little smoothing keeps new words possible.
for _ in range(60):
    posterior = hmm.distribution(**weights, **observe(WORDS))
    weights = {name: normalized(posterior.marginals(name).to_dense() + 0.01) for name in weights}

likelier = dict(zip(LETTERS, weights["emit"].argmax(0).tolist(), strict=True))
for state in (0, 1):
    print(f"state {state}:", *(letter for letter in LETTERS if likelier[letter] == state))

(states,) = hmm.distribution(**weights, **observe(["marmalade"])).argmax().labels("X")
print("marmalade:", *states.tolist())

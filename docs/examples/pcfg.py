"""A dense PCFG, in which every rule is possible, learns from examples alone that brackets must balance."""

import itertools

import torch

import patterned as pt

# X[b,i,j,A] is the chance that symbol A yields the words from i up to j. Symbol 0 is the start.
RULES = """
shape word[batch,n], X[batch,n+1,n+1,symbols]
Z[b] += X[b,0,length[b],0]
X[b,i,i+1,A] += emit[A,word[b,i]]
X[b,i,j,A] += rule[A,B,C] * X[b,i,k,B] * X[b,k,j,C] if i < k < j
"""
SYMBOLS = 8


def strings(length):
    return ["".join(brackets) for brackets in itertools.product("()", repeat=length)]


def is_balanced(string):
    depths = list(itertools.accumulate(1 if bracket == "(" else -1 for bracket in string))
    return min(depths) == depths[-1] == 0


def log_probabilities(batch):
    binary, lexical = scores.log_softmax(1).split([SYMBOLS**2, 2], 1)
    word = [["()".find(bracket) for bracket in string.ljust(10)] for string in batch]  # -1 pads
    return pcfg(rule=binary.unflatten(1, (SYMBOLS, SYMBOLS)), emit=lexical, word=word, length=list(map(len, batch)))


@torch.no_grad()
def report(when):
    """Of the probability that goes to strings of 10 brackets, how much do the 42 balanced ones get?"""
    shares = log_probabilities(strings(10)).softmax(0)
    print(f"{when} training: {shares[[is_balanced(string) for string in strings(10)]].sum():.0%} balanced")


torch.manual_seed(0)
pcfg = pt.GrammarModule(RULES, semiring=pt.LogSemiring(), dense=True)
scores = torch.nn.Parameter(torch.randn(SYMBOLS, SYMBOLS**2 + 2))
optimizer = torch.optim.Adam([scores], lr=0.3, betas=(0.8, 0.9))
examples = [string for length in (2, 4, 6, 8) for string in strings(length) if is_balanced(string)]
report("before")
for _ in range(100):
    optimizer.zero_grad()
    (-log_probabilities(examples).mean()).backward()
    optimizer.step()
report("after")

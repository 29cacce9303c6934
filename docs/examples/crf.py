"""A linear-chain CRF whose potentials come from a neural network. It learns to tag a running parity."""

import torch

import patterned as pt

LOG = pt.LogSemiring()
RULES = """
Z[b] += X[b,-1,y]
X[b,0,y] += first[y] * score[b,0,0,y]
X[b,t,y] += X[b,t-1,x] * score[b,t,x,y]
"""


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = torch.nn.Sequential(torch.nn.Embedding(2, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4))
        self.chain = pt.GrammarModule(RULES, {"first": torch.zeros(2)}, semiring=LOG)

    def scores(self, bits):
        """For each position, a score for every pair of the tag before and the tag here."""
        return self.network(bits).unflatten(-1, (2, 2))

    def loss(self, bits, tags):
        scores, before = self.scores(bits), torch.nn.functional.pad(tags, (1, -1))
        gold = torch.nn.functional.one_hot(2 * before + tags, 4).view_as(scores).log()
        return (self.chain(score=scores).to_dense() - self.chain(score=scores + gold).to_dense()).mean()

    def tag(self, bits):
        # The gradient of the best path's score marks the scores that it uses.
        scores = self.scores(bits).detach().requires_grad_()
        pt.sum_product(self.chain.fgg(score=scores), semiring=pt.ViterbiSemiring()).sum().backward()
        return scores.grad.sum(2).argmax(2)


torch.manual_seed(0)
tagger = Tagger()
optimizer = torch.optim.Adam(tagger.parameters(), lr=0.1)
for _ in range(40):
    bits = torch.randint(2, (16, 6))
    optimizer.zero_grad()
    tagger.loss(bits, bits.cumsum(1) % 2).backward()
    optimizer.step()

print(tagger.tag(torch.tensor([[1, 0, 0, 1, 1, 0, 1, 1]]))[0].tolist())

"""A linear-chain CRF, whose scores come from a neural network, learns to mark the text inside quotation marks.

The network sees one character at a time, so only the chain can know whether a mark opens or closes.
"""

import torch

import patterned as pt

# score[b,t,x,y] is that of tag y at position t, after tag x. The tag before the text is 0.
RULES = """
Z[b] += X[b,-1,y]
X[b,0,y] += score[b,0,0,y]
X[b,t,y] += X[b,t-1,x] * score[b,t,x,y]
"""
ALPHABET = '" abcdefghijklmnopqrstuvwxyz'


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = torch.nn.Sequential(
            torch.nn.Embedding(len(ALPHABET), 8), torch.nn.Tanh(), torch.nn.Linear(8, 4), torch.nn.Unflatten(-1, (2, 2))
        )
        self.chain = pt.GrammarModule(RULES, semiring=pt.LogSemiring(), dense=True)

    def loss(self, text, tags):
        score, before = self.network(text), torch.nn.functional.pad(tags, (1, -1))
        right = score.flatten(2).gather(2, (2 * before + tags)[..., None]).sum((1, 2))
        return (self.chain(score=score) - right).mean()

    def forward(self, text):
        return self.chain.distribution(score=self.network(text))


torch.manual_seed(0)
tagger = Tagger()
optimizer = torch.optim.Adam(tagger.parameters(), lr=0.1)
sentence = 'one says "left" and the other "no right" again'
characters = torch.tensor([[ALPHABET.index(character) for character in sentence]])
print(f"entropy before training: {tagger(characters).entropy().item():.0f} nats")

for _ in range(60):
    text = torch.randint(len(ALPHABET), (16, 12)) * (torch.rand(16, 12) > 0.2)  # random, and rich in quotation marks
    optimizer.zero_grad()
    tagger.loss(text, tags=(text == 0).cumsum(1) % 2).backward()
    optimizer.step()

taggings = tagger(characters)
print(f"entropy after training: {taggings.entropy().item():.0f} nats")
print(sentence)
print("".join(".^"[tag] for tag in taggings.argmax().labels("X")[0]))

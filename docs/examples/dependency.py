"""Dependency parsing with Eisner's algorithm: train on four model-labelled trees, then parse a longer sentence."""

import torch

import patterned as pt

# Right[i,j] is the words from i to j under the head i, and Left[i,j] those under j. ToRight and ToLeft end in a new
# arc from that head to the other end. arc[d,h] scores head h for word d, and arc[d,d] scores d as the root.
RULES = """
shape arc[n,n], Left[n,n], Right[n,n]
Z += Left[0,r] * arc[r,r] * Right[r,n-1]
Left[i,i] += one
Right[i,i] += one
ToLeft[i,j] += Right[i,k] * Left[k+1,j] * arc[i,j] if i <= k < j
ToRight[i,j] += Right[i,k] * Left[k+1,j] * arc[j,i] if i <= k < j
Left[i,j] += Left[i,k] * ToLeft[k,j] if i <= k < j
Right[i,j] += ToRight[i,k] * Right[k,j] if i < k <= j
"""
CLASSES = ["the a", "old small", "dog cat bird garden", "sees chases sleeps", "in near"]
TAGS = {word: tag for tag, words in enumerate(CLASSES) for word in words.split()}
TREES = {  # the position of each word's head
    "the old dog sleeps": [2, 2, 3, 3],
    "a cat chases the small bird": [1, 2, 2, 5, 5, 2],
    "the cat sees a dog in the garden": [1, 2, 2, 4, 2, 2, 7, 5],
    "a bird near the cat sees the dog": [1, 5, 1, 4, 2, 5, 7, 5],
}


def arcs(sentence):
    """An arc's score depends on the classes of its two words, on its direction and on its length."""
    tags = torch.tensor([TAGS[word] for word in sentence.split()])
    offset = torch.arange(len(tags)) - torch.arange(len(tags))[:, None]
    return affinity[tags[:, None], tags, offset.sign() + 1] - 0.5 * offset.abs()


parser = pt.GrammarModule(RULES, semiring=pt.LogSemiring(), dense=True)
affinity = torch.nn.Parameter(torch.zeros(len(CLASSES), len(CLASSES), 3))
optimizer = torch.optim.SGD([affinity], lr=0.5)
for _ in range(20):
    optimizer.zero_grad()
    for sentence, heads in TREES.items():
        arc = arcs(sentence)
        (parser(arc=arc) - arc[range(len(heads)), heads].sum()).backward()
    optimizer.step()

sentence = "the small dog chases a cat near the old garden"
words, trees = sentence.split(), parser.distribution(arc=arcs(sentence))
heads, chances = trees.argmax().labels("arc"), trees.marginals("arc").to_dense()
for d, h in enumerate(heads):
    print(f"{words[d]:>6} <- {'(root)' if h == d else words[h]:6} {chances[d, h]:.1f}")

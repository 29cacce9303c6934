"""Train the weights of a probabilistic context-free grammar on sentences alone, then parse with it."""

import torch

import patterned as pt

LOG = pt.LogSemiring()
RULES = """
Z[b] += X[b,0,j,0] * last[b,j]
X[b,i,i,A] += emit[A,w] * word[b,i,w]
X[b,i,j,A] += rule[A,B,C] * X[b,i,k,B] * X[b,k+1,j,C]
"""
SYMBOLS = ["S", "VP", "PP", "NP", "V", "P"]
BINARY = ["S NP VP", "VP V NP", "VP VP PP", "NP NP PP", "PP P NP"]
LEXICON = {"we": "NP", "fish": "NP", "forks": "NP", "eat": "V", "sleep": "VP", "with": "P"}
SENTENCES = ["we eat fish", "we sleep with fish", "fish sleep", "we eat fish with forks", "we sleep with forks"]


class PCFG(torch.nn.Module):
    """Only the listed rules exist, so the weights are patterned, and only those rules have parameters."""

    def __init__(self):
        super().__init__()
        self.rules = torch.tensor([[SYMBOLS.index(symbol) for symbol in rule.split()] for rule in BINARY]).T
        self.entries = torch.tensor([[SYMBOLS.index(tag), number] for number, tag in enumerate(LEXICON.values())]).T
        self.scores = torch.nn.Parameter(torch.zeros(len(BINARY) + len(LEXICON)))

    def grammar(self, sentences):
        parents = torch.cat([self.rules[0], self.entries[0]])
        logs = self.scores - LOG.scatter(self.scores, parents, len(SYMBOLS))[parents]
        binary, lexical = logs.split([len(BINARY), len(LEXICON)])
        numbers = [[list(LEXICON).index(word) for word in sentence.split()] for sentence in sentences]
        longest, listed, one_hot = (
            max(map(len, numbers)),
            pt.PatternedTensor.from_coordinates,
            pt.PatternedTensor.one_hot,
        )
        return pt.parse_fgg(
            RULES,
            rule=listed(self.rules, binary, (len(SYMBOLS),) * 3, semiring=LOG),
            emit=listed(self.entries, lexical, (len(SYMBOLS), len(LEXICON)), semiring=LOG),
            word=one_hot([row + [0] * (longest - len(row)) for row in numbers], len(LEXICON), semiring=LOG),
            last=one_hot([len(row) - 1 for row in numbers], longest, semiring=LOG),
        )

    def forward(self, sentences):
        return pt.sum_product(self.grammar(sentences), semiring=LOG)


def brackets(derivation, words):
    values, children = derivation.values(), derivation.children.values()
    inside = " ".join(brackets(child, words) for child in children) or words[values["i"]]
    return f"({SYMBOLS[values['A']]} {inside})"


model = PCFG()
optimizer = torch.optim.Adam(model.parameters(), lr=0.2)
for _ in range(40):
    optimizer.zero_grad()
    (-model(SENTENCES).sum()).backward()
    optimizer.step()

# The other sentences attach "with" to the verb phrase, so the ambiguous one now does too.
sentence = "we eat fish with forks"
(tree,) = pt.viterbi(model.grammar([sentence]), (0,)).children.values()
print(brackets(tree, sentence.split()))

"""A PCFG with listed rules learns their weights from sentences alone, then ranks the parses of an ambiguous one."""

import torch

import patterned as pt

# Rule r rewrites parent[r] as left[r] and right[r], so the work grows with the number of rules that exist.
RULES = """
shape word[batch,n], X[batch,n+1,n+1,symbols]
Z[b] += X[b,0,length[b],0]
X[b,i,i+1,tag[word[b,i]]] += emit[word[b,i]]
X[b,i,j,parent[r]] += rule[r] * X[b,i,k,left[r]] * X[b,k,j,right[r]] if i < k < j
"""
SYMBOLS = ["S", "VP", "PP", "NP", "V", "P"]
BINARY = ["S NP VP", "VP V NP", "VP VP PP", "NP NP PP", "PP P NP"]
LEXICON = {"we": "NP", "fish": "NP", "forks": "NP", "eat": "V", "sleep": "VP", "with": "P"}
SENTENCES = ["we eat fish", "we sleep with fish", "fish sleep", "fish with forks sleep", "we sleep with forks"]

parent, left, right = torch.tensor([[SYMBOLS.index(symbol) for symbol in rule.split()] for rule in BINARY]).T
tag = torch.tensor([SYMBOLS.index(symbol) for symbol in LEXICON.values()])
tables = {"parent": parent, "left": left, "right": right, "tag": tag}
pcfg = pt.GrammarModule(RULES, tables, sizes={"symbols": len(SYMBOLS)})


def parses(sentences, rule, emit):
    rows = [[list(LEXICON).index(word) for word in sentence.split()] for sentence in sentences]
    padded = [row + [-1] * (max(map(len, rows)) - len(row)) for row in rows]
    return pcfg.distribution(rule=rule, emit=emit, word=padded, length=list(map(len, rows)))


def brackets(labels, words, i, j):
    """Write out the span from i up to j. labels[i,j] is its symbol, or -1 if it is no phrase."""
    splits = [k for k in range(i + 1, j) if labels[i, k] >= 0 and labels[k, j] >= 0]
    inside = " ".join(brackets(labels, words, *span) for k in splits for span in [(i, k), (k, j)])
    return f"({SYMBOLS[labels[i, j]]} {inside or words[i]})"


# Inside-outside: each rule gets its share of the expected uses of its parent.
rule, emit = torch.ones(len(BINARY)), torch.ones(len(LEXICON))
sentence = "we eat fish with forks"
for _ in range(10):
    posterior = parses([*SENTENCES, sentence], rule, emit)
    rule, emit = posterior.marginals("rule").to_dense(), posterior.marginals("emit").to_dense()
    uses = torch.zeros(len(SYMBOLS)).index_add(0, parent, rule).index_add(0, tag, emit)
    rule, emit = rule / uses[parent], emit / uses[tag]

best, words = parses([sentence], rule, emit).topk(2), sentence.split()
for chance, labels in zip(best.log_prob[:, 0].exp(), best.labels("X")[:, 0], strict=True):
    print(f"{chance:.0%}", brackets(labels, words, 0, len(words)))

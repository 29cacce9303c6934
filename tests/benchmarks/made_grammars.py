"""Synthetic grammars as parsed JSON."""

import math

import numpy as np


def grammar(types, rules, sizes, weights):
    """Rules are (lhs, node labels, edges, externals); the first one's left side is the start."""

    def rhs(nodes, edges, externals):
        edges = [{"label": label, "attachments": attachments} for label, attachments in edges]
        return {"nodes": [{"label": label} for label in nodes], "edges": edges, "externals": externals}

    return {
        "grammar": {
            "terminals": {name: {"type": types[name]} for name in weights},
            "nonterminals": {name: {"type": kind} for name, kind in types.items() if name not in weights},
            "start": rules[0][0],
            "rules": [{"lhs": lhs, "rhs": rhs(*rest)} for lhs, *rest in rules],
        },
        "interpretation": {
            "domains": {name: {"class": "range", "size": size} for name, size in sizes.items()},
            "factors": {name: {"function": "finite", "weights": values} for name, values in weights.items()},
        },
    }


def chain(length):
    """Nonterminals that each either stop or go on to the next."""
    rules = [(f"X{n}", [], [("go", []), (f"X{n + 1}", [])], []) for n in range(length)]
    rules += [(f"X{n}", [], [("stop", [])], []) for n in range(length + 1)]
    types = {name: [] for name in ["go", "stop", *(f"X{n}" for n in range(length + 1))]}
    return grammar(types, rules, {}, {"go": 0.5, "stop": 0.5})


def spread(rng, total, *shape):
    """Random weights that sum to `total` for each index of the first axis."""
    return (total * rng.dirichlet(np.ones(math.prod(shape[1:])), shape[0])).reshape(shape).tolist()


def hmm(states):
    """The sum over all strings, which is a dense linear system."""
    rng = np.random.default_rng(0)
    types = {"Z": [], "From": ["state"], "first": ["state"], "last": ["state"]}
    types |= {"next": ["state", "state"], "says": ["state", "word"]}
    rules = [
        ("Z", ["state"], [("first", [0]), ("From", [0])], []),
        ("From", ["state"], [("last", [0])], [0]),
        ("From", ["state", "word", "state"], [("says", [0, 1]), ("next", [0, 2]), ("From", [2])], [0]),
    ]
    weights = {"first": spread(rng, 1, 1, states)[0], "last": rng.uniform(0, 0.1, states).tolist()}
    weights |= {"next": spread(rng, 0.9, states, states), "says": spread(rng, 1, states, 2 * states)}
    return grammar(types, rules, {"state": states, "word": 2 * states}, weights)


def dense_pcfg(symbols):
    """The sum over all trees, with every binary rule in one table."""
    rng = np.random.default_rng(0)
    types = {"Z": [], "Tree": ["symbol"], "top": ["symbol"], "branch": ["symbol"] * 3, "leaf": ["symbol", "word"]}
    rules = [
        ("Z", ["symbol"], [("top", [0]), ("Tree", [0])], []),
        ("Tree", ["symbol", "word"], [("leaf", [0, 1])], [0]),
        ("Tree", ["symbol"] * 3, [("Tree", [1]), ("Tree", [2]), ("branch", [0, 1, 2])], [0]),
    ]
    weights = {"top": spread(rng, 1, 1, symbols)[0], "leaf": spread(rng, 0.5, symbols, 4 * symbols)}
    weights["branch"] = spread(rng, 0.4, symbols, symbols, symbols)
    return grammar(types, rules, {"symbol": symbols, "word": 4 * symbols}, weights)


def listed_pcfg(symbols, rules_each=20):
    """The sum over all trees, with a nonterminal for each symbol and a factor for each rule."""
    rng, names = np.random.default_rng(0), [f"N{number}" for number in range(symbols)]
    rules, weights = [], {}
    for name, chances in zip(names, spread(rng, 0.4, symbols, rules_each - 1), strict=True):
        bodies = [[], *rng.choice(names, (rules_each - 1, 2)).tolist()]
        for body, chance in zip(bodies, [0.5, *chances], strict=True):
            factor = f"p{len(rules)}"
            weights[factor] = chance
            rules.append((name, [], [(label, []) for label in [factor, *body]], []))
    return grammar({name: [] for name in [*names, *weights]}, rules, {}, weights)

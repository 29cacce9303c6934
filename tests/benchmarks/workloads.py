"""Synthetic grammars as parsed JSON."""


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


def chain(length, kind):
    """Nonterminals that each depend on the next: by a product, by a sum, or with a loop of their own."""
    rules = [(f"X{n}", [], [("p", []), (f"X{n + 1}", [])], []) for n in range(length)]
    if kind != "products":
        rules += [(f"X{n}", [], [("q", [])] + [(f"X{n}", [])] * (kind == "loops"), []) for n in range(length)]
    types = {name: [] for name in ["p", "q", *(f"X{n}" for n in range(length + 1))]}
    weights = {"p": 1.0 if kind == "products" else 0.5, "q": 0.5}
    return grammar(types, [*rules, (f"X{length}", [], [], [])], {}, weights)

"""Writing small grammars in tests, and solving them densely."""

import math

import torch
from hypothesis import assume, reject
from hypothesis import strategies as st
from strategies import as_plain, dense_einsum, twins

import patterned as pt


def build(rules, weights, sizes=None):
    """A grammar from rules such as "X:i <- m:ij X:j". Letters have the domain D, unless `sizes` has theirs."""
    sizes, fgg = sizes or {}, pt.FGG()
    for number, rule in enumerate(rules):
        rhs, nodes = pt.Graph(), {}
        (lhs, externals), _, *edges = (word.partition(":")[::2] for word in rule.split())
        for letter in dict.fromkeys(externals + "".join(letters for _, letters in edges)):
            domain = next((name for name in sizes if letter in name), "D")
            nodes[letter] = rhs.new_node(domain)
            fgg.add_domain(pt.NodeLabel(domain), pt.RangeDomain(sizes[domain]))
        for name, letters in edges:
            if name:  # ":k" is a node on no edge
                terminal = name in weights
                rhs.new_edge(name, [nodes[x] for x in letters], is_terminal=terminal, is_nonterminal=not terminal)
        rhs.ext = [nodes[letter] for letter in externals]
        label = fgg.new_rule(lhs, rhs).lhs
        if not number:
            fgg.start = label
    for name, values in weights.items():
        if not isinstance(values, torch.Tensor | pt.PatternedTensor):
            values = torch.tensor(values, dtype=torch.float64, requires_grad=True)
        fgg.new_finite_factor(name, values)
    return fgg


def takes(fgg, way, **options):
    """Whether some part of a grammar runs in a way, when that is asked for."""
    return way in pt.SumProduct.prepare(fgg, way=way, **options).program.summary().ways


def solve_by(way, fgg, **options):
    """The sum-product of a grammar that must be able to take a way."""
    assert takes(fgg, way, **options)
    return pt.sum_product(fgg, way=way, **options)


def gradient(fgg, name):
    return fgg.factors[name].weights.grad.to_dense()


@st.composite
def random_grammars(draw, semiring, recursive=True):
    """A grammar whose weights are small enough to converge as a rule, and the twins of its factors."""
    sizes = {"A": draw(st.sampled_from([2, 3, 4, 1])), "B": draw(st.sampled_from([2, 3, 4, 6, 0]))}
    types = st.lists(st.sampled_from("AAB"), max_size=2)
    nonterminals = {f"X{n}": draw(types) for n in range(draw(st.integers(1, 3)))}
    fgg, factors = pt.FGG(), {}
    for name, size in sizes.items():
        fgg.add_domain(pt.NodeLabel(name), pt.RangeDomain(size))
    for number, (lhs, lhs_type) in enumerate(nonterminals.items()):
        for alternative in range(draw(st.integers(1, 3))):
            rhs = pt.Graph()

            def attach(domains, rhs=rhs):
                nodes = []
                for domain in domains:
                    known = [node for node in rhs.nodes() if node.label.name == domain]
                    fresh = not known or (len(rhs.nodes()) < 4 and draw(st.booleans()))
                    nodes.append(rhs.new_node(domain) if fresh else draw(st.sampled_from(known)))
                return nodes

            rhs.ext = attach(lhs_type)
            allowed = list(nonterminals)[0 if recursive and alternative else number + 1 :]
            for name in draw(st.lists(st.sampled_from(allowed), max_size=2)) if allowed else ():
                rhs.new_edge(name, attach(nonterminals[name]), is_nonterminal=True)
            attach(draw(st.lists(st.sampled_from("AB"), max_size=1)))
            for position in range(draw(st.integers(1, 2))):
                nodes, name = attach(draw(st.lists(st.sampled_from("AAB"), max_size=3))), f"t{len(factors)}"
                rhs.new_edge(name, nodes, is_terminal=True)
                scale = 1.0 if position else 0.1 / max(1, math.prod(fgg.shape(rhs.nodes())))
                factors[name] = draw(twins(fgg.shape(nodes), semiring, scale=scale))
            fgg.new_rule(lhs, rhs)
    fgg.start = "X0"
    for name, factor in factors.items():
        fgg.new_finite_factor(name, factor.patterned)
    return fgg, factors


def dense_solution(fgg, factors, semiring):
    """Every nonterminal's plain weights, by iterating the dense equations under autograd."""
    values = {name: as_plain(factor.dense, semiring) for name, factor in factors.items()}
    values |= {x.name: torch.zeros(fgg.shape(x), dtype=torch.float64) for x in fgg.nonterminals()}
    settled = 0
    for step in range(1, 400):
        sums = {}
        for rule in fgg.all_rules():
            nodes, edges = rule.rhs.nodes(), rule.rhs.edges()
            sizes = dict(zip(nodes, fgg.shape(nodes), strict=True))
            operands = [values[edge.label.name] for edge in edges]
            term = dense_einsum(operands, [edge.nodes for edge in edges], rule.rhs.ext, sizes, semiring)
            total = sums.get(rule.lhs.name, 0 * term)
            sums[rule.lhs.name] = total + term if semiring in ("real", "log") else torch.maximum(total, term)
        if not settled and all(torch.allclose(x, values[name], rtol=1e-15, atol=0) for name, x in sums.items()):
            settled = step
        values |= sums
        if settled and step >= 2 * settled + 20:  # gradients settle later than values, and zeros hide theirs
            assume(all(x.isfinite().all() for x in sums.values()))
            return values
    reject()

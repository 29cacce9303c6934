"""A linear-chain model whose examples have their own lengths, and its answers in plain torch."""

import torch

import patterned as pt

CHAIN = """
shape X[B,T,S]
Z[b] += X[b,length[b]-1,s]
X[b,0,s] += score[b,0,s]
X[b,t,s] += X[b,t-1,r] * move[r,s] * score[b,t,s]
"""
#: Each semiring's sum along an axis, and its product.
OPERATIONS = {
    pt.LogSemiring: (torch.logsumexp, torch.add),
    pt.ViterbiSemiring: (torch.amax, torch.add),
    pt.RealSemiring: (torch.sum, torch.mul),
}


class Chain:
    """Random inputs on a device, with the totals and the gradients that they should give."""

    def __init__(self, device, semiring=pt.LogSemiring, lengths=(6, 3, 2), states=4, tables_on=None):
        generator = torch.Generator().manual_seed(sum(lengths))
        score, move, seed = (
            torch.rand(shape, generator=generator, dtype=torch.float64)
            for shape in ((len(lengths), max(lengths), states), (states, states), (len(lengths),))
        )
        self.device, self.seed, self.on_host = device, seed.to(device), {"score": score, "move": move}
        self.weights = {name: x.to(device, copy=True).requires_grad_() for name, x in self.on_host.items()}
        self.inputs = self.weights | {"length": torch.tensor(lengths).to(tables_on or device)}

        (total, times), rows = OPERATIONS[semiring], [score.requires_grad_()[:, 0]]
        for t in range(1, max(lengths)):
            rows.append(times(total(times(rows[-1][:, :, None], move.requires_grad_()), 1), score[:, t]))
        self.totals = torch.stack([total(rows[length - 1][b], 0) for b, length in enumerate(lengths)])
        self.marginals = torch.autograd.grad(self.totals.sum(), score, retain_graph=True)[0]
        self.expected = [self.totals, *torch.autograd.grad(self.totals, (score, move), seed)]

    def gradients(self, totals):
        return torch.autograd.grad(totals, list(self.weights.values()), self.seed)

    def step(self, module):
        """The totals and their gradients, with no look at either."""
        return [totals := module(**self.inputs), *self.gradients(totals)]

    def check(self, found):
        assert {x.device for x in found} == {self.device}
        torch.testing.assert_close([x.cpu() for x in found], self.expected, rtol=1e-12, atol=1e-13)


def chain_module(semiring=pt.LogSemiring):
    """A semiring of its own keeps it from the shortcuts of other modules."""
    return pt.GrammarModule(CHAIN, semiring=semiring(), dense=True, way="loops")


def warm_module(device, semiring=pt.LogSemiring, **how):
    module, chain = chain_module(semiring), Chain(device, semiring, **how)
    chain.check(chain.step(module))
    return module

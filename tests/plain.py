"""A slow, plain evaluation of the whole notation, term by term. It uses nothing of the library.

The notation is nearly Python, so `ast` reads it. Each tensor with axes must be given, or have a `shape`.
"""

import ast
import itertools
import math
import re
from collections import defaultdict
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

_LINE = re.compile(r"(.*?)\s*(\+|\*|max|min)=\s*(.*?)(?: if (.*))?")
# Terms that differ by less than this share might be in either order after other roundings.
_TIE = 1e-11


class Number:
    """A float that remembers its slope by each number that it was made from. In the chain rule 0 · ∞ is 0."""

    _count = itertools.count()

    def __init__(self, value, *sources):
        self.value, self.sources, self.age = np.float64(value), sources, next(self._count)

    def __add__(self, other):
        return Number(self.value + (other := lifted(other)).value, (1, self), (1, other))

    def __mul__(self, other):
        return Number(self.value * (other := lifted(other)).value, (other.value, self), (self.value, other))

    def __pow__(self, other):
        a, b = self.value, (other := lifted(other)).value
        return Number(a**b, (times(b, a ** (b - 1)), self), (times(a**b, np.log(a)), other))

    def __truediv__(self, other):
        a, b = self.value, (other := lifted(other)).value
        return Number(a / b, (1 / b, self), (-times(a / b, 1 / b), other))

    def __neg__(self):
        return self * -1

    def __sub__(self, other):
        return self + -other

    def __abs__(self):
        return Number(abs(self.value), (np.sign(self.value), self))

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other):
        return -self + other

    def __rtruediv__(self, other):
        return lifted(other) / self

    def __rpow__(self, other):
        return lifted(other) ** self


def lifted(x):
    return x if isinstance(x, Number) else Number(x)


def times(a, b):
    return 0.0 if a == 0 or b == 0 else a * b


def exp(x):
    return Number(value := np.exp((x := lifted(x)).value), (value, x))


def log(x):
    return Number(np.log((x := lifted(x)).value), (1 / x.value, x))


class Semiring(NamedTuple):
    """`add` takes two numbers, or is 1 or −1 for the greater or the lesser. So may `mul` be."""

    zero: float
    one: float
    add: object
    mul: object


def log_add(a, b):
    total = np.logaddexp(a.value, b.value)
    return Number(total, *((np.exp(x.value - total), x) for x in (a, b) if x.value > -math.inf))


def _real_mul(a, b):
    return Number(times(a.value, b.value), (b.value, a), (a.value, b))


REAL, LOG = Semiring(0, 1, Number.__add__, _real_mul), Semiring(-math.inf, 0, log_add, Number.__add__)
VITERBI, MIN_PLUS = Semiring(-math.inf, 0, 1, Number.__add__), Semiring(math.inf, 0, -1, Number.__add__)


class Equations:
    """A cell is a name and some indices. A factor is a cell, or a function with cells and numbers for its operands."""

    def __init__(self, text, sizes, inputs):
        self.inputs, self.aggregators, self.terms = inputs, {}, defaultdict(list)
        self.shapes, self._sizes = {name: np.shape(x) for name, x in inputs.items()}, dict(sizes)
        lines = [line.strip() for line in text.strip().splitlines()]
        shapes = [x for line in lines if line.startswith("shape ") for x in _parsed(f"[{line[6:]}]").elts]
        for name, lengths in map(_mention, shapes):
            pairs = zip(lengths, self.shapes.get(name, ()), strict=False)
            self._sizes |= {x.id: length for x, length in pairs if isinstance(x, ast.Name)}
        for name, lengths in map(_mention, shapes):
            self.shapes[name] = tuple(max(0, eval(_compiled(x), dict(self._sizes))) for x in lengths)
        rules = [_LINE.fullmatch(line).groups() for line in lines if not line.startswith("shape ")]
        self.aggregators = {_mention(_parsed(lhs))[0]: aggregator for lhs, aggregator, *_ in rules}
        self.start = next(iter(self.aggregators))
        for lhs, aggregator, body, condition in rules:
            products = _written_out(_parsed(body))
            for own in [[x] for x in products] if aggregator == "+" else [products]:
                self._list(_parsed(lhs), own, _parsed(condition or "True"))

    def cells(self, name):
        return [(name, at) for at in np.ndindex(*self.shapes.get(name, ()))]

    def _list(self, lhs, products, condition):
        nodes = [x for root in (lhs, condition, *itertools.chain(*products)) for x in ast.walk(root)]
        mentions = [_mention(x) for x in nodes if isinstance(x, ast.Subscript)]
        within = [x for root in (condition, *(x for _, own in mentions for x in own)) for x in ast.walk(root)]
        variables = sorted({x.id for x in within if isinstance(x, ast.Name)} - {*self._sizes, *self.shapes, "abs"})
        scope = self._sizes | {name: _Table(values) for name, values in self.inputs.items()} | {"cell": self._cell}
        left, *rights = (self._code(own, {*variables, *self._sizes}, scope) for own in ([lhs], *products))
        for values in itertools.product(*(range(self._length(x, mentions)) for x in variables)):
            scope.update(zip(variables, values, strict=True))
            if _truth(condition, scope) == 1 and (cells := _unless_off(left, scope)) is not None:
                present = [x for right in rights if (x := _unless_off(right, scope)) is not None]
                self.terms[cells[0]] += [present] if present else []

    def _length(self, variable, mentions):
        """That of the shortest axis on which it stands alone, or else shifted, or else more than it can need."""
        axes = [(ast.unparse(x), n) for name, own in mentions for x, n in zip(own, self.shapes[name], strict=True)]
        for form in variable, rf"{variable} [-+] \d+":
            if lengths := [n for index, n in axes if re.fullmatch(form, index)]:
                return min(lengths)
        return 2 * max([*self._sizes.values(), *(n for _, n in axes)]) + 2

    def _cell(self, name, *at):
        if not all(0 <= x < n for x, n in zip(at, self.shapes.get(name, ()), strict=True)):
            raise IndexError
        return name, at

    def _code(self, factors, numbers, scope):
        def source(node):
            if isinstance(node, ast.Set | ast.Constant | ast.UnaryOp):
                operands = _Operands()
                body = ast.unparse(operands.visit(_parsed(ast.unparse(node).strip("{}"))))
                scope[name := f"braces{len(scope)}"] = f"lambda _: {body}"
                own = (x.id if isinstance(x, ast.Name) and x.id in numbers else source(x) for x in operands.found)
                return f"({name}, [{', '.join(own)}])"
            name, indices = _mention(node)
            ends = (
                f"{n}{x}" if re.fullmatch(r"-\d+", x) else x
                for x, n in zip(map(ast.unparse, indices), self.shapes.get(name, ()), strict=True)
            )
            return f"cell({name!r}, {', '.join(ends)})"

        return compile(f"[{', '.join(source(x) for x in factors if ast.unparse(x) != 'one')}]", "product", "eval")


class Evaluation:
    """That of equations without cycles. `picks` says for some ties, by their places, which of the best is taken."""

    def __init__(self, equations, semiring, picks=()):
        self._equations, self._semiring, self._picks = equations, semiring, dict(picks)
        self.cells, self.ties, self._turns = {}, {}, []
        with np.errstate(all="ignore"):
            self.results = list(map(self._value, equations.cells(equations.start)))
        self.value = np.reshape([x.value for x in self.results], equations.shapes.get(equations.start, ()))

    def gradients(self, seeds):
        """Those of the inputs, and the ties that any flow passes through."""
        seeded = zip(self.results, np.ravel(seeds), strict=True)
        flows, numbers = defaultdict(float), {x.age: x for x in self.results}
        for x, seed in seeded:
            flows[x.age] += seed * (math.isfinite(self._semiring.zero) or x.value != self._semiring.zero)
        with np.errstate(all="ignore"):
            for age in range(max(numbers, default=0), min((x.age for x in self.cells.values()), default=0) - 1, -1):
                for slope, source in numbers[age].sources if flows.get(age) else ():
                    numbers[source.age] = source
                    flows[source.age] += times(flows[age], slope)
        found = {name: np.zeros(np.shape(x)) for name, x in self._equations.inputs.items()}
        for (name, at), x in self.cells.items():
            if name in found:
                found[name][at] = flows[x.age]
        return found, {place: count for place, (age, count) in self.ties.items() if flows.get(age)}

    def _value(self, cell):
        if cell not in self.cells:
            (name, at), equations, (zero, one, add, mul) = cell, self._equations, self._semiring
            self._turns.append((cell, itertools.count()))
            if name in equations.inputs:
                self.cells[cell] = Number(np.asarray(equations.inputs[name])[at])
            else:
                terms = [self._folded(add, zero, list(map(self._product, x))) for x in equations.terms.get(cell, ())]
                operation = {"+": add, "*": mul, "max": 1, "min": -1}[aggregator := equations.aggregators[name]]
                if aggregator == "+" and not callable(add) and math.isfinite(zero):
                    terms.append(Number(zero))  # a choice has a kink where its best term is zero, as max(0, x) has
                self.cells[cell] = self._folded(operation, one if aggregator == "*" else zero, terms)
            self._turns.pop()
        return self.cells[cell]

    def _product(self, factors):
        numbers, (zero, one, _, mul) = list(map(self._factor, factors)), self._semiring
        return (
            Number(zero)
            if math.isinf(zero) and any(x.value == zero for x in numbers)
            else self._folded(mul, one, numbers)
        )

    def _factor(self, factor):
        if isinstance(factor[1], tuple):
            return self._value(factor)
        functions = {"exp": exp, "log": log, "sqrt": lambda x: lifted(x) ** 0.5}
        functions |= {
            name: lambda *x, sign=sign: self._folded(sign, 0, list(map(lifted, x)))
            for name, sign in (("max", 1), ("min", -1))
        }
        return lifted(
            eval(factor[0], functions)([self._value(x) if isinstance(x, tuple) else Number(x) for x in factor[1]])
        )

    def _folded(self, operation, neutral, numbers):
        if len(numbers) < 2 or callable(operation):
            return reduce(operation, numbers) if numbers else Number(neutral)
        if any(np.isnan(x.value) for x in numbers):
            return Number(math.nan)
        best = operation * max(operation * x.value for x in numbers)
        tied = list(
            {
                x.age: x
                for x in numbers
                if math.isclose(x.value, best, rel_tol=_TIE, abs_tol=_TIE * bool(self._semiring.zero))
            }.values()
        )
        place = self._turns[-1][0], next(self._turns[-1][1])
        found = Number(best, (1, tied[self._picks.get(place, 0)]))
        if len(tied) > 1:
            self.ties[place] = found.age, len(tied)
        return found


def all_gradients(equations, semiring, seeds):
    """Those for each way of breaking the ties that matter, one by one."""
    waiting = [{}]
    while waiting:
        gradients, ties = Evaluation(equations, semiring, picks := waiting.pop()).gradients(seeds)
        yield gradients
        for place, count in ties.items():
            if place not in picks:
                waiting += [picks | {place: pick} for pick in range(1, count)]
                picks = picks | {place: 0}


class _Operands(ast.NodeTransformer):
    def __init__(self):
        self.found = []

    def visit_Call(self, node):
        return ast.Call(node.func, list(map(self.visit, node.args)), [])

    def visit_Name(self, node):
        self.found.append(node)
        return _parsed(f"_[{len(self.found) - 1}]")

    visit_Subscript = visit_Name


class _Table:
    def __init__(self, values):
        self.values = np.asarray(values)

    def __getitem__(self, at):
        if np.min(at) < 0:
            raise IndexError
        return int(self.values[at])


def _parsed(text):
    return ast.parse(text, mode="eval").body


def _mention(node):
    if isinstance(node, ast.Name):
        return node.id, []
    return node.value.id, node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def _written_out(node):
    match node:
        case ast.BinOp(left, ast.Add(), right):
            return _written_out(left) + _written_out(right)
        case ast.BinOp(left, ast.Mult(), right):
            return [a + b for a in _written_out(left) for b in _written_out(right)]
    return [[node]]


def _unless_off(code, scope):
    try:
        return eval(code, scope)
    except IndexError:
        return None


def _truth(node, scope):
    """Kleene's logic, in which a comparison whose look-up falls off is ½: neither it nor its negation holds."""
    match node:
        case ast.BoolOp(operator, parts):
            return (min if isinstance(operator, ast.And) else max)(_truth(part, scope) for part in parts)
        case ast.UnaryOp(ast.Not(), part):
            return 1 - _truth(part, scope)
    return 0.5 if (found := _unless_off(_compiled(node), scope)) is None else bool(found)


@cache
def _compiled(node):
    return compile(ast.Expression(node), "expression", "eval")

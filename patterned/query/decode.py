"""From a model's charts to the forest of its derivations."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from .. import thresholds
from ..engine import Tensors
from ..limits import fits_in_memory
from ..rules import Affine, Reference, Rule, RuleSet, variables_in
from ..tensor import PatternedTensor
from ..util import CACHE
from ..util.devices import HOST
from ..walk import OWN, Assembly, Forest, Listed, Piece, Split, assemble, lay_out, split_wide
from .evaluation import Evaluation
from .model import Inside, Model

#: The tensor whose cells are the examples.
_ROOT = f"{OWN}root"
# What the chart, the result and the walk take for each cell.
_CELL_BYTES = 32


def trail_pass(model: Model) -> Evaluation | None:
    """The pass for the greatest weights, if loops can find one best derivation without keeping or moving charts."""
    cells = sum(math.prod(model.shape_of(name)) for name in model.nonterminals)
    is_on_host = model.device == HOST and model.way != "emulated"
    if is_on_host and cells <= thresholds.WALKED_CELLS and fits_in_memory(_CELL_BYTES * cells):
        return None
    evaluation = model.prepare(model.rules, {}, [model.start], best=True, may_differentiate=True)
    return evaluation if [stage.way for stage in evaluation.program.stages] == ["loops"] else None


@torch.no_grad()
def forest_of(model: Model, best: bool, trail: Evaluation | None = None, refuses_zero: bool = False) -> Forest:
    """With the charts of the greatest weights, or of the total ones. From a `trail_pass` it has just one derivation."""
    rules, names = model.rules, model.nonterminals
    inside = model.inside(best, everything=True) if trail is None else Inside.of(trail)
    if refuses_zero:
        model.refuse_impossible(inside)
    model.refuse(totals := model.totals(inside), math.inf, best)
    tensors = inside.charts() | model.logs if trail is None else _best_cells(model, inside)
    split = split_wide(rules, names, model.sizes, {name: x.pattern for name, x in tensors.items()})
    charts, weights = lay_out({_ROOT: PatternedTensor(totals), **_partials(model, split, tensors, best), **tensors})
    listed = {name: chart.listed for name, chart in charts.items() if chart.listed is not None}
    root, places = _root(model)
    key = "walk", root, *split.values(), *listed.items()
    assembly = CACHE.get(key, _assembled, rules, root, split, list(charts), listed, owner=rules)
    return Forest(assembly, charts, weights, {**model.sizes, **places}, model.tables, trail is not None)


def _best_cells(model: Model, inside: Inside) -> dict[str, PatternedTensor]:
    """Those of the charts, and of the dense factors that are large or on a GPU."""
    from ..runtime import Loops

    call, _, storage = inside.point
    (stage,), solved = call.program.stages, inside.point.solved()
    assert isinstance(stage, Loops)
    most = thresholds.WALKED_CELLS if model.device == HOST else -1
    names = [*model.nonterminals, *(name for name, x in model.logs.items() if x.pattern.is_dense and x.numel() > most)]
    found = stage.best_cells(Tensors(zip(call.names, storage, strict=True)), call.settings, solved.memos[0], names)
    cells = {name: PatternedTensor.of(*found[name], -math.inf) for name in names}
    return {name: cells[name] for name in model.nonterminals} | model.logs | cells


def _root(model: Model) -> tuple[Rule, dict[str, int]]:
    """The rule that takes an example to a cell of the start symbol, and the sizes that it needs besides."""
    shape = model.rules.shapes[model.start]
    if model.start_asst is None:
        cell = tuple(range(len(shape)))
        return Rule(Reference(_ROOT, cell if model.batch else ()), (Reference(model.start, cell),), shape), {}
    places = {f"{OWN}start {dim}": index for dim, index in enumerate(model.start_asst)}
    return Rule(Reference(_ROOT, ()), (Reference(model.start, tuple(map(Affine.of, places))),), ()), places


def _partials(
    model: Model, split: Split, tensors: Mapping[str, PatternedTensor], best: bool
) -> dict[str, PatternedTensor]:
    if not split:
        return {}
    rules = CACHE.get(("partials", *split.values()), _partial_rules, model.rules, split, owner=model.rules)
    read = {name: tensors[name].to(model.device) for name in rules.terminals}
    way = None if rules.has_expressions else "dense"
    found = model.prepare(rules, read, rules.nonterminals, best, way=way, may_differentiate=False).run()
    return dict(zip(rules.nonterminals, found, strict=True))


def _partial_rules(rules: RuleSet, split: Split) -> RuleSet:
    """Rules for the partial products, to which the finished charts are terminals."""
    own = [piece.rule for pieces in split.values() for piece in pieces[:-1]]
    partials = _shapes_of(own)
    read = frozenset(name for rule in own for name, _ in rule.factors).difference(partials)
    shapes = partials | {name: shape for name, shape in rules.shapes.items() if name in read or name in rules.tables}
    return replace(rules, start=own[0].lhs.name, rules=tuple(own), shapes=shapes, terminals=read)


def _shapes_of(rules: Sequence[Rule]) -> dict[str, tuple[str, ...]]:
    return {rule.lhs.name: tuple(rule.variables[x] for x in variables_in(rule.lhs.indices)) for rule in rules}


def _assembled(rules: RuleSet, root: Rule, split: Split, tensors: Sequence[str], listed: Listed) -> Assembly:
    partials = {piece.rule.lhs.name: [piece] for pieces in split.values() for piece in pieces[:-1]}
    pieces = {_ROOT: [Piece.whole(root, 0)], **partials}
    shapes = {**rules.shapes, **_shapes_of([own[0].rule for own in pieces.values()])}
    for name in tensors[len(pieces) :]:
        if name not in rules.terminals:
            pieces[name] = [split.get((name, n), [Piece.whole(x, n)])[-1] for n, x in enumerate(rules.of(name))]
    return assemble({name: pieces[name] for name in tensors[: len(pieces)]}, tensors, shapes, listed)
